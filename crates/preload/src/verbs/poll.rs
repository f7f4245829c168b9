//! `ibv_poll_cq`, `ibv_req_notify_cq`, and the functions of an extended CQ.

use std::ffi::{c_int, c_void};

use rustix::io::Errno;
use softib_hca::{Completion, Context};
use softib_sys::spin::SpinGuard;

use super::abi::{Entry, IbvCq, Wc};
use super::completion::store;
use super::nested::Nested;
use super::verb;
use crate::process::contained;

pub unsafe extern "C" fn poll_cq(cq: *mut IbvCq, most: c_int, mut next: *mut Wc) -> c_int {
    let mut count = 0;
    // SAFETY: the verb's contract: the CQ is valid, and `next` has room for `most` completions.
    let status = unsafe {
        verb((*cq).context, |adapter| {
            let model = adapter.device.model;
            let take = |completion: &Completion| {
                store(completion, next, model);
                next = next.add(1);
            };
            count =
                adapter.poll_cq((*cq).handle, most.max(0) as usize, take).map_err(|error| error.errno())?;
            Ok(())
        })
    };
    if status == 0 { count as c_int } else { -status }
}

pub unsafe extern "C" fn arm(cq: *mut IbvCq, solicited_only: c_int) -> c_int {
    // SAFETY: the verb's contract: the CQ is valid.
    unsafe {
        verb((*cq).context, |adapter| {
            adapter.arm_cq((*cq).handle, solicited_only != 0).map_err(|error| error.errno())
        })
    }
}

/// In the order of `struct ibv_cq_ex`.
pub const EXTENDED: [Entry; 13] = [
    start_poll as Entry,
    next_poll as Entry,
    end_poll as Entry,
    read_opcode as Entry,
    read_vendor_err as Entry,
    read_byte_len as Entry,
    read_immediate as Entry,
    read_qp_num as Entry,
    read_src_qp as Entry,
    read_flags as Entry,
    read_slid as Entry,
    read_sl as Entry,
    read_dlid_path_bits as Entry,
];

/// A thread's turn at a CQ, from `ibv_start_poll` to `ibv_end_poll`.
struct Polling {
    current: Wc,
    _turn: SpinGuard<'static, ()>,
}

thread_local! {
    static POLLING: Nested<Polling> = const { Nested::new() };
}

/// A field that the completion lacks reads as 0, as mlx5's opcode does after an error.
///
/// # Safety
/// `cq` is valid, and it is this thread's turn.
#[inline]
unsafe fn advance(adapter: &Context, cq: *mut IbvCq) -> Result<Wc, Errno> {
    let (mut current, model) = (Wc::default(), adapter.device.model);
    // SAFETY: the caller's promise.
    unsafe {
        let take = |completion: &Completion| store(completion, &raw mut current, model);
        if adapter.poll_cq((*cq).handle, 1, take).map_err(|error| error.errno())? == 0 {
            return Err(Errno::NOENT);
        }
        ((*cq).wr_id, (*cq).status) = (current.wr_id, current.status);
        Ok(current)
    }
}

unsafe extern "C" fn start_poll(cq: *mut IbvCq, _attributes: *const c_void) -> c_int {
    // SAFETY: the verb's contract: the CQ is valid until the matching `end_poll`.
    unsafe {
        verb((*cq).context, |adapter| {
            let _turn = adapter.cqs.take_turn((*cq).handle).ok_or(Errno::INVAL)?;
            let current = advance(adapter, cq)?;
            POLLING.with(|polling| polling.open(cq, Polling { current, _turn }));
            Ok(())
        })
    }
}

unsafe extern "C" fn next_poll(cq: *mut IbvCq) -> c_int {
    // SAFETY: the verb's contract: the CQ is valid, and `start_poll` succeeded.
    unsafe {
        verb((*cq).context, |adapter| {
            let next = advance(adapter, cq)?;
            POLLING.with(|polling| polling.with(cq, |polling| polling.current = next)).ok_or(Errno::INVAL)
        })
    }
}

extern "C" fn end_poll(cq: *mut IbvCq) {
    contained((), || drop(POLLING.with(|polling| polling.close(cq))));
}

/// Defines functions that read one field of the current completion.
macro_rules! readers {
    ($($name:ident: $field:ident as $type:ty;)*) => {$(
        extern "C" fn $name(cq: *mut IbvCq) -> $type {
            let read = |polling: &mut Polling| <$type>::from(polling.current.$field);
            contained(None, || POLLING.with(|polling| polling.with(cq, read))).unwrap_or(0)
        }
    )*};
}

readers! {
    read_opcode: opcode as u32;
    read_vendor_err: vendor_err as u32;
    read_byte_len: byte_len as u32;
    read_immediate: immediate as u32;
    read_qp_num: qp_num as u32;
    read_src_qp: src_qp as u32;
    read_flags: flags as u32;
    read_slid: slid as u32;
    read_sl: sl as u8;
    read_dlid_path_bits: dlid_path_bits as u8;
}
