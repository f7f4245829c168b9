//! A large copy that the target's own thread may help with.
//!
//! Most of a copy between processes is the kernel looking pages up, so two processors nearly halve
//! it. The sender takes chunks from the front, and the helper from the back. The sender depends on
//! nothing: it copies whatever is not taken, and takes back a chunk from a helper that is stopped.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use softib_sys::peer::Direction;
use softib_sys::program::Span;

use crate::seal::checksum;
use crate::sync::{AtomicU8, AtomicU64, fence, shared_struct};

pub const CHUNK: u32 = 256 << 10;
const JOB_NUMBERS: u32 = 1 << 30;

shared_struct! {
    /// In a responder's QP, whose lock the sender holds.
    #[repr(align(128))]
    pub struct Assist {
        /// The helper is looking for work, and needs no waking.
        pub is_listening: AtomicU8,
        progress: AtomicU64,
        job: [AtomicU64; 5],
        /// Of the job and its number, since the helper follows the job's addresses.
        check: AtomicU64,
    }
}

/// A copy, as its sender sees it.
#[derive(Clone, Copy)]
pub struct Job {
    pub direction: Direction,
    /// The address in the sender's process, and the bytes in the target's.
    pub sender: u64,
    pub target: Span,
    pub pid: u32,
    pub guard: u64,
    pub cpu: u32,
    /// It follows another closely, so a third is worth waiting for.
    pub is_stream: bool,
}

impl Job {
    /// The offset and the length of a chunk.
    pub fn chunk(&self, index: u16) -> (u32, u32) {
        let offset = u32::from(index).saturating_mul(CHUNK).min(self.target.length);
        (offset, (self.target.length - offset).min(CHUNK))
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
        Self { back: self.back.saturating_add(1), is_helping: false, is_closed: true, ..self }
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

    /// The caller has entered the QP.
    pub fn publish(&self, job: &Job) {
        // A dead sender may have left its job open, and its helper must not take ours for it.
        let number = (self.progress().job + 1) % JOB_NUMBERS;
        let empty = Shares { front: 0, back: 0, is_helping: false, is_closed: false, job: number };
        self.progress.store(empty.pack(), SeqCst);
        // A helper that reads any of the new job must find the old progress gone.
        fence(Release);
        let Job {
            direction,
            sender: local,
            target: Span { address: remote, length },
            pid,
            guard,
            cpu,
            is_stream,
        } = *job;
        let flags = u64::from(direction == Direction::ToPeer) << 32 | u64::from(is_stream) << 33;
        let words = [local, remote, guard, u64::from(pid) << 32 | u64::from(length), flags | u64::from(cpu)];
        self.job.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        self.check.store(checksum(words.into_iter().chain([number.into()])), Relaxed);
        self.progress.store(Shares { back: length.div_ceil(CHUNK) as u16, ..empty }.pack(), SeqCst);
    }

    /// The job of a progress that was read before. It is still going if a shift from that progress then succeeds.
    pub fn job(&self, of: Shares) -> Option<Job> {
        let words @ [local, remote, guard, size, manner] = self.job.each_ref().map(|word| word.load(Acquire));
        (self.check.load(Acquire) == checksum(words.into_iter().chain([of.job.into()]))).then_some(Job {
            direction: if manner >> 32 & 1 != 0 { Direction::ToPeer } else { Direction::FromPeer },
            sender: local,
            target: Span { address: remote, length: size as u32 },
            pid: (size >> 32) as u32,
            guard,
            cpu: manner as u32,
            is_stream: manner >> 33 & 1 != 0,
        })
    }
}
