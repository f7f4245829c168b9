//! A receive's completion, as it travels in a [record](softib_shm::record).

use softib_shm::arming::Arming;
use softib_shm::record::CompletionWords;
use softib_wire::transport::Qpn;
use softib_wire::{Lid, Sl};

use crate::verbs::{Completion, CompletionFlags, Opcode, Status};

const SOLICITED: u64 = 1 << 62;
const FOR_WRITE: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arrival {
    /// Its `qpn` is left for the owner to fill in.
    pub completion: Completion,
}

impl Arrival {
    /// The least arming under which it raises an event. Errors count as solicited.
    #[inline]
    pub fn wakes_at(&self) -> Arming {
        if self.completion.is_solicited || self.completion.status != Status::Success {
            Arming::Solicited
        } else {
            Arming::Everything
        }
    }

    #[inline]
    pub fn to_words(self) -> CompletionWords {
        let completion = self.completion;
        let source = u64::from(completion.source_qpn.get())
            | u64::from(completion.sl.get()) << 24
            | u64::from(completion.flags.bits() & 15) << 28
            | u64::from(completion.slid.0) << 32
            | u64::from(completion.dlid_path_bits) << 48
            | (completion.status as u64) << 56
            | if self.completion.is_solicited { SOLICITED } else { 0 }
            | if completion.opcode == Opcode::ReceiveWrite { FOR_WRITE } else { 0 };
        [completion.wr_id, u64::from(completion.immediate) << 32 | u64::from(completion.byte_len), source]
    }

    #[inline]
    pub fn from_words([wr_id, size, source]: CompletionWords) -> Self {
        let completion = Completion {
            wr_id,
            status: match (source >> 56) as u8 & 63 {
                code if code == Status::Success as u8 => Status::Success,
                code if code == Status::LocalLength as u8 => Status::LocalLength,
                code if code == Status::LocalAccess as u8 => Status::LocalAccess,
                _ => Status::LocalProtection,
            },
            opcode: if source & FOR_WRITE != 0 { Opcode::ReceiveWrite } else { Opcode::Receive },
            flags: CompletionFlags::from_bits_retain((source >> 28) as u8 & 15),
            byte_len: size as u32,
            immediate: (size >> 32) as u32,
            qpn: Qpn::default(),
            source_qpn: Qpn::new(source as u32),
            slid: Lid((source >> 32) as u16),
            sl: Sl::new((source >> 24) as u8),
            dlid_path_bits: (source >> 48) as u8,
            is_solicited: source & SOLICITED != 0,
        };
        Self { completion }
    }
}
