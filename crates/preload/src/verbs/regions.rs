//! The verbs on memory regions that the provider lacks: `ibv_advise_mr`, `ibv_alloc_null_mr` and `ibv_rereg_mr`.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr;

use softib_hca::{Access, Lkey, Prefetch, RegionChange, Rkey, Sge, VerbError};
use softib_sys::process::set_errno;

use super::abi::{IbvMr, IbvPd, VerbsMr};
use super::libibverbs::in_libibverbs;
use super::{items, slow_verb};
use crate::files;
use crate::process::{as_system_call, host};

pub unsafe extern "C" fn advise(
    pd: *const IbvPd,
    advice: c_uint,
    flags: u32,
    sges: *const Sge,
    count: u32,
) -> c_int {
    const WAIT: u32 = 1;
    // SAFETY: the verb's contract: the domain and the list are valid.
    unsafe {
        slow_verb("ibv_advise_mr", (*pd).context, |adapter| {
            let kind = match advice {
                0 => Prefetch::ForReading,
                1 => Prefetch::ForWriting,
                2 => Prefetch::WithoutFaults,
                _ => return Err(VerbError::unsupported(format_args!("advice {advice}"))),
            };
            if flags & !WAIT != 0 || count == 0 {
                return Err(VerbError::invalid("it takes one or more ranges, and no flag but FLUSH"));
            }
            adapter.keys.prefetch((*pd).handle, kind, flags == WAIT, items(sges, count).unwrap_or_default())
        })
    }
}

/// `IBV_MR_TYPE_NULL_MR`.
const NULL_KIND: c_uint = 1;

pub unsafe extern "C" fn alloc_null(pd: *mut IbvPd) -> *mut VerbsMr {
    // SAFETY: the verb's contract: the domain is valid. The provider's `ibv_dereg_mr` gives the structure to `free`.
    unsafe {
        let (context, made) = ((*pd).context, libc::calloc(1, size_of::<VerbsMr>()).cast::<VerbsMr>());
        if made.is_null() {
            return made;
        }
        let errno = slow_verb("ibv_alloc_null_mr", context, |adapter| {
            let (handle, key) = adapter.keys.register_null((*pd).handle)?;
            let (address, lkey, rkey) = (ptr::null_mut(), Lkey(key), Rkey::default());
            let region = IbvMr { context, pd, address, length: usize::MAX, handle, lkey, rkey };
            made.write(VerbsMr { region, kind: NULL_KIND, access: 0 });
            Ok(())
        });
        if errno == 0 {
            return made;
        }
        libc::free(made.cast());
        set_errno(errno);
        ptr::null_mut()
    }
}

// The flags of `ibv_rereg_mr`, and its results.
const NEW_RANGE: c_int = 1;
const NEW_DOMAIN: c_int = 1 << 1;
const NEW_ACCESS: c_int = 1 << 2;
const BAD_INPUT: c_int = -1;
const NEW_RANGE_FORKS: c_int = -2;
const OLD_RANGE_DOES_NOT_FORK: c_int = -3;
const REFUSED: c_int = -4;
const REFUSED_AND_NEW_RANGE_DOES_NOT_FORK: c_int = -5;
/// Access flags that an adapter may ignore.
const OPTIONAL_ACCESS: u32 = 0x3ff << 20;

type Reregister = unsafe extern "C" fn(*mut IbvMr, c_int, *mut IbvPd, *mut c_void, usize, c_int) -> c_int;
type MarkRange = unsafe extern "C" fn(*mut c_void, usize) -> c_int;

/// No public table holds this verb, so it is interposed.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_rereg_mr(
    mr: *mut IbvMr,
    flags: c_int,
    pd: *mut IbvPd,
    address: *mut c_void,
    length: usize,
    access: c_int,
) -> c_int {
    if as_system_call(None, host).is_none()
        // SAFETY: that is the function's type.
        && let Some(theirs) = unsafe { in_libibverbs::<Reregister>(c"ibv_rereg_mr") }
    {
        // SAFETY: the arguments are the caller's.
        return unsafe { theirs(mr, flags, pd, address, length, access) };
    }
    let fail = |result, errno| {
        set_errno(errno);
        result
    };
    let asks = |flag| flags & flag != 0;
    // SAFETY: the verb's contract: the region is valid. It begins the provider's structure.
    if unsafe { (*mr.cast::<VerbsMr>()).kind } == NULL_KIND {
        return fail(BAD_INPUT, libc::EINVAL);
    }
    // SAFETY: the verb's contract: the region is valid and, if it is to change, the domain is valid or null.
    let (region, domain) = unsafe { (&mut *mr, if asks(NEW_DOMAIN) { pd.as_ref() } else { None }) };
    if asks(!(NEW_RANGE | NEW_DOMAIN | NEW_ACCESS))
        || asks(NEW_RANGE) && (length == 0 || address.is_null())
        || asks(NEW_DOMAIN) && domain.is_none_or(|domain| domain.context != region.context)
        || !asks(NEW_ACCESS) && access != 0
    {
        return fail(BAD_INPUT, libc::EINVAL);
    }
    // SAFETY: a valid region's context is open.
    let adapter = unsafe { files::context((*region.context).cmd_fd) };
    let is_pinned =
        || as_system_call(false, || adapter.is_some_and(|adapter| adapter.keys.is_pinned(region.handle)));
    let moves_marks = asks(NEW_RANGE) && is_pinned();
    if moves_marks && !mark(c"ibv_dontfork_range", address, length) {
        return NEW_RANGE_FORKS;
    }
    let change = RegionChange {
        pd: domain.map(|domain| domain.handle),
        range: asks(NEW_RANGE).then_some((address.expose_provenance() as u64, length as u64)),
        access: asks(NEW_ACCESS).then_some(Access::from_bits_retain(access as u32 & !OPTIONAL_ACCESS)),
    };
    // SAFETY: as above.
    let errno = unsafe {
        slow_verb("ibv_rereg_mr", region.context, |adapter| adapter.keys.reregister(region.handle, &change))
    };
    if errno != 0 {
        let is_undone = !moves_marks || mark(c"ibv_dofork_range", address, length);
        return fail(if is_undone { REFUSED } else { REFUSED_AND_NEW_RANGE_DOES_NOT_FORK }, errno);
    }
    if asks(NEW_DOMAIN) {
        region.pd = pd;
    }
    let (old_address, old_length) = (region.address, region.length);
    if asks(NEW_RANGE) {
        (region.address, region.length) = (address, length);
    }
    if moves_marks && !mark(c"ibv_dofork_range", old_address, old_length) {
        OLD_RANGE_DOES_NOT_FORK
    } else {
        0
    }
}

/// After `ibv_fork_init`, the library keeps count of the ranges that a child is not to inherit. `name` adds one, or
/// takes one off.
fn mark(name: &CStr, address: *mut c_void, length: usize) -> bool {
    // SAFETY: both functions have this type, and only advise the kernel on the range.
    unsafe { in_libibverbs::<MarkRange>(name).is_none_or(|mark| mark(address, length) == 0) }
}
