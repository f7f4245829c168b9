//! A segment's file, which is sparse and is mapped one chunk at a time as it comes into use.
//!
//! Every peer maps it, so its cost in address space must follow its use. Each chunk is therefore as large as all
//! those before it, up to a size that keeps the number of mappings low.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use rustix::fs::{FallocateFlags, fallocate, fstat};
use softib_sys::fd::PrivateFd;
use softib_sys::shm::{Mapping, Rights, Shareable, Shared};

/// It is enough for a program with a few small queues.
pub const SMALLEST_FILE: u64 = 256 << 10;
/// It holds the queues of an MPI rank, so that each of its peers makes one mapping.
const FIRST_CHUNK: u64 = 1 << 20;
pub const LARGEST_CHUNK: u64 = 64 << 20;
pub const LARGEST_FILE: u64 = 64 << 30;

pub struct Chunks {
    file: PrivateFd,
    size: u64,
    rights: Rights,
    /// Most files use only the first few, and a process may have hundreds open. So the table of the rest comes later.
    first: [Slot; FIRST_SLOTS],
    rest: OnceLock<Box<[Slot]>>,
}

type Slot = OnceLock<Arc<Mapping>>;
const FIRST_SLOTS: usize = 12;

/// The number and the extent of the chunk that holds an offset.
fn chunk_of(offset: u64) -> (usize, Range<u64>) {
    let doublings = |size: u64| (size / FIRST_CHUNK).ilog2() as usize;
    match offset {
        ..FIRST_CHUNK => (0, 0..FIRST_CHUNK),
        FIRST_CHUNK..LARGEST_CHUNK => (1 + doublings(offset), 1 << offset.ilog2()..2 << offset.ilog2()),
        _ => {
            let start = offset - offset % LARGEST_CHUNK;
            (
                doublings(LARGEST_CHUNK) + (offset / LARGEST_CHUNK) as usize,
                start..start.saturating_add(LARGEST_CHUNK),
            )
        }
    }
}

impl Chunks {
    pub fn open(file: OwnedFd, rights: Rights) -> io::Result<Self> {
        let size = (fstat(&file)?.st_size as u64).min(LARGEST_FILE);
        Ok(Self {
            file: PrivateFd::new(file),
            size,
            rights,
            first: Default::default(),
            rest: OnceLock::new(),
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn get<T: Shareable>(&self, offset: u64) -> io::Result<Shared<T>> {
        Ok(self.slice(offset, 1)?.item(0).ok_or(io::ErrorKind::InvalidData)?)
    }

    /// Fails unless the items lie within one chunk.
    pub fn slice<T: Shareable>(&self, offset: u64, count: usize) -> io::Result<Shared<[T]>> {
        let (number, extent) = chunk_of(offset);
        (offset < self.size).then_some(()).ok_or(io::ErrorKind::InvalidData)?;
        let rest = || (FIRST_SLOTS..=chunk_of(self.size).0).map(|_| Slot::new()).collect();
        let cell =
            self.first.get(number).unwrap_or_else(|| &self.rest.get_or_init(rest)[number - FIRST_SLOTS]);
        let chunk = match cell.get() {
            Some(chunk) => chunk,
            None => {
                let length = extent.end.min(self.size) - extent.start;
                let mapping = Mapping::part(self.file.as_fd(), extent.start, length as usize, self.rights)?;
                cell.get_or_init(|| mapping)
            }
        };
        Ok(chunk.slice((offset - extent.start) as usize, count).ok_or(io::ErrorKind::InvalidData)?)
    }

    pub fn punch_hole(&self, offset: u64, length: u64) -> io::Result<()> {
        Ok(fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length)?)
    }
}

impl AsFd for Chunks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_follow_each_other_with_no_gap() {
        let (mut number, mut start) = (0, 0);
        while start < LARGEST_FILE {
            let chunk @ (_, Range { end, .. }) = chunk_of(start);
            assert_eq!([chunk, chunk_of(end - 1)], [(number, start..end), (number, start..end)]);
            (number, start) = (number + 1, end);
        }
    }
}
