//! Making bytes unaddressable to AddressSanitizer or memcheck, and undoing that. Their contents do not change.
//!
//! A block that is freed while it is poisoned stays unaddressable.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::sanitizers::{RUNTIME, SHADOW, call};
use super::valgrind::{self, Request};
use super::{MEMCHECK, has, has_address_sanitizer};
use crate::local::{Local, hold};

/// What AddressSanitizer's shadow holds for bytes that were poisoned on request. `free` writes another value.
const USER_POISON: u8 = 0xf7;
/// Memcheck saves and restores validity a byte at a time, so it is given only so much of a buffer.
const MOST_FOR_MEMCHECK: usize = 1 << 20;

pub enum Poison {
    Sanitizer {
        shadow: &'static [AtomicU8],
    },
    /// The byte at `bytes.end` is left addressable, and so shows whether the block has been freed.
    Memcheck {
        bytes: Range<usize>,
        /// `None` if all were initialised.
        validity: Option<Vec<u8>>,
    },
}

pub fn is_possible() -> bool {
    has(MEMCHECK) || has_address_sanitizer()
}

impl Poison {
    /// Poisons as much of a range as the tool allows. `None` if that is nothing, or some is unaddressable already.
    pub fn apply(range: Range<usize>) -> Option<Self> {
        if has(MEMCHECK) { Self::for_memcheck(range) } else { Self::for_sanitizer(range) }
    }

    fn for_sanitizer(range: Range<usize>) -> Option<Self> {
        let (first_poisoned, get_mapping) = SHADOW.first_poisoned.zip(SHADOW.get_mapping)?;
        let (mut scale, mut offset) = (0, 0);
        // SAFETY: it writes one word to each.
        unsafe { get_mapping(&mut scale, &mut offset) };
        // One byte of shadow stands for a granule, so those that are shared with a neighbour are left out.
        let granules = range.start.div_ceil(1 << scale)..range.end >> scale;
        let (start, length) = (granules.start << scale, granules.len() << scale);
        // SAFETY: it only reads the shadow, and returns the address of a byte that has none.
        if start == 0 || length == 0 || unsafe { first_poisoned(start, length) } != 0 {
            return None;
        }
        call(RUNTIME.poison, [start, length]);
        let first = ptr::with_exposed_provenance(granules.start + offset);
        // SAFETY: the range has a shadow, as was just checked, and that is never unmapped.
        Some(Self::Sanitizer { shadow: unsafe { std::slice::from_raw_parts(first, granules.len()) } })
    }

    fn for_memcheck(range: Range<usize>) -> Option<Self> {
        let length = range.len().min(MOST_FOR_MEMCHECK).checked_sub(1)?;
        let validity = match valgrind::passes(Request::CheckDefined, [range.start, length + 1]) {
            true => None,
            false => Some(valgrind::validity([range.start, length + 1])?),
        };
        valgrind::ask(Request::MakeUnaddressable, [range.start, length, 0]);
        Some(Self::Memcheck { bytes: range.start..range.start + length, validity })
    }

    pub fn lift(&self) {
        match self {
            Self::Sanitizer { shadow } => {
                shadow.iter().for_each(|byte| _ = byte.compare_exchange(USER_POISON, 0, Relaxed, Relaxed));
            }
            Self::Memcheck { bytes, validity } => {
                if !valgrind::passes(Request::CheckAddressable, [bytes.end, 1]) {
                    return;
                }
                valgrind::ask(Request::MakeDefined, [bytes.start, bytes.len(), 0]);
                if let Some(bits) = validity {
                    valgrind::ask(
                        Request::SetValidity,
                        [bytes.start, bits.as_ptr().expose_provenance(), bytes.len()],
                    );
                }
            }
        }
    }
}

/// [`Local::copy_to`] by volatile accesses, which the compiler cannot turn into a call. The two must not overlap.
#[cold]
pub fn copy_unchecked(from: Local<'_>, to: Local<'_>) {
    let _held = hold([(from, false), (to.first(from.length()), true)].into_iter());
    let [source, target] =
        [from, to].map(|it| ptr::with_exposed_provenance_mut::<u8>(it.span().address as usize));
    for offset in 0..from.length() as usize {
        // SAFETY: `hold` has checked that the one may be read and the other written, for this length.
        unsafe { target.add(offset).write_volatile(source.add(offset).read_volatile()) }
    }
}
