//! The shared memory of one open device: a directory of fixed layout, then space for its tables and queues.

use std::io;
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use softib_sys::lifeline::Lifeline;
use softib_sys::shared_struct;
use softib_sys::shm::{self, Shareable, Shared};

use super::arena::{Arena, SMALLEST_BLOCK};
use super::array::{GrowingArray, MAX_ITEMS, PartOffsets};
use super::assist::Assist;
use super::chunks::{Chunks, FIRST_CHUNK, LARGEST_FILE};
use super::journal::Journal;
use super::key::KeyTable;
use super::meter::{MAX_METERS, Meter};
use super::responder::Responder;
use crate::limits::{MAX_CQ, MAX_KEYS, MAX_QP};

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
        /// How many meters have a path.
        pub meter_count: AtomicU32,
        responders: PartOffsets,
        keys: PartOffsets,
        meters: PartOffsets,
    }
}

const _: () = assert!(size_of::<Directory>() as u64 <= FIRST_CHUNK && MAX_CQ <= MAX_QP);
const _: () = assert!(MAX_QP <= MAX_ITEMS && MAX_KEYS < MAX_ITEMS && MAX_METERS <= MAX_ITEMS);

/// Where a queue lies in a segment, and its shape: one word, so that peers read it whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place(pub u64);

impl Place {
    const SHAPE: u64 = SMALLEST_BLOCK - 1;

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
    /// By the QP's handle.
    pub responders: GrowingArray<Responder>,
    pub keys: KeyTable,
    pub meters: GrowingArray<Meter>,
    pub chunks: Arc<Chunks>,
}

impl Segment {
    /// The file is as large as this process may make one, which bounds what the device's queues can take.
    pub fn create_file() -> io::Result<OwnedFd> {
        shm::create("softib-device", shm::file_size_limit().clamp(FIRST_CHUNK, LARGEST_FILE))
    }

    pub fn open(file: OwnedFd) -> io::Result<Self> {
        let chunks = Arc::new(Chunks::open(file)?);
        Ok(Self {
            directory: chunks.get(0)?,
            responders: GrowingArray::open(&chunks, offset_of!(Directory, responders))?,
            keys: KeyTable(GrowingArray::open(&chunks, offset_of!(Directory, keys))?),
            meters: GrowingArray::open(&chunks, offset_of!(Directory, meters))?,
            chunks,
        })
    }

    /// For the owner, which makes one.
    pub fn arena(&self) -> Arena {
        Arena::new(size_of::<Directory>() as u64, self.chunks.size())
    }

    /// The header at a place, and the `words` that follow it.
    pub fn queue<H: Shareable>(
        &self,
        place: Place,
        words: usize,
    ) -> io::Result<(Shared<H>, Shared<[AtomicU64]>)> {
        let offset = place.offset();
        if offset < size_of::<Directory>() as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok((self.chunks.get(offset)?, self.chunks.slice(offset + size_of::<H>() as u64, words)?))
    }

    pub fn take_bereavement(&self) -> bool {
        let flag = &self.directory.process.bereaved;
        flag.load(Relaxed) != 0 && flag.swap(0, SeqCst) != 0
    }
}
