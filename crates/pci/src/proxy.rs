//! The protocol of QEMU's `x-pci-proxy-dev`, as in 7.2. Its messages are C structures, in the machine's byte order.
//!
//! QEMU passes every access on, those to the MSI-X table too, and waits for the answer.

use std::ops::RangeInclusive;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::device::Device;
use crate::serving::{self, Protocol};
use crate::stream::{Header, Message, Stream};
use crate::{Error, Function, Qtest, Ram};

const MEMORY_MAP: u32 = 0;
const REPLY: u32 = 1;
const CONFIG_WRITE: u32 = 2;
const CONFIG_READ: u32 = 3;
const BAR_WRITE: u32 = 4;
const BAR_READ: u32 = 5;
const INTERRUPT_DESCRIPTORS: u32 = 6;
const RESET: u32 = 7;

/// Where x86 takes interrupt messages. A vector that points elsewhere is dropped: written to a BAR, it would make QEMU
/// call us from its main loop.
const INTERRUPT_ADDRESSES: RangeInclusive<u64> = 0xfee0_0000..=0xfeef_ffff;
const INTERRUPT_RETRY: Duration = Duration::from_micros(500);

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Heading {
    command: u32,
    padding: u32,
    size: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct MemoryMap {
    addresses: [u64; 8],
    lengths: [u64; 8],
    offsets: [u64; 8],
}

#[derive(FromBytes)]
#[repr(C)]
struct ConfigAccess {
    offset: u32,
    value: u32,
    size: u32,
}

#[derive(FromBytes)]
#[repr(C, packed)]
struct BarAccess {
    address: u64,
    value: u64,
    size: u32,
}

/// Serves `function` until QEMU closes `socket`, whose other end is the proxy's `fd`.
pub fn serve(function: &mut dyn Function, socket: UnixStream, qtest: &Qtest) -> Result<(), Error> {
    serving::serve(Proxy { qtest, mapped: Vec::new() }, function, socket)
}

#[derive(Clone, Copy, PartialEq)]
struct Mapping {
    address: u64,
    length: u64,
    offset: u64,
    inode: u64,
}

struct Proxy<'a> {
    qtest: &'a Qtest,
    mapped: Vec<Mapping>,
}

impl Protocol for Proxy<'_> {
    fn body_size(header: &Header) -> u64 {
        let Heading { size, .. } = transmute!(*header);
        size
    }

    fn handle(
        &mut self,
        message: &mut Message,
        device: &mut Device<'_>,
        stream: &Stream,
    ) -> Result<(), Error> {
        let reply = |value: [u8; 8]| {
            let header: [u64; 2] = transmute!(Heading { command: REPLY, padding: 0, size: 8 });
            stream.send([header[0], header[1], u64::from_le_bytes(value)].as_bytes())
        };
        let Heading { command, .. } = transmute!(message.header);
        let mut value = [0; 8];
        match command {
            MEMORY_MAP => return self.map(message, device.function),
            INTERRUPT_DESCRIPTORS => return Ok(()),
            CONFIG_WRITE => {
                let access: ConfigAccess = body(message, "a configuration write")?;
                device
                    .config
                    .write(access.offset as usize, &access.value.to_le_bytes()[..width(access.size, 4)?]);
            }
            CONFIG_READ => {
                let access: ConfigAccess = body(message, "a configuration read")?;
                device.config.read(access.offset as usize, &mut value[..width(access.size, 4)?]);
            }
            BAR_WRITE | BAR_READ => {
                let access: BarAccess = body(message, "a BAR access")?;
                let size = width(access.size, 8)?;
                let place = device.config.locate(access.address);
                match place.filter(|(bar, offset)| device.holds(*bar, (*offset).into(), size)) {
                    Some((bar, offset)) if command == BAR_WRITE => {
                        reply(value)?;
                        device.write(bar, offset, &access.value.to_le_bytes()[..size]);
                        return Ok(());
                    }
                    Some((bar, offset)) => device.read(bar, offset, &mut value[..size]),
                    // As on a bus where no device answers.
                    None => value[..size].fill(0xff),
                }
            }
            RESET => device.reset(),
            _ => return Err(Error::Protocol(format!("the unknown proxy command {command}"))),
        }
        reply(value)
    }

    fn interrupt(&mut self, device: &mut Device<'_>) -> Option<Instant> {
        let mut is_behind = false;
        if device.config.may_interrupt() {
            device.msix.deliver(|_, vector| {
                if vector.is_masked() || !INTERRUPT_ADDRESSES.contains(&vector.address()) {
                    return !vector.is_masked();
                }
                is_behind = is_behind || !self.qtest.write_word(vector.address() as u32, vector.data());
                !is_behind
            });
        }
        is_behind.then(|| Instant::now() + INTERRUPT_RETRY)
    }
}

impl Proxy<'_> {
    /// QEMU sends the whole map whenever any BAR moves. The function hears only of what has changed.
    fn map(&mut self, message: &mut Message, function: &mut dyn Function) -> Result<(), Error> {
        let MemoryMap { addresses, lengths, offsets } = body(message, "a memory map")?;
        let mut parts = Vec::new();
        for (index, file) in message.descriptors.drain(..).take(addresses.len()).enumerate() {
            let inode = rustix::fs::fstat(&file).map_err(|error| Error::Ram(error.into()))?.st_ino;
            let (address, length, offset) = (addresses[index], lengths[index], offsets[index]);
            parts.push((Mapping { address, length, offset, inode }, file));
        }
        let before = std::mem::replace(&mut self.mapped, parts.iter().map(|(part, _)| *part).collect());
        for gone in before.iter().filter(|part| !self.mapped.contains(part)) {
            function.remove_ram(gone.address, gone.length);
        }
        for (Mapping { address, length, offset, .. }, file) in
            parts.into_iter().filter(|(part, _)| !before.contains(part))
        {
            function.add_ram(Ram { address, length, file, offset }).map_err(Error::Ram)?;
        }
        Ok(())
    }
}

fn body<T: FromBytes>(message: &Message, what: &str) -> Result<T, Error> {
    let read = T::read_from_prefix(&message.body).map(|(body, _)| body);
    read.map_err(|_| Error::Protocol(format!("{what} in only {} bytes", message.body.len())))
}

fn width(size: u32, widest: u32) -> Result<usize, Error> {
    (size <= widest)
        .then_some(size as usize)
        .ok_or_else(|| Error::Protocol(format!("an access of {size} bytes")))
}
