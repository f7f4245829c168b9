//! What libibverbs' structure for an object knows, and its commands do not say.

use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use softib_hca::{EventCounts, SendOperations};
use softib_kernel::uverbs::ObjectKind;

use super::abi::{ATOMICS, IbvCq, IbvQp, IbvSrq, READS_AND_WRITES, WINDOWS, WR_START};

/// The provider sets a QP's `ibv_wr_*` functions from `send_ops_flags`, before it sends the command.
///
/// # Safety
/// `qp` is the rxe provider's structure, which is being created.
pub unsafe fn send_operations(qp: *const IbvQp) -> Option<SendOperations> {
    // SAFETY: the caller's promise.
    let functions = unsafe { (*qp).functions };
    let kinds = [
        (WINDOWS, SendOperations::Windows),
        (ATOMICS, SendOperations::Atomics),
        (READS_AND_WRITES, SendOperations::ReadsAndWrites),
        (WR_START..WR_START + 1, SendOperations::Sends),
    ];
    kinds
        .into_iter()
        .find_map(|(entries, kind)| functions[entries].iter().any(|it| !it.is_null()).then_some(kind))
}

/// # Safety
/// `object` is libibverbs' structure of that kind.
pub unsafe fn acknowledged(kind: ObjectKind, object: *mut c_void) -> EventCounts {
    // SAFETY: the caller's promise. Other threads change a count only by storing the whole of it.
    unsafe {
        let read = |count| AtomicU32::from_ptr(count).load(Relaxed);
        let (cq, qp, srq) = (object.cast::<IbvCq>(), object.cast::<IbvQp>(), object.cast::<IbvSrq>());
        let (completion, asynchronous) = match kind {
            ObjectKind::Cq => {
                (read(&raw mut (*cq).comp_events_completed), read(&raw mut (*cq).async_events_completed))
            }
            ObjectKind::Qp => (0, read(&raw mut (*qp).events_completed)),
            ObjectKind::Srq => (0, read(&raw mut (*srq).events_completed)),
        };
        EventCounts { completion, asynchronous }
    }
}
