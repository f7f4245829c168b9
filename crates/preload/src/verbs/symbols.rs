//! Functions of libibverbs whose answer depends on interfaces that the device lacks: netlink, a
//! character device behind an open context, and a table of Ethernet neighbours.

use std::ffi::{c_int, c_void};
use std::ptr;

use softib_hca::VerbError;
use softib_sys::process::set_errno;

use super::abi::{AddressAttributes, IbvContext};
use super::libibverbs::in_libibverbs;
use crate::files;
use crate::process::{as_system_call, host};

/// Registration pins no page, so a fork needs no preparation.
#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> c_int {
    const UNNEEDED: c_int = 2;
    match as_system_call(None, host) {
        Some(_) => UNNEEDED,
        // SAFETY: that is the function's type.
        None => unsafe {
            in_libibverbs::<extern "C" fn() -> c_int>(c"ibv_is_fork_initialized").map_or(0, |theirs| theirs())
        },
    }
}

/// The library would blame the descriptor, with `EINVAL`.
#[unsafe(no_mangle)]
extern "C" fn ibv_import_device(fd: c_int) -> *mut c_void {
    if as_system_call(None, host).is_none()
        // SAFETY: that is the function's type.
        && let Some(theirs) = unsafe { in_libibverbs::<extern "C" fn(c_int) -> _>(c"ibv_import_device") }
    {
        return theirs(fd);
    }
    let refusal = VerbError::unsupported("importing a context; open the device again");
    as_system_call((), || _ = files::explain("ibv_import_device", &refusal));
    set_errno(libc::EOPNOTSUPP);
    ptr::null_mut()
}

/// The library would ask the machine's own network, and send a datagram there.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_resolve_eth_l2_from_gid(
    context: *mut IbvContext,
    attributes: *const AddressAttributes,
    mac: *mut [u8; 6],
    vlan: *mut u16,
) -> c_int {
    const NO_VLAN: u16 = 0xffff;
    type Resolve =
        unsafe extern "C" fn(*mut IbvContext, *const AddressAttributes, *mut [u8; 6], *mut u16) -> c_int;
    // SAFETY: the verb's contract: the context is open, and each pointer is valid, except that `vlan` may be null.
    unsafe {
        if as_system_call(None, host).is_none() {
            let theirs = in_libibverbs::<Resolve>(c"ibv_resolve_eth_l2_from_gid");
            return theirs.map_or(-libc::ENOSYS, |theirs| theirs(context, attributes, mac, vlan));
        }
        let Some(adapter) = files::context((*context).cmd_fd) else {
            return -files::refuse_inherited().raw_os_error();
        };
        let AddressAttributes { dgid, sgid_index, port, .. } = *attributes;
        let found = as_system_call(None, || {
            let found = adapter.addresses.neighbour(port, sgid_index, dgid);
            found
                .inspect_err(|error| adapter.device.explain(&error.explain("ibv_resolve_eth_l2_from_gid")))
                .ok()
        });
        let Some(found) = found else { return -libc::EHOSTUNREACH };
        mac.write(found);
        if !vlan.is_null() {
            vlan.write(NO_VLAN);
        }
        0
    }
}
