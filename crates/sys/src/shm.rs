//! Memory that several processes share.
//!
//! It lives in anonymous files, which have no name to leave behind and reach another process only
//! as a descriptor. Everything in it is an atomic, so no peer can break Rust's rules for this one.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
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

/// A mapped part of a file from [`create`]. A forked child does not inherit it.
#[derive(Debug)]
pub struct Mapping {
    base: NonNull<u8>,
    length: usize,
}

// SAFETY: the memory is reached only through `Shareable` types, which are `Sync`.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn whole(file: impl AsFd) -> io::Result<Arc<Self>> {
        let size = fs::fstat(&file)?.st_size;
        Self::part(file.as_fd(), 0, size as usize)
    }

    pub fn part(file: BorrowedFd<'_>, offset: u64, length: usize) -> io::Result<Arc<Self>> {
        // Touching a page beyond the end of a file raises SIGBUS.
        let fits = offset.saturating_add(length as u64) <= fs::fstat(file)?.st_size as u64;
        if !fits || !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let base = unsafe { mm::mmap(ptr::null_mut(), length, protection, MapFlags::SHARED, file, offset)? };
        let mapping = Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, length };
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range is the mapping just made, and neither advice changes its contents.
            unsafe { mm::madvise(base, length, advice)? };
        }
        crate::tools::conceal(base.addr(), length);
        Ok(Arc::new(mapping))
    }

    /// The `T` at a byte offset, or `None` if it is out of bounds or misaligned.
    pub fn get<T: Shareable>(self: &Arc<Self>, offset: usize) -> Option<Shared<T>> {
        let items = self.slice::<T>(offset, 1)?;
        Some(Shared { target: items.target.cast(), mapping: items.mapping })
    }

    /// `count` items from a byte offset on, or `None` if they are out of bounds or misaligned.
    pub fn slice<T: Shareable>(self: &Arc<Self>, offset: usize, count: usize) -> Option<Shared<[T]>> {
        let end = size_of::<T>().checked_mul(count)?.checked_add(offset)?;
        if end > self.length || !offset.is_multiple_of(align_of::<T>()) {
            return None;
        }
        // SAFETY: the offset was just checked to lie within the mapping.
        let first = unsafe { self.base.add(offset) }.cast();
        Some(Shared { target: NonNull::slice_from_raw_parts(first, count), mapping: Arc::clone(self) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every `Shared` holds the mapping alive, so none is left.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.length) };
    }
}

/// A reference into a [`Mapping`] that keeps it mapped.
#[derive(Debug)]
pub struct Shared<T: ?Sized> {
    target: NonNull<T>,
    mapping: Arc<Mapping>,
}

// SAFETY: it gives out only `&T`, and the mapping may be dropped on any thread.
unsafe impl<T: ?Sized + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Shared<T> {}

impl<T> Shared<[T]> {
    /// One item, which keeps the mapping by itself.
    pub fn item(&self, index: usize) -> Option<Shared<T>> {
        Some(Shared { target: self.get(index)?.into(), mapping: Arc::clone(&self.mapping) })
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { target: self.target, mapping: Arc::clone(&self.mapping) }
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
