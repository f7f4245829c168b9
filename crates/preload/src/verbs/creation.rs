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

/// The provider's function, which is the same for every context.
static PROVIDERS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// # Safety
/// `context` is an open context of the rxe provider.
pub unsafe fn adopt(context: *mut IbvContext) {
    // SAFETY: the context ends a `struct verbs_context`, whose entries other threads may be using.
    unsafe {
        let entry = context.cast::<Entry>().sub(CREATE_QP_EX_BEFORE_CONTEXT);
        let theirs = AtomicPtr::<c_void>::from_ptr(entry.cast()).load(Acquire);
        if theirs.cast_const() != create_qp as Entry {
            PROVIDERS.store(theirs, Release);
            replace(entry, &[create_qp as Entry]);
        }
    }
}

unsafe extern "C" fn create_qp(context: *mut IbvContext, attributes: *mut QpInitAttributes) -> *mut IbvQp {
    // SAFETY: the verb's contract: the context is open, and the attributes can be written. The
    // provider's function was noted before this one could be called.
    unsafe {
        let create = mem::transmute::<*mut c_void, Create>(PROVIDERS.load(Acquire));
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
