//! A virtual machine's memory, as its adapter's process has it.
//!
//! All of it lies in one reserved range of addresses, in which nothing else is ever mapped. The first half holds the
//! guest's RAM at its physical addresses. The second holds [windows](Window), each of which shows a list of the guest's
//! pages end to end, so that a peer can copy to a guest's region as to any process's. The rest cannot be accessed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::{io, ptr};

use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::buffers;

/// A guest's physical addresses are below this.
pub const ADDRESS_LIMIT: u64 = 1 << 39;
/// A window up to this size is likely to be used whole and at once, so its page faults are taken in one go.
const POPULATED: u64 = 1 << 20;
/// So many of the process's mappings are left for all else that it does.
const SPARE_MAPPINGS: usize = 8192;

/// How many more mappings the windows of this process may take. Linux's default limit stands in for one unread.
static MAPPINGS_LEFT: LazyLock<AtomicUsize> = LazyLock::new(|| {
    let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    let limit = limit.and_then(|text| text.trim().parse().ok()).unwrap_or(65_530usize);
    AtomicUsize::new(limit.saturating_sub(SPARE_MAPPINGS))
});

/// An address at which the guest has no RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outside(pub u64);

#[derive(Debug)]
pub enum WindowError {
    Outside(Outside),
    /// The process has no more mappings or addresses for it.
    NoRoom,
}

pub struct GuestMemory {
    reservation: Arc<Reservation>,
    /// By their first address. They do not overlap.
    banks: BTreeMap<u64, Bank>,
}

#[derive(Clone)]
struct Bank {
    end: u64,
    file: Arc<OwnedFd>,
    offset: u64,
}

impl GuestMemory {
    pub fn new() -> io::Result<Self> {
        Ok(Self { reservation: Arc::new(Reservation::new()?), banks: BTreeMap::new() })
    }

    /// Where physical address 0 is in this process.
    pub fn base(&self) -> u64 {
        self.reservation.base
    }

    /// How many bytes of RAM it has.
    pub fn size(&self) -> u64 {
        self.banks.iter().map(|(start, bank)| bank.end - start).sum()
    }

    /// Gives the guest the part of `file` from `offset` on, in place of whatever it had at these addresses.
    pub fn add(&mut self, addresses: Range<u64>, file: OwnedFd, offset: u64) -> io::Result<()> {
        let (Range { start, end }, size) = (addresses, rustix::fs::fstat(&file)?.st_size as u64);
        let fits = start < end && end <= ADDRESS_LIMIT && offset <= size && end - start <= size - offset;
        if !fits || !(start | end | offset).is_multiple_of(page_size()) {
            let why = "a guest's RAM must be whole pages, within its file, and below 512 GiB";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        self.forget(start..end);
        self.reservation.map(start..end, (&file, offset), MapFlags::empty())?;
        self.banks.insert(start, Bank { end, file: Arc::new(file), offset });
        Ok(())
    }

    /// Windows keep the pages that they show.
    pub fn remove(&mut self, Range { start, end }: Range<u64>) {
        let pages = crate::pages::covering(start.min(ADDRESS_LIMIT)..end.min(ADDRESS_LIMIT));
        if !pages.is_empty() {
            self.forget(pages.clone());
            self.reservation.clear(pages);
        }
    }

    fn forget(&mut self, gone: Range<u64>) {
        let hit = self.banks.range(..gone.end).filter(|(_, bank)| bank.end > gone.start);
        for (start, bank) in Vec::from_iter(hit.map(|(start, bank)| (*start, bank.clone()))) {
            self.banks.remove(&start);
            if start < gone.start {
                self.banks.insert(start, Bank { end: gone.start, ..bank.clone() });
            }
            if gone.end < bank.end {
                self.banks.insert(gone.end, Bank { offset: bank.offset + (gone.end - start), ..bank });
            }
        }
    }

    /// Gives `each` the parts of a range that lie in one bank, with their file and offset.
    fn split<'a>(
        &'a self,
        (mut address, length): (u64, u64),
        mut each: impl FnMut(u64, (&'a OwnedFd, u64)),
    ) -> Result<(), Outside> {
        let end = address.checked_add(length).ok_or(Outside(address))?;
        while address < end {
            let bank = self.banks.range(..=address).next_back().filter(|(_, bank)| address < bank.end);
            let (start, bank) = bank.ok_or(Outside(address))?;
            each(bank.end.min(end) - address, (&bank.file, bank.offset + (address - start)));
            address = bank.end;
        }
        Ok(())
    }

    /// Where some bytes of RAM are. They stay mapped while `self` is borrowed.
    fn pointer(&self, address: u64, length: usize) -> Result<*mut u8, Outside> {
        self.split((address, length.max(1) as u64), |_, _| {})?;
        Ok(ptr::with_exposed_provenance_mut((self.base() + address) as usize))
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Outside> {
        let from = self.pointer(address, into.len())?;
        // SAFETY: the bytes are mapped, and no reference to them exists. The guest may change them meanwhile, which
        // can only change the copy.
        unsafe { ptr::copy_nonoverlapping(from, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Outside> {
        let to = self.pointer(address, bytes.len())?;
        // SAFETY: as for `read`.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    /// The aligned word that holds a byte.
    fn word(&self, address: u64) -> Result<&AtomicU32, Outside> {
        let word = self.pointer(address & !3, 4)?;
        // SAFETY: it is aligned, and mapped for as long as `self` is borrowed.
        Ok(unsafe { AtomicU32::from_ptr(word.cast()) })
    }

    /// Reads a word in one step. Later reads see what the guest wrote before it.
    pub fn load(&self, address: u64) -> Result<[u8; 4], Outside> {
        Ok(self.word(address)?.load(Acquire).to_ne_bytes())
    }

    /// Writes a word in one step. A guest that sees it sees all earlier writes.
    pub fn store(&self, address: u64, bytes: [u8; 4]) -> Result<(), Outside> {
        self.word(address).map(|word| word.store(u32::from_ne_bytes(bytes), Release))
    }

    /// Shows runs of RAM end to end. Where two meet, both must end on a page's edge.
    pub fn window(&self, runs: &[Range<u64>]) -> Result<Window, WindowError> {
        let (page, mut parts) = (page_size(), Vec::new());
        let first = runs.first().map_or(0, |run| run.start);
        for (number, run) in runs.iter().enumerate() {
            let pages = crate::pages::covering(run.start.min(ADDRESS_LIMIT)..run.end.min(ADDRESS_LIMIT));
            let is_joined = (number == 0 || run.start == pages.start)
                && (number + 1 == runs.len() || run.end == pages.end);
            if !is_joined || run.is_empty() || run.end > ADDRESS_LIMIT {
                return Err(WindowError::Outside(Outside(run.start)));
            }
            let add = |length, source| parts.push((length, source));
            self.split((pages.start, pages.end - pages.start), add).map_err(WindowError::Outside)?;
        }
        if runs.len() <= 1 {
            return Ok(Window { address: self.base() + first, _place: None });
        }
        let size = parts.iter().fold(0u64, |sum, (length, _)| sum.saturating_add(*length));
        // The inaccessible pages after it are a mapping too.
        let place = Place::take(&self.reservation, size, parts.len() + 1).ok_or(WindowError::NoRoom)?;
        let flags = if size <= POPULATED { MapFlags::POPULATE } else { MapFlags::empty() };
        let mut at = place.start;
        for (length, source) in parts {
            self.reservation.map(at..at + length, source, flags).map_err(|_| WindowError::NoRoom)?;
            at += length;
        }
        Ok(Window { address: self.base() + place.start + first % page, _place: Some(place) })
    }
}

fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// Runs of a guest's RAM, end to end in this process until this is dropped.
pub struct Window {
    address: u64,
    /// A single run needs none.
    _place: Option<Place>,
}

impl Window {
    /// Where the first run begins.
    pub fn address(&self) -> u64 {
        self.address
    }
}

/// A window's part of the reservation.
struct Place {
    reservation: Arc<Reservation>,
    start: u64,
    /// A power of two.
    size: u64,
    mappings: usize,
}

impl Place {
    fn take(reservation: &Arc<Reservation>, size: u64, mappings: usize) -> Option<Self> {
        let size = Some(size).filter(|size| *size <= ADDRESS_LIMIT)?.next_power_of_two();
        let space = &mut *reservation.space.lock().unwrap_or_else(PoisonError::into_inner);
        let free = &mut space.free[size.ilog2() as usize];
        if free.is_empty() && size <= 2 * ADDRESS_LIMIT - space.unused {
            free.push(space.unused);
            space.unused += size;
        }
        free.last()?;
        MAPPINGS_LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(mappings)).ok()?;
        Some(Self { reservation: Arc::clone(reservation), start: free.pop()?, size, mappings })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.reservation.clear(self.start..self.start + self.size);
        MAPPINGS_LEFT.fetch_add(self.mappings, Relaxed);
        let space = &mut *self.reservation.space.lock().unwrap_or_else(PoisonError::into_inner);
        space.free[self.size.ilog2() as usize].push(self.start);
    }
}

/// Its methods take offsets from its start.
struct Reservation {
    base: u64,
    /// What is mapped wherever nothing else is. Past the end of a file even a debugger's copy fails, which mere
    /// protection would not stop.
    empty: OwnedFd,
    space: Mutex<Space>,
}

/// What windows have not taken.
struct Space {
    unused: u64,
    /// By the logarithm of their size.
    free: [Vec<u64>; ADDRESS_LIMIT.ilog2() as usize + 1],
}

impl Reservation {
    const SIZE: u64 = 2 * ADDRESS_LIMIT;

    fn new() -> io::Result<Self> {
        let (empty, size) = (crate::shm::create("softib-no-ram", 0)?, Self::SIZE as usize);
        // SAFETY: the kernel chooses the place, so no other memory is touched.
        let base =
            unsafe { mm::mmap(ptr::null_mut(), size, ProtFlags::empty(), MapFlags::SHARED, &empty, 0)? };
        let base = base.expose_provenance() as u64;
        buffers::list(base..base + Self::SIZE);
        let space = Space { unused: ADDRESS_LIMIT, free: std::array::from_fn(|_| Vec::new()) };
        Ok(Self { base, empty, space: Mutex::new(space) })
    }

    fn part(&self, Range { start, end }: Range<u64>) -> (*mut std::ffi::c_void, usize) {
        assert!(start <= end && end <= Self::SIZE);
        (ptr::with_exposed_provenance_mut((self.base + start) as usize), (end - start) as usize)
    }

    fn map(&self, range: Range<u64>, (file, offset): (&OwnedFd, u64), more: MapFlags) -> Result<(), Errno> {
        let ((start, length), rights) = (self.part(range), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: `part` has checked that the pages are the reservation's. Only `GuestMemory::word` lends those, and
        // only RAM, which changes under `&mut GuestMemory`.
        unsafe { mm::mmap(start, length, rights, MapFlags::SHARED | MapFlags::FIXED | more, file, offset) }
            .map(drop)
    }

    fn clear(&self, range: Range<u64>) {
        // With offsets that follow the addresses, it joins its neighbours into one mapping.
        let (offset, (start, length), flags) =
            (range.start, self.part(range), MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: as for `map`.
        let _ = unsafe { mm::mmap(start, length, ProtFlags::empty(), flags, &self.empty, offset) };
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        buffers::unlist(self.base);
        let (start, length) = self.part(0..Self::SIZE);
        // SAFETY: it is the mapping that `new` made, and no adapter can hold it any more.
        let _ = unsafe { mm::munmap(start, length) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::ProgramMemory;

    fn with_ram(pages: Range<u64>) -> (GuestMemory, u64) {
        let (mut memory, page) = (GuestMemory::new().unwrap(), page_size());
        let file = crate::shm::create("test", (pages.end - pages.start) * page).unwrap();
        memory.add(pages.start * page..pages.end * page, file, 0).unwrap();
        (memory, page)
    }

    #[test]
    fn only_ram_can_be_reached() {
        let (mut memory, page) = with_ram(1..5);
        assert_eq!(memory.write(5 * page - 1, b"ab"), Err(Outside(5 * page)));
        assert_eq!(memory.load(0), Err(Outside(0)));
        assert_eq!(memory.read(u64::MAX, &mut [0; 2]), Err(Outside(u64::MAX)));
        memory.store(4 * page, *b"kept").unwrap();
        memory.remove(2 * page..3 * page);
        assert_eq!(memory.load(2 * page), Err(Outside(2 * page)));
        assert_eq!(memory.load(4 * page), Ok(*b"kept"));
        assert!(memory.add(0..2 * page, crate::shm::create("short", page).unwrap(), 0).is_err());
    }

    #[test]
    fn a_window_shows_its_runs_end_to_end() {
        let (mut memory, page) = with_ram(0..8);
        memory.remove(0..page);
        let window = memory.window(&[6 * page - 2..6 * page, 2 * page..2 * page + 2]).unwrap();
        ProgramMemory::BUFFERS.write(window.address(), b"abcd");
        assert_eq!([memory.load(6 * page - 4), memory.load(2 * page)], [Ok(*b"\0\0ab"), Ok(*b"cd\0\0")]);
        for runs in [[0..page, 2 * page..3 * page], [page..page + 1, 3 * page..4 * page]] {
            assert!(matches!(memory.window(&runs), Err(WindowError::Outside(_))));
        }
    }
}
