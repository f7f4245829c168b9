//! Passes the unwinder's functions on to libgcc_s, which is loaded only once something unwinds.
//!
//! Linking it would load it into every process on a host, at a third of our whole cost. A copy of our
//! own would not do: a thread that is cancelled in a hook is unwound by libgcc_s, whose state only it can read.

use std::ffi::{CStr, c_int, c_void};
use std::{mem, ptr};

use crate::loaded;

const LIBRARY: &CStr = c"libgcc_s.so.1";

type Any = *mut c_void;

/// One of the library's functions, if it is loaded. A destructor may wait for a thread that it has
/// cancelled, so this must not take the lock that `dlopen` and `dlsym` do.
fn find(name: &CStr) -> Any {
    type Search<'a> = (&'a CStr, Any);

    unsafe extern "C" fn search(_: *mut libc::dl_phdr_info, _: usize, search: Any) -> c_int {
        // SAFETY: `find` passes its own variable, and the loader unloads nothing during this callback.
        let ((name, found), mut objects) = unsafe { (&mut *search.cast::<Search<'_>>(), loaded::objects()) };
        let library = objects.find(|object| object.path().ends_with(LIBRARY.to_bytes()));
        *found = library.and_then(|library| library.function(name)).unwrap_or(ptr::null_mut());
        1
    }

    let mut wanted: Search<'_> = (name, ptr::null_mut());
    // SAFETY: the callback takes a pointer to a `Search`.
    unsafe { libc::dl_iterate_phdr(Some(search), (&raw mut wanted).cast()) };
    wanted.1
}

/// For the functions that start to unwind.
fn load_and_find(name: &CStr) -> Any {
    // SAFETY: the name is a C string. The library is never closed.
    unsafe { libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_NOW) };
    find(name)
}

/// Defines functions that only this library sees, so that the program's own unwinding is not touched.
macro_rules! pass_on {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $find:ident;)*) => {$(
        std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the name has one nul, the type is the one in `unwind.h`, and the arguments are the
            // caller's own.
            unsafe {
                let name = CStr::from_bytes_with_nul_unchecked(concat!(stringify!($name), "\0").as_bytes());
                match mem::transmute::<Any, Option<unsafe extern "C-unwind" fn($($type),*) -> $result>>($find(name)) {
                    Some(function) => function($($argument),*),
                    // As glibc does, when it cannot unwind for want of the library.
                    None => libc::abort(),
                }
            }
        }
    )*};
}

pass_on! {
    _Unwind_RaiseException(exception: Any) -> c_int = load_and_find;
    _Unwind_Backtrace(trace: Any, argument: Any) -> c_int = load_and_find;
    _Unwind_Resume(exception: Any) -> () = find;
    _Unwind_DeleteException(exception: Any) -> () = find;
    _Unwind_GetLanguageSpecificData(context: Any) -> Any = find;
    _Unwind_GetRegionStart(context: Any) -> usize = find;
    _Unwind_GetTextRelBase(context: Any) -> usize = find;
    _Unwind_GetDataRelBase(context: Any) -> usize = find;
    _Unwind_GetIP(context: Any) -> usize = find;
    _Unwind_GetIPInfo(context: Any, is_before: *mut c_int) -> usize = find;
    _Unwind_SetGR(context: Any, register: c_int, value: usize) -> () = find;
    _Unwind_SetIP(context: Any, value: usize) -> () = find;
}
