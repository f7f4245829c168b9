//! Where a queue lies in a segment.

/// 64-bit words in a cache line.
pub const LINE_WORDS: usize = 8;

/// An offset, which is a multiple of 4,096, and below it the queue's shape: one word, so that peers read it whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place(pub u64);

impl Place {
    const SHAPE: u64 = 0xfff;

    /// `slots` is a power of two.
    pub fn new(offset: u64, slots: u32, lines_per_slot: u32) -> Self {
        Self(offset | u64::from(lines_per_slot - 1) << 5 | u64::from(slots.ilog2()))
    }

    pub fn offset(self) -> u64 {
        self.0 & !Self::SHAPE
    }

    #[inline]
    pub fn slots(self) -> usize {
        1 << (self.0 & 31)
    }

    /// Whatever the word holds, a slot has at least a line.
    #[inline]
    pub fn slot_words(self) -> usize {
        (1 + ((self.0 & Self::SHAPE) >> 5) as usize) * LINE_WORDS
    }
}

/// Where a QP's incoming messages go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queues {
    /// The QP's own receives, or those of its SRQ.
    pub ring: Place,
    /// For an SRQ, where senders record what they have taken from it.
    pub claims: Option<Place>,
    pub inbox: Place,
}
