//! Hooks for `glob`, which walks folders by calls that no hook sees unless it is given others.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::paths::is_redirected;
use super::{Next, next};

/// glibc's `glob_t`.
#[repr(C)]
struct Matches {
    count: usize,
    paths: *mut *mut c_char,
    offset: usize,
    flags: c_int,
    /// `closedir`, `readdir`, `opendir`, `lstat` and `stat`, for use under `GLOB_ALTDIRFUNC`.
    functions: [*const (); 5],
}

static GLOB: Next = Next::new("glob\0");
static GLOB_64: Next = Next::new("glob64\0");

/// # Safety
/// The arguments are those of a call to `glob`.
unsafe fn search(
    next: &Next,
    pattern: *const c_char,
    mut flags: c_int,
    on_error: *mut c_void,
    matches: *mut Matches,
) -> c_int {
    // SAFETY: the caller's promise. On 64-bit Linux, the functions serve both forms of `glob`.
    unsafe {
        let is_ours = !pattern.is_null() && is_redirected(CStr::from_ptr(pattern).to_bytes());
        if is_ours && !matches.is_null() && flags & libc::GLOB_ALTDIRFUNC == 0 {
            (*matches).functions = [
                libc::closedir as _,
                libc::readdir as _,
                libc::opendir as _,
                libc::lstat as _,
                libc::stat as _,
            ];
            flags |= libc::GLOB_ALTDIRFUNC;
        }
        next!(
            next,
            fn(*const c_char, c_int, *mut c_void, *mut Matches) -> c_int,
            pattern,
            flags,
            on_error,
            matches
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn glob(
    pattern: *const c_char,
    flags: c_int,
    on_error: *mut c_void,
    matches: *mut Matches,
) -> c_int {
    // SAFETY: the arguments are the caller's own.
    unsafe { search(&GLOB, pattern, flags, on_error, matches) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn glob64(
    pattern: *const c_char,
    flags: c_int,
    on_error: *mut c_void,
    matches: *mut Matches,
) -> c_int {
    // SAFETY: as above.
    unsafe { search(&GLOB_64, pattern, flags, on_error, matches) }
}
