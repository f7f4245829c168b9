//! Tries what a verbs program would, to find out whether this machine can run one.

use std::ffi::{CStr, c_int, c_void};
use std::io;

/// A shared library, which is never unloaded.
pub struct Library(*mut c_void);

impl Library {
    pub fn load(name: &CStr) -> io::Result<Self> {
        // SAFETY: the name is a C string, and rdma-core's initialisers have no preconditions.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() { Err(loader_error()) } else { Ok(Self(handle)) }
    }

    pub(crate) fn address(&self, name: &CStr) -> io::Result<*mut c_void> {
        // SAFETY: the handle is open, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if address.is_null() { Err(loader_error()) } else { Ok(address) }
    }
}

fn loader_error() -> io::Error {
    // SAFETY: it takes no arguments.
    let text = unsafe { libc::dlerror() };
    // SAFETY: it is a C string that lasts until this thread next calls the loader.
    let text = if text.is_null() { c"the symbol is null" } else { unsafe { CStr::from_ptr(text) } };
    io::Error::other(text.to_string_lossy())
}

pub const VERBS_LIBRARY: &CStr = c"libibverbs.so.1";

/// Opens the first device that libibverbs lists, and leaves it open. `false` if it lists none.
pub fn open_first_device() -> io::Result<bool> {
    type List = unsafe extern "C" fn(*mut c_int) -> *const *mut c_void;
    type Open = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
    let verbs = Library::load(VERBS_LIBRARY)?;
    let (list, open) = (verbs.address(c"ibv_get_device_list")?, verbs.address(c"ibv_open_device")?);
    let mut count = 0;
    // SAFETY: these are the functions' types in `verbs.h`, and a list holds `count` devices.
    let context = unsafe {
        let devices = std::mem::transmute::<*mut c_void, List>(list)(&raw mut count);
        if devices.is_null() || count == 0 {
            return Ok(false);
        }
        std::mem::transmute::<*mut c_void, Open>(open)(*devices)
    };
    if context.is_null() { Err(io::Error::last_os_error()) } else { Ok(true) }
}

/// Whether `process_vm_readv` is allowed at all. Containers' system call filters may refuse it.
pub fn can_copy_by_pid() -> bool {
    let (from, mut to) = (1u8, 0u8);
    let remote = libc::iovec { iov_base: (&raw const from).cast_mut().cast(), iov_len: 1 };
    let local = libc::iovec { iov_base: (&raw mut to).cast(), iov_len: 1 };
    // SAFETY: both vectors describe bytes of this frame.
    unsafe { libc::process_vm_readv(libc::getpid(), &raw const local, 1, &raw const remote, 1, 0) == 1 }
}
