//! How the owner of a segment divides it into blocks.

use std::io;

use rustix::io::Errno;

use crate::chunks::{Chunks, LARGEST_CHUNK};

/// It may be less than a page, to keep QPs small. Punching a hole in part of a page zeroes that part.
pub const SMALLEST_BLOCK: u64 = 4096;

/// Hands out zeroed blocks, from the start of the file on. A block's size is a power of two, and its offset a
/// multiple of that, so it never straddles two chunks.
pub struct Arena {
    next: u64,
    end: u64,
    /// By the logarithm of their size.
    free: [Vec<u64>; LARGEST_CHUNK.ilog2() as usize + 1],
}

/// Space from an [`Arena`].
#[derive(Debug)]
pub struct Block {
    pub offset: u64,
    pub(crate) size: u64,
}

impl Arena {
    pub(crate) fn new(start: u64, end: u64) -> Self {
        Self { next: start.next_multiple_of(SMALLEST_BLOCK), end, free: Default::default() }
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> io::Result<Block> {
        let size = (bytes as u64).max(SMALLEST_BLOCK).next_power_of_two();
        let mut larger = (0..).zip(&mut self.free).skip(size.ilog2() as usize);
        if let Some((offset, whole)) = larger.find_map(|(log, free)| Some((free.pop()?, 1u64 << log))) {
            self.add_free(offset + size, offset + whole);
            return Ok(Block { offset, size });
        }
        let offset = self.next.next_multiple_of(size);
        if size > LARGEST_CHUNK || offset + size > self.end {
            return Err(Errno::NOMEM.into());
        }
        self.add_free(self.next, offset);
        self.next = offset + size;
        Ok(Block { offset, size })
    }

    /// Returns the block's pages to the system, which also zeroes it for its next use.
    pub(crate) fn release(&mut self, chunks: &Chunks, block: Block) {
        if chunks.punch_hole(block.offset, block.size).is_ok() {
            self.add_free(block.offset, block.offset + block.size);
        }
    }

    fn add_free(&mut self, mut start: u64, end: u64) {
        while start < end {
            let log = start.trailing_zeros().min((end - start).ilog2());
            self.free[log as usize].push(start);
            start += 1 << log;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_overlap_and_fill_a_small_file() {
        const END: u64 = 300 << 20;
        let chunks =
            Chunks::open(softib_sys::shm::create("test", END).unwrap(), softib_sys::shm::Rights::ReadWrite)
                .unwrap();
        let (mut arena, mut random) = (Arena::new(SMALLEST_BLOCK, END), fastrand::Rng::with_seed(1));
        let mut live: Vec<Block> = Vec::new();
        for _ in 0..3000 {
            let largest = 1 << random.u32(..25);
            if let Ok(block) = arena.allocate(random.usize(..=largest)) {
                assert!(
                    chunks.slice::<std::sync::atomic::AtomicU8>(block.offset, block.size as usize).is_ok()
                );
                let is_apart = |other: &Block| {
                    other.offset + other.size <= block.offset || block.offset + block.size <= other.offset
                };
                assert!(live.iter().all(is_apart));
                live.push(block);
            }
            if random.u8(..3) == 0 && !live.is_empty() {
                arena.release(&chunks, live.swap_remove(random.usize(..live.len())));
            }
        }
        live.extend(std::iter::from_fn(|| arena.allocate(1).ok()));
        assert_eq!(live.iter().map(|block| block.size).sum::<u64>(), END - SMALLEST_BLOCK);
    }
}
