//! Asks whether a range of a process's addresses is mapped, without touching it.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::ioctl::{Updater, opcode};
use rustix::mm::{Advice, madvise};

/// The first address of a range that cannot be used as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    Unmapped(u64),
    Unreadable(u64),
    ReadOnly(u64),
}

/// An open `maps` file. It bypasses libc, whose calls would set `errno` and could cancel a thread
/// that is on the data path.
struct Listing(RawFd);

impl Listing {
    fn open(path: &str) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into_raw_fd()))
    }

    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open until `self` is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Read for &Listing {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(self.fd(), into)?)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and is not used again.
        unsafe { rustix::io::close(self.0) };
    }
}

struct Area {
    range: Range<u64>,
    readable: bool,
    writable: bool,
}

/// Finds the first part of `range` that cannot be read or, if `write` is set, written.
pub fn find_unusable(range: Range<u64>, write: bool) -> io::Result<Option<Unusable>> {
    find_unusable_in("/proc/thread-self/maps", range, write)
}

/// The same, for the process whose `maps` file this is.
pub(crate) fn find_unusable_in(path: &str, range: Range<u64>, write: bool) -> io::Result<Option<Unusable>> {
    let maps = Listing::open(path)?;
    // Linux 6.11 answers for one address at a time. Before it, the whole listing has to be read.
    scan(&range, write, |address| query(&maps, address)).or_else(|_| scan_listing(&range, write, &maps))
}

/// Makes the pages of a range present, and returns whether they can be used as asked.
pub fn fault_in(range: Range<u64>, write: bool) -> bool {
    let start = range.start as usize & !(rustix::param::page_size() - 1);
    let advice = if write { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: this advice changes no byte and no mapping.
    let populated =
        unsafe { madvise(std::ptr::without_provenance_mut(start), range.end as usize - start, advice) };
    // Before Linux 5.14 there is no such advice, and pages come when they are used.
    populated.is_ok() || matches!(find_unusable(range, write), Ok(None))
}

fn scan_listing(range: &Range<u64>, write: bool, maps: &Listing) -> io::Result<Option<Unusable>> {
    let mut lines = BufReader::new(maps).split(b'\n');
    scan(range, write, |address| {
        for line in lines.by_ref() {
            let area = parse(&String::from_utf8_lossy(&line?)).ok_or(io::ErrorKind::InvalidData)?;
            if area.range.end > address {
                return Ok(Some(area));
            }
        }
        Ok(None)
    })
}

/// `area_from` gives the first area that ends above an address.
fn scan(
    range: &Range<u64>,
    write: bool,
    mut area_from: impl FnMut(u64) -> io::Result<Option<Area>>,
) -> io::Result<Option<Unusable>> {
    let mut address = range.start;
    while address < range.end {
        match area_from(address)?.filter(|area| area.range.contains(&address)) {
            None => return Ok(Some(Unusable::Unmapped(address))),
            Some(area) if !area.readable && !area.writable => return Ok(Some(Unusable::Unreadable(address))),
            Some(area) if write && !area.writable => return Ok(Some(Unusable::ReadOnly(address))),
            Some(area) => address = area.range.end,
        }
    }
    Ok(None)
}

fn parse(line: &str) -> Option<Area> {
    let (start, rest) = line.split_once('-')?;
    let (end, rights) = rest.split_once(' ')?;
    Some(Area {
        range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
        readable: rights.starts_with('r'),
        writable: rights.get(1..2)? == "w",
    })
}

/// `struct procmap_query` of `linux/fs.h`.
#[repr(C)]
#[derive(Default)]
struct Query {
    size: u64,
    flags: u64,
    address: u64,
    start: u64,
    end: u64,
    rights: u64,
    unused: [u64; 7],
}

fn query(maps: &Listing, address: u64) -> io::Result<Option<Area>> {
    const PROCMAP_QUERY: rustix::ioctl::Opcode = opcode::read_write::<Query>(b'f', 17);
    let mut query = Query { size: size_of::<Query>() as u64, address, ..Query::default() };
    // SAFETY: `Query` is the structure of this request, and asks for no name to be written elsewhere.
    match unsafe { rustix::ioctl::ioctl(maps.fd(), Updater::<PROCMAP_QUERY, _>::new(&mut query)) } {
        Ok(()) => Ok(Some(Area {
            range: query.start..query.end,
            readable: query.rights & 1 != 0,
            writable: query.rights & 2 != 0,
        })),
        Err(rustix::io::Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_of_asking_tell_writable_read_only_and_unmapped_apart() {
        static CONSTANT: [u8; 16] = [1; 16];
        let heap = vec![0u8; 1 << 20];
        let (heap, constant) = (heap.as_ptr() as u64, CONSTANT.as_ptr() as u64);
        for (range, write, expected) in [
            (heap..heap + (1 << 20), true, None),
            (constant..constant + 16, false, None),
            (constant..constant + 16, true, Some(Unusable::ReadOnly(constant))),
            (8..16, false, Some(Unusable::Unmapped(8))),
        ] {
            let maps = Listing::open("/proc/thread-self/maps").unwrap();
            assert_eq!(scan_listing(&range, write, &maps).unwrap(), expected);
            assert_eq!(find_unusable(range, write).unwrap(), expected);
        }
    }
}
