//! Finds where in the program a verb was called, for naming the place of a hazard.
//!
//! Unwinding would cost more than the verb. So a stub passes on its return address, with the caller's frame and stack
//! pointers. Without optimisation the caller is libibverbs' own small wrapper, and its frame leads to the real one.

use softib_hca::CallSite;

/// A frame pointer further than this from the stack pointer is not a small wrapper's, and may be no pointer at all.
const SMALL_FRAME: usize = 128;

/// # Safety
/// The values come from [`with_call_site`], and its call has not returned.
#[inline]
pub unsafe fn from_registers(return_address: u64, frame: *const u64, stack: usize) -> CallSite {
    let is_small_frame =
        frame.addr().wrapping_sub(stack) <= SMALL_FRAME && frame.addr().is_multiple_of(16) && stack != 0;
    // SAFETY: the word is in the caller's stack, which has the frames of a thread's start above it.
    CallSite([return_address, if is_small_frame { unsafe { frame.add(1).read_volatile() } } else { 0 }])
}

/// Defines an entry point of up to three arguments. It jumps to `$inner`, whose fourth to sixth are those of
/// [`from_registers`].
macro_rules! with_call_site {
    ($vis:vis $name:ident => $inner:ident) => {
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        #[unsafe(naked)]
        $vis unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("endbr64", "mov rcx, [rsp]", "mov r8, rbp", "mov r9, rsp", "jmp {}", sym $inner);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("hint #34", "mov x3, x30", "mov x4, x29", "mov x5, sp", "b {}", sym $inner);
        }

        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        $vis unsafe extern "C" fn $name(first: usize, second: usize, third: usize) -> std::ffi::c_int {
            type Inner = unsafe extern "C" fn(usize, usize, usize, u64, usize, usize) -> std::ffi::c_int;
            // SAFETY: every argument is a word, and the first three are the caller's own.
            unsafe { std::mem::transmute::<*const (), Inner>($inner as *const ())(first, second, third, 0, 0, 0) }
        }
    };
}
pub(super) use with_call_site;
