//! `ibv_post_send`, `ibv_post_recv`, `ibv_post_srq_recv` and `ibv_bind_mw`.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use rustix::io::Errno;
use softib_hca::{
    Access, Binding, Key, Lkey, Operation, Poster, Remote, Rkey, SendFlags, Sge, VerbError, WindowKind,
};
use softib_sys::tools;

use super::abi::{BindInfo, IbvAh, IbvMw, IbvQp, IbvSrq, MwBind, RecvWr, SendWr};
use super::call_site::{self, with_call_site};
use super::{items, verb};

with_call_site!(pub send => send_from);

unsafe extern "C" fn send_from(
    qp: *mut IbvQp,
    first: *mut SendWr,
    bad: *mut *mut SendWr,
    return_address: u64,
    frame: *const u64,
    stack: usize,
) -> c_int {
    let mut request = first;
    // SAFETY: the verb's contract: the QP, the list and what its requests point at are valid.
    unsafe {
        let status = verb((*qp).context, |adapter| {
            let site = call_site::from_registers(return_address, frame, stack);
            let mut poster = adapter.qps.post_send((*qp).handle, site).ok_or(Errno::INVAL)?;
            let mut outcome = Ok(());
            while !request.is_null() {
                stage(&mut poster, request);
                outcome = poster.admit("ibv_post_send");
                if outcome.is_err() {
                    break;
                }
                request = (*request).next;
            }
            poster.finish();
            outcome
        });
        report(status, bad, request)
    }
}

/// # Safety
/// `bad` is null or valid.
#[inline]
unsafe fn report<T>(status: c_int, bad: *mut *mut T, request: *mut T) -> c_int {
    if status != 0 && !bad.is_null() {
        // SAFETY: the caller's promise.
        unsafe { bad.write_unaligned(request) };
    }
    status
}

/// # Safety
/// `request` is valid, with the fields set that its opcode needs.
#[inline]
unsafe fn stage(poster: &mut Poster<'_>, request: *const SendWr) {
    // SAFETY: the caller's promise.
    unsafe {
        if tools::tracks_initialisation() {
            tools::check_initialised(&raw const (*request).next);
            tools::check_initialised(&raw const (*request).sge_count);
            tools::check_initialised(&raw const (*request).opcode);
            tools::check_initialised(&raw const (*request).flags);
        }
        let (wr_id, flags) = ((*request).wr_id, SendFlags::from_bits_truncate((*request).flags));
        let rdma = || Remote { address: (*request).target.rdma.address, rkey: (*request).target.rdma.rkey };
        let atomic =
            || Remote { address: (*request).target.atomic.address, rkey: (*request).target.atomic.rkey };
        let operation = match (*request).opcode {
            0 => Operation::Write(rdma()),
            1 => Operation::WriteWithImmediate(rdma(), (*request).immediate),
            2 => Operation::Send,
            3 => Operation::SendWithImmediate((*request).immediate),
            4 => Operation::Read(rdma()),
            5 => {
                let (compare, swap) = ((*request).target.atomic.compare_add, (*request).target.atomic.swap);
                Operation::CompareSwap { remote: atomic(), compare, swap }
            }
            6 => Operation::FetchAdd { remote: atomic(), add: (*request).target.atomic.compare_add },
            7 => return poster.stage(wr_id, flags, Operation::Invalidate(Rkey(Key((*request).immediate)))),
            8 => {
                return stage_bind(
                    poster,
                    wr_id,
                    flags,
                    (*request).mw,
                    (*request).new_rkey,
                    &raw const (*request).bind,
                    WindowKind::Type2,
                );
            }
            9 => Operation::SendWithInvalidate(Rkey(Key((*request).immediate))),
            15 => Operation::AtomicWrite(rdma()),
            other => {
                return poster
                    .refuse(VerbError::invalid(format!("wr_id {wr_id}: the device has no opcode {other}")));
            }
        };
        poster.stage(wr_id, flags, operation);
        match items((*request).sges, (*request).sge_count) {
            None => poster.refuse(VerbError::invalid(format!("wr_id {wr_id}: num_sge is negative"))),
            // The flag means nothing on a read or an atomic, and adapters ignore it there.
            Some(sges) if flags.contains(SendFlags::INLINE) && !operation.fetches() => {
                poster.set_inline_sges(sges)
            }
            Some(sges) => poster.set_sges(sges),
        }
        if poster.is_datagram() && matches!(operation, Operation::Send | Operation::SendWithImmediate(_)) {
            let ud = (*request).target.ud;
            set_destination(poster, ud.ah, ud.qpn, ud.qkey);
        }
    }
}

/// # Safety
/// `ah` is null or valid.
#[inline]
pub unsafe fn set_destination(poster: &mut Poster<'_>, ah: *const IbvAh, qpn: u32, qkey: u32) {
    // SAFETY: the caller's promise.
    if let Some(ah) = unsafe { ah.as_ref() } {
        poster.set_destination(ah.handle, qpn, qkey);
    }
}

/// # Safety
/// `info` is valid, and its region and `window` are null or valid.
pub unsafe fn stage_bind(
    poster: &mut Poster<'_>,
    wr_id: u64,
    flags: SendFlags,
    window: *const IbvMw,
    new_rkey: Rkey,
    info: *const BindInfo,
    kind: WindowKind,
) {
    // SAFETY: the caller's promise.
    let (window, info, region) = unsafe { (window.as_ref(), &*info, (*info).mr.as_ref()) };
    let access = Access::from_bits_retain(info.access);
    match window {
        None => poster.refuse(VerbError::invalid(format!("wr_id {wr_id}: the bind names no window"))),
        Some(_) if kind == WindowKind::Type1 && access.contains(Access::ZERO_BASED) => {
            poster.refuse(VerbError::invalid("a type 1 window cannot be zero-based"));
        }
        Some(window) => {
            let (window_rkey, region_lkey) =
                (window.rkey, region.map_or(Lkey::default(), |region| region.lkey));
            let binding = Binding {
                window_rkey,
                new_rkey,
                region_lkey,
                address: info.address,
                length: info.length,
                access,
                kind,
            };
            poster.stage(wr_id, flags, Operation::Bind(binding));
        }
    }
}

pub unsafe extern "C" fn bind_window(qp: *mut IbvQp, window: *mut IbvMw, bind: *const MwBind) -> c_int {
    // SAFETY: the verb's contract: all three are valid.
    unsafe {
        verb((*qp).context, |adapter| {
            let Rkey(old) = (*window).rkey;
            let new_rkey = Rkey(old.with_tag(old.tag().wrapping_add(1)));
            let (wr_id, flags): (u64, c_uint) = ((*bind).wr_id, (*bind).flags);
            let mut poster = adapter.qps.post_send((*qp).handle, Default::default()).ok_or(Errno::INVAL)?;
            let flags = SendFlags::from_bits_truncate(flags);
            stage_bind(
                &mut poster,
                wr_id,
                flags,
                window,
                new_rkey,
                &raw const (*bind).info,
                WindowKind::Type1,
            );
            poster.admit("ibv_bind_mw")?;
            (*window).rkey = new_rkey;
            poster.finish();
            Ok(())
        })
    }
}

/// Walks a list of receives, leaving in `current` the last that it gave.
///
/// # Safety
/// The list that starts at `current` is valid for as long as the result is used.
#[inline]
unsafe fn receives(current: &Cell<*mut RecvWr>) -> impl Iterator<Item = (u64, &[Sge])> {
    /// Stands for a negative count, and is refused as too long.
    static TOO_MANY: [Sge; softib_hca::limits::MAX_SGE as usize + 1] =
        [Sge { address: 0, length: 0, lkey: Lkey(Key(0)) }; _];
    let mut next = current.get();
    std::iter::from_fn(move || {
        // SAFETY: the caller's promise.
        let (request, sges) =
            unsafe { next.as_ref().map(|request| (request, items(request.sges, request.sge_count)))? };
        current.set(std::mem::replace(&mut next, request.next));
        Some((request.wr_id, sges.unwrap_or(&TOO_MANY)))
    })
}

pub unsafe extern "C" fn receive(qp: *mut IbvQp, first: *mut RecvWr, bad: *mut *mut RecvWr) -> c_int {
    let current = Cell::new(first);
    // SAFETY: the verb's contract: the QP and the list are valid.
    unsafe {
        let post = |adapter: &softib_hca::Context| -> Result<(), Errno> {
            adapter.qps.post_recv((*qp).handle, receives(&current))
        };
        report(verb((*qp).context, post), bad, current.get())
    }
}

pub unsafe extern "C" fn shared_receive(
    srq: *mut IbvSrq,
    first: *mut RecvWr,
    bad: *mut *mut RecvWr,
) -> c_int {
    let current = Cell::new(first);
    // SAFETY: as in `receive`.
    unsafe {
        report(
            verb((*srq).context, |adapter| adapter.srqs.post((*srq).handle, receives(&current))),
            bad,
            current.get(),
        )
    }
}
