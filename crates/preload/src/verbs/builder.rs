//! The `ibv_wr_*` functions, which build a group of requests call by call.

use std::ffi::{c_int, c_void};
use std::ptr;

use rustix::io::Errno;
use softib_hca::{Lkey, Operation, Poster, Remote, RemoteAddress, Rkey, SendFlags, Sge, WindowKind};
use softib_sys::program::Span;

use super::abi::{BindInfo, DataBuffer, Entry, IbvAh, IbvMw, IbvQp};
use super::call_site::{self, with_call_site};
use super::nested::Nested;
use super::{items, post, verb};
use crate::process::contained;

/// In the order of `struct ibv_qp_ex`. The provider never sets those that are null here.
pub const FUNCTIONS: [Entry; 21] = [
    compare_swap as Entry,
    fetch_add as Entry,
    bind_window as Entry,
    invalidate as Entry,
    read as Entry,
    write as Entry,
    write_immediate as Entry,
    send as Entry,
    send_immediate as Entry,
    send_invalidate as Entry,
    ptr::null(),
    set_destination as Entry,
    ptr::null(),
    set_inline as Entry,
    set_inline_list as Entry,
    set_sge as Entry,
    set_sge_list as Entry,
    start as Entry,
    complete as Entry,
    abort as Entry,
    atomic_write as Entry,
];

thread_local! {
    static POSTERS: Nested<Poster<'static>> = const { Nested::new() };
}

with_call_site!(start => start_from);

unsafe extern "C" fn start_from(
    qp: *mut IbvQp,
    _: usize,
    _: usize,
    return_address: u64,
    frame: *const u64,
    stack: usize,
) {
    // SAFETY: the verb's contract: the QP is valid until the matching `complete` or `abort`.
    unsafe {
        verb((*qp).context, |adapter| {
            let site = call_site::from_registers(return_address, frame, stack);
            let poster = adapter.qps.post_send((*qp).handle, site).ok_or(Errno::INVAL)?;
            POSTERS.with(|posters| posters.open(qp, poster));
            Ok(())
        });
    }
}

extern "C" fn complete(qp: *mut IbvQp) -> c_int {
    let outcome = contained(Err(Errno::IO), || {
        let mut poster = POSTERS.with(|posters| posters.close(qp)).ok_or(Errno::INVAL)?;
        poster.admit("ibv_wr_complete")?;
        poster.finish();
        Ok(())
    });
    outcome.map_or_else(|errno| errno.raw_os_error(), |()| 0)
}

extern "C" fn abort(qp: *mut IbvQp) {
    contained(None, || POSTERS.with(|posters| posters.close(qp)).map(Poster::finish));
}

#[inline]
fn build(qp: *mut IbvQp, step: impl FnOnce(&mut Poster<'static>)) {
    contained(None, || POSTERS.with(|posters| posters.with(qp, step)));
}

/// # Safety
/// `qp` is valid.
#[inline]
unsafe fn identity(qp: *mut IbvQp) -> (u64, SendFlags) {
    // SAFETY: the caller's promise.
    unsafe { ((*qp).wr_id, SendFlags::from_bits_truncate((*qp).wr_flags)) }
}

/// Defines functions that begin a request.
macro_rules! operations {
    ($($name:ident($($argument:ident: $type:ty),*) => $operation:expr;)*) => {$(
        unsafe extern "C" fn $name(qp: *mut IbvQp, $($argument: $type),*) {
            // SAFETY: the verb's contract: the QP is valid.
            let (wr_id, flags) = unsafe { identity(qp) };
            build(qp, |poster| poster.stage(wr_id, flags, $operation));
        }
    )*};
}

operations! {
    compare_swap(rkey: Rkey, address: RemoteAddress, compare: u64, swap: u64)
        => Operation::CompareSwap { remote: Remote { address, rkey }, compare, swap };
    fetch_add(rkey: Rkey, address: RemoteAddress, add: u64) => Operation::FetchAdd { remote: Remote { address, rkey }, add };
    invalidate(rkey: Rkey) => Operation::Invalidate(rkey);
    read(rkey: Rkey, address: RemoteAddress) => Operation::Read(Remote { address, rkey });
    write(rkey: Rkey, address: RemoteAddress) => Operation::Write(Remote { address, rkey });
    write_immediate(rkey: Rkey, address: RemoteAddress, data: u32) => Operation::WriteWithImmediate(Remote { address, rkey }, data);
    send() => Operation::Send;
    send_immediate(data: u32) => Operation::SendWithImmediate(data);
    send_invalidate(rkey: Rkey) => Operation::SendWithInvalidate(rkey);
    begin_atomic_write(rkey: Rkey, address: RemoteAddress) => Operation::AtomicWrite(Remote { address, rkey });
}

unsafe extern "C" fn atomic_write(qp: *mut IbvQp, rkey: Rkey, address: RemoteAddress, word: *const c_void) {
    // SAFETY: the verb's contract: the QP is valid.
    unsafe { begin_atomic_write(qp, rkey, address) };
    set_inline(qp, word, 8);
}

unsafe extern "C" fn bind_window(qp: *mut IbvQp, window: *const IbvMw, rkey: Rkey, info: *const BindInfo) {
    // SAFETY: the verb's contract: all three are valid.
    unsafe {
        let (wr_id, flags) = identity(qp);
        build(qp, |poster| post::stage_bind(poster, wr_id, flags, window, rkey, info, WindowKind::Type2));
    }
}

unsafe extern "C" fn set_destination(qp: *mut IbvQp, ah: *const IbvAh, qpn: u32, qkey: u32) {
    // SAFETY: the verb's contract: the address handle is valid.
    build(qp, |poster| unsafe { post::set_destination(poster, ah, qpn, qkey) });
}

/// A length that does not fit is far beyond any QP's inline limit either way.
#[inline]
fn span(address: *const c_void, length: usize) -> Span {
    Span { address: address.expose_provenance() as u64, length: length.try_into().unwrap_or(u32::MAX) }
}

extern "C" fn set_inline(qp: *mut IbvQp, address: *const c_void, length: usize) {
    build(qp, |poster| poster.set_inline(std::iter::once(span(address, length))));
}

unsafe extern "C" fn set_inline_list(qp: *mut IbvQp, count: usize, buffers: *const DataBuffer) {
    // SAFETY: the verb's contract: the list is that long.
    let buffers = unsafe { items(buffers, count) }.unwrap_or_default();
    build(qp, |poster| poster.set_inline(buffers.iter().map(|buffer| span(buffer.address, buffer.length))));
}

extern "C" fn set_sge(qp: *mut IbvQp, lkey: Lkey, address: u64, length: u32) {
    build(qp, |poster| poster.set_sges(&[Sge { address, length, lkey }]));
}

unsafe extern "C" fn set_sge_list(qp: *mut IbvQp, count: usize, sges: *const Sge) {
    // SAFETY: the verb's contract: the list is that long.
    build(qp, |poster| poster.set_sges(unsafe { items(sges, count) }.unwrap_or_default()));
}
