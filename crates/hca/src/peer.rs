//! An open device as others see it: its shared memory, its process's memory and its doorbell.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::event::{EventfdFlags, eventfd};
use softib_fabric::NodeId;
use softib_fabric::Traffic;
use softib_sys::fd::PrivateFd;
use softib_sys::peer::{Direction, PeerMemory, Piece, open_own_memory};
use softib_sys::program::{ProgramMemory, Span};
use softib_sys::shm::Shared;

use crate::shared::inbox::{Inbox, Record};
use crate::shared::meter::Reading;
use crate::shared::segment::{Directory, Segment};
use crate::shared::switchboard::{ClientId, Member};

/// The descriptors that the daemon keeps for each client, and gives to those that send to it.
#[derive(Debug)]
pub struct PeerFiles {
    segment: OwnedFd,
    memory: OwnedFd,
    doorbell: OwnedFd,
}

impl PeerFiles {
    /// The files for a device that this process is opening.
    pub fn create() -> io::Result<Self> {
        Ok(Self {
            segment: Segment::create_file()?,
            memory: open_own_memory()?,
            doorbell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    pub fn to_fds(&self) -> [BorrowedFd<'_>; 3] {
        [self.segment.as_fd(), self.memory.as_fd(), self.doorbell.as_fd()]
    }

    pub fn from_fds(fds: Vec<OwnedFd>) -> Option<Self> {
        let [segment, memory, doorbell] = fds.try_into().ok()?;
        Some(Self { segment, memory, doorbell })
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
    pub fn open(
        Identity { id, node, label }: Identity,
        files: PeerFiles,
        local: ProgramMemory,
    ) -> io::Result<Self> {
        let segment = Segment::open(files.segment)?;
        let process = &segment.directory.process;
        let memory =
            PeerMemory::new(local, files.memory, process.pid.load(Relaxed), process.guard.load(Relaxed));
        Ok(Self { id, node, label, segment, memory, doorbell: PrivateFd::new(files.doorbell) })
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
    files: PeerFiles,
    directory: Shared<Directory>,
    seen: Vec<[Traffic; 2]>,
}

impl PeerWatch {
    pub fn new(files: PeerFiles) -> io::Result<Self> {
        Ok(Self { directory: Segment::map_directory(&files.segment)?, files, seen: Vec::new() })
    }

    pub fn files(&self) -> &PeerFiles {
        &self.files
    }

    /// Reports the traffic that the client has sent since the last call.
    pub fn read_meters(&mut self, report: impl FnMut(Reading)) {
        self.directory.meters.read(&mut self.seen, report);
    }

    /// Whether the CQ of a QP's receives has completions that the client has not looked at.
    pub fn has_unpolled_receives(&self, qp: u32) -> bool {
        let look = |place| {
            Ok::<_, io::Error>(
                Inbox::open(&Segment::open(self.files.segment.try_clone()?)?, place)?.has_records(),
            )
        };
        let settings = self.directory.qps.get(qp as usize).and_then(|qp| qp.settings());
        settings.is_some_and(|settings| look(settings.inbox).unwrap_or(false))
    }

    /// Tells the client that a peer is gone, so that it lets go of it and finishes what it left.
    pub fn bereave(&self) {
        self.directory.process.bereaved.store(1, SeqCst);
        self.wake();
    }

    /// Makes the client look at its ports again.
    pub fn wake(&self) {
        ring(&self.files.doorbell);
    }
}

/// Writes what peers need to copy into this process, before the daemon hands its files on.
pub(crate) fn introduce(files: &PeerFiles, guard: u64) -> io::Result<()> {
    let directory = Segment::map_directory(&files.segment)?;
    directory.process.pid.store(std::process::id(), Relaxed);
    directory.process.guard.store(guard, Relaxed);
    if softib_sys::tools::tracks_initialisation() {
        directory.journal.open();
    }
    Ok(())
}
