//! A large copy that the target's own thread may help with.
//!
//! Most of a copy between processes is the kernel looking pages up, so two processors nearly halve
//! it. The sender takes chunks from the front, and the helper from the back. The sender depends on
//! nothing: it copies whatever is not taken, and takes back a chunk from a helper that is stopped.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};

use softib_sys::peer::{Direction, Permit, Piece};
use softib_sys::shared_struct;

use super::lock::Lock;

pub const CHUNK: u32 = 256 << 10;

shared_struct! {
    #[repr(align(128))]
    pub struct Assist {
        /// Held by the sender whose copy this is.
        pub lock: Lock,
        /// The helper is looking for work, and needs no waking.
        pub is_listening: AtomicU8,
        /// The owner is making a large copy of its own, so its processor has no time to spare.
        pub is_sending: AtomicU8,
        pub permit: Permit,
        progress: AtomicU64,
        sender: AtomicU64,
        target: AtomicU64,
        guard: AtomicU64,
        length: AtomicU32,
        pid: AtomicU32,
        cpu: AtomicU32,
        is_write: AtomicU8,
        is_stream: AtomicU8,
    }
}

/// A copy, as its sender sees it.
#[derive(Clone, Copy)]
pub struct Job {
    pub direction: Direction,
    pub piece: Piece,
    pub pid: u32,
    pub guard: u64,
    pub cpu: u32,
    /// It follows another closely, so a third is worth waiting for.
    pub is_stream: bool,
}

impl Job {
    pub fn chunk(&self, index: u16) -> Piece {
        let offset = u32::from(index) * CHUNK;
        let Piece { local, remote, length } = self.piece;
        Piece {
            local: local + u64::from(offset),
            remote: remote + u64::from(offset),
            length: length.saturating_sub(offset).min(CHUNK),
        }
    }
}

/// The chunks `front..back` are still to be taken. All of it changes in one step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shares {
    pub front: u16,
    pub back: u16,
    /// The helper is copying chunk `back`.
    pub is_helping: bool,
    /// The helper is to take no more of this job.
    pub is_closed: bool,
    pub job: u32,
}

impl Shares {
    fn pack(self) -> u64 {
        let flags = u64::from(self.is_helping) | u64::from(self.is_closed) << 1;
        u64::from(self.job) << 34 | flags << 32 | u64::from(self.back) << 16 | u64::from(self.front)
    }

    /// With the helper's chunk put back.
    pub fn returned(self) -> Self {
        Self { back: self.back + 1, is_helping: false, is_closed: true, ..self }
    }
}

impl Assist {
    pub fn progress(&self) -> Shares {
        let word = self.progress.load(SeqCst);
        let (is_helping, is_closed) = (word >> 32 & 1 != 0, word >> 33 & 1 != 0);
        Shares {
            front: word as u16,
            back: (word >> 16) as u16,
            is_helping,
            is_closed,
            job: (word >> 34) as u32,
        }
    }

    /// Returns whether the progress was still `from`.
    pub fn shift(&self, from: Shares, to: Shares) -> bool {
        self.progress.compare_exchange(from.pack(), to.pack(), SeqCst, SeqCst).is_ok()
    }

    /// Changes the progress of the job that `of` is from, if it is still that job.
    pub fn amend(&self, of: Shares, change: impl Fn(Shares) -> Shares) {
        while let now = self.progress()
            && (now.job, now.is_helping) == (of.job, true)
            && !self.shift(now, change(now))
        {}
    }

    /// The caller holds the lock.
    pub fn publish(&self, job: &Job) {
        // A dead sender may have left its job open, and its helper must not take ours for it.
        let empty =
            Shares { front: 0, back: 0, is_helping: false, is_closed: false, job: self.progress().job + 1 };
        self.progress.store(empty.pack(), SeqCst);
        // A helper that reads any of the new job must find the old progress gone.
        fence(Release);
        self.sender.store(job.piece.local, Relaxed);
        self.target.store(job.piece.remote, Relaxed);
        self.length.store(job.piece.length, Relaxed);
        self.guard.store(job.guard, Relaxed);
        self.pid.store(job.pid, Relaxed);
        self.cpu.store(job.cpu, Relaxed);
        self.is_write.store((job.direction == Direction::ToPeer).into(), Relaxed);
        self.is_stream.store(job.is_stream.into(), Relaxed);
        self.progress.store(Shares { back: job.piece.length.div_ceil(CHUNK) as u16, ..empty }.pack(), SeqCst);
    }

    /// It is the job of a progress read before, if a shift from that progress then succeeds.
    pub fn job(&self) -> Job {
        Job {
            direction: if self.is_write.load(Acquire) != 0 { Direction::ToPeer } else { Direction::FromPeer },
            piece: Piece {
                local: self.sender.load(Acquire),
                remote: self.target.load(Acquire),
                length: self.length.load(Acquire),
            },
            pid: self.pid.load(Acquire),
            guard: self.guard.load(Acquire),
            cpu: self.cpu.load(Acquire),
            is_stream: self.is_stream.load(Acquire) != 0,
        }
    }
}
