//! Valgrind's client requests: instructions that do nothing on a processor, and that valgrind answers.

const fn base(tool: [u8; 2]) -> isize {
    (tool[0] as isize) << 24 | (tool[1] as isize) << 16
}

/// The numbers are those of `valgrind.h`, `memcheck.h` and `helgrind.h`, which never change.
#[derive(Clone, Copy)]
pub enum Request {
    IsRunning = 0x1001,
    Silence = 0x1801,
    MakeUnaddressable = base(*b"MC"),
    MakeUndefined = base(*b"MC") + 1,
    MakeDefined = base(*b"MC") + 2,
    CheckAddressable = base(*b"MC") + 4,
    CheckDefined = base(*b"MC") + 5,
    SetValidity = base(*b"MC") + 9,
    MakeDefinedIfAddressable = base(*b"MC") + 11,
    HappensBefore = base(*b"HG") + 289,
    HappensAfter = base(*b"HG") + 290,
    IgnoreRaces = base(*b"HG") + 295,
    CountAddressable = base(*b"HG") + 302,
}

/// Returns 0 if nobody answers.
#[inline]
pub fn ask(request: Request, arguments: [usize; 3]) -> usize {
    // SAFETY: as we make them, these requests change only the tool's own records.
    unsafe { ask_by_number(request as usize, arguments) }
}

/// # Safety
/// Whatever the request writes to is the caller's to write.
#[inline]
unsafe fn ask_by_number(request: usize, [first, second, third]: [usize; 3]) -> usize {
    let words = [request, first, second, third, 0, 0];
    let mut answer = 0;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the rotations add up to two full turns, and valgrind only reads the words.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") answer, out("rdi") _, options(nostack),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") words.as_ptr(), inout("x3") answer, out("x12") _, options(nostack),
        );
    }
    let _ = (&words, &mut answer);
    answer
}

#[inline]
pub fn is_running() -> bool {
    ask(Request::IsRunning, [0; 3]) != 0
}

/// Stops or resumes the reports on this thread. The calls nest.
pub fn silence(is_silent: bool) {
    ask(Request::Silence, [if is_silent { 1 } else { usize::MAX }, 0, 0]);
}

/// Makes a check, on a silenced thread, whose failure is to be reported.
#[cold]
pub fn report(check: Request, [address, length]: [usize; 2]) {
    silence(false);
    ask(check, [address, length, 0]);
    silence(true);
}

/// Makes a check whose failure is not to be reported.
pub fn passes(check: Request, [address, length]: [usize; 2]) -> bool {
    silence(true);
    let first_fault = ask(check, [address, length, 0]);
    silence(false);
    first_fault == 0
}

/// Memcheck's record of which bits are initialised. `None` if any byte is not addressable.
pub fn validity([address, length]: [usize; 2]) -> Option<Vec<u8>> {
    const GET_VALIDITY: usize = base(*b"MC") as usize + 8;
    let mut bits = vec![0; length];
    // SAFETY: it writes `length` bytes, to `bits`.
    let answer =
        unsafe { ask_by_number(GET_VALIDITY, [address, bits.as_mut_ptr().expose_provenance(), length]) };
    (answer == 1).then_some(bits)
}

#[cold]
pub fn define(address: usize, length: usize) {
    /// Memcheck goes through a range byte by byte to spare what is not addressable, which would take
    /// seconds for a large region. So a whole stretch is taken to be as its two ends are.
    const STRETCH: usize = 1 << 20;
    let is_addressable = |byte| ask(Request::CheckAddressable, [byte, 1, 0]) == 0;
    silence(true);
    for offset in (0..length).step_by(STRETCH) {
        let (start, length) = (address + offset, STRETCH.min(length - offset));
        let is_whole = length == STRETCH && is_addressable(start) && is_addressable(start + length - 1);
        ask(
            if is_whole { Request::MakeDefined } else { Request::MakeDefinedIfAddressable },
            [start, length, 0],
        );
    }
    silence(false);
}

/// The start of this thread's table of thread-local blocks. glibc points only at its second entry,
/// so memcheck calls it "possibly lost" if the thread is still running when the program ends.
pub fn thread_table() -> usize {
    const ENTRY: usize = 2 * size_of::<usize>();
    let mut second_entry = ENTRY;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it reads the second word of the thread's control block.
    unsafe {
        std::arch::asm!("mov {}, fs:[8]", inout(reg) second_entry, options(nostack, readonly));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it reads the first word of the thread's control block.
    unsafe {
        std::arch::asm!("mrs {0}, tpidr_el0", "ldr {0}, [{0}]", inout(reg) second_entry, options(nostack, readonly));
    }
    let _ = &mut second_entry;
    second_entry.wrapping_sub(ENTRY)
}
