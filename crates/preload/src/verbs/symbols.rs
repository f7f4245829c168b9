//! Functions of libibverbs whose answer depends on interfaces that the device lacks: netlink, a
//! character device behind an open context, and a table of Ethernet neighbours.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use softib_hca::VerbError;
use softib_sys::process::set_errno;

use super::abi::IbvContext;
use crate::files;
use crate::process::{host, sheltered};

/// libibverbs' own function of this name. `RTLD_NEXT` would miss a library that a plug-in brought in.
///
/// # Safety
/// `F` is the function's type.
pub unsafe fn in_libibverbs<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the names are C strings, the program keeps the library that it is calling loaded, and
    // the type is the caller's promise.
    sheltered(None, || unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let function = libc::dlsym(library, name.as_ptr());
        libc::dlclose(library);
        (!function.is_null()).then(|| mem::transmute_copy(&function))
    })
}

/// libibverbs keeps its devices to the end, on a list that points into the middle of each. Memcheck would
/// call them "possibly lost" in the rxe provider, which a user's suppressions for hardware do not name.
pub fn keep_devices_reachable() {
    static DEVICES: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: that is the function's type, and the count is optional.
    if let Some(list) = unsafe { in_libibverbs::<extern "C" fn(*mut c_int) -> _>(c"ibv_get_device_list") } {
        std::hint::black_box(&DEVICES).store(sheltered(ptr::null_mut(), || list(ptr::null_mut())), Relaxed);
    }
}

/// Registration pins no page, so a fork needs no preparation.
#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> c_int {
    const UNNEEDED: c_int = 2;
    match sheltered(None, host) {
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
    if sheltered(None, host).is_none()
        // SAFETY: that is the function's type.
        && let Some(theirs) = unsafe { in_libibverbs::<extern "C" fn(c_int) -> _>(c"ibv_import_device") }
    {
        return theirs(fd);
    }
    let refusal = VerbError::unsupported("importing a context; open the device again");
    sheltered((), || _ = files::explain("ibv_import_device", &refusal));
    set_errno(libc::EOPNOTSUPP);
    ptr::null_mut()
}

/// `struct ibv_ah_attr`.
#[repr(C)]
struct AddressAttributes {
    dgid: [u8; 16],
    flow_label: u32,
    sgid_index: u8,
    rest_of_route: [u8; 3],
    local_route: [u8; 5],
    is_global: u8,
    port: u8,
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
        if sheltered(None, host).is_none() {
            let theirs = in_libibverbs::<Resolve>(c"ibv_resolve_eth_l2_from_gid");
            return theirs.map_or(-libc::ENOSYS, |theirs| theirs(context, attributes, mac, vlan));
        }
        let Some(adapter) = files::context((*context).cmd_fd) else {
            return -files::refuse_inherited().raw_os_error();
        };
        let AddressAttributes { dgid, sgid_index, port, .. } = *attributes;
        let found = sheltered(None, || {
            let found = adapter.neighbour(port, sgid_index, dgid);
            found.inspect_err(|error| adapter.explain(&error.explain("ibv_resolve_eth_l2_from_gid"))).ok()
        });
        let Some(found) = found else { return -libc::EHOSTUNREACH };
        mac.write(found);
        if !vlan.is_null() {
            vlan.write(NO_VLAN);
        }
        0
    }
}
