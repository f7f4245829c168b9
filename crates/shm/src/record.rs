//! One completed receive in an [inbox](crate::inbox), and the payload that may ride with it.
//!
//! A record is one cache line, and more if it carries more than 16 bytes. It takes effect when its first word is
//! stamped, so a polling receiver learns of a small message by one cache miss. The stamp mixes a random secret, the
//! record's position and its header. So neither an old payload nor a header that a stray store has changed passes for
//! a record, and a reader follows only addresses and lengths that it has checked.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use smallvec::SmallVec;
use softib_sys::program::Span;
use softib_verbs::QpHandle;

use crate::place::LINE_WORDS;
use crate::ring::MAX_ENTRIES;
use crate::seal::{Damaged, checksum};
use crate::sync::AtomicU64;

/// The largest payload that rides in a record. Above it, one system call beats two copies.
pub const MAX_CARRIED: u32 = 8192;
pub(crate) const MAX_LINES: usize = lines_for(MAX_CARRIED, MAX_ENTRIES);

// A record's words.
const STAMP: usize = 0;
/// The QP, the low bits of its count of receives, the payload's length, the record's lines and its flags.
const FRAME: usize = 1;
/// The payload's address. If it is scattered, the spans are listed after it, and this has their number and a check.
const TARGET: usize = 2;
const COMPLETION: usize = 3;
const PAYLOAD: usize = 6;

// Flags in the frame's top byte. The first changes later, so the stamp leaves it out.
const UNLANDED: u64 = 1 << 56;
const SCATTERED: u64 = 1 << 57;

/// What the adapter says of a receive, in its own encoding.
pub type CompletionWords = [u64; PAYLOAD - COMPLETION];

pub(crate) const fn lines_for(length: u32, spans: usize) -> usize {
    let list = if spans > 1 { 2 * spans } else { 0 };
    (PAYLOAD + (length as usize).div_ceil(8) + list).div_ceil(LINE_WORDS)
}

/// What a sender puts in a record.
pub struct Delivery<'a> {
    /// The receiving QP.
    pub qp: QpHandle,
    pub completion: CompletionWords,
    /// Where the payload that rides along is to land. Empty if none does.
    pub to: &'a [Span],
    pub length: u32,
}

impl Delivery<'_> {
    #[inline]
    pub(crate) fn lines(&self) -> usize {
        lines_for(self.length, self.to.len())
    }

    /// `key` is the secret mixed with the position. `fill` is given the words for the payload.
    #[inline]
    pub(crate) fn write(&self, words: &[AtomicU64], key: u64, count: u64, fill: impl FnOnce(&[AtomicU64])) {
        fill(&words[PAYLOAD..]);
        let target = match self.to {
            [] => 0,
            [only] => only.address,
            several => {
                for (pair, span) in list_in(words, self.length).zip(several) {
                    pair[0].store(span.address, Relaxed);
                    pair[1].store(span.length.into(), Relaxed);
                }
                describe(several)
            }
        };
        let frame = u64::from(self.qp.0 as u16)
            | u64::from(count as u16) << 16
            | u64::from(self.length as u16) << 32
            | (self.lines() as u64) << 48
            | if self.to.len() > 1 { SCATTERED } else { 0 };
        let [first, second, third] = self.completion;
        words[FRAME].store(if self.length == 0 { frame } else { frame | UNLANDED }, Relaxed);
        words[TARGET..PAYLOAD]
            .iter()
            .zip([target, first, second, third])
            .for_each(|(word, value)| word.store(value, Relaxed));
        words[STAMP].store(key ^ checksum([frame, target, first, second, third]), Release);
    }
}

fn list_in(words: &[AtomicU64], length: u32) -> impl Iterator<Item = &[AtomicU64]> {
    words[PAYLOAD + (length as usize).div_ceil(8)..].chunks_exact(2)
}

fn describe(spans: &[Span]) -> u64 {
    checksum(spans.iter().flat_map(|span| [span.address, span.length.into()])) & !0xff | spans.len() as u64
}

/// A record, with a checked copy of its header.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    words: &'a [AtomicU64],
    frame: u64,
    target: u64,
    pub completion: CompletionWords,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(crate) fn read(words: &'a [AtomicU64], key: u64) -> Option<Self> {
        let [stamp, frame, rest @ ..] = words.first_chunk::<PAYLOAD>()?;
        let (stamp, frame) = (stamp.load(Acquire), frame.load(Acquire));
        let [target, completion @ ..] = rest.each_ref().map(|word| word.load(Relaxed));
        let [first, second, third] = completion;
        (stamp == key ^ checksum([frame & !UNLANDED, target, first, second, third])).then_some(Self {
            words,
            frame,
            target,
            completion,
        })
    }

    #[inline]
    pub fn qp(&self) -> QpHandle {
        QpHandle((self.frame as u16).into())
    }

    /// The low bits of the QP's count of receives, this one included.
    pub(crate) fn count(&self) -> u16 {
        (self.frame >> 16) as u16
    }

    #[inline]
    pub(crate) fn lines(&self) -> usize {
        usize::from((self.frame >> 48) as u8)
    }

    /// The words that hold the payload.
    #[inline]
    pub fn payload(&self) -> &'a [AtomicU64] {
        &self.words[PAYLOAD..]
    }

    /// Gives `land` each span that has still to be filled, with the offset of its bytes in [`Self::payload`].
    #[inline]
    pub fn for_each_unlanded(&self, mut land: impl FnMut(Span, u32)) -> Result<(), Damaged> {
        let length = u32::from((self.frame >> 32) as u16);
        match (self.frame & UNLANDED != 0, self.frame & SCATTERED != 0) {
            (false, _) => {}
            (true, false) => land(Span { address: self.target, length }, 0),
            (true, true) => {
                let mut offset = 0;
                for span in self.list(length)? {
                    land(span, offset);
                    offset += span.length;
                }
            }
        }
        Ok(())
    }

    fn list(&self, length: u32) -> Result<SmallVec<[Span; 8]>, Damaged> {
        let spans = list_in(self.words, length).take(self.target as u8 as usize);
        let spans: SmallVec<_> = spans
            .map(|pair| Span { address: pair[0].load(Relaxed), length: pair[1].load(Relaxed) as u32 })
            .collect();
        if describe(&spans) == self.target { Ok(spans) } else { Err(Damaged) }
    }

    /// A sender that sees this may write to the same bytes at once.
    pub fn mark_landed(&self) {
        self.words[FRAME].store(self.frame & !UNLANDED, Release);
    }
}
