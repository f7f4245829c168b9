//! The MSI-X table and its pending bits.

use crate::Description;

const ENTRY_SIZE: u32 = 16;
const MASKED: u32 = 1;

/// A table's entry.
#[derive(Clone, Copy)]
pub struct Vector([u32; 4]);

impl Vector {
    pub fn address(self) -> u64 {
        u64::from(self.0[1]) << 32 | u64::from(self.0[0])
    }

    pub fn data(self) -> u32 {
        self.0[2]
    }

    pub fn is_masked(self) -> bool {
        self.0[3] & MASKED != 0
    }
}

pub struct Msix {
    table: Vec<Vector>,
    pending: Vec<u32>,
    table_offset: u32,
    pending_offset: u32,
}

impl Msix {
    pub fn new(description: &Description) -> Self {
        let vectors = usize::from(description.vectors);
        Self {
            table: vec![Vector([0, 0, 0, MASKED]); vectors],
            // The array is made of 64-bit words.
            pending: vec![0; vectors.div_ceil(64) * 2],
            table_offset: description.vector_table,
            pending_offset: description.pending_bits,
        }
    }

    fn table_word(&mut self, offset: u32) -> Option<&mut u32> {
        let offset = offset.checked_sub(self.table_offset)?;
        let vector = self.table.get_mut((offset / ENTRY_SIZE) as usize)?;
        Some(&mut vector.0[(offset % ENTRY_SIZE / 4) as usize])
    }

    fn pending_word(&self, offset: u32) -> Option<u32> {
        self.pending.get(offset.checked_sub(self.pending_offset)? as usize / 4).copied()
    }

    /// `None` if this word of BAR 0 is the function's own.
    pub fn read(&mut self, offset: u32) -> Option<u32> {
        self.table_word(offset).copied().or_else(|| self.pending_word(offset))
    }

    /// Returns false if this word of BAR 0 is the function's own.
    pub fn write(&mut self, offset: u32, value: u32) -> bool {
        self.table_word(offset).map(|word| *word = value).is_some() || self.pending_word(offset).is_some()
    }

    pub fn set_pending(&mut self, vector: u16) {
        if usize::from(vector) < self.table.len() {
            self.pending[usize::from(vector / 32)] |= 1 << (vector % 32);
        }
    }

    /// Offers each pending vector to `raise`. Those that it declines stay pending.
    pub fn deliver(&mut self, mut raise: impl FnMut(usize, Vector) -> bool) {
        for (index, word) in self.pending.iter_mut().enumerate() {
            let mut left = *word;
            while left != 0 {
                let bit = left.trailing_zeros();
                left &= left - 1;
                let number = index * 32 + bit as usize;
                if raise(number, self.table[number]) {
                    *word &= !(1 << bit);
                }
            }
        }
    }
}
