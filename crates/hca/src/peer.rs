//! An open device as others see it: its shared memory, its process's memory and its doorbell.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::event::{EventfdFlags, eventfd};
use softib_fabric::NodeId;
use softib_sys::fd::PrivateFd;
use softib_sys::peer::{Direction, Guard, PeerMemory, Piece, open_own_memory};
use softib_sys::program::{ProgramMemory, Span};

use crate::shared::inbox::{Inbox, Record};
use crate::shared::meter::{MeterReader, Reading};
use crate::shared::responder::Responder;
use crate::shared::segment::{Directory, Segment};
use crate::shared::switchboard::{ClientId, Member};

/// The descriptors by which others reach a client's process. It opens them itself, and gives them to the daemon.
#[derive(Debug)]
pub struct ProcessFiles {
    memory: OwnedFd,
    doorbell: OwnedFd,
}

impl ProcessFiles {
    pub(crate) fn create() -> io::Result<Self> {
        Ok(Self {
            memory: open_own_memory()?,
            doorbell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    pub fn to_fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.memory.as_fd(), self.doorbell.as_fd()]
    }

    pub fn from_fds(fds: Vec<OwnedFd>) -> Option<Self> {
        let [memory, doorbell] = fds.try_into().ok()?;
        Some(Self { memory, doorbell })
    }
}

/// The descriptors that the daemon gives to those that send to a client.
#[derive(Debug)]
pub struct PeerFiles {
    pub(crate) segment: OwnedFd,
    pub(crate) process: ProcessFiles,
}

impl PeerFiles {
    /// Takes what [`PeerWatch::files`] gave.
    pub fn from_fds(mut fds: Vec<OwnedFd>) -> Option<Self> {
        Some(Self { segment: fds.pop()?, process: ProcessFiles::from_fds(fds)? })
    }
}

fn ring(doorbell: impl AsFd) {
    // It fails only when it is already ringing.
    let _ = rustix::io::write(doorbell, &1u64.to_ne_bytes());
}

/// Who a client is.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: ClientId,
    pub node: NodeId,
    /// The host's name, with the device's if the host has several.
    pub label: String,
}

pub(crate) struct Peer {
    pub id: ClientId,
    pub node: NodeId,
    pub label: String,
    pub segment: Segment,
    pub memory: PeerMemory,
    pub doorbell: PrivateFd,
}

impl Peer {
    pub fn open(identity: Identity, files: PeerFiles, local: ProgramMemory) -> io::Result<Self> {
        Ok(Self::new(identity, Segment::open(files.segment)?, files.process, local))
    }

    /// Also writes what peers need to copy into this process. None can look before the device has a QP.
    pub fn open_own(
        identity: Identity,
        files: PeerFiles,
        local: ProgramMemory,
        guard: Option<&Guard>,
    ) -> io::Result<Self> {
        let segment = Segment::open(files.segment)?;
        segment.directory.process.pid.store(std::process::id(), Relaxed);
        segment.directory.process.guard.store(guard.map_or(0, Guard::address), Relaxed);
        if softib_sys::tools::tracks_initialisation() {
            segment.directory.journal.open();
        }
        Ok(Self::new(identity, segment, files.process, local))
    }

    fn new(
        Identity { id, node, label }: Identity,
        segment: Segment,
        files: ProcessFiles,
        local: ProgramMemory,
    ) -> Self {
        let process = &segment.directory.process;
        let memory =
            PeerMemory::new(local, files.memory, process.pid.load(Relaxed), process.guard.load(Relaxed));
        Self { id, node, label, segment, memory, doorbell: PrivateFd::new(files.doorbell) }
    }

    #[inline]
    pub fn directory(&self) -> &Directory {
        &self.segment.directory
    }

    #[inline]
    pub fn is_answering(&self, member: &Member) -> bool {
        !self.directory().process.lifeline.is_cut() && member.is_alive(self.id)
    }

    /// Wakes the peer's progress thread.
    pub fn wake(&self) {
        ring(&self.doorbell);
    }

    pub fn flag_qp(&self, handle: u32) {
        self.directory().flagged_qps.raise(handle);
        self.wake();
    }

    pub fn flag_cq(&self, handle: u32) {
        self.directory().flagged_cqs.raise(handle);
        self.wake();
    }

    /// Lands a record's payload by a system call, which cannot crash if the buffer is gone. An adapter
    /// would write to pages that nobody can see any more, so that is no error.
    pub fn land(&self, record: Record<'_>) {
        let payload = Span::of(record.payload()).address;
        self.directory().journal.note(record.unlanded().map(|(span, _)| span));
        let _ = record.unlanded().try_for_each(|(span, offset)| {
            let piece = Piece { local: payload + offset as u64, remote: span.address, length: span.length };
            self.memory.copy(Direction::ToPeer, &[piece])
        });
        record.mark_landed();
    }
}

/// What the daemon keeps of a client.
pub struct PeerWatch {
    segment: Segment,
    process: ProcessFiles,
    meters: MeterReader,
}

impl PeerWatch {
    /// Makes the client's segment.
    pub fn new(process: ProcessFiles) -> io::Result<Self> {
        Ok(Self { segment: Segment::open(Segment::create_file()?)?, process, meters: MeterReader::default() })
    }

    pub fn segment(&self) -> BorrowedFd<'_> {
        self.segment.chunks.as_fd()
    }

    /// For [`PeerFiles::from_fds`].
    pub fn files(&self) -> [BorrowedFd<'_>; 3] {
        let [memory, doorbell] = self.process.to_fds();
        [memory, doorbell, self.segment()]
    }

    /// Reports the traffic that the client has sent since the last call.
    pub fn read_meters(&mut self, report: impl FnMut(Reading)) {
        self.meters.read(&self.segment, report);
    }

    /// Whether the CQ of a QP's receives has completions that the client has not looked at.
    pub fn has_unpolled_receives(&self, qp: u32) -> bool {
        let settings = self.segment.responders.get(qp).ok().flatten().and_then(Responder::settings);
        settings.is_some_and(|settings| {
            Inbox::open(&self.segment, settings.inbox).is_ok_and(|inbox| inbox.has_records())
        })
    }

    /// Tells the client that a peer is gone, so that it lets go of it and finishes what it left.
    pub fn bereave(&self) {
        self.segment.directory.process.bereaved.store(1, SeqCst);
        self.wake();
    }

    /// Makes the client look at its ports again.
    pub fn wake(&self) {
        ring(&self.process.doorbell);
    }
}
