//! Keeps a program's signals and our code apart.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

use rustix::io::Errno;

/// The kernel ends a process that causes one of these while it is blocked, and skips its handler.
const FAULTS: [i32; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// While it lives, this thread runs no signal handler. Signals wait, as they do during a short system call.
pub struct Blocked {
    before: libc::sigset_t,
    _on_this_thread: PhantomData<*const ()>,
}

impl Blocked {
    pub fn begin() -> Self {
        let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::zeroed());
        // SAFETY: `sigfillset` writes the one set before it is read, and zeros are valid for the other.
        let before = unsafe {
            libc::sigfillset(blocked.as_mut_ptr());
            FAULTS.into_iter().for_each(|fault| _ = libc::sigdelset(blocked.as_mut_ptr(), fault));
            libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
            before.assume_init()
        };
        Self { before, _on_this_thread: PhantomData }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set is initialised, and is only read.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.before, ptr::null_mut()) };
    }
}

/// Runs a write that may pass the limit on a file's size (`ulimit -f`). It then fails, and the SIGXFSZ that would
/// end the program is discarded.
pub fn without_sigxfsz<T>(write: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
    let _blocked = Blocked::begin();
    write().inspect_err(|errno| {
        if *errno == Errno::FBIG {
            let (set, at_once) = (1u64 << (libc::SIGXFSZ - 1), libc::timespec { tv_sec: 0, tv_nsec: 0 });
            // SAFETY: the kernel only reads the set, whose size is given, and the time.
            unsafe {
                libc::syscall(libc::SYS_rt_sigtimedwait, &raw const set, 0usize, &raw const at_once, 8usize)
            };
        }
    })
}

/// Marks this thread as running our code while it lives. A hook that finds an earlier mark has been called by a
/// signal handler, or by that code, whose locks and objects it must then leave alone.
pub struct Inside(*mut u32);

impl Inside {
    #[inline(always)]
    pub fn begin() -> Self {
        let depth = depth();
        // SAFETY: the word is this thread's own, and a handler leaves it as it found it.
        unsafe { depth.write_volatile(depth.read_volatile().wrapping_add(1)) };
        Self(depth)
    }

    /// Whether this thread has more than one mark.
    pub fn is_nested() -> bool {
        // SAFETY: the word is this thread's own.
        unsafe { depth().read_volatile() > 1 }
    }
}

impl Drop for Inside {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: as in `begin`, and a pointer keeps `self` on its thread.
        unsafe { self.0.write_volatile(self.0.read_volatile().wrapping_sub(1)) };
    }
}

// In a shared library, Rust reaches its thread-locals through `__tls_get_addr`, which may call `malloc`. So this one
// is declared in assembly, at a fixed distance from the thread pointer: the "initial-exec" model.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
std::arch::global_asm!(
    ".pushsection .tbss, \"awT\", %nobits",
    ".globl softib_depth",
    ".hidden softib_depth",
    ".balign 4",
    "softib_depth:",
    ".zero 4",
    ".popsection",
);

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn depth() -> *mut u32 {
    let address;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it reads the variable's offset and the thread pointer, which the loader has set.
    unsafe {
        std::arch::asm!(
            "mov {0}, qword ptr [rip + softib_depth@GOTTPOFF]", "add {0}, qword ptr fs:[0]",
            out(reg) address, options(nostack, pure, nomem),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!(
            "adrp {0}, :gottprel:softib_depth", "ldr {0}, [{0}, #:gottprel_lo12:softib_depth]",
            "mrs {1}, tpidr_el0", "add {0}, {0}, {1}",
            out(reg) address, out(reg) _, options(nostack, pure, nomem),
        );
    }
    address
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn depth() -> *mut u32 {
    thread_local!(static DEPTH: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    DEPTH.with(std::cell::Cell::as_ptr)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_nest_and_belong_to_one_thread() {
        let _outer = Inside::begin();
        assert!(!Inside::is_nested());
        let inner = Inside::begin();
        assert!(Inside::is_nested());
        assert!(!std::thread::spawn(Inside::is_nested).join().unwrap());
        drop(inner);
        assert!(!Inside::is_nested());
    }
}
