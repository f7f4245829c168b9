//! Memory that several processes share.
//!
//! It lives in anonymous files, which have no name to leave behind and reach another process only
//! as a descriptor. Everything in it is an atomic, so any value that a peer stores is a valid one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

/// A type that may be laid over shared memory. Declare one with [`shared_struct!`](crate::shared_struct).
///
/// # Safety
/// The type has a fixed layout, is valid for every bit pattern, and holds only atomics.
pub unsafe trait Shareable: Sync {}

// SAFETY: an atomic integer is valid for every bit pattern.
unsafe impl Shareable for AtomicU8 {}
// SAFETY: as above.
unsafe impl Shareable for AtomicU16 {}
// SAFETY: as above.
unsafe impl Shareable for AtomicU32 {}
// SAFETY: as above.
unsafe impl Shareable for AtomicU64 {}
// SAFETY: an array is its elements and nothing else.
unsafe impl<T: Shareable, const N: usize> Shareable for [T; N] {}

/// Declares a `repr(C)` struct whose fields are all [`Shareable`], and makes it so too.
#[macro_export]
macro_rules! shared_struct {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty),* $(,)?
    }) => {
        $(#[$meta])*
        #[repr(C)]
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type),*
        }

        #[allow(unsafe_code)]
        // SAFETY: the layout is C's, and the bounds prove that each field is shareable.
        unsafe impl $crate::shm::Shareable for $name where $($type: $crate::shm::Shareable),* {}
    };
}

/// The most that this process may put in a file (`ulimit -f`). It applies to anonymous files too, but not to
/// stores through a mapping.
pub fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Creates a zeroed file of a size that cannot change. Pages cost memory only once touched.
pub fn create(name: &str, size: u64) -> io::Result<OwnedFd> {
    require_file_size(size)?;
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::fchmod(&file, fs::Mode::RUSR | fs::Mode::WUSR)?;
    fs::ftruncate(&file, size)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
}

/// As [`create`], with these contents.
pub fn create_with(name: &str, contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(create(name, contents.len() as u64)?);
    file.write_all(contents).map(|()| file)
}

/// The kernel would not only refuse a larger file, but end the process with SIGXFSZ.
pub fn require_file_size(size: u64) -> io::Result<()> {
    match file_size_limit() {
        limit if size > limit => Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!(
                "it takes a file of {} KiB, and `ulimit -f` allows {} KiB",
                size.div_ceil(1024),
                limit / 1024
            ),
        )),
        _ => Ok(()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    /// A store ends the process, unless it goes through a [`Shared::writable`].
    ReadOnly,
    ReadWrite,
}

/// A mapped part of a file from [`create`]. A forked child does not inherit it. An inaccessible page lies on either
/// side, so that a program which overruns a buffer of its own faults before it gets here.
#[derive(Debug)]
pub struct Mapping {
    base: NonNull<u8>,
    length: usize,
    /// `None` if it is all writable. Otherwise, for each page that is, how many [`WritablePages`] keep it so.
    writers: Option<Mutex<BTreeMap<usize, u32>>>,
}

// SAFETY: the memory is reached only through `Shareable` types, which are `Sync`.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn whole(file: impl AsFd, rights: Rights) -> io::Result<Arc<Self>> {
        let size = fs::fstat(&file)?.st_size;
        Self::part(file.as_fd(), 0, size as usize, rights)
    }

    pub fn part(file: BorrowedFd<'_>, offset: u64, length: usize, rights: Rights) -> io::Result<Arc<Self>> {
        // Touching a page beyond the end of a file raises SIGBUS.
        let fits = offset.saturating_add(length as u64) <= fs::fstat(file)?.st_size as u64;
        if !fits || !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let (page, flags) = (page_size(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let reserved =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), with_guards(length), ProtFlags::empty(), flags)? };
        let base =
            NonNull::new(reserved.cast::<u8>().wrapping_add(page)).ok_or(io::ErrorKind::OutOfMemory)?;
        let mapping = Self { base, length, writers: (rights == Rights::ReadOnly).then(Mutex::default) };
        let protection =
            if rights == Rights::ReadOnly { ProtFlags::READ } else { ProtFlags::READ | ProtFlags::WRITE };
        // SAFETY: the file replaces only the middle of what was just reserved, and no advice changes contents.
        unsafe {
            mm::mmap(
                base.as_ptr().cast(),
                length,
                protection,
                MapFlags::SHARED | MapFlags::FIXED,
                file,
                offset,
            )?;
            mm::madvise(reserved, with_guards(length), Advice::LinuxDontFork)?;
            mm::madvise(base.as_ptr().cast(), length, Advice::LinuxDontDump)?;
        }
        crate::tools::conceal(base.addr().get(), length);
        Ok(Arc::new(mapping))
    }

    /// `pages` are counted from the start of the mapping. It panics if they go beyond its end.
    fn protect(&self, pages: Range<usize>, protection: MprotectFlags) -> io::Result<()> {
        let page = page_size();
        assert!(pages.end <= self.length.div_ceil(page));
        // SAFETY: the pages are this mapping's, as just checked, and stay readable.
        unsafe {
            mm::mprotect(
                self.base.add(pages.start * page).as_ptr().cast(),
                pages.len() * page,
                protection | MprotectFlags::READ,
            )?
        };
        crate::tools::conceal(self.base.addr().get() + pages.start * page, pages.len() * page);
        Ok(())
    }

    /// The `T` at a byte offset, or `None` if it is out of bounds or misaligned.
    pub fn get<T: Shareable>(self: &Arc<Self>, offset: usize) -> Option<Shared<T>> {
        let items = self.slice::<T>(offset, 1)?;
        items.item(0)
    }

    /// `count` items from a byte offset on, or `None` if they are out of bounds or misaligned.
    pub fn slice<T: Shareable>(self: &Arc<Self>, offset: usize, count: usize) -> Option<Shared<[T]>> {
        let end = size_of::<T>().checked_mul(count)?.checked_add(offset)?;
        if end > self.length || !offset.is_multiple_of(align_of::<T>()) {
            return None;
        }
        // SAFETY: the offset was just checked to lie within the mapping.
        let first = unsafe { self.base.add(offset) }.cast();
        Some(Shared {
            target: NonNull::slice_from_raw_parts(first, count),
            mapping: Arc::clone(self),
            writable: None,
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every `Shared` holds the mapping alive, so none is left.
        let _ = unsafe {
            mm::munmap(self.base.as_ptr().wrapping_sub(page_size()).cast(), with_guards(self.length))
        };
    }
}

fn with_guards(length: usize) -> usize {
    length.next_multiple_of(page_size()) + 2 * page_size()
}

/// Keeps some pages of a read-only mapping writable.
#[derive(Debug)]
struct WritablePages {
    mapping: Arc<Mapping>,
    pages: Range<usize>,
}

impl WritablePages {
    /// `None` if they need no keeping.
    fn new(mapping: &Arc<Mapping>, pages: Range<usize>) -> io::Result<Option<Self>> {
        let Some(writers) = &mapping.writers else { return Ok(None) };
        let mut writers = writers.lock().unwrap_or_else(PoisonError::into_inner);
        if writers.range(pages.clone()).count() < pages.len() {
            mapping.protect(pages.clone(), MprotectFlags::WRITE)?;
        }
        pages.clone().for_each(|page| *writers.entry(page).or_default() += 1);
        Ok(Some(Self { mapping: Arc::clone(mapping), pages }))
    }
}

impl Drop for WritablePages {
    fn drop(&mut self) {
        let Some(writers) = &self.mapping.writers else { return };
        let mut writers = writers.lock().unwrap_or_else(PoisonError::into_inner);
        writers.range_mut(self.pages.clone()).for_each(|(_, count)| *count -= 1);
        let unused = Vec::from_iter(self.pages.clone().filter(|page| writers.get(page) == Some(&0)));
        for run in unused.chunk_by(|page, next| page + 1 == *next) {
            run.iter().for_each(|page| _ = writers.remove(page));
            let _ = self.mapping.protect(run[0]..run[0] + run.len(), MprotectFlags::empty());
        }
    }
}

/// A reference into a [`Mapping`] that keeps it mapped.
#[derive(Debug)]
pub struct Shared<T: ?Sized> {
    target: NonNull<T>,
    mapping: Arc<Mapping>,
    writable: Option<Arc<WritablePages>>,
}

// SAFETY: it gives out only `&T`, and the mapping may be dropped on any thread.
unsafe impl<T: ?Sized + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Shared<T> {}

impl<T: ?Sized> Shared<T> {
    /// The same, but the pages that it lies in can be written for as long as it is kept.
    pub fn writable(self) -> io::Result<Self> {
        let start = self.target.addr().get() - self.mapping.base.addr().get();
        let pages = start / page_size()..(start + size_of_val::<T>(&self)).div_ceil(page_size());
        Ok(Self { writable: WritablePages::new(&self.mapping, pages)?.map(Arc::new), ..self })
    }
}

impl<T> Shared<[T]> {
    /// One item, which keeps the mapping by itself.
    pub fn item(&self, index: usize) -> Option<Shared<T>> {
        Some(Shared {
            target: self.get(index)?.into(),
            mapping: Arc::clone(&self.mapping),
            writable: self.writable.clone(),
        })
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { target: self.target, mapping: Arc::clone(&self.mapping), writable: self.writable.clone() }
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the target is aligned and mapped, and a shareable type is valid for any contents.
        unsafe { self.target.as_ref() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::maps::{Unusable, find_unusable};

    #[test]
    fn a_read_only_mapping_has_guards_and_is_writable_only_where_and_while_asked() {
        let page = page_size();
        let mapping = Mapping::whole(create("test", 3 * page as u64).unwrap(), Rights::ReadOnly).unwrap();
        let start = mapping.base.addr().get();
        let fault = |at: usize, write| find_unusable(at as u64..at as u64 + 1, write).unwrap();
        let writable = || [0, 1, 2].map(|nth| fault(start + nth * page, true).is_none());
        assert!(
            [start - 1, start + 3 * page]
                .into_iter()
                .all(|at| matches!(fault(at, false), Some(Unusable::Unreadable(_))))
        );

        let straddling = mapping.slice::<AtomicU8>(page - 1, 2).unwrap().writable().unwrap();
        let second = mapping.get::<AtomicU64>(page + 8).unwrap().writable().unwrap();
        assert_eq!(writable(), [true, true, false]);
        drop(straddling);
        assert_eq!(writable(), [false, true, false]);
        drop(second);
        assert_eq!(writable(), [false; 3]);
    }
}
