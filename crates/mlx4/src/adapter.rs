//! The adapter as a PCI function: its registers, and the descriptors that wake it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{Timespec, epoll};
use softib_control::guest::GuestPorts;
use softib_hca::{GuestContext, Repeats};
use softib_kernel::uverbs::Daemon;
use softib_pci::{Description, Function, Ram};
use softib_sys::guest::GuestMemory;

use crate::abi::command::{Command, REGISTER_SIZE, Status};
use crate::abi::entries::{Eqe, event};
use crate::abi::{DOORBELL_BAR, PAGE, REGISTER_BAR, UARS, VECTORS, register};
use crate::device::{Device, Readable};
use crate::error::Refusal;
use crate::memory::Memory;
use crate::objects::Objects;

/// The longest that a command waits for earlier sends, and how often it looks.
const COMMAND_PATIENCE: Duration = Duration::from_millis(500);
const COMMAND_POLL: Duration = Duration::from_micros(100);

/// One of a host's adapters, which belongs to a guest until this is dropped.
pub struct ConnectX3 {
    device: Device,
    /// It watches the descriptors of [`Readable`], by their places there.
    epoll: OwnedFd,
    command: [u8; REGISTER_SIZE],
    /// The command that is running, as it was given, and since when.
    running: Option<(Command, Instant)>,
    refusals: Repeats,
}

impl ConnectX3 {
    /// Takes a host's `index`th adapter, on the fabric in `directory`.
    pub fn open(directory: &Path, host: &str, index: u32) -> io::Result<Self> {
        let ports = GuestPorts::open(directory, host, index).map_err(io::Error::other)?;
        let verbs = GuestContext::open(Daemon::at(directory)?, |daemon, files| {
            daemon.register_guest(host, index, files)
        })?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (place, fd) in (0..).zip([verbs.doorbell(), verbs.events(), ports.as_fd()]) {
            epoll::add(&epoll, fd, epoll::EventData::new_u64(place), epoll::EventFlags::IN)?;
        }
        let ram = GuestMemory::new().map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot reserve 1 TiB of addresses; check `ulimit -v`: {error}"),
            )
        })?;
        let device = Device::new(Objects::new(verbs, Memory::new(ram)), ports);
        Ok(Self { device, epoll, command: [0; _], running: None, refusals: Repeats::default() })
    }

    fn readable(&self) -> io::Result<Readable> {
        let (mut events, mut places) = ([MaybeUninit::uninit(); 3], [false; 3]);
        let (ready, _) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()))?;
        ready.iter().for_each(|event| places[event.data.u64() as usize] = true);
        let [doorbell, events, ports] = places;
        Ok(Readable { doorbell, events, ports })
    }

    fn command_word(&mut self, bar: u8, offset: u32) -> Option<&mut [u8; 4]> {
        let offset = offset.checked_sub(register::COMMAND).filter(|_| bar == REGISTER_BAR)?;
        self.command.as_chunks_mut().0.get_mut(offset as usize / 4)
    }

    /// Returns whether there was one, which has now ended.
    fn run_command(&mut self) -> bool {
        let is_due = |(command, since): &mut (Command, Instant)| {
            !self.device.is_behind(command) || since.elapsed() > COMMAND_PATIENCE
        };
        let Some((command, _)) = self.running.take_if(is_due) else { return false };
        let (status, output) = match self.device.execute(&command) {
            Ok(output) => (0, output),
            Err(refusal) => (self.explain(&command, &refusal) as u8, 0),
        };
        self.command = Command { status, output, is_running: false, ..command }.emit();
        if command.wants_event {
            let Objects { eqs, memory, .. } = &mut self.device.objects;
            eqs.raise(
                memory,
                Eqe { kind: event::COMMAND, object: command.token.into(), status, output, ..Eqe::default() },
            );
        }
        true
    }

    fn explain(&mut self, command: &Command, Refusal { status, why }: &Refusal) -> Status {
        let Command { opcode, modifier, .. } = command;
        let text = || format!("the guest's command {opcode:#x}, for {modifier:#x}, was refused: {why}");
        // The driver passes on whatever MADs arrive, so those are no fault of the guest's.
        if *status != Status::BadPacket {
            self.refusals.thin(text).inspect(|text| self.device.objects.verbs.context.device.explain(text));
        }
        *status
    }
}

impl Function for ConnectX3 {
    fn describe(&self) -> Description {
        const MELLANOX: u16 = 0x15b3;
        const INFINIBAND_CONTROLLER: u32 = 0x02_07_00;
        let mut bars = [0; 6];
        (bars[usize::from(REGISTER_BAR)], bars[usize::from(DOORBELL_BAR)]) = (register::SIZE, UARS * PAGE);
        Description {
            vendor: MELLANOX,
            device: 0x1003,
            revision: 1,
            class: INFINIBAND_CONTROLLER,
            bars,
            vectors: VECTORS,
            vector_table: register::VECTOR_TABLE,
            pending_bits: register::PENDING_BITS,
        }
    }

    /// The other registers are 0: nobody else owns the adapter or its semaphore, and it has no error.
    fn read(&mut self, bar: u8, offset: u32) -> [u8; 4] {
        self.command_word(bar, offset).map_or([0; 4], |word| *word)
    }

    fn write(&mut self, bar: u8, offset: u32, bytes: [u8; 4]) {
        match (bar, offset) {
            (DOORBELL_BAR, _) => self.device.ring(offset / PAGE, offset % PAGE, u32::from_be_bytes(bytes)),
            (REGISTER_BAR, register::RESET) => self.reset(),
            _ if self.running.is_some() => {}
            _ => {
                self.command_word(bar, offset).into_iter().for_each(|word| *word = bytes);
                let command = Some(Command::parse(&self.command)).filter(|command| command.is_running);
                self.running = command.map(|command| (command, Instant::now()));
            }
        }
    }

    fn add_ram(&mut self, Ram { address, length, file, offset }: Ram) -> io::Result<()> {
        self.device.objects.memory.ram.add(address..address.saturating_add(length), file, offset)
    }

    fn remove_ram(&mut self, address: u64, length: u64) {
        self.device.objects.memory.ram.remove(address..address.saturating_add(length));
    }

    fn reset(&mut self) {
        self.device.close();
        self.device.objects.memory.reset();
        (self.command, self.running) = ([0; _], None);
    }

    fn work(&mut self) -> io::Result<Option<Instant>> {
        let mut next = self.device.work(self.readable()?)?;
        if self.run_command() {
            // A change of state may start sends, or flush them.
            next = self.device.work(Readable::default())?;
        }
        let command = self.running.map(|_| Instant::now() + COMMAND_POLL);
        Ok([next, command, self.device.objects.verbs.next_turn()].into_iter().flatten().min())
    }

    fn poll_interrupt(&mut self) -> Option<u16> {
        self.device.objects.eqs.take_interrupt()
    }
}

impl AsFd for ConnectX3 {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
