//! Checks on words that other processes can write. They catch stray stores, and are no defence against malice.

use std::sync::atomic::Ordering;

use crate::sync::{AtomicU64, shared_struct};

/// A word does not hold what any correct process would have put there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged;

/// Why a sender cannot go on now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Another process is in the way.
    Busy,
    Damaged,
}

impl From<Damaged> for Obstacle {
    fn from(_: Damaged) -> Self {
        Self::Damaged
    }
}

const VALUE: u64 = (1 << 48) - 1;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

/// The low 48 bits of a value, under 16 bits that check them. Zero is no such word.
#[inline]
pub fn seal(value: u64) -> u64 {
    value & VALUE | (value | !VALUE).wrapping_mul(ODD) & !VALUE
}

#[inline]
pub fn unseal(word: u64) -> Result<u64, Damaged> {
    if seal(word) == word { Ok(word & VALUE) } else { Err(Damaged) }
}

/// It changes whenever one of the words does.
#[inline]
pub fn checksum(words: impl IntoIterator<Item = u64>) -> u64 {
    let factors =
        (0u64..).map(|position| ODD.wrapping_mul(0x5851_f42d_4c95_7f2e_u64.wrapping_mul(position) | 1));
    words
        .into_iter()
        .zip(factors)
        .fold(ODD, |sum, (word, factor)| sum.wrapping_add(word.wrapping_mul(factor)))
}

shared_struct! {
    /// A sealed value. It is damaged until its first store.
    pub struct Sealed {
        word: AtomicU64,
    }
}

impl Sealed {
    #[inline]
    pub fn load(&self, order: Ordering) -> Result<u64, Damaged> {
        unseal(self.word.load(order))
    }

    #[inline]
    pub fn store(&self, value: u64, order: Ordering) {
        self.word.store(seal(value), order);
    }

    /// Returns whether it held `from`.
    #[inline]
    pub fn replace(&self, from: u64, to: u64) -> bool {
        self.word.compare_exchange(seal(from), seal(to), Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_stray_values_are_damage() {
        assert!((-4096..4096).all(|word: i64| unseal(word as u64).is_err()));
        assert!((0..=u8::MAX).all(|byte| unseal(u64::from_ne_bytes([byte; 8])).is_err()));
        assert!([0, 1, VALUE].into_iter().all(|value| unseal(seal(value)) == Ok(value)));
    }

    #[test]
    fn a_checksum_follows_every_bit() {
        let words = [0, 1, u64::MAX, 7, 7];
        for bit in 0..64 * words.len() {
            let mut changed = words;
            changed[bit / 64] ^= 1 << (bit % 64);
            assert_ne!(checksum(changed), checksum(words));
        }
    }
}
