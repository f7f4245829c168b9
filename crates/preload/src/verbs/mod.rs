//! The data path's entry points, which replace the provider's in libibverbs' function tables.
//!
//! Posting and polling then reach the adapter by one indirect call, with no ring in between and
//! none of the provider's bugs. Each function's safety contract is that of the verb it implements.
//!
//! The tables of `ibv_context`, `ibv_qp_ex` and `ibv_cq_ex` are stable, because programs inline their calls through them.
//! Using them also lets a send queue fill as a real one does. Shipped rxe providers have bugs in `ibv_end_poll`,
//! `ibv_wr_set_inline_data_list` and `ibv_wr_set_sge_list`.
//!
//! Five verbs are in no public table, and so are interposed: `ibv_rereg_mr`, `ibv_import_device`, `ibv_query_port_speed`,
//! `ibv_is_fork_initialized` and `ibv_resolve_eth_l2_from_gid`.

mod abi;
mod builder;
mod call_site;
mod completion;
mod creation;
mod libibverbs;
mod nested;
mod objects;
mod poll;
mod post;
mod regions;
mod speed;
mod symbols;

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Relaxed, Release};

use rustix::io::Errno;
use softib_hca::{Context, VerbError};
use softib_kernel::uverbs::ObjectKind;

use self::abi::{ADVISE_MR_BEFORE_CONTEXT, ALLOC_NULL_MR_BEFORE_CONTEXT, Entry, IbvContext, IbvCq, IbvQp};
pub use self::libibverbs::keep_devices_reachable;
pub use self::objects::{acknowledged, send_operations};
use crate::files;
use crate::process::{as_system_call, contained};

/// Takes over the functions of an object that is being created, and of its context.
///
/// # Safety
/// `object` is the rxe provider's structure of that kind, with its `context` set.
pub unsafe fn adopt(kind: ObjectKind, object: *mut c_void) -> Result<(), VerbError> {
    // SAFETY: every such structure begins with its context, and is as large as `abi` says.
    unsafe {
        let context = *object.cast::<*mut IbvContext>();
        replace(&raw mut (*context).post_send, &[post::send as Entry]);
        replace(&raw mut (*context).post_recv, &[post::receive as Entry]);
        replace(&raw mut (*context).post_srq_recv, &[post::shared_receive as Entry]);
        replace(&raw mut (*context).bind_mw, &[post::bind_window as Entry]);
        replace(&raw mut (*context).poll_cq, &[poll::poll_cq as Entry]);
        replace(&raw mut (*context).req_notify_cq, &[poll::arm as Entry]);
        replace(context.cast::<Entry>().sub(ADVISE_MR_BEFORE_CONTEXT), &[regions::advise as Entry]);
        replace(context.cast::<Entry>().sub(ALLOC_NULL_MR_BEFORE_CONTEXT), &[regions::alloc_null as Entry]);
        creation::adopt(context);
        match kind {
            ObjectKind::Srq => {}
            ObjectKind::Cq => replace((&raw mut (*object.cast::<IbvCq>()).functions).cast(), &poll::EXTENDED),
            ObjectKind::Qp if !(*object.cast::<IbvQp>()).wr_flush.is_null() => {
                return Err(VerbError::unsupported("the FLUSH operation"));
            }
            ObjectKind::Qp => {
                replace((&raw mut (*object.cast::<IbvQp>()).functions).cast(), &builder::FUNCTIONS)
            }
        }
    }
    Ok(())
}

/// Replaces those entries of a table that the provider has set. Other threads may be calling them.
///
/// # Safety
/// `table` has as many entries as `ours`.
unsafe fn replace(table: *mut Entry, ours: &[Entry]) {
    for (index, ours) in ours.iter().enumerate().rev() {
        // SAFETY: the caller's promise.
        let entry = unsafe { AtomicPtr::<c_void>::from_ptr(table.add(index).cast()) };
        let theirs = entry.load(Relaxed);
        if !theirs.is_null() && theirs.cast_const() != *ours {
            entry.store(ours.cast_mut(), Release);
        }
    }
}

/// Runs a verb that returns an errno. In a forked child there is no adapter behind the context.
///
/// # Safety
/// `context` is open, and stays so for as long as the reference to the adapter is used.
#[inline]
unsafe fn verb(
    context: *const IbvContext,
    work: impl FnOnce(&'static Context) -> Result<(), Errno>,
) -> c_int {
    // SAFETY: the caller's promise.
    let adapter = || unsafe { files::context((*context).cmd_fd) }.ok_or_else(files::refuse_inherited);
    let outcome = contained(Err(Errno::IO), || work(adapter()?));
    outcome.map_or_else(|errno| errno.raw_os_error(), |()| 0)
}

/// Like [`verb`], for one that makes system calls, and whose failure is logged.
///
/// # Safety
/// `context` is open.
unsafe fn slow_verb(
    name: &str,
    context: *const IbvContext,
    work: impl FnOnce(&Context) -> Result<(), VerbError>,
) -> c_int {
    let logged = |adapter: &Context| {
        adapter.device.require_fabric().and_then(|()| work(adapter)).map_err(|error| {
            adapter.device.explain(&error.explain(name));
            error.errno()
        })
    };
    // SAFETY: the caller's promise.
    unsafe { verb(context, |adapter| as_system_call(Err(Errno::IO), || logged(adapter))) }
}

/// A C array. A negative count, which no queue allows, gives `None`.
///
/// # Safety
/// Unless `count` is 0 or less, `first` points at that many items.
#[inline]
unsafe fn items<'a, T>(first: *const T, count: impl TryInto<usize>) -> Option<&'a [T]> {
    match count.try_into().ok()? {
        0 => Some(&[]),
        // SAFETY: the caller's promise.
        count => Some(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}
