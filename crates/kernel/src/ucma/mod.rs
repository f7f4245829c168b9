//! The rdma_cm character device, as a process sees it.
//!
//! An event channel is a connection to the daemon, which keeps its ids and its events. The daemon puts
//! tokens on it while events wait, so `poll` needs no hook, and sees it close as the kernel would.
//! Commands and their responses go over one more connection, which a process's channels share.

pub mod abi;
pub mod id_record;
pub mod ip;
mod own_ids;

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;
use softib_compat::event_reader::Reader;
use softib_control::opening::{OpenChannel, OpenRdmaCm};
use softib_control::ucma::{ChannelNumber, Command, DestroyWaits, OpenedChannel, Outcome, ReaderCameBack};
use softib_control::{Connection, packets};
use softib_hostnet::Host;
use softib_sys::program::ProgramMemory;
use softib_sys::signals::Blocked;
use zerocopy::FromBytes;

use self::id_record::IdRecord;
use self::own_ids::OwnIds;

/// The longest value of an option: room for 50 paths, where only one is used.
const MAX_OPTION: u32 = 3600;

/// Whether a `write` asks for the next event, and so may have to wait.
pub fn wants_event(bytes: &[u8]) -> bool {
    abi::Header::read_from_prefix(bytes).is_ok_and(|(header, _)| header.command == abi::GET_EVENT)
}

#[derive(Clone)]
pub struct Channel {
    number: ChannelNumber,
    commands: Arc<Mutex<(Connection, OwnIds)>>,
    reader: Arc<Reader>,
}

impl Channel {
    /// Returns the channel, and the connection that the program's descriptor is to be.
    pub fn open(host: &Host, sibling: Option<Channel>) -> Result<(Self, Connection), Errno> {
        let connect = || {
            host.connect().map_err(|error| match Errno::from_io_error(&error) {
                Some(errno @ (Errno::MFILE | Errno::NFILE)) => errno,
                _ => Errno::NODEV,
            })
        };
        let commands = match sibling {
            Some(sibling) => sibling.commands,
            None => {
                let own = connect()?;
                own.notify(OpenRdmaCm).map_err(|_| Errno::NODEV)?;
                Arc::new((own, OwnIds::default()).into())
            }
        };
        let connection = connect()?;
        let opening = OpenChannel { host: host.name.clone(), program: softib_hostnet::program_name() };
        let OpenedChannel { number, has_graces } = connection.call(opening).map_err(|_| Errno::NODEV)?;
        let reader = Arc::new(if has_graces { Reader::default() } else { Reader::without_graces() });
        Ok((Self { number, commands, reader }, connection))
    }

    /// Carries out a `write` to `fd`. `channel_at` finds the program's other channels.
    pub fn write<'a>(
        &self,
        fd: BorrowedFd<'_>,
        bytes: &[u8],
        memory: ProgramMemory,
        channel_at: impl Fn(RawFd) -> Option<(Channel, BorrowedFd<'a>)>,
    ) -> Result<(), Errno> {
        let (abi::Header { command, length, room }, rest) =
            abi::Header::read_from_prefix(bytes).map_err(|_| Errno::INVAL)?;
        let body = rest.get(..length.into()).ok_or(Errno::INVAL)?;
        let word_at =
            |offset: usize| body.get(offset..).and_then(|rest| Some(u64::read_from_prefix(rest).ok()?.0));
        let response = abi::response_offset(command).and_then(word_at);
        if response == Some(0) {
            return Err(Errno::FAULT);
        }
        let other = abi::Ask::read_from_prefix(body).ok().filter(|_| command == abi::MIGRATE_ID);
        let other = other.and_then(|(ask, _)| channel_at(ask.value as RawFd));
        let mut call = Command {
            channel: self.number,
            other_channel: other.as_ref().map(|(channel, _)| channel.number),
            number: command,
            body: body.to_vec(),
            option: if command == abi::SET_OPTION { read_option(body, memory)? } else { Vec::new() },
            room,
            lets_reader_first: false,
        };
        if command == abi::GET_EVENT {
            self.reader.note_this_thread();
        }
        let start = Instant::now();
        let bytes = loop {
            call.lets_reader_first =
                command == abi::DESTROY_ID && self.reader.is_another_thread() && blocks(fd);
            match self.ask(&call, [fd].into_iter().chain(other.as_ref().map(|(_, fd)| *fd))) {
                Err(Errno::AGAIN) if call.lets_reader_first => self.reader.give_way(start),
                outcome => break outcome?,
            }
        };
        response.inspect(|address| memory.write(*address, &bytes));
        Ok(())
    }

    /// Carries out a command for softib's own use, and returns its response. `fd` is the channel's connection.
    pub fn call(
        &self,
        fd: BorrowedFd<'_>,
        number: u32,
        body: &[u8],
        option: &[u8],
        room: u16,
    ) -> Result<Vec<u8>, Errno> {
        let (channel, body, option) = (self.number, body.to_vec(), option.to_vec());
        let call =
            Command { channel, other_channel: None, number, body, option, room, lets_reader_first: false };
        self.ask(&call, [fd].into_iter())
    }

    /// To be called while `fd` is still this channel's.
    pub fn prepare_to_close(&self, fd: BorrowedFd<'_>) {
        if self.reader.is_another_thread() && blocks(fd) && self.reader.let_settle(fd.as_raw_fd()) {
            let _blocked = Blocked::begin();
            let (daemon, _) = &*self.commands.lock().unwrap_or_else(PoisonError::into_inner);
            let _ = daemon.call(ReaderCameBack(self.number));
        }
    }

    /// `channels` are the descriptors of the call's channel, and of the other if it has one.
    fn ask<'a>(
        &self,
        call: &Command,
        channels: impl Iterator<Item = BorrowedFd<'a>>,
    ) -> Result<Vec<u8>, Errno> {
        let _blocked = Blocked::begin();
        // Held until the tokens are taken, so that no thread sees a channel ready once it has been told otherwise.
        let (daemon, own_ids) = &mut *self.commands.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = match daemon.call(call.clone()) {
            Ok(Outcome { result, spent_tokens }) => {
                for (fd, count) in channels.zip(spent_tokens) {
                    let _ = (0..count).try_for_each(|_| packets::skip(fd));
                }
                result.map_err(Errno::from_raw_os_error)
            }
            Err(_) => own_ids.answer_alone(call),
        }?;
        if call.number == abi::DESTROY_ID {
            report_if_waiting(daemon, own_ids, call, &bytes);
        }
        own_ids.follow(call, &bytes);
        Ok(bytes)
    }
}

/// Tells the daemon if librdmacm will wait for acknowledgements, now that `destroy` has succeeded.
fn report_if_waiting(
    daemon: &Connection,
    own_ids: &OwnIds,
    destroy: &Command,
    response: &[u8],
) -> Option<()> {
    let events_read = Some(u32::read_from_prefix(response).ok()?.0).filter(|events| *events != 0)?;
    let id = abi::Ask::read_from_prefix(&destroy.body).ok()?.0.id;
    let (address, memory) = (own_ids.tag(id)?, File::open("/proc/thread-self/mem").ok()?);
    IdRecord::read(&memory, address, id).filter(|record| record.unacknowledged(events_read) != 0)?;
    let call = DestroyWaits { channel: destroy.channel, id, address, events_read };
    daemon.call_with(call, &[memory.as_fd()]).ok().map(drop)
}

fn blocks(fd: BorrowedFd<'_>) -> bool {
    fcntl_getfl(fd).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK))
}

fn read_option(body: &[u8], memory: ProgramMemory) -> Result<Vec<u8>, Errno> {
    match abi::SetOption::read_from_prefix(body).map_err(|_| Errno::INVAL)?.0 {
        abi::SetOption { length, .. } if length > MAX_OPTION => Err(Errno::INVAL),
        abi::SetOption { value: 0, length: 1.., .. } => Err(Errno::FAULT),
        abi::SetOption { value, length, .. } => {
            let mut option = vec![0; length as usize];
            memory.read(value, &mut option);
            Ok(option)
        }
    }
}
