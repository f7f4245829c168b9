//! Asks what is mapped at a range of a process's addresses, without touching it.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::ioctl::{Updater, opcode};
use rustix::mm::{Advice, madvise};

const OWN_MAPS: &str = "/proc/thread-self/maps";

/// The first address of a range that cannot be used as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    Unmapped(u64),
    Unreadable(u64),
    ReadOnly(u64),
}

/// An open file of `/proc`. It bypasses libc, whose calls would set `errno` and could cancel a thread
/// that is on the data path.
pub(crate) struct Listing(RawFd);

impl Listing {
    pub(crate) fn open(path: &str) -> io::Result<Self> {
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

/// One mapping: a line of the `maps` file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    pub range: Range<u64>,
    pub readable: bool,
    pub writable: bool,
    pub is_shared: bool,
    /// Where the area begins in its file.
    pub file_offset: u64,
    /// The major and minor numbers of its file's file system.
    pub device: (u32, u32),
    /// Zero if no file is mapped.
    pub inode: u64,
}

/// This process's areas that overlap `range`, whole and in order.
pub fn areas(range: Range<u64>) -> io::Result<Vec<Area>> {
    let maps = Listing::open(OWN_MAPS)?;
    collect(&range, |address| query(&maps, address)).or_else(|_| collect(&range, listed(&maps)))
}

/// The path of the file that this process has mapped at an address, and the address's offset in it.
pub fn file_at(address: u64) -> Option<(String, u64)> {
    let maps = Listing::open(OWN_MAPS).ok()?;
    BufReader::new(&maps).split(b'\n').map_while(Result::ok).find_map(|line| {
        let line = String::from_utf8_lossy(&line);
        let (area, name) = parse(&line).filter(|(area, _)| area.range.contains(&address))?;
        name.starts_with('/').then(|| (name.to_owned(), area.file_offset + (address - area.range.start)))
    })
}

/// Finds the first part of `range` that cannot be read or, if `write` is set, written.
pub fn find_unusable(range: Range<u64>, write: bool) -> io::Result<Option<Unusable>> {
    find_unusable_in(OWN_MAPS, range, write)
}

/// The same, for the process whose `maps` file this is.
pub(crate) fn find_unusable_in(path: &str, range: Range<u64>, write: bool) -> io::Result<Option<Unusable>> {
    let maps = Listing::open(path)?;
    // Linux 6.11 answers for one address at a time. Before it, the whole listing has to be read.
    scan(&range, write, |address| query(&maps, address)).or_else(|_| scan(&range, write, listed(&maps)))
}

/// The same, among the [`areas`] of the range.
pub fn find_unusable_among(areas: &[Area], range: Range<u64>, write: bool) -> Option<Unusable> {
    let mut areas = areas.iter().cloned();
    scan(&range, write, |_| Ok(areas.next())).ok().flatten()
}

/// Whether touching a mapped address would raise `SIGBUS`, as past the end of a file. Before Linux 5.14 it cannot tell,
/// and says no.
pub fn has_no_page(address: u64) -> bool {
    let start = address as usize & !(rustix::param::page_size() - 1);
    // SAFETY: this advice changes no byte and no mapping.
    let populated = unsafe { madvise(std::ptr::without_provenance_mut(start), 1, Advice::LinuxPopulateRead) };
    populated == Err(rustix::io::Errno::FAULT)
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

/// Answers as [`query`] does, from the listing. Addresses must be asked for in rising order.
fn listed(maps: &Listing) -> impl FnMut(u64) -> io::Result<Option<Area>> {
    let mut lines = BufReader::new(maps).split(b'\n');
    move |address| {
        for line in lines.by_ref() {
            let (area, _) = parse(&String::from_utf8_lossy(&line?)).ok_or(io::ErrorKind::InvalidData)?;
            if area.range.end > address {
                return Ok(Some(area));
            }
        }
        Ok(None)
    }
}

fn collect(
    range: &Range<u64>,
    mut area_from: impl FnMut(u64) -> io::Result<Option<Area>>,
) -> io::Result<Vec<Area>> {
    let (mut found, mut address) = (Vec::new(), range.start);
    while address < range.end
        && let Some(area) = area_from(address)?.filter(|area| area.range.start < range.end)
    {
        address = area.range.end;
        found.push(area);
    }
    Ok(found)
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

/// Also returns the area's name, which may be empty.
fn parse(line: &str) -> Option<(Area, &str)> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let ((start, end), rights) = (fields.next()?.split_once('-')?, fields.next()?);
    let (offset, (major, minor)) = (fields.next()?, fields.next()?.split_once(':')?);
    let area = Area {
        range: hex(start)?..hex(end)?,
        readable: rights.starts_with('r'),
        writable: rights.get(1..2)? == "w",
        is_shared: rights.ends_with('s'),
        file_offset: hex(offset)?,
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode: fields.next()?.parse().ok()?,
    };
    Some((area, fields.next().unwrap_or_default().trim_start()))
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
    page_size: u64,
    file_offset: u64,
    inode: u64,
    device: [u32; 2],
    unused: [u64; 3],
}

/// The first area that ends above an address.
fn query(maps: &Listing, address: u64) -> io::Result<Option<Area>> {
    const PROCMAP_QUERY: rustix::ioctl::Opcode = opcode::read_write::<Query>(b'f', 17);
    const COVERING_OR_NEXT: u64 = 0x10;
    let size = size_of::<Query>() as u64;
    let mut query = Query { size, flags: COVERING_OR_NEXT, address, ..Query::default() };
    // SAFETY: `Query` is the structure of this request, and asks for no name to be written elsewhere.
    match unsafe { rustix::ioctl::ioctl(maps.fd(), Updater::<PROCMAP_QUERY, _>::new(&mut query)) } {
        Ok(()) => Ok(Some(Area {
            range: query.start..query.end,
            readable: query.rights & 1 != 0,
            writable: query.rights & 2 != 0,
            is_shared: query.rights & 8 != 0,
            file_offset: query.file_offset,
            device: query.device.into(),
            inode: query.inode,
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
            let maps = Listing::open(OWN_MAPS).unwrap();
            assert_eq!(scan(&range, write, listed(&maps)).unwrap(), expected);
            assert_eq!(find_unusable_among(&areas(range.clone()).unwrap(), range.clone(), write), expected);
            assert_eq!(find_unusable(range, write).unwrap(), expected);
        }
    }

    #[test]
    fn both_ways_of_asking_skip_gaps_and_find_the_file_behind_code() {
        let code = parse as *const () as u64;
        let found = areas(0..code + 1).unwrap();
        assert_eq!(collect(&(0..code + 1), listed(&Listing::open(OWN_MAPS).unwrap())).unwrap(), found);
        let last = found.last().unwrap();
        assert!(last.range.contains(&code) && !last.writable && !last.is_shared && last.inode != 0);
        let program = std::env::current_exe().unwrap().display().to_string();
        assert_eq!(file_at(code), Some((program, last.file_offset + code - last.range.start)));
        assert_eq!(areas(8..16).unwrap(), []);
        assert_eq!(file_at(&raw const code as u64), None);
    }
}
