//! Writes a completion as the device's [`Model`] does.
//!
//! mlx5's provider writes only the fields that mean something (`mlx5_parse_cqe`), and the rest of a program's
//! `struct ibv_wc` keeps what it held. Here memcheck is told that those are undefined, and a strict model spoils them.

use softib_hca::limits::Model;
use softib_hca::{Completion, CompletionFlags, Opcode, Status};
use softib_sys::tools;

use super::abi::Wc;

/// It makes no valid opcode or length.
const GARBAGE: u8 = 0x5a;

/// # Safety
/// `to` can be written. It need not be aligned.
#[inline(always)]
pub unsafe fn store(completion: &Completion, to: *mut Wc, model: Model) {
    // SAFETY: the caller's promise.
    unsafe {
        match model {
            Model::Mlx5 if !tools::tracks_initialisation() => {
                store_meaningful(completion, &completion.into(), to)
            }
            Model::Lenient => {
                to.write_unaligned(completion.into());
                tools::mark_value_initialised(to);
            }
            _ => store_and_spoil(completion, to, model),
        }
    }
}

/// # Safety
/// As for [`store`].
#[cold]
unsafe fn store_and_spoil(completion: &Completion, to: *mut Wc, model: Model) {
    let mut whole = Wc::from(completion);
    tools::mark_value_initialised(&raw mut whole);
    // SAFETY: the caller's promise.
    unsafe {
        if model == Model::StrictMlx5 {
            to.cast::<u8>().write_bytes(GARBAGE, size_of::<Wc>());
        }
        tools::mark_value_uninitialised(to);
        store_meaningful(completion, &whole, to);
    }
}

/// `whole` is the completion with all its fields.
///
/// # Safety
/// As for [`store`].
#[inline(always)]
unsafe fn store_meaningful(completion: &Completion, whole: &Wc, to: *mut Wc) {
    macro_rules! copy {
        ($($field:ident),*) => {
            // SAFETY: the caller's promise.
            unsafe { $((&raw mut (*to).$field).write_unaligned(whole.$field);)* }
        };
    }
    copy!(wr_id, status, qp_num, flags);
    match completion.opcode {
        _ if completion.status != Status::Success => copy!(vendor_err),
        Opcode::Receive | Opcode::ReceiveWrite => {
            copy!(opcode, byte_len, src_qp, pkey_index, slid, sl, dlid_path_bits);
            if completion.flags.intersects(CompletionFlags::WITH_IMMEDIATE | CompletionFlags::WITH_INVALIDATE)
            {
                copy!(immediate);
            }
        }
        Opcode::Read | Opcode::CompareSwap | Opcode::FetchAdd => copy!(opcode, byte_len),
        _ => copy!(opcode),
    }
}

impl From<&Completion> for Wc {
    #[inline]
    fn from(completion: &Completion) -> Self {
        Self {
            wr_id: completion.wr_id,
            status: completion.status as u32,
            opcode: completion.opcode as u32,
            vendor_err: 0,
            byte_len: completion.byte_len,
            immediate: completion.immediate,
            qp_num: completion.qpn.get(),
            src_qp: completion.source_qpn.get(),
            flags: completion.flags.bits().into(),
            pkey_index: 0,
            slid: completion.slid.0,
            sl: completion.sl.get(),
            dlid_path_bits: completion.dlid_path_bits,
        }
    }
}
