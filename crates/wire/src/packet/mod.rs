//! Whole packets, as they are on a link (IBA 5.2).

mod crc;
mod ethernet;
mod headers;

use crate::layout::layout;
use crate::transport::{Grh, Psn, Qpn, size};
use crate::{Lid, Pkey, Sl, Vl};

pub use crc::seal;
pub use ethernet::{ROCE_PORT, roce_icrc, roce_source_port, to_roce};
pub use headers::{Aeth, AtomicEth, Body, Deth, Headers, Immediate, Malformed, Reth, Trailer};

/// The LRH's codes for the header that follows it.
const NEXT_IS_BTH: u8 = 2;
const NEXT_IS_GRH: u8 = 3;

/// The low five bits of an opcode (IBA 9.2.1). Sends, writes and read responses are runs that [`Place`] indexes.
pub mod opcode {
    pub const RC: u8 = 0;
    pub const UC: u8 = 0x20;
    pub const UD: u8 = 0x60;

    /// The opcodes of a first, middle, last and only packet. The next five arrays have the same order.
    pub const SEND: [u8; 4] = [0, 1, 2, 4];
    pub const SEND_WITH_IMMEDIATE: [u8; 4] = [0, 1, 3, 5];
    pub const SEND_WITH_INVALIDATE: [u8; 4] = [0, 1, 0x16, 0x17];
    pub const WRITE: [u8; 4] = [6, 7, 8, 0xa];
    pub const WRITE_WITH_IMMEDIATE: [u8; 4] = [6, 7, 9, 0xb];
    pub const READ_RESPONSE: [u8; 4] = [0xd, 0xe, 0xf, 0x10];
    pub const READ: u8 = 0xc;
    pub const ACKNOWLEDGE: u8 = 0x11;
    pub const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
    pub const COMPARE_SWAP: u8 = 0x13;
    pub const FETCH_ADD: u8 = 0x14;
    pub const ATOMIC_WRITE: u8 = 0x1d;
}

/// The first byte of an AETH (IBA 9.7.5.2.4).
pub mod syndrome {
    /// An ACK, with the credit count that means that credits are not in use.
    pub const ACK: u8 = 0x1f;
    /// An RNR NAK. The low five bits hold the timer.
    pub const RNR: u8 = 0x20;
    pub const SEQUENCE_ERROR: u8 = 0x60;
    pub const INVALID_REQUEST: u8 = 0x61;
    pub const ACCESS_ERROR: u8 = 0x62;
    pub const OPERATION_ERROR: u8 = 0x63;
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    First,
    Middle,
    Last,
    Only,
}

impl Place {
    pub fn of(index: u32, count: u32) -> Self {
        match (index == 0, index + 1 == count) {
            (true, true) => Self::Only,
            (true, false) => Self::First,
            (false, true) => Self::Last,
            (false, false) => Self::Middle,
        }
    }

    pub fn begins(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    pub fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

layout! {
    /// The local route header.
    pub struct Lrh[8] {
        vl: Vl = (0, 4),
        sl: Sl = (8, 4),
        next_header: u8 = (14, 2),
        dlid: Lid = (16, 16),
        /// The packet's length in 4-byte words, from this header to the ICRC.
        words: u16 = (37, 11),
        slid: Lid = (48, 16),
    }
}

layout! {
    /// The base transport header.
    pub struct Bth[12] {
        opcode: u8 = (0, 8),
        is_solicited: bool = (8, 1),
        is_migrated: bool = (9, 1),
        padding: u8 = (10, 2),
        version: u8 = (12, 4),
        pkey: Pkey = (16, 16),
        dest_qpn: Qpn = (40, 24),
        wants_ack: bool = (64, 1),
        psn: Psn = (72, 24),
    }
}

/// Puts the route headers in front of a packet that starts at its BTH and has no CRCs, and fills in their lengths.
pub fn assemble(lrh: Lrh, grh: Option<Grh>, transport: &[u8]) -> Vec<u8> {
    let length = transport.len() + size::ICRC as usize;
    let (next_header, routing) =
        if grh.is_some() { (NEXT_IS_GRH, size::LRH + size::GRH) } else { (NEXT_IS_BTH, size::LRH) };
    let grh = grh.map(|grh| Grh { payload_length: length as u16, ..grh }.to_bytes());
    let lrh = Lrh { next_header, words: ((routing as usize + length) / 4) as u16, ..lrh }.emit();
    [&lrh[..], grh.as_ref().map_or(&[][..], |grh| grh), transport].concat()
}

fn has_grh(packet: &[u8]) -> bool {
    packet.first_chunk().is_some_and(|lrh| Lrh::parse(lrh).next_header == NEXT_IS_GRH)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::Gid;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn the_headers_give_the_lengths(is_global: bool, length in 0..=4096usize) {
            let (source, destination) = (Gid::default(), Gid::default());
            let grh = Grh { traffic_class: 0, flow_label: 0, payload_length: 0, hop_limit: 1, source, destination };
            let (mut transport, payload) = (Vec::new(), vec![2; length]);
            Headers::datagram(Pkey::DEFAULT, Qpn::GENERAL, Deth::default()).emit(length, &mut transport).fill(2);
            let mut packet = assemble(Lrh::default(), is_global.then_some(grh), &transport);
            seal(&mut packet);
            prop_assert_eq!(usize::from(Lrh::parse(packet.first_chunk().unwrap()).words) * 4 + 2, packet.len());
            let start = if is_global { 48 } else { 8 };
            let padding = usize::from(Bth::parse(packet[start..].first_chunk().unwrap()).padding);
            prop_assert_eq!(&packet[start + 20..packet.len() - 6 - padding], payload);
            if is_global {
                prop_assert_eq!(usize::from(u16::from_be_bytes([packet[12], packet[13]])), packet.len() - 50);
            }
        }

        #[test]
        fn no_bytes_make_it_panic(mut bytes in prop::collection::vec(any::<u8>(), 0..80)) {
            prop_assert!(to_roce(&bytes).is_none_or(|frame| frame.len() >= bytes.len() - 8));
            let length = bytes.len();
            seal(&mut bytes);
            prop_assert_eq!(bytes.len(), length + 6);
        }
    }
}
