//! Hooks that send the kernel's RDMA paths into the host's own tree.
//!
//! glibc's functions do not call each other through these, so each that takes a path has one.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use softib_compat::paths::{AmendedFile, is_amended, is_private};
use softib_hostnet::taps;
use softib_kernel::gid_lookups::GidLookup;
use softib_kernel::paths;

use super::{Failure, next, next_of};
use crate::process::{LOOKED_FOR_DEVICES, as_system_call, host};
use crate::{files, open_devices, verbs_copies};

type Path = *const c_char;
type Any = *mut c_void;

/// # Safety
/// `path` is null or a C string that outlives the result.
#[inline]
pub(super) unsafe fn bytes<'a>(path: Path) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if path.is_null() { &[] } else { unsafe { CStr::from_ptr(path) }.to_bytes() }
}

/// Whether the host's own tree answers for a path.
#[inline]
pub(super) fn is_redirected(path: &[u8]) -> bool {
    paths::is_taken_over(path) || is_private(path)
}

/// Runs `call` with the path that is to be used in place of `path`.
///
/// # Safety
/// `path` is null or a C string, here and in the functions below.
#[inline]
pub(super) unsafe fn redirect<R: Failure>(path: Path, call: impl FnOnce(Path) -> R) -> R {
    // SAFETY: the caller's promise.
    let name = unsafe { bytes(path) };
    if is_redirected(name) { in_host_tree(name, path, call) } else { call(path) }
}

#[cold]
#[inline(never)]
fn in_host_tree<R: Failure>(name: &[u8], path: Path, call: impl FnOnce(Path) -> R) -> R {
    let host = as_system_call(None, host).filter(|host| !(host.has_namespaces && taps::is_the_kernels(name)));
    let Some(host) = host else { return call(path) };
    if name == b"/sys/class/infiniband_verbs" {
        LOOKED_FOR_DEVICES.store(true, Relaxed);
    }
    if let Some(lookup) = GidLookup::of(name) {
        as_system_call((), || lookup.remark_on(host));
    }
    softib_hostnet::joined(&[host.root.as_os_str().as_bytes(), name], |path| call(path.as_ptr()))
        .unwrap_or_else(|| R::with(libc::ENAMETOOLONG))
}

/// For calls that may open or make a file. Opening a counter's file renders it.
#[inline]
unsafe fn open_stream<R: Failure>(path: Path, call: impl FnOnce(Path) -> R) -> R {
    // SAFETY: the caller's promise.
    if paths::names_counter(unsafe { bytes(path) }) {
        as_system_call((), || drop(host().map(|host| host.refresh_counters())));
    }
    // The tree is real files, but nobody can make one in sysfs.
    let is_absent = |real: Path| {
        // SAFETY: the caller's promise, and `redirect` gives a C string in place of one.
        real != path && unsafe { bytes(path).starts_with(b"/sys/") && is_missing(CStr::from_ptr(real)) }
    };
    // SAFETY: the caller's promise.
    unsafe { redirect(path, |real| if is_absent(real) { R::with(libc::ENOENT) } else { call(real) }) }
}

fn is_missing(path: &CStr) -> bool {
    as_system_call(false, || rustix::fs::access(path, rustix::fs::Access::EXISTS) == Err(Errno::NOENT))
}

/// Only reading with `fopen` gives an amended file. Whatever writes it, or reads it otherwise, gets the real one.
#[inline]
unsafe fn open_in_mode(path: Path, mode: Path, call: impl FnOnce(Path) -> Any) -> Any {
    // SAFETY: the caller's promise, which holds for `mode` too.
    let (name, only_reads) = unsafe { (bytes(path), bytes(mode) == b"r") };
    let is_amended = only_reads && is_amended(name);
    match is_amended.then(|| as_system_call(None, || host().and_then(|_| AmendedFile::of(name)))) {
        Some(Some(settings)) => call(settings.path.as_ptr()),
        // SAFETY: the caller's promise.
        _ => unsafe { open_stream(path, call) },
    }
}

#[inline]
unsafe fn open_file(path: Path, call: impl FnOnce(Path) -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    let (fd, device) = unsafe { (open_stream(path, call), paths::device_file(bytes(path))) };
    let open_device = |device| {
        files::open_device(fd, device).inspect(|()| _ = host().inspect(|_| open_devices::note(fd, device)))
    };
    match device.filter(|_| fd >= 0).map(|device| as_system_call(Err(Errno::IO), || open_device(device))) {
        Some(Err(errno)) => {
            // SAFETY: the descriptor was opened above, and the program has not seen it.
            unsafe { rustix::io::close(fd) };
            Failure::with(errno.raw_os_error())
        }
        _ => fd,
    }
}

/// No signal handler may call `opendir`, so this hook can use the loader.
#[inline]
unsafe fn open_folder(path: Path, call: impl FnOnce(Path) -> Any) -> Any {
    // SAFETY: the caller's promise.
    let name = unsafe { bytes(path) };
    // To find the devices, libibverbs lists either the class's folder of this name, or each device's.
    if name.starts_with(b"/sys/class/") && name.ends_with(b"/infiniband_verbs") {
        as_system_call((), || host().into_iter().for_each(verbs_copies::supply_providers));
    }
    // SAFETY: the caller's promise.
    unsafe { redirect(path, call) }
}

/// A device's file is a link only in the host's tree.
#[inline]
unsafe fn read_link(path: Path, call: impl FnOnce(Path) -> isize) -> isize {
    // SAFETY: the caller's promise.
    let (length, device) = unsafe { (redirect(path, call), paths::device_file(bytes(path))) };
    let is_device = length >= 0 && device.is_some() && as_system_call(None, host).is_some();
    if is_device { Failure::with(libc::EINVAL) } else { length }
}

/// Takes the host's tree off the front of a resolved path again.
unsafe fn resolve(path: Path, call: impl FnOnce(Path) -> *mut c_char) -> *mut c_char {
    // SAFETY: the caller's promise, and the result is null or a C string that may be shortened.
    unsafe {
        let resolved = redirect(path, call);
        if is_redirected(bytes(path))
            && let Some(host) = as_system_call(None, host)
            && let Some(rest) = bytes(resolved).strip_prefix(host.root.as_os_str().as_bytes())
        {
            let length = rest.len();
            resolved.copy_from(resolved.add(host.root.as_os_str().len()), length + 1);
        }
        resolved
    }
}

/// Defines hooks that pass their path through `$via`. `... name` is a variadic argument, and `$via` is
/// also given the argument that follows `with`.
macro_rules! hooks {
    ($($via:ident { $([$($name:ident),+] $signature:tt -> $result:ty;)* })*) => {
        $($($(hooks!(@one $via $name $signature $result);)+)*)*
    };
    (@one $via:ident $name:ident
        ($($before:ident: $before_type:ty),* ; $($after:ident: $after_type:ty),* $(; ... $extra:ident)?
        $(; with $also:ident)?) $result:ty
    ) => {
        next_of!($name);

        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            $($before: $before_type,)* path: Path, $($after: $after_type,)* $($extra: c_uint)?
        ) -> $result {
            // SAFETY: the arguments are the caller's own, for a function of the same signature.
            unsafe {
                $via(path, $($also,)? |path| next!(
                    $name::NEXT, fn($($before_type,)* Path, $($after_type,)* $($extra: ...)?) -> $result,
                    $($before,)* path $(, $after)* $(, $extra)?
                ))
            }
        }
    };
}

/// Defines hooks for the functions that take two paths.
macro_rules! pair_hooks {
    ($($name:ident($($parameter:ident: $type:ty),*) with $from:ident, $to:ident;)*) => {
        $(
            next_of!($name);

            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($parameter: $type),*) -> c_int {
                // SAFETY: the arguments are the caller's own, for a function of the same signature.
                unsafe {
                    redirect($from, |$from| {
                        redirect($to, |$to| next!($name::NEXT, fn($($type),*) -> c_int, $($parameter),*))
                    })
                }
            }
        )*
    };
}

pair_hooks! {
    rename(from: Path, to: Path) with from, to;
    renameat(from_folder: c_int, from: Path, to_folder: c_int, to: Path) with from, to;
    renameat2(from_folder: c_int, from: Path, to_folder: c_int, to: Path, flags: c_uint) with from, to;
    link(from: Path, to: Path) with from, to;
    linkat(from_folder: c_int, from: Path, to_folder: c_int, to: Path, flags: c_int) with from, to;
}

// The path stands where the first semicolon does.
hooks! {
    open_file {
        [open, open64] (; flags: c_int; ... mode) -> c_int;
        [openat, openat64] (folder: c_int; flags: c_int; ... mode) -> c_int;
        [__open_2, __open64_2] (; flags: c_int) -> c_int;
        [__openat_2, __openat64_2] (folder: c_int; flags: c_int) -> c_int;
    }

    open_in_mode {
        [fopen, fopen64] (; mode: Path; with mode) -> Any;
    }

    open_stream {
        [freopen, freopen64] (; mode: Path, stream: Any) -> Any;
        [creat, creat64, mkdir] (; mode: c_uint) -> c_int;
        [mkdirat] (folder: c_int; mode: c_uint) -> c_int;
    }

    resolve {
        [realpath] (; into: *mut c_char) -> *mut c_char;
        [__realpath_chk] (; into: *mut c_char, size: usize) -> *mut c_char;
        [canonicalize_file_name] (;) -> *mut c_char;
    }

    open_folder {
        [opendir] (;) -> Any;
    }

    read_link {
        [readlink] (; into: Any, size: usize) -> isize;
        [__readlink_chk] (; into: Any, size: usize, room: usize) -> isize;
        [readlinkat] (folder: c_int; into: Any, size: usize) -> isize;
    }

    redirect {
        [scandir, scandir64] (; list: Any, filter: Any, compare: Any) -> c_int;
        [chdir, remove, rmdir, unlink] (;) -> c_int;
        [unlinkat] (folder: c_int; flags: c_int) -> c_int;
        [chmod] (; mode: c_uint) -> c_int;
        [truncate, truncate64] (; length: i64) -> c_int;
        [utimensat] (folder: c_int; times: Any, flags: c_int) -> c_int;
        [access, eaccess, euidaccess] (; mode: c_int) -> c_int;
        [faccessat] (folder: c_int; mode: c_int, flags: c_int) -> c_int;
        [statfs, statfs64] (; status: Any) -> c_int;
        [getxattr, lgetxattr] (; name: Path, into: Any, size: usize) -> isize;
        [listxattr, llistxattr] (; into: Any, size: usize) -> isize;
    }
}
