//! Functions that stand in front of libc's.
//!
//! They use the `C-unwind` convention, because cancelling a thread unwinds through them. A variadic
//! function is given a fixed last argument, which on Linux is passed in the same way.

mod allocator;
mod cm;
mod descriptors;
mod glob;
mod memory;
mod net;
mod paths;
mod sanitizers;
mod status;
mod umad;

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use softib_sys::process::set_errno;

use crate::loaded;

/// The definition of one of libc's functions that comes after ours. It is found on first use.
struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    const fn new(name_with_nul: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name_with_nul.as_bytes()) else { panic!() };
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline]
    fn address(&self) -> *mut c_void {
        let known = self.address.load(Relaxed);
        if known.is_null() { self.resolve() } else { known }
    }

    #[cold]
    fn resolve(&self) -> *mut c_void {
        // SAFETY: a program calls a hook only if libc has that function.
        let address = unsafe { loaded::next_definition(self.name) }.unwrap_or(ptr::null_mut());
        self.address.store(address, Relaxed);
        address
    }
}

/// What a C function returns when it fails.
trait Failure: Sized {
    const VALUE: Self;

    fn with(errno: i32) -> Self {
        set_errno(errno);
        Self::VALUE
    }
}

impl Failure for i32 {
    const VALUE: Self = -1;
}

impl Failure for u32 {
    const VALUE: Self = 0;
}

impl Failure for i64 {
    const VALUE: Self = -1;
}

impl Failure for isize {
    const VALUE: Self = -1;
}

impl<T> Failure for *mut T {
    const VALUE: Self = ptr::null_mut();
}

impl Failure for () {
    const VALUE: Self = ();
}

/// Calls the next definition of a function, whose type is given. The caller must be `unsafe`.
macro_rules! next {
    ($next:expr, fn($($type:tt)*) -> $result:ty, $($argument:expr),*) => {
        match std::mem::transmute::<*mut std::ffi::c_void, Option<unsafe extern "C-unwind" fn($($type)*) -> $result>>(
            $next.address(),
        ) {
            Some(function) => function($($argument),*),
            None => <$result as $crate::hooks::Failure>::with(libc::ENOSYS),
        }
    };
}
use next;

/// Defines `$name::NEXT`.
macro_rules! next_of {
    ($name:ident) => {
        mod $name {
            pub(super) static NEXT: $crate::hooks::Next =
                $crate::hooks::Next::new(concat!(stringify!($name), "\0"));
        }
    };
}
use next_of;
