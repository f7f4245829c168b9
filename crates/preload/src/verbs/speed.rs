//! A port's speed where `active_speed` is too narrow. Linux gives it only by `ioctl`, which the device lacks.

use std::ffi::c_int;
use std::mem;

use super::abi::{ACTIVE_SPEED_EX, Entry, IbvContext};
use super::libibverbs::in_libibverbs;
use super::{slow_verb, verb};
use crate::process::{as_system_call, host};

/// `size` is that of `struct ibv_port_attr` in the headers that the program was built with.
pub unsafe extern "C" fn query_port(
    context: *mut IbvContext,
    port: u8,
    attributes: *mut u8,
    size: usize,
) -> c_int {
    type Query = unsafe extern "C" fn(*mut IbvContext, u8, *mut u8) -> c_int;
    // SAFETY: the verb's contract: the context is open, and the attributes have `size` bytes. That is no less than the
    // structure's first version, which is all that the library's older function writes.
    unsafe {
        attributes.write_bytes(0, size);
        let status = mem::transmute::<Entry, Query>((*context).first_query_port)(context, port, attributes);
        if status != 0 || size < ACTIVE_SPEED_EX + size_of::<u32>() {
            return status;
        }
        verb(context, |adapter| {
            let (port, _) = adapter.device.port(port).map_err(|error| error.errno())?;
            attributes.add(ACTIVE_SPEED_EX).cast::<u32>().write_unaligned(1 << port.rate.speed as u8);
            Ok(())
        })
    }
}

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
