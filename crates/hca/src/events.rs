//! Completion and asynchronous events, which a program reads from a descriptor.
//!
//! The descriptor is a pipe, so blocking, signals, cancellation and `epoll` behave as they should
//! with no help from us.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use rustix::pipe::{self, PipeFlags};
use softib_shm::doorbell::open_both_ends;
use softib_sys::fd::PrivateFd;

use crate::table::lock;

/// The discriminants are `enum ibv_event_type`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncEvent {
    CqError = 0,
    QpFatal = 1,
    QpRequestError = 2,
    QpAccessError = 3,
    Established = 4,
    SendQueueDrained = 5,
    DeviceFatal = 8,
    PortActive = 9,
    PortError = 10,
    LidChange = 11,
    PkeyChange = 12,
    SmChange = 13,
    SrqLimit = 15,
    LastWqeReached = 16,
    Reregister = 17,
    GidChange = 18,
}

impl AsyncEvent {
    /// An event and its object, from a record of [`AsyncEvents`].
    pub(crate) fn parse(record: &[u8; 16]) -> Option<(Self, u64)> {
        use AsyncEvent::*;
        let (object, rest) = record.split_first_chunk()?;
        let code = u32::from_ne_bytes(*rest.first_chunk()?);
        let of_queues = [CqError, QpFatal, QpRequestError, QpAccessError, Established, SendQueueDrained];
        let of_ports = [PortActive, PortError, LidChange, PkeyChange, SmChange, Reregister, GidChange];
        let mut all = of_queues.into_iter().chain(of_ports).chain([DeviceFatal, SrqLimit, LastWqeReached]);
        Some((all.find(|event| *event as u32 == code)?, u64::from_ne_bytes(*object)))
    }
}

/// Records of `SIZE` bytes, each starting with the program's own name for an object.
#[derive(Debug)]
pub struct EventQueue<const SIZE: usize> {
    /// Our own opening of the pipe, for reading and writing, which never blocks.
    pipe: PrivateFd,
    sent: Mutex<HashMap<u64, u32>>,
}

pub type CompletionChannel = EventQueue<8>;
pub type AsyncEvents = EventQueue<16>;

impl<const SIZE: usize> EventQueue<SIZE> {
    /// Also returns the descriptor for the program.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (reader, _writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
        Ok((Self { pipe: PrivateFd::new(open_both_ends(&reader)?), sent: Mutex::default() }, reader))
    }

    /// Fails only when the pipe is full and may grow no more.
    pub(crate) fn push(&self, object: u64, detail: u32) -> io::Result<()> {
        let mut record = [0; 16];
        record[..8].copy_from_slice(&object.to_ne_bytes());
        record[8..12].copy_from_slice(&detail.to_ne_bytes());
        let mut sent = lock(&self.sent);
        self.write(&record[..SIZE])?;
        let count = sent.entry(object).or_default();
        *count = count.wrapping_add(1);
        Ok(())
    }

    /// Writes all or nothing of up to a page.
    fn write(&self, records: &[u8]) -> io::Result<()> {
        while rustix::io::write(&self.pipe, records).is_err() {
            pipe::fcntl_setpipe_size(&self.pipe, 2 * pipe::fcntl_getpipe_size(&self.pipe)?)?;
        }
        Ok(())
    }

    /// Withdraws an object's unread events, and returns how many were read: libibverbs waits until
    /// the program has acknowledged exactly that many. `spliced` are those that did not come by [`Self::push`].
    pub(crate) fn retire(&self, object: u64, spliced: u32) -> u32 {
        let mut sent = lock(&self.sent);
        let Some(mut count) = sent.remove(&object).or((spliced != 0).then_some(0)) else { return 0 };
        let mut others = Vec::new();
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = rustix::io::read(&self.pipe, &mut buffer) {
            for record in buffer[..length].chunks_exact(SIZE) {
                match record[..8] == object.to_ne_bytes() {
                    true => count = count.wrapping_sub(1),
                    false => others.extend_from_slice(record),
                }
            }
        }
        others.chunks(buffer.len()).for_each(|records| _ = self.write(records));
        count.wrapping_add(spliced)
    }
}

impl<const SIZE: usize> AsFd for EventQueue<SIZE> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retiring_an_object_counts_what_was_read_and_keeps_other_events_in_order() {
        let (channel, reader) = CompletionChannel::new().unwrap();
        let read = || {
            let mut record = [0; 8];
            rustix::io::read(&reader, &mut record).unwrap();
            u64::from_ne_bytes(record)
        };
        [1, 2, 1, 3].into_iter().for_each(|object| channel.push(object, 0).unwrap());
        assert_eq!(read(), 1);
        assert_eq!(channel.retire(1, 0), 1);
        assert_eq!([read(), read()], [2, 3]);
    }

    #[test]
    fn the_queue_grows_beyond_a_default_pipe() {
        let (channel, reader) = CompletionChannel::new().unwrap();
        (0..20_000).for_each(|_| channel.push(1, 0).unwrap());
        assert_eq!(rustix::io::ioctl_fionread(&reader).unwrap(), 160_000);
    }
}
