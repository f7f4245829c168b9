//! An open connection: moves bytes between a program's socket and a QP, and decides how each side ends.

use rustix::io::Errno;
use softib_hca::Completion;
use softib_sdp::{Readable, Stream};

use crate::endpoint::Endpoint;
use crate::link::{Failure, Link};

pub struct Connection {
    pub link: Link,
    pub endpoint: Endpoint,
    stream: Stream,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The passive end may send nothing until the other end's QP is known to be ready.
    Replied,
    Established,
    Aborting,
    /// The QP carries nothing more.
    Disconnected,
}

/// What [`Connection::advance`] has left to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// There is more to do at once.
    Busy,
    Waiting,
    /// The fabric's part is over, and the program has yet to take what has arrived.
    Delivering,
    Done,
}

impl Connection {
    pub fn new(link: Link, endpoint: Endpoint, stream: Stream) -> Self {
        Self { link, endpoint, stream, phase: Phase::Replied }
    }

    pub fn establish(&mut self) {
        if self.phase == Phase::Replied {
            self.phase = Phase::Established;
        }
    }

    pub fn disconnect(&mut self) {
        self.phase = Phase::Disconnected;
    }

    pub fn handle_completion(&mut self, completion: &Completion) {
        if self.phase != Phase::Disconnected
            && let Err(failure) = self.link.handle_completion(completion, &mut self.stream)
        {
            if let Failure::Protocol(violation) = failure {
                let text = format!("an SDP connection was reset, because of the other end: {violation}");
                self.link.adapter().context.device.explain_qp(self.link.qpn(), &text);
            }
            self.disconnect();
        }
    }

    pub fn advance(&mut self, resets_on_close: bool) -> Progress {
        if self.endpoint.is_attached() {
            self.deliver();
        }
        if self.send(resets_on_close).is_err() {
            self.disconnect();
        }
        if (self.stream.is_over() || self.phase == Phase::Aborting) && self.link.is_idle() {
            self.disconnect();
        }
        match self.phase {
            Phase::Disconnected => self.end_delivery(),
            Phase::Established if self.may_take() => Progress::Busy,
            _ => Progress::Waiting,
        }
    }

    fn deliver(&mut self) {
        while let Some(readable) = self.stream.readable() {
            let bytes = match readable {
                Readable::Bytes(bytes) => bytes,
                Readable::Sink(range) => &self.link.sink()[range],
            };
            let Some(count) = self.endpoint.give(bytes) else { return };
            self.stream.consume(count);
        }
        if self.stream.peer_has_finished() {
            self.endpoint.give_end();
        }
    }

    fn may_take(&self) -> bool {
        self.endpoint.is_attached() && self.endpoint.may_have_bytes() && self.stream.is_writable()
    }

    fn send(&mut self, resets_on_close: bool) -> Result<(), Errno> {
        if self.phase != Phase::Established {
            return Ok(());
        }
        if self.may_take() {
            let length = self.endpoint.take(self.link.source())?;
            self.stream.write(length as u32);
        }
        // A socket that closes before it is attached was in the backlog of a listener that has closed.
        let is_dropped = self.endpoint.is_closed() && (resets_on_close || !self.endpoint.is_attached());
        if is_dropped || self.endpoint.has_lost_bytes() {
            // As in TCP, the last bytes go before the reset only if there is room for them.
            self.link.transmit(&mut self.stream)?;
            self.stream.abort();
            self.phase = Phase::Aborting;
        } else if self.endpoint.is_at_end() {
            self.stream.finish();
        }
        self.link.transmit(&mut self.stream)
    }

    /// The program gets all that has arrived. Then it gets a reset, unless the other end had closed its direction.
    fn end_delivery(&mut self) -> Progress {
        if !self.endpoint.is_attached() {
            return if self.endpoint.is_closed() { Progress::Done } else { Progress::Delivering };
        }
        if self.stream.readable().is_some() {
            self.endpoint.refuse_writes();
            return Progress::Delivering;
        }
        if self.stream.peer_has_finished() {
            self.endpoint.discard_input(self.link.source());
        }
        Progress::Done
    }
}
