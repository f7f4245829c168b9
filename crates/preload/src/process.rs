//! The process that we are loaded into: its host, its start and end, and the boundary of our code.

use std::ffi::{c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use softib_hostnet::Host;
use softib_kernel::gid_lookups;
use softib_sys::heap::Heap;
use softib_sys::process::{errno, set_errno};
use softib_sys::signals::Inside;
use softib_sys::tools::{self, Hidden};

use crate::{files, verbs};

// Enabling cancellation can act on one that is pending, which unwinds.
unsafe extern "C-unwind" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}
unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}
const PTHREAD_CANCEL_DISABLE: c_int = 1;

#[global_allocator]
static HEAP: Heap = Heap::empty();

/// Set once the program has listed the uverbs devices.
pub static LOOKED_FOR_DEVICES: AtomicBool = AtomicBool::new(false);

/// `None` if the environment names no host. It is read once, since the program may clear it.
pub fn host() -> Option<&'static Host> {
    static HOST: OnceBox<Option<Host>> = OnceBox::new();
    HOST.get_or_init(|| Host::from_environment().into()).as_ref()
}

/// Runs part of the data path, which makes no call that could cancel the thread or set `errno`.
#[inline]
pub fn contained<T>(on_panic: T, work: impl FnOnce() -> T) -> T {
    let (_inside, _hidden) = (Inside::begin(), Hidden::begin());
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(on_panic)
}

/// Runs any other work of ours. As in a system call, the thread cannot be cancelled half way.
pub fn as_system_call<T>(on_panic: T, work: impl FnOnce() -> T) -> T {
    let (before, mut state) = (errno(), 0);
    // SAFETY: `state` is valid to write.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut state) };
    let result = contained(on_panic, work);
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(state, &raw mut state) };
    set_errno(before);
    result
}

extern "C" fn at_start() {
    tools::detect();
    as_system_call((), || {
        // This library has its own copy of Rust's runtime, so a program's own hook is not touched.
        panic::set_hook(Box::new(|panic| {
            if let Some(host) = host() {
                host.explain(&format!("internal error in softib, please report it: {panic}"));
            }
        }));
        host().inspect(|host| host.enter_if_asked());
        files::note_owner();
        host().inspect(|host| softib_compat::paths::add_configured(&host.root));
        // SAFETY: the handler does only what is allowed in the child of a threaded program.
        unsafe { libc::pthread_atfork(None, None, Some(files::forget_parent)) };
        // SAFETY: a preloaded library is never unloaded, so the handler stays valid.
        host().inspect(|_| _ = unsafe { on_exit(with_exit_status, std::ptr::null_mut()) });
    });
}

extern "C" fn with_exit_status(status: c_int, _: *mut c_void) {
    if gid_lookups::has_searched() {
        as_system_call(None, || host().map(|host| gid_lookups::report_exit(host, status)));
    }
}

extern "C" fn at_exit() {
    if LOOKED_FOR_DEVICES.load(Relaxed) {
        as_system_call((), || {
            // A signal handler that exits may have interrupted a verb.
            if !Inside::is_nested() {
                files::contexts().iter().for_each(|context| context.prepare_for_exit());
            }
        });
        explain_missing_provider();
        if tools::tracks_initialisation() {
            verbs::keep_devices_reachable();
        }
    }
    tools::rest_threads();
}

/// libibverbs shows no device that it has no provider for, and does not say why.
fn explain_missing_provider() {
    as_system_call((), || {
        let maps = std::fs::read("/proc/thread-self/maps").unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        if let Some(host) =
            host().filter(|_| maps.contains("/libibverbs.so") && !maps.contains("librxe-rdmav"))
        {
            host.explain(
                "libibverbs found no device because it could not load its rxe provider (librxe), which softib's \
                 adapters use. Install it: on Debian and Ubuntu it is in the package ibverbs-providers",
            );
        }
    });
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = at_start;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;
