//! `ibv_create_qp_ex`, for the one creation flag that the adapter has and the provider refuses.

use std::ffi::c_void;
use std::mem;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::abi::{CREATE_QP_EX_BEFORE_CONTEXT, Entry, IbvContext, IbvQp, QpInitAttributes};
use super::{replace, verb};

const HAS_FLAGS: u32 = 1 << 2;
const BLOCK_OWN_MULTICAST: u32 = 1 << 1;

type Create = unsafe extern "C" fn(*mut IbvContext, *mut QpInitAttributes) -> *mut IbvQp;

/// A process may have several copies of the provider, and each has its own function. Ours come one for each.
static PROVIDERS: [AtomicPtr<c_void>; 4] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];
const OURS: [Entry; 4] =
    [create_qp::<0> as Entry, create_qp::<1> as Entry, create_qp::<2> as Entry, create_qp::<3> as Entry];

/// # Safety
/// `context` is an open context of the rxe provider.
pub unsafe fn adopt(context: *mut IbvContext) {
    // SAFETY: the context ends a `struct verbs_context`, whose entries other threads may be using.
    unsafe {
        let entry = context.cast::<Entry>().sub(CREATE_QP_EX_BEFORE_CONTEXT);
        let theirs = AtomicPtr::<c_void>::from_ptr(entry.cast()).load(Acquire);
        let claim = |place: &AtomicPtr<c_void>| {
            place
                .compare_exchange(std::ptr::null_mut(), theirs, Release, Acquire)
                .err()
                .is_none_or(|other| other == theirs)
        };
        if !OURS.contains(&theirs.cast_const())
            && let Some(copy) = PROVIDERS.iter().position(claim)
        {
            replace(entry, &[OURS[copy]]);
        }
    }
}

unsafe extern "C" fn create_qp<const COPY: usize>(
    context: *mut IbvContext,
    attributes: *mut QpInitAttributes,
) -> *mut IbvQp {
    // SAFETY: the verb's contract: the context is open, and the attributes can be written. The
    // provider's function was noted before this one could be called.
    unsafe {
        let create = mem::transmute::<*mut c_void, Create>(PROVIDERS[COPY].load(Acquire));
        if (*attributes).comp_mask & HAS_FLAGS == 0 || (*attributes).flags != BLOCK_OWN_MULTICAST {
            return create(context, attributes);
        }
        (*attributes).flags = 0;
        let qp = create(context, attributes);
        (*attributes).flags = BLOCK_OWN_MULTICAST;
        if !qp.is_null() {
            verb(context, |adapter| {
                adapter.qps.block_own_multicast((*qp).handle).map_err(|error| error.errno())
            });
        }
        qp
    }
}
