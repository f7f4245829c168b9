//! An open device as others see it: its shared memory, its process's memory and its doorbell.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use softib_fabric::NodeId;
use softib_shm::doorbell::{Doorbell, Message};
use softib_shm::journal::Journal;
use softib_shm::keys::{Changes, Lookup};
use softib_shm::meter::{MeterReader, Reading};
use softib_shm::record::Record;
use softib_shm::seal::Damaged;
use softib_shm::segment::{Directory, Segment};
use softib_shm::switchboard::{ClientId, Member};
use softib_sys::local::Local;
use softib_sys::peer::{Direction, Guard, PeerMemory, Piece, open_own_memory};
use softib_sys::program::Span;
use softib_sys::shm::{Rights, Shared};

use crate::rules::keys::{Claim, Grant, Granted, KeyFault, KeyLookup};
use crate::verbs::{Key, QpHandle};

/// The descriptors by which others reach a client's process. It opens them itself, and gives them to the daemon.
#[derive(Debug)]
pub struct ProcessFiles {
    memory: OwnedFd,
    doorbell: Doorbell,
}

impl ProcessFiles {
    pub(crate) fn create() -> io::Result<Self> {
        Ok(Self { memory: open_own_memory()?, doorbell: Doorbell::create()? })
    }

    pub fn to_fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.memory.as_fd(), self.doorbell.as_fd()]
    }

    pub fn from_fds(fds: Vec<OwnedFd>) -> Option<Self> {
        let [memory, doorbell] = fds.try_into().ok()?;
        Some(Self { memory, doorbell: Doorbell::adopt(doorbell) })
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
    pub doorbell: Doorbell,
    /// Only if a debugging tool watches its process.
    pub journal: Option<Shared<Journal>>,
}

impl Peer {
    /// `None` while it is still opening its device. Only a guest's can be found so early.
    pub fn open(identity: Identity, files: PeerFiles) -> io::Result<Option<Self>> {
        let segment = Segment::open(files.segment, Rights::ReadOnly)?;
        let is_open = segment.directory.process.pid.load(Acquire) != 0 || !segment.is_intact();
        is_open.then(|| Self::new(identity, segment, files.process)).transpose()
    }

    /// Also writes what peers need to copy into this process.
    pub fn open_own(identity: Identity, files: PeerFiles, guard: Option<&Guard>) -> io::Result<Self> {
        let segment = Segment::open(files.segment, Rights::ReadWrite)?;
        segment.directory.process.guard.store(guard.map_or(0, Guard::address), Relaxed);
        if softib_sys::tools::tracks_initialisation() {
            segment.ask_for_journal();
        }
        segment.directory.process.pid.store(std::process::id(), Release);
        Self::new(identity, segment, files.process)
    }

    fn new(
        Identity { id, node, label }: Identity,
        segment: Segment,
        files: ProcessFiles,
    ) -> io::Result<Self> {
        let process = &segment.directory.process;
        let memory = PeerMemory::new(files.memory, process.pid.load(Relaxed), process.guard.load(Relaxed));
        Ok(Self {
            id,
            node,
            label,
            journal: segment.open_journal()?,
            segment,
            memory,
            doorbell: files.doorbell,
        })
    }

    #[inline]
    pub fn directory(&self) -> &Directory {
        &self.segment.directory
    }

    #[inline]
    pub fn is_answering(&self, member: &Member) -> bool {
        !self.directory().process.lifeline.is_cut() && member.is_alive(self.id) && self.segment.is_intact()
    }

    /// What one of its keys allows, and what has happened to the memory since.
    #[inline]
    pub fn look_up(&self, key: Key) -> Result<(Grant, Changes), KeyFault> {
        let entry = self.segment.key_entry(key).map_err(|_| KeyFault::Unmappable)?;
        match entry.map_or(Lookup::Unknown, |entry| entry.look_up(key)) {
            Lookup::Valid(words, changes) => Ok((Grant::from_words(words), changes)),
            Lookup::Revoked(words) => Err(Grant::from_words(words).once_revoked()),
            Lookup::Unknown => Err(KeyFault::Unknown),
        }
    }

    /// Tells its debugging tool, if it has one, of a write that the tool cannot see.
    #[inline]
    pub fn note_write(&self, span: Span) {
        self.journal.iter().for_each(|journal| journal.note(span));
    }

    /// Lands a record's payload by a system call, which cannot crash if the buffer is gone. An adapter
    /// would write to pages that nobody can see any more, so that is no error.
    pub fn land(&self, record: &Record<'_>) -> Result<(), Damaged> {
        let payload = Local::shared(record.payload());
        record.for_each_unlanded(|span, offset| {
            self.note_write(span);
            let piece = Piece { local: payload.after(offset).first(span.length), remote: span.address };
            let _ = self.memory.copy(Direction::ToPeer, &[piece]);
        })?;
        record.mark_landed();
        Ok(())
    }
}

impl KeyLookup for Peer {
    #[inline]
    fn grant(&self, key: Key) -> Result<Grant, KeyFault> {
        Ok(self.look_up(key)?.0)
    }

    #[inline]
    fn check(&self, claim: &Claim) -> Result<Granted, KeyFault> {
        let (grant, changes) = self.look_up(claim.key)?;
        let granted = grant.check(claim)?;
        if changes == Changes::NONE {
            return Ok(granted);
        }
        let range = granted.span().address..granted.span().end();
        granted
            .after_changes(changes.first_hole().and_then(|first| self.directory().holes.find(first, &range)))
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
        let segment = Segment::open(Segment::create_file()?, Rights::ReadOnly)?;
        Ok(Self { segment, process, meters: MeterReader::default() })
    }

    pub fn segment(&self) -> BorrowedFd<'_> {
        self.segment.as_fd()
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
    pub fn has_unpolled_receives(&self, qp: QpHandle) -> bool {
        self.segment.has_unread_receives(qp)
    }

    /// Tells the client that a peer is gone, so that it lets go of it and finishes what it left.
    pub fn report_peer_death(&self) {
        self.process.doorbell.ring(Message::PeerDied);
    }

    /// Makes the client look at its ports again.
    pub fn wake(&self) {
        self.process.doorbell.ring(Message::Wake);
    }

    pub fn report_mads(&self) {
        self.process.doorbell.ring(Message::Mads);
    }
}
