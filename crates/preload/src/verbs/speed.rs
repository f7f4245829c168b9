//! `ibv_query_port_speed`, which the provider lacks.

use std::ffi::c_int;

use super::abi::IbvContext;
use super::libibverbs::in_libibverbs;
use super::slow_verb;
use crate::process::{as_system_call, host};

/// No public table holds this verb, so it is interposed. The speed is in units of 100 Mb/s.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port_speed(context: *mut IbvContext, port: u32, speed: *mut u64) -> c_int {
    type Query = unsafe extern "C" fn(*mut IbvContext, u32, *mut u64) -> c_int;
    // SAFETY: the verb's contract: the context is open, and the speed can be written. `Query` is the function's type.
    unsafe {
        if as_system_call(None, host).is_none() {
            let theirs = in_libibverbs::<Query>(c"ibv_query_port_speed");
            return theirs.map_or(libc::EOPNOTSUPP, |theirs| theirs(context, port, speed));
        }
        slow_verb("ibv_query_port_speed", context, |adapter| {
            let (port, _) = adapter.device.port(port.try_into().unwrap_or(u8::MAX))?;
            speed.write_unaligned((port.rate.nominal_mbps() / 100).into());
            Ok(())
        })
    }
}
