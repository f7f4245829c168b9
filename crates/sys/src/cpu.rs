//! Hints to the processor, and which one this thread is on.

/// The processor that this thread is running on. It makes no system call.
#[inline]
pub fn current() -> usize {
    // SAFETY: the function has no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).unwrap_or(0)
}

/// Starts to fetch a cache line that is about to be read.
#[inline]
pub fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no state that a program can see.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) item, options(nostack, readonly, preserves_flags));
    }
    let _ = item;
}

/// Starts to take ownership of a cache line that is about to be written.
#[inline]
pub fn prefetch_for_write<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no state that a program can see.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) item, options(nostack, readonly, preserves_flags));
    }
    let _ = item;
}
