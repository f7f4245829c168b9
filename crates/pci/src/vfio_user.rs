//! The server's side of vfio-user. The client keeps the MSI-X table and its masks, and gives an eventfd for each vector.
//!
//! rust-vmm's `vfio_user::Server` does not fit: it owns its thread, so it cannot also wait for the function; it answers a
//! write only after carrying it out; and it panics on a malformed version message. Its client tests this module.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::device::Device;
use crate::serving::{self, Protocol};
use crate::stream::{HEADER_SIZE, Header, LARGEST_BODY, MOST_DESCRIPTORS, Message, Stream};
use crate::{Error, Function, Ram, config};

const VERSION: u16 = 1;
const DMA_MAP: u16 = 2;
const DMA_UNMAP: u16 = 3;
const DEVICE_INFO: u16 = 4;
const REGION_INFO: u16 = 5;
const IRQ_INFO: u16 = 7;
const SET_IRQS: u16 = 8;
const REGION_READ: u16 = 9;
const REGION_WRITE: u16 = 10;
const RESET: u16 = 13;

const IS_REPLY: u32 = 1;
const WANTS_NO_REPLY: u32 = 1 << 4;
const IS_ERROR: u32 = 1 << 5;

// These are Linux's numbers, from `linux/vfio.h`.
const RESETTABLE_PCI_DEVICE: u32 = 0b11;
const REGIONS: u32 = 9;
const CONFIG_REGION: u32 = 7;
const READ_WRITE: u32 = 0b11;
const UNMAP_ALL: u32 = 1 << 1;
const IRQ_KINDS: u32 = 5;
const MSIX: u32 = 2;
const SIGNALS_EVENTFD: u32 = 1;
const NO_DATA: u32 = 1;
const EVENTFDS: u32 = 1 << 2;
const TRIGGER: u32 = 1 << 5;

const LARGEST_ACCESS: usize = LARGEST_BODY / 2;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Heading {
    id: u16,
    command: u16,
    size: u32,
    flags: u32,
    error: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct DmaMap {
    _size: u32,
    flags: u32,
    offset: u64,
    address: u64,
    length: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct DmaUnmap {
    size: u32,
    flags: u32,
    address: u64,
    length: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Access {
    offset: u64,
    region: u32,
    count: u32,
}

/// Serves `function` until the client closes `socket`.
pub fn serve(function: &mut dyn Function, socket: UnixStream) -> Result<(), Error> {
    let vectors = (0..function.describe().vectors).map(|_| None).collect();
    serving::serve(Server { vectors, reply: Vec::new() }, function, socket)
}

struct Server {
    vectors: Vec<Option<OwnedFd>>,
    reply: Vec<u8>,
}

/// A write to a BAR, which is carried out once it has been answered.
struct Posted {
    bar: u8,
    offset: u32,
}

impl Protocol for Server {
    fn body_size(header: &Header) -> u64 {
        let Heading { size, .. } = transmute!(*header);
        u64::from(size).wrapping_sub(HEADER_SIZE as u64)
    }

    fn handle(
        &mut self,
        message: &mut Message,
        device: &mut Device<'_>,
        stream: &Stream,
    ) -> Result<(), Error> {
        let Heading { id, command, flags, .. } = transmute!(message.header);
        self.reply.resize(HEADER_SIZE, 0);
        let outcome = self.answer(command, message, device);
        if flags & WANTS_NO_REPLY == 0 {
            let (flags, error) = match outcome {
                Ok(_) => (IS_REPLY, 0),
                Err(errno) => {
                    self.reply.truncate(HEADER_SIZE);
                    (IS_REPLY | IS_ERROR, errno.raw_os_error() as u32)
                }
            };
            let heading = Heading { id, command, size: self.reply.len() as u32, flags, error };
            self.reply[..HEADER_SIZE].copy_from_slice(heading.as_bytes());
            stream.send(&self.reply)?;
        }
        if let Ok(Some(Posted { bar, offset })) = outcome {
            device.write(bar, offset, &message.body[size_of::<Access>()..]);
        }
        Ok(())
    }

    fn interrupt(&mut self, device: &mut Device<'_>) -> Option<Instant> {
        device.msix.deliver(|number, _| {
            // An eventfd that is too full for the write is raised already.
            self.vectors[number].as_ref().map(|eventfd| rustix::io::write(eventfd, 1u64.as_bytes())).is_some()
        });
        None
    }
}

impl Server {
    /// Carries out a command, and adds its reply's body.
    fn answer(
        &mut self,
        command: u16,
        message: &mut Message,
        device: &mut Device<'_>,
    ) -> Result<Option<Posted>, Errno> {
        match command {
            VERSION => {
                let [0, minor]: [u16; 2] = body(message)? else { return Err(Errno::NOTSUP) };
                let limits =
                    format!(r#""max_msg_fds":{MOST_DESCRIPTORS},"max_data_xfer_size":{LARGEST_ACCESS}"#);
                self.reply.extend([0, minor.min(1)].as_bytes());
                self.reply.extend(format!("{{\"capabilities\":{{{limits}}}}}\0").bytes());
            }
            DMA_MAP => {
                let DmaMap { flags, offset, address, length, .. } = body(message)?;
                // The rest is ROM and other devices' memory, which no driver gives to a device.
                if let Some(file) = message.descriptors.pop().filter(|_| flags & READ_WRITE == READ_WRITE) {
                    let added = device.function.add_ram(Ram { address, length, file, offset });
                    added.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL))?;
                }
            }
            DMA_UNMAP => {
                let unmap: DmaUnmap = body(message)?;
                match unmap.flags {
                    0 => device.function.remove_ram(unmap.address, unmap.length),
                    UNMAP_ALL => device.function.remove_ram(0, u64::MAX),
                    _ => return Err(Errno::NOTSUP),
                }
                self.reply.extend(unmap.as_bytes());
            }
            DEVICE_INFO => self.reply.extend([16, RESETTABLE_PCI_DEVICE, REGIONS, IRQ_KINDS].as_bytes()),
            REGION_INFO => {
                let [_, _, index @ ..REGIONS]: [u32; 3] = body(message)? else { return Err(Errno::INVAL) };
                let bar = device.description.bars.get(index as usize).copied().unwrap_or(0);
                let size = if index == CONFIG_REGION { config::SIZE as u32 } else { bar };
                self.reply.extend([32, if size == 0 { 0 } else { READ_WRITE }, index, 0].as_bytes());
                self.reply.extend([u64::from(size), 0].as_bytes());
            }
            IRQ_INFO => {
                let [_, _, kind @ ..IRQ_KINDS]: [u32; 3] = body(message)? else { return Err(Errno::INVAL) };
                let count = if kind == MSIX { self.vectors.len() as u32 } else { 0 };
                self.reply.extend([16, SIGNALS_EVENTFD, kind, count].as_bytes());
            }
            SET_IRQS => self.set_vectors(message)?,
            REGION_READ | REGION_WRITE => return self.access(command == REGION_WRITE, message, device),
            RESET => device.reset(),
            _ => return Err(Errno::NOTSUP),
        }
        Ok(None)
    }

    fn set_vectors(&mut self, message: &mut Message) -> Result<(), Errno> {
        let [_, flags, kind, start, count]: [u32; 5] = body(message)?;
        if flags == TRIGGER | NO_DATA && count == 0 {
            self.vectors.iter_mut().filter(|_| kind == MSIX).for_each(|eventfd| *eventfd = None);
            return Ok(());
        }
        if flags != TRIGGER | EVENTFDS || kind != MSIX {
            return Err(Errno::NOTSUP);
        }
        let vectors =
            self.vectors.get_mut(start as usize..start as usize + count as usize).ok_or(Errno::INVAL)?;
        // Whatever the descriptors really are, a write to one must not wait.
        message.descriptors.iter().try_for_each(|eventfd| rustix::io::ioctl_fionbio(eventfd, true))?;
        let mut given = message.descriptors.drain(..);
        vectors.fill_with(|| given.next());
        Ok(())
    }

    fn access(
        &mut self,
        is_write: bool,
        message: &Message,
        device: &mut Device<'_>,
    ) -> Result<Option<Posted>, Errno> {
        let (access, data) = Access::read_from_prefix(&message.body).map_err(|_| Errno::INVAL)?;
        let (count, bar) = (access.count as usize, u8::try_from(access.region).map_err(|_| Errno::INVAL)?);
        let is_config = access.region == CONFIG_REGION;
        let is_inside = match is_config {
            true => access.offset.saturating_add(count as u64) <= config::SIZE as u64,
            false => device.holds(bar, access.offset, count),
        };
        if !is_inside || count > LARGEST_ACCESS || (is_write && data.len() != count) {
            return Err(Errno::INVAL);
        }
        self.reply.extend(access.as_bytes());
        let (offset, start) = (access.offset as u32, self.reply.len());
        if !is_write {
            self.reply.resize(start + count, 0);
        }
        match (is_write, is_config) {
            (true, true) => device.config.write(offset as usize, data),
            (true, false) => return Ok(Some(Posted { bar, offset })),
            (false, true) => device.config.read(offset as usize, &mut self.reply[start..]),
            (false, false) => device.read(bar, offset, &mut self.reply[start..]),
        }
        Ok(None)
    }
}

fn body<T: FromBytes>(message: &Message) -> Result<T, Errno> {
    T::read_from_prefix(&message.body).map(|(body, _)| body).map_err(|_| Errno::INVAL)
}
