//! A script may make choices for `mpirun` that `softib exec` could not see. Open MPI refuses some of them
//! beside softib's defaults, so those are withdrawn as it starts.

use std::env;
use std::ffi::{CStr, c_char, c_int};

use softib_compat::launchers;

use crate::process::as_system_call;

/// glibc gives a constructor the arguments of `main`.
unsafe extern "C" fn at_start(count: c_int, arguments: *const *const c_char) {
    // SAFETY: there are `count` arguments, each a C string.
    if count > 0 && launchers::is_open_mpi(unsafe { CStr::from_ptr(*arguments) }.to_bytes()) {
        as_system_call((), || {
            for name in launchers::withdrawn(&env::vars_os().collect(), &Vec::from_iter(env::args_os())) {
                // SAFETY: the launcher has started no thread yet.
                unsafe { env::remove_var(name) };
            }
        });
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: unsafe extern "C" fn(c_int, *const *const c_char) = at_start;
