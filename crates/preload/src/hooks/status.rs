//! Hooks for `stat`, its relatives and `readdir`, which show each file in `/dev/infiniband` as a character device with its own
//! number. libibverbs and librdmacm refuse anything else.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::mem::MaybeUninit;

use softib_kernel::device_numbers::{DeviceNumber, STAND_IN};
use softib_kernel::paths::device_named;

use super::paths::{bytes, redirect};
use super::{Next, next, next_of};
use crate::process::as_system_call;
use crate::{files, open_devices};

type Path = *const c_char;
/// On 64-bit Linux `stat` and `stat64` are the same.
type Stat = libc::stat64;

const MODE: u32 = libc::S_IFCHR | 0o666;
/// That of devtmpfs on most machines.
const FILE_SYSTEM: DeviceNumber = DeviceNumber { major: 0, minor: 5 };

/// A structure that one of these calls fills.
trait Status {
    fn inode(&self) -> u64;
    fn mode(&self) -> u32;
    fn become_device(&mut self, number: DeviceNumber);
}

/// It is far above those of the machine's own devices.
fn inode_of(number: DeviceNumber) -> u64 {
    (number.major << 20 | number.minor).into()
}

impl Status for Stat {
    fn inode(&self) -> u64 {
        self.st_ino
    }

    fn mode(&self) -> u32 {
        self.st_mode
    }

    fn become_device(&mut self, number: DeviceNumber) {
        [self.st_dev, self.st_rdev] = [FILE_SYSTEM, number].map(|each| libc::makedev(each.major, each.minor));
        (self.st_ino, self.st_mode, self.st_nlink) = (inode_of(number), MODE, 1);
        (self.st_size, self.st_blocks) = (0, 0);
    }
}

impl Status for libc::statx {
    fn inode(&self) -> u64 {
        self.stx_ino
    }

    fn mode(&self) -> u32 {
        self.stx_mode.into()
    }

    fn become_device(&mut self, number: DeviceNumber) {
        (self.stx_dev_major, self.stx_dev_minor) = (FILE_SYSTEM.major, FILE_SYSTEM.minor);
        (self.stx_rdev_major, self.stx_rdev_minor) = (number.major, number.minor);
        (self.stx_ino, self.stx_mode, self.stx_nlink) = (inode_of(number), MODE as u16, 1);
        (self.stx_size, self.stx_blocks) = (0, 0);
    }
}

/// Passes on the result of a call on the descriptor `folder`, or on `path` from there.
///
/// # Safety
/// `result` is that of a call which was to fill `status`, and `path` is null or a C string.
#[inline]
unsafe fn disguise(folder: c_int, path: Path, status: *mut impl Status, result: c_int) -> c_int {
    if result != 0 {
        return result;
    }
    // SAFETY: the caller's promise, and the call has just written there.
    unsafe {
        let number = if path.is_null() || *path == 0 {
            open_devices::number(folder, (*status).inode())
        } else if matches!((*status).mode() & libc::S_IFMT, libc::S_IFLNK | libc::S_IFCHR) {
            (bytes(path).rsplit(|byte| *byte == b'/').next().and_then(device_named))
                .filter(|_| is_stand_in(folder, CStr::from_ptr(path)))
                .map(DeviceNumber::of)
        } else {
            // Nearly every file ends here, without its name being read.
            None
        };
        number.inspect(|number| (*status).become_device(*number));
    }
    result
}

#[cold]
fn is_stand_in(folder: c_int, path: &CStr) -> bool {
    let folder = if folder < 0 { rustix::fs::CWD } else { files::borrow(folder) };
    let mut target = [MaybeUninit::uninit(); STAND_IN.len() + 1];
    as_system_call(false, || {
        rustix::fs::readlinkat_raw(folder, path, &mut target)
            .is_ok_and(|(target, _)| target == STAND_IN.as_bytes())
    })
}

/// `find` and Python's `scandir` take a file's type from its entry.
///
/// # Safety
/// `folder` is open, and `next` is `readdir` under one of its names.
#[inline]
unsafe fn read_folder(next: &Next, folder: *mut libc::DIR) -> *mut libc::dirent64 {
    // SAFETY: the caller's promise. An entry is in libc's own buffer, and may end right after its name.
    unsafe {
        let entry = next!(next, fn(*mut libc::DIR) -> *mut libc::dirent64, folder);
        if !entry.is_null() && (*entry).d_type == libc::DT_LNK {
            let name = CStr::from_ptr((&raw const (*entry).d_name).cast());
            if let Some(device) =
                device_named(name.to_bytes()).filter(|_| is_stand_in(libc::dirfd(folder), name))
            {
                ((*entry).d_type, (*entry).d_ino) = (libc::DT_CHR, inode_of(DeviceNumber::of(device)));
            }
        }
        entry
    }
}

next_of!(readdir);
next_of!(readdir64);

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn readdir(folder: *mut libc::DIR) -> *mut libc::dirent64 {
    // SAFETY: the argument is the caller's own.
    unsafe { read_folder(&readdir::NEXT, folder) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn readdir64(folder: *mut libc::DIR) -> *mut libc::dirent64 {
    // SAFETY: the argument is the caller's own.
    unsafe { read_folder(&readdir64::NEXT, folder) }
}

/// Defines hooks whose `$status` is that of `$path` from `$folder`, or of the descriptor `$fd`.
macro_rules! hooks {
    ($([$($name:ident),+] $signature:tt $subject:tt;)*) => {
        $($(hooks!(@one $name $signature $subject);)+)*
    };
    (@one $name:ident ($($parameter:ident: $type:ty),*) {$status:ident of $path:ident from $folder:expr}) => {
        next_of!($name);

        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($parameter: $type),*) -> c_int {
            // SAFETY: the arguments are the caller's own, for a function of the same signature.
            unsafe {
                redirect($path, |$path| {
                    disguise($folder, $path, $status, next!($name::NEXT, fn($($type),*) -> c_int, $($parameter),*))
                })
            }
        }
    };
    (@one $name:ident ($($parameter:ident: $type:ty),*) {$status:ident of $fd:ident}) => {
        next_of!($name);

        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($parameter: $type),*) -> c_int {
            // SAFETY: the arguments are the caller's own, for a function of the same signature.
            unsafe {
                disguise($fd, std::ptr::null(), $status, next!($name::NEXT, fn($($type),*) -> c_int, $($parameter),*))
            }
        }
    };
}

hooks! {
    [fstat, fstat64] (fd: c_int, status: *mut Stat) {status of fd};
    [__fxstat, __fxstat64] (version: c_int, fd: c_int, status: *mut Stat) {status of fd};
    [stat, stat64, lstat, lstat64] (path: Path, status: *mut Stat) {status of path from libc::AT_FDCWD};
    [__xstat, __xstat64, __lxstat, __lxstat64]
        (version: c_int, path: Path, status: *mut Stat) {status of path from libc::AT_FDCWD};
    [fstatat, fstatat64] (folder: c_int, path: Path, status: *mut Stat, flags: c_int) {status of path from folder};
    [__fxstatat, __fxstatat64]
        (version: c_int, folder: c_int, path: Path, status: *mut Stat, flags: c_int) {status of path from folder};
    [statx]
        (folder: c_int, path: Path, flags: c_int, mask: c_uint, status: *mut libc::statx) {status of path from folder};
}
