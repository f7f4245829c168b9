//! What debugging tools are told about us: the sanitizers, and valgrind's memcheck and helgrind.
//!
//! They cannot see the kernel or an adapter, so they are not to see the code that stands in for those.
//! They are told only its effects on the program. With no tool, each function here is one branch.

mod fiber;
mod loan;
mod poison;
mod poisoned;
mod sanitizers;
mod threads;
mod valgrind;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

pub use self::loan::Loan;
use self::sanitizers::{RUNTIME, call};
pub use self::sanitizers::{has_address_sanitizer, has_leak_sanitizer, has_thread_sanitizer};
pub(crate) use self::threads::hide_thread;
pub use self::threads::{rest_threads, while_asleep};
use self::valgrind::Request;
use crate::local::Local;
use crate::program::Span;

const SANITIZER: u8 = 1;
const VALGRIND: u8 = 1 << 1;
const MEMCHECK: u8 = 1 << 2;
const HELGRIND: u8 = 1 << 3;

static PRESENT: AtomicU8 = AtomicU8::new(0);

/// Finds out which tools are watching. It makes no system call and allocates nothing.
pub fn detect() {
    if is_present() {
        return;
    }
    let found = if valgrind::is_running() {
        // Each tool answers only its own requests.
        let address = PRESENT.as_ptr().addr();
        let answers = |request, arguments| u8::from(valgrind::ask(request, arguments) != 0);
        VALGRIND
            | (MEMCHECK * answers(Request::MakeDefined, [address, 1, 0]))
            | (HELGRIND * answers(Request::CountAddressable, [address, 0, 1]))
    } else {
        SANITIZER * u8::from(has_address_sanitizer() || has_leak_sanitizer() || has_thread_sanitizer())
    };
    if found != 0 {
        unsafe extern "C" {
            // The linker puts these at the two ends of this library.
            static __ehdr_start: u8;
            static _end: u8;
        }
        PRESENT.store(found, Relaxed);
        let start = (&raw const __ehdr_start).addr();
        ignore_races(start, (&raw const _end).addr() - start);
    }
}

/// A mapping has joined our heap. What it points to, such as a posted receive's `wr_id`, has not leaked.
pub(crate) fn add_heap(address: usize, length: usize) {
    ignore_races(address, length);
    call(RUNTIME.add_root, [address, length]);
}

/// Takes the arguments that [`add_heap`] was given.
pub(crate) fn remove_heap(address: usize, length: usize) {
    call(RUNTIME.remove_root, [address, length]);
}

/// Helgrind knows none of our locks and atomics.
fn ignore_races(address: usize, length: usize) {
    if has(HELGRIND) {
        valgrind::ask(Request::IgnoreRaces, [address, length, 0]);
    }
}

#[inline(always)]
pub fn is_present() -> bool {
    PRESENT.load(Relaxed) != 0
}

#[inline(always)]
fn has(tool: u8) -> bool {
    PRESENT.load(Relaxed) & tool != 0
}

/// Whether a tool keeps track of which bytes have been initialised.
#[inline]
pub fn tracks_initialisation() -> bool {
    has(MEMCHECK)
}

/// While it lives, no tool reports on this thread's accesses, or counts its allocations as leaks.
pub struct Hidden(bool);

impl Hidden {
    #[inline(always)]
    pub fn begin() -> Self {
        let is_watched = is_present();
        if is_watched {
            hide(true);
        }
        Self(is_watched)
    }
}

impl Drop for Hidden {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0 {
            hide(false);
        }
    }
}

/// The calls nest.
#[cold]
fn hide(is_hiding: bool) {
    valgrind::silence(is_hiding);
    if is_hiding {
        call(RUNTIME.ignore_accesses, [0, 0]);
        call(RUNTIME.ignore_leaks, [0, 0]);
    } else {
        // The verb may have ended the adapter's use of a buffer, as `ibv_dereg_mr` does.
        call(RUNTIME.acquire, [Handoff::Poster(threads::this_thread()).name(), 0]);
        call(RUNTIME.heed_leaks, [0, 0]);
        call(RUNTIME.heed_accesses, [0, 0]);
    }
}

/// The adapter has written these bytes. Those that the program may not touch stay so.
#[inline]
pub fn mark_initialised(address: u64, length: u64) {
    if has(MEMCHECK) {
        define(address as usize..address.saturating_add(length) as usize);
    }
}

#[cold]
fn define(range: Range<usize>) {
    let mut poisoned = poisoned::lock();
    poisoned.lift_within(&range);
    valgrind::define(range.start, range.len());
}

/// Like [`mark_initialised`], for a value that the program is about to be given.
#[inline]
pub fn mark_value_initialised<T>(value: *mut T) {
    mark_initialised(value.expose_provenance() as u64, size_of::<T>() as u64);
}

/// Has a tool report any use of a value, until it is written again.
#[inline]
pub fn mark_value_uninitialised<T>(value: *mut T) {
    if has(MEMCHECK) {
        valgrind::ask(Request::MakeUndefined, [value.expose_provenance(), size_of::<T>(), 0]);
    }
}

/// Keeps memcheck's search for leaks out of a shared mapping. It would fill every page of a sparse
/// file, and in a forked child, which lacks the mapping, take a fault on each.
pub(crate) fn conceal(address: usize, length: usize) {
    if has(MEMCHECK) {
        valgrind::ask(Request::MakeUnaddressable, [address, length, 0]);
    }
}

/// Has a tool report a buffer that the adapter is to use, if it is freed or out of bounds.
#[inline]
pub fn check_buffer(span: Span, is_written: bool) {
    if is_present() {
        check_buffer_now(span, is_written);
    }
}

#[cold]
fn check_buffer_now(span: Span, is_written: bool) {
    if !poison::is_possible() {
        return;
    }
    // Requests may share a buffer, so the poison of another's loan is no fault.
    poisoned::lock().for_each_gap(addresses(span), |gap| {
        let range = [gap.start, gap.len()];
        call(if is_written { RUNTIME.check_store } else { RUNTIME.check_load }, range);
        if has(MEMCHECK) {
            valgrind::report(Request::CheckAddressable, range);
        }
    });
}

fn addresses(span: Span) -> Range<usize> {
    span.address as usize..span.end() as usize
}

/// [`Local::copy_to`] for a buffer that may be on [loan](Loan). AddressSanitizer checks every call of `memmove`.
#[inline]
pub fn copy(from: Local<'_>, to: Local<'_>) {
    if is_present() && has_address_sanitizer() { poison::copy_unchecked(from, to) } else { from.copy_to(to) }
}

/// Has a tool report a field that the program should have set, if it has not.
#[inline]
pub fn check_initialised<T>(field: *const T) {
    if has(MEMCHECK) {
        valgrind::report(Request::CheckDefined, [field.addr(), size_of::<T>()]);
    }
}

/// A way by which one thread's work reaches another. To a race detector, all that a thread did before
/// it [published](Self::publish) has happened by the time that another [observes](Self::observe).
#[derive(Clone, Copy)]
pub enum Handoff {
    /// By QP number, which is the same in all of a process's devices.
    Qp(u32),
    Srq(u32),
    /// By the program's own name for the CQ.
    CqEvent(u64),
    /// Asynchronous events and rdma_cm's, which any earlier verb may have caused.
    OtherEvent,
    /// By QP number: the adapter's writes for reads and atomics, for a thread that polls no completion of theirs.
    Fetches(u32),
    /// The same, by the thread that posted them.
    Poster(usize),
    /// By page number: from one of the adapter's accesses to the next, since those are no race of the program's.
    Page(usize),
}

impl Handoff {
    /// So many of each kind are told apart.
    const NAMES: usize = 1021;

    #[inline]
    pub fn publish(self) {
        if is_present() {
            self.tell(RUNTIME.release, Request::HappensBefore);
        }
    }

    #[inline]
    pub fn observe(self) {
        if is_present() {
            self.tell(RUNTIME.acquire, Request::HappensAfter);
        }
    }

    #[cold]
    fn tell(self, sanitizer: sanitizers::Function, request: Request) {
        call(sanitizer, [self.name(), 0]);
        if has(HELGRIND) {
            valgrind::ask(request, [self.name(), 0, 0]);
        }
    }

    /// The tools know a handoff by an address. Two that share one can only hide a race.
    fn name(self) -> usize {
        static NAMES: [[AtomicU64; Handoff::NAMES]; 7] = [const { [const { AtomicU64::new(0) }; _] }; _];
        let (names, number) = match self {
            Self::Qp(qpn) => (&NAMES[0], qpn.into()),
            Self::Srq(handle) => (&NAMES[1], handle.into()),
            Self::CqEvent(name) => (&NAMES[2], name),
            Self::OtherEvent => (&NAMES[3], 0),
            Self::Fetches(qpn) => (&NAMES[4], qpn.into()),
            Self::Poster(thread) => (&NAMES[5], thread as u64),
            Self::Page(number) => (&NAMES[6], number as u64),
        };
        names[number as usize % names.len()].as_ptr().addr()
    }
}
