//! The shared memory of one open device: a directory of fixed layout, then space for its queues.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use rustix::fs::{FallocateFlags, fallocate};
use softib_sys::fd::PrivateFd;
use softib_sys::lifeline::Lifeline;
use softib_sys::shared_struct;
use softib_sys::shm::{self, Mapping, Shareable, Shared};

use super::assist::Assist;
use super::journal::Journal;
use super::key::KeyTable;
use super::meter::Meters;
use super::responder::Responder;
use crate::limits::{MAX_CQ, MAX_QP};

/// The file is sparse, and is mapped one chunk at a time as it comes into use.
const CHUNK: u64 = 64 << 20;
const CHUNKS: usize = 1024;

shared_struct! {
    /// One bit for each QP or CQ that its owner's progress thread should look at.
    pub struct Flags {
        words: [AtomicU64; MAX_QP as usize / 64],
    }
}

impl Flags {
    pub fn raise(&self, handle: u32) {
        self.words[handle as usize / 64].fetch_or(1 << (handle % 64), SeqCst);
    }

    /// Lowers the flags below `extent`, and gives those that were raised.
    pub fn take(&self, extent: u32) -> impl Iterator<Item = u32> + '_ {
        let words = (0..extent).step_by(64).zip(&self.words).filter(|(_, word)| word.load(SeqCst) != 0);
        words.flat_map(|(first, word)| {
            let bits = word.swap(0, SeqCst);
            (0..64).filter(move |bit| bits >> bit & 1 != 0).map(move |bit| first + bit)
        })
    }
}

shared_struct! {
    #[repr(align(128))]
    pub struct Process {
        pub lifeline: Lifeline,
        pub pid: AtomicU32,
        pub guard: AtomicU64,
        /// Set when a peer has died, perhaps between delivering a message and announcing it.
        pub bereaved: AtomicU32,
    }
}

shared_struct! {
    pub struct Directory {
        pub process: Process,
        pub assist: Assist,
        pub journal: Journal,
        pub flagged_qps: Flags,
        pub flagged_cqs: Flags,
        pub qps: [Responder; MAX_QP as usize],
        pub keys: KeyTable,
        pub meters: Meters,
    }
}

const _: () = assert!(size_of::<Directory>() as u64 <= CHUNK && MAX_CQ <= MAX_QP);

/// Where a queue lies in a segment, and its shape: one word, so that peers read it whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place(pub u64);

impl Place {
    const SHAPE: u64 = 0xfff;

    pub fn new(offset: u64, slots: u32, lines_per_slot: u32) -> Self {
        Self(offset | u64::from(lines_per_slot) << 5 | u64::from(slots.ilog2()))
    }

    pub fn offset(self) -> u64 {
        self.0 & !Self::SHAPE
    }

    pub fn slots(self) -> usize {
        1 << (self.0 & 31)
    }

    pub fn lines_per_slot(self) -> usize {
        ((self.0 & Self::SHAPE) >> 5) as usize
    }
}

/// 64-bit words in a cache line.
pub const LINE_WORDS: usize = 8;

pub struct Segment {
    pub directory: Shared<Directory>,
    file: PrivateFd,
    chunks: Box<[OnceLock<Arc<Mapping>>]>,
}

impl Segment {
    pub fn create_file() -> io::Result<OwnedFd> {
        shm::create("softib-device", CHUNK * CHUNKS as u64)
    }

    pub fn map_directory(file: impl AsFd) -> io::Result<Shared<Directory>> {
        Ok(Mapping::part(file.as_fd(), 0, size_of::<Directory>())?
            .get(0)
            .ok_or(io::ErrorKind::InvalidData)?)
    }

    pub fn open(file: OwnedFd) -> io::Result<Self> {
        let directory = Self::map_directory(&file)?;
        Ok(Self {
            directory,
            file: PrivateFd::new(file),
            chunks: (0..CHUNKS).map(|_| OnceLock::new()).collect(),
        })
    }

    /// The header at a place, and the `words` that follow it.
    pub fn queue<H: Shareable>(
        &self,
        place: Place,
        words: usize,
    ) -> io::Result<(Shared<H>, Shared<[AtomicU64]>)> {
        let (number, offset) = (place.offset() / CHUNK, (place.offset() % CHUNK) as usize);
        let cell =
            self.chunks.get(number as usize).filter(|_| number != 0).ok_or(io::ErrorKind::InvalidData)?;
        let chunk = match cell.get() {
            Some(chunk) => chunk,
            None => {
                let mapping = Mapping::part(self.file.as_fd(), number * CHUNK, CHUNK as usize)?;
                cell.get_or_init(|| mapping)
            }
        };
        Ok(chunk
            .get(offset)
            .zip(chunk.slice(offset + size_of::<H>(), words))
            .ok_or(io::ErrorKind::InvalidData)?)
    }

    pub fn take_bereavement(&self) -> bool {
        let flag = &self.directory.process.bereaved;
        flag.load(Relaxed) != 0 && flag.swap(0, SeqCst) != 0
    }
}

/// Hands out zeroed blocks of the owner's segment, in sizes that are powers of two.
pub struct Arena {
    next: u64,
    /// By the logarithm of their size.
    free: [Vec<u64>; CHUNK.ilog2() as usize + 1],
}

/// Space from an [`Arena`].
#[derive(Debug)]
pub struct Block {
    pub offset: u64,
    size: u64,
}

impl Arena {
    pub fn new() -> Self {
        Self { next: CHUNK, free: Default::default() }
    }

    pub fn allocate(&mut self, bytes: usize) -> io::Result<Block> {
        // A block may be 4 KiB even where pages are 64 KiB, to keep QPs small. Punching a hole in part of a page zeroes that part.
        let size = bytes.max(Place::SHAPE as usize + 1).next_power_of_two() as u64;
        let free = self.free.get_mut(size.ilog2() as usize).ok_or(rustix::io::Errno::NOMEM)?;
        if let Some(offset) = free.pop() {
            return Ok(Block { offset, size });
        }
        // A block never straddles two chunks.
        let offset =
            if self.next % CHUNK + size > CHUNK { self.next.next_multiple_of(CHUNK) } else { self.next };
        if offset + size > CHUNK * CHUNKS as u64 {
            return Err(rustix::io::Errno::NOMEM.into());
        }
        self.next = offset + size;
        Ok(Block { offset, size })
    }

    /// Returns the block's pages to the system, which also zeroes it for its next use.
    pub fn release(&mut self, segment: &Segment, block: Block) {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if fallocate(&segment.file, hole, block.offset, block.size).is_ok() {
            self.free[block.size.ilog2() as usize].push(block.offset);
        }
    }
}
