//! A function together with its configuration space and its MSI-X table.

use std::time::Instant;

use crate::config::ConfigSpace;
use crate::msix::Msix;
use crate::{Description, Error, Function};

pub struct Device<'a> {
    pub function: &'a mut dyn Function,
    pub description: Description,
    pub config: ConfigSpace,
    pub msix: Msix,
}

impl<'a> Device<'a> {
    pub fn new(function: &'a mut dyn Function) -> Self {
        let description = function.describe();
        Self { function, description, config: ConfigSpace::new(&description), msix: Msix::new(&description) }
    }

    pub fn reset(&mut self) {
        self.function.reset();
        self.config = ConfigSpace::new(&self.description);
        self.msix = Msix::new(&self.description);
    }

    /// Whether a BAR has all of these bytes.
    pub fn holds(&self, bar: u8, offset: u64, length: usize) -> bool {
        let size = self.description.bars.get(usize::from(bar)).copied().unwrap_or(0);
        offset.checked_add(length as u64).is_some_and(|end| end <= size.into())
    }

    /// Reads each word that the bytes touch. The BAR [holds](Self::holds) them.
    pub fn read(&mut self, bar: u8, mut offset: u32, mut into: &mut [u8]) {
        while !into.is_empty() {
            let (start, skipped) = (offset & !3, offset as usize % 4);
            let ours = (bar == 0).then(|| self.msix.read(start)).flatten();
            let word = ours.map_or_else(|| self.function.read(bar, start), u32::to_le_bytes);
            let (part, rest) = into.split_at_mut(into.len().min(4 - skipped));
            part.copy_from_slice(&word[skipped..][..part.len()]);
            (offset, into) = (start + 4, rest);
        }
    }

    /// Registers are whole words, so a write to part of one is dropped. The BAR [holds](Self::holds) the bytes.
    pub fn write(&mut self, bar: u8, offset: u32, bytes: &[u8]) {
        if !offset.is_multiple_of(4) {
            return;
        }
        for (word, offset) in bytes.as_chunks().0.iter().zip((offset..).step_by(4)) {
            if bar != 0 || !self.msix.write(offset, u32::from_le_bytes(*word)) {
                self.function.write(bar, offset, *word);
            }
        }
    }

    /// Lets the function work, and marks the vectors that it raises as pending.
    pub fn work(&mut self) -> Result<Option<Instant>, Error> {
        let deadline = self.function.work().map_err(Error::Function)?;
        while let Some(vector) = self.function.poll_interrupt() {
            self.msix.set_pending(vector);
        }
        Ok(deadline)
    }
}
