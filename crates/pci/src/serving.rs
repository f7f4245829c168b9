//! The loop that both protocols share.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::device::Device;
use crate::stream::{Header, Message, Stream};
use crate::{Error, Function};

pub trait Protocol {
    fn body_size(header: &Header) -> u64;
    /// A write is answered before it is carried out, so that the guest runs on meanwhile.
    fn handle(
        &mut self,
        message: &mut Message,
        device: &mut Device<'_>,
        stream: &Stream,
    ) -> Result<(), Error>;
    /// Raises what it can of the pending vectors. It may give a time at which to try the others again.
    fn interrupt(&mut self, device: &mut Device<'_>) -> Option<Instant>;
}

/// Returns when QEMU closes the socket.
pub fn serve<P: Protocol>(
    mut protocol: P,
    function: &mut dyn Function,
    socket: UnixStream,
) -> Result<(), Error> {
    let (mut device, mut stream, mut message) =
        (Device::new(function), Stream::new(socket)?, Message::default());
    let mut deadline = work(&mut protocol, &mut device)?;
    loop {
        if sleep(device.function, stream.as_fd(), deadline)? && !stream.receive()? {
            return Ok(());
        }
        let mut has_worked = false;
        while stream.take(P::body_size, &mut message)? {
            protocol.handle(&mut message, &mut device, &stream)?;
            (deadline, has_worked) = (work(&mut protocol, &mut device)?, true);
        }
        if !has_worked {
            deadline = work(&mut protocol, &mut device)?;
        }
    }
}

fn work(protocol: &mut impl Protocol, device: &mut Device<'_>) -> Result<Option<Instant>, Error> {
    let deadline = device.work()?;
    Ok(deadline.into_iter().chain(protocol.interrupt(device)).min())
}

/// Keeps a function that has no guest yet working, until `other` is readable: a listening socket, say.
pub fn wait_for(function: &mut dyn Function, other: BorrowedFd<'_>) -> Result<(), Error> {
    loop {
        let deadline = function.work().map_err(Error::Function)?;
        if sleep(function, other, deadline)? {
            return Ok(());
        }
    }
}

/// Returns whether `other` is readable.
fn sleep(function: &dyn Function, other: BorrowedFd<'_>, deadline: Option<Instant>) -> Result<bool, Error> {
    let left = deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
    let mut watched = [other, function.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    match poll(&mut watched, left.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(!watched[0].revents().is_empty()),
        Err(error) => Err(Error::Socket(error.into())),
    }
}
