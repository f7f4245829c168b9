//! Lets the sanitizers' shared runtimes start behind this library, with no option set.
//!
//! AddressSanitizer exits if a library precedes its own, so its first `dl_iterate_phdr` leaves ours out. A variable would not
//! do, since scripts replace them.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::dl_phdr_info;
use softib_sys::tools;

use super::{next, next_of};

type Visitor = unsafe extern "C-unwind" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;

next_of!(dl_iterate_phdr);

/// AddressSanitizer begins by listing the loaded objects, and exits if a library precedes its own, lest
/// that one bypass its hooks. Ours pass every call on to them, so that first listing leaves us out.
///
/// Its option for this would not do. Scripts replace `ASAN_OPTIONS` or set it only if it is unset, and
/// a program's own `__asan_default_options` would win over ours.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dl_iterate_phdr(visit: Visitor, data: *mut c_void) -> c_int {
    static HAS_LISTED: AtomicBool = AtomicBool::new(false);
    let mut caller = (visit, data);
    let (visit, data) = match tools::has_address_sanitizer() && !HAS_LISTED.swap(true, Relaxed) {
        true => (visit_unless_ours as Visitor, (&raw mut caller).cast()),
        false => caller,
    };
    // SAFETY: each visitor gets the data that it expects.
    unsafe { next!(dl_iterate_phdr::NEXT, fn(Visitor, *mut c_void) -> c_int, visit, data) }
}

unsafe extern "C-unwind" fn visit_unless_ours(
    object: *mut dl_phdr_info,
    size: usize,
    caller: *mut c_void,
) -> c_int {
    unsafe extern "C" {
        /// The linker puts it at the start of each object.
        static __ehdr_start: u8;
    }
    // SAFETY: libc passes a valid object, and the pair that the hook above gave it.
    unsafe {
        let (visit, data) = *caller.cast::<(Visitor, *mut c_void)>();
        let is_ours = (*object).dlpi_addr as usize == (&raw const __ehdr_start).addr();
        if is_ours { 0 } else { visit(object, size, data) }
    }
}

/// An open device has a thread, so without this a forked child could not open a device of its own.
/// `TSAN_OPTIONS` and a program's own defaults both take precedence.
#[unsafe(no_mangle)]
extern "C" fn __tsan_default_options() -> *const c_char {
    c"die_after_fork=0".as_ptr()
}
