//! The one table that all of a fabric's clients share: who is alive, and who owns which QP numbers.
//!
//! Clients map it read-only, but for their hints on processors and the locks for atomics that they use.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use softib_fabric::NodeId;
use softib_sys::lifeline::Lifeline;
use softib_sys::shared_struct;
use softib_sys::shm::{self, Mapping, Rights, Shared};
use softib_verbs::QpHandle;
use softib_wire::transport::Qpn;

use crate::atomics::WordLock;
use crate::segment::Segment;

/// A client gets QP numbers this many at a time.
pub const QPN_BLOCK: u32 = 256;
const CLIENT_SLOTS: u32 = 1 << 14;
const QPN_BLOCKS: u32 = (1 << 24) / QPN_BLOCK;
const CPUS: usize = 1024;
/// Adapters share so many pages of locks for atomics.
const LOCK_PAGES: usize = 64;
const LOCKS_PER_PAGE: usize = 32;

/// One open device. The low bits are its slot, and the rest count the slot's uses. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientId(pub u32);

impl ClientId {
    fn slot(self) -> usize {
        (self.0 % CLIENT_SLOTS) as usize
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Cpu {
        last_waiter: AtomicU64,
    }
}

shared_struct! {
    #[repr(align(4096))]
    struct Cpus {
        each: [Cpu; CPUS],
    }
}

shared_struct! {
    #[repr(align(4096))]
    struct LockPage {
        locks: [WordLock; LOCKS_PER_PAGE],
    }
}

shared_struct! {
    struct Board {
        daemon: Lifeline,
        membership_version: AtomicU32,
        clients: [AtomicU32; CLIENT_SLOTS as usize],
        /// The owner in the high half, and its own number for the block in the low.
        qpn_blocks: [AtomicU64; QPN_BLOCKS as usize],
        lock_pages: [LockPage; LOCK_PAGES],
        cpus: Cpus,
    }
}

impl Board {
    fn owner(&self, qpn: Qpn) -> Option<(ClientId, QpHandle)> {
        let entry = self.qpn_blocks[(qpn.get() / QPN_BLOCK) as usize].load(Acquire);
        (entry != 0).then(|| {
            (ClientId((entry >> 32) as u32), QpHandle(entry as u32 * QPN_BLOCK + qpn.get() % QPN_BLOCK))
        })
    }
}

/// A client's side of the switchboard.
pub struct Member {
    pub id: ClientId,
    board: Shared<Board>,
    cpus: Shared<Cpus>,
    lock_pages: Shared<[LockPage]>,
    /// Those that it has made writable.
    own_lock_pages: [OnceLock<Shared<LockPage>>; LOCK_PAGES],
}

impl Member {
    pub fn join(file: impl AsFd, id: ClientId) -> io::Result<Self> {
        let (mapping, cut_short) = (Mapping::whole(file, Rights::ReadOnly)?, io::ErrorKind::InvalidData);
        Ok(Self {
            id,
            board: mapping.get(0).ok_or(cut_short)?,
            cpus: mapping.get::<Cpus>(offset_of!(Board, cpus)).ok_or(cut_short)?.writable()?,
            lock_pages: mapping.slice(offset_of!(Board, lock_pages), LOCK_PAGES).ok_or(cut_short)?,
            own_lock_pages: [const { OnceLock::new() }; _],
        })
    }

    /// Whether the daemon is gone, so that deaths are no longer recorded.
    pub fn is_orphaned(&self) -> bool {
        self.board.daemon.is_cut()
    }

    /// False only once none of the client's threads can run again.
    #[inline]
    pub fn is_alive(&self, client: ClientId) -> bool {
        client.0 != 0 && self.board.clients[client.slot()].load(Acquire) == client.0
    }

    /// The client that may have this QP, and the QP's handle there.
    pub fn owner(&self, qpn: Qpn) -> Option<(ClientId, QpHandle)> {
        self.board.owner(qpn)
    }

    /// The lock for atomics on a word behind an adapter. Only the offset within a page selects it,
    /// since processes may map the same word at different addresses.
    pub fn atomics_lock(&self, adapter: NodeId, address: u64) -> io::Result<&WordLock> {
        let number = adapter.index() % LOCK_PAGES;
        let page = match self.own_lock_pages[number].get() {
            Some(page) => page,
            None => {
                let page = self.lock_pages.item(number).ok_or(io::ErrorKind::InvalidData)?.writable()?;
                self.own_lock_pages[number].get_or_init(|| page)
            }
        };
        // Neighbouring cache lines get different locks, and so do neighbouring words.
        let word = address as usize % 4096 / 8;
        Ok(&page.locks[(word + word / 8) % LOCKS_PER_PAGE])
    }

    /// Changes whenever a QP is attached to a multicast group or detached.
    pub fn membership_version(&self) -> u32 {
        self.board.membership_version.load(Acquire)
    }

    /// Signs this thread's processor, and returns whether another waiter had signed it since.
    #[inline]
    pub fn sign_cpu(&self, signature: u64) -> bool {
        let last = &self.cpus.each[softib_sys::cpu::current() % CPUS].last_waiter;
        let before = last.load(Relaxed);
        if before != signature {
            last.store(signature, Relaxed);
        }
        before != signature && before != 0
    }
}

/// The daemon's side of the switchboard.
pub struct Registry {
    file: OwnedFd,
    board: Shared<Board>,
    /// The id that each free slot gives out next.
    free_ids: Vec<ClientId>,
    /// Oldest first, so that a dead process's QP numbers stay unused for as long as they can.
    free_blocks: VecDeque<u16>,
    blocks: HashMap<ClientId, Vec<u16>>,
}

impl Registry {
    pub const MAX_CLIENTS: u32 = CLIENT_SLOTS - 1;

    pub fn new() -> io::Result<Self> {
        let file = shm::create("softib-switchboard", size_of::<Board>() as u64)?;
        let board = Mapping::whole(&file, Rights::ReadWrite)?.get(0).ok_or(io::ErrorKind::InvalidData)?;
        // The first block holds the management QPs, and the last the multicast number.
        let free_blocks = (1..(QPN_BLOCKS - 1) as u16).collect();
        let free_ids = (1..CLIENT_SLOTS).rev().map(ClientId).collect();
        Ok(Self { file, board, free_ids, free_blocks, blocks: HashMap::new() })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// As [`Member::owner`].
    pub fn owner(&self, qpn: Qpn) -> Option<(ClientId, QpHandle)> {
        self.board.owner(qpn)
    }

    /// Gives a function that runs the daemon's work, during which clients count on it to record deaths.
    pub fn duty(&self) -> impl FnOnce(&mut dyn FnMut()) + use<> {
        let board = self.board.clone();
        move |work| board.daemon.hold(work)
    }

    pub fn announce_membership_change(&self) {
        self.board.membership_version.fetch_add(1, Release);
    }

    pub fn admit(&mut self) -> Option<ClientId> {
        let id = self.free_ids.pop()?;
        self.board.clients[id.slot()].store(id.0, Release);
        Some(id)
    }

    /// Gives a client QP numbers for its `own_number`th block of handles, and returns the first.
    pub fn grant_qpns(&mut self, client: ClientId, own_number: u32) -> Option<Qpn> {
        let block = self.free_blocks.pop_front()?;
        self.blocks.entry(client).or_default().push(block);
        let entry = u64::from(client.0) << 32 | u64::from(own_number % (Segment::MAX_QPS / QPN_BLOCK));
        self.board.qpn_blocks[usize::from(block)].store(entry, Release);
        Some(Qpn::new(u32::from(block) * QPN_BLOCK))
    }

    /// Records that a client will never run again, which frees every lock that it held.
    pub fn dismiss(&mut self, client: ClientId) {
        self.board.clients[client.slot()].store(0, Release);
        for block in self.blocks.remove(&client).unwrap_or_default() {
            self.board.qpn_blocks[usize::from(block)].store(0, Release);
            self.free_blocks.push_back(block);
        }
        self.free_ids.push(ClientId(client.0.wrapping_add(CLIENT_SLOTS)));
    }
}
