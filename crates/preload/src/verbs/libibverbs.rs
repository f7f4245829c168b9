//! Calls into the libibverbs that the program has loaded.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use crate::process::as_system_call;
use crate::verbs_copies;

/// libibverbs' own function of this name. `RTLD_NEXT` would miss a library that a plug-in brought in.
/// Of several copies, it takes the one with the usual name, or else the first.
///
/// # Safety
/// `F` is the function's type.
pub unsafe fn in_libibverbs<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the names are C strings, the program keeps the library that it is calling loaded, and
    // the type is the caller's promise.
    as_system_call(None, || unsafe {
        let open = |path: &CStr| {
            Some(libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))
                .filter(|found| !found.is_null())
        };
        let library = open(c"libibverbs.so.1").or_else(|| open(&verbs_copies::all().first()?.path))?;
        let function = libc::dlsym(library, name.as_ptr());
        libc::dlclose(library);
        (!function.is_null()).then(|| mem::transmute_copy(&function))
    })
}

/// libibverbs keeps its devices to the end, on a list that points into the middle of each. Memcheck would
/// call them "possibly lost" in the rxe provider, which a user's suppressions for hardware do not name.
pub fn keep_devices_reachable() {
    static DEVICES: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: that is the function's type, and the count is optional.
    if let Some(list) = unsafe { in_libibverbs::<extern "C" fn(*mut c_int) -> _>(c"ibv_get_device_list") } {
        std::hint::black_box(&DEVICES)
            .store(as_system_call(ptr::null_mut(), || list(ptr::null_mut())), Relaxed);
    }
}
