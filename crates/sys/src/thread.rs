//! A thread of our own inside another program. It takes none of the program's signals, and debugging
//! tools have nothing to say of it.
//!
//! The standard library's threads would not do. A forked child inherits a sanitizer's record of each
//! thread without the thread, and would be blamed for ours.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr};

use rustix::fs::{Mode, OFlags};

use libc::{pthread_attr_t, pthread_t};
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::tools;

type Body = Box<dyn FnOnce() + Send>;
type Start = extern "C" fn(*mut c_void) -> *mut c_void;
type Create = unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Start, *mut c_void) -> c_int;
type Join = unsafe extern "C" fn(pthread_t, *mut *mut c_void) -> c_int;

/// ThreadSanitizer keeps up to a megabyte for each thread there.
const OWN_STACK: usize = 8 << 20;

pub struct Thread {
    id: pthread_t,
    join: Join,
    /// The address of a stack that is not libc's.
    stack: Option<usize>,
}

impl Thread {
    pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let (create, join) = unwatched_functions().unwrap_or((libc::pthread_create, libc::pthread_join));
        // libc would give its own to the child's first thread, which ThreadSanitizer takes for a duplicate.
        let stack = tools::has_thread_sanitizer().then(map_stack).transpose()?;
        let body: Body = Box::new(move || {
            let _ = rustix::thread::set_name(name);
            tools::hide_thread(body)
        });
        let body = Box::into_raw(Box::new(body));
        let (mut id, mut attributes) = (0, MaybeUninit::uninit());
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the attributes and each set are written before they are read, and the body goes
        // either to the new thread or back to its box.
        unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            if let Some(stack) = stack {
                libc::pthread_attr_setstack(attributes.as_mut_ptr(), pointer(stack), OWN_STACK);
            }
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            let error = create(&raw mut id, attributes.as_ptr(), start, body.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            if error != 0 {
                drop(Box::from_raw(body));
                unmap_stack(stack);
                return Err(io::Error::from_raw_os_error(error));
            }
        }
        Ok(Self { id, join, stack })
    }

    pub fn join(self) {
        // SAFETY: the thread is joined once, and has then left its stack.
        unsafe {
            if (self.join)(self.id, ptr::null_mut()) == 0 {
                unmap_stack(self.stack);
            }
        }
    }
}

extern "C" fn start(body: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` has given this thread the box.
    let body = unsafe { Box::from_raw(body.cast::<Body>()) };
    let _ = catch_unwind(AssertUnwindSafe(body));
    ptr::null_mut()
}

/// libc's own functions, if LeakSanitizer stands in front of them. It need not know of the thread.
fn unwatched_functions() -> Option<(Create, Join)> {
    if !tools::has_leak_sanitizer() {
        return None;
    }
    // SAFETY: the names are C strings, libc is never unloaded, and these are the functions' types.
    unsafe {
        let libc = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
        let create =
            mem::transmute::<*mut c_void, Option<Create>>(libc::dlsym(libc, c"pthread_create".as_ptr()));
        create.zip(mem::transmute::<*mut c_void, Option<Join>>(libc::dlsym(libc, c"pthread_join".as_ptr())))
    }
}

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

fn map_stack() -> io::Result<usize> {
    let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::STACK);
    // SAFETY: the kernel picks the address, so no existing memory is replaced.
    Ok(unsafe { mm::mmap_anonymous(ptr::null_mut(), OWN_STACK, protection, flags) }?.expose_provenance())
}

/// # Safety
/// No thread is on it.
unsafe fn unmap_stack(stack: Option<usize>) {
    if let Some(stack) = stack {
        // SAFETY: the caller's promise.
        let _ = unsafe { mm::munmap(pointer(stack), OWN_STACK) };
    }
}

/// Whether another thread of this process is running, or waiting for a processor. Only the first few are looked at.
pub fn is_another_runnable() -> bool {
    let own = rustix::thread::gettid().as_raw_pid();
    let tasks = rustix::fs::open("/proc/self/task", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let entries = tasks.and_then(rustix::fs::Dir::new).into_iter().flatten().flatten();
    let others =
        entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).filter(|id| *id != own);
    others.take(16).any(is_runnable)
}

/// Whether a thread of this process is running, or waiting for a processor.
pub fn is_runnable(id: i32) -> bool {
    let mut text = [0; 64];
    let stat = rustix::fs::open(
        format!("/proc/self/task/{id}/stat"),
        OFlags::RDONLY | OFlags::CLOEXEC,
        Mode::empty(),
    );
    let length = stat.and_then(|stat| rustix::io::read(stat, &mut text)).unwrap_or(0);
    // The state follows the thread's name, which is in brackets and may hold any byte.
    text[..length].rsplit(|byte| *byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
}
