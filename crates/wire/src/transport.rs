//! The transport layer's numbers: queue pairs, sequence numbers, timers and header sizes.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::layout::layout;
use crate::{Gid, Mtu};

const MASK_24: u32 = 0xff_ffff;
/// The Q_Key of QP1 (IBA 13.5.1.1).
pub const GENERAL_QKEY: u32 = 0x8001_0000;
/// The Q_Key of IPoIB, as subnet managers set it up.
pub const IPOIB_QKEY: u32 = 0x0b1b;

/// A queue pair's 24-bit number. Prints in hexadecimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "u32")]
pub struct Qpn(u32);

impl From<u32> for Qpn {
    fn from(value: u32) -> Self {
        Self::new(value)
    }
}

impl Qpn {
    /// QP0, for subnet management.
    pub const SUBNET: Qpn = Qpn(0);
    /// QP1, for every other class of management.
    pub const GENERAL: Qpn = Qpn(1);
    /// What a datagram to a group is addressed to.
    pub const MULTICAST: Qpn = Qpn(MASK_24);

    #[inline]
    pub fn new(value: u32) -> Self {
        Self(value & MASK_24)
    }

    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// A 24-bit packet sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Psn(u32);

impl Psn {
    #[inline]
    pub fn new(value: u32) -> Self {
        Self(value & MASK_24)
    }

    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }

    #[inline]
    pub fn after(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    /// How many packets after `earlier` it comes.
    #[inline]
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK_24
    }

    /// Whether it is among the half of all PSNs that lead up to `other` (IBA 9.7.1).
    #[inline]
    pub fn is_before(self, other: Self) -> bool {
        self.since(other) > MASK_24 / 2
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

/// Sizes of a packet's parts, in bytes.
pub mod size {
    pub const LRH: u32 = 8;
    pub const GRH: u32 = 40;
    pub const BTH: u32 = 12;
    pub const DETH: u32 = 8;
    pub const RETH: u32 = 16;
    pub const AETH: u32 = 4;
    pub const ATOMIC_ETH: u32 = 28;
    pub const ATOMIC_ACK_ETH: u32 = 8;
    /// Immediate data, or the key of a send with invalidate.
    pub const IMMEDIATE: u32 = 4;
    pub const ICRC: u32 = 4;
}

/// How many packets carry a message. An empty message takes one.
#[inline]
pub fn packet_count(length: u32, mtu: Mtu) -> u32 {
    (length.saturating_sub(1) >> mtu.bytes().trailing_zeros()) + 1
}

/// The time that a five-bit field encodes: 4.096 µs times two to the power `exponent`.
pub fn time_of(exponent: u8) -> Duration {
    Duration::from_nanos(4096 << (exponent & 31))
}

/// How long a requester waits for an acknowledgement; code 0 means for ever (IBA 9.7.6.1.3).
pub fn ack_timeout(code: u8) -> Option<Duration> {
    (code != 0).then(|| time_of(code))
}

/// The wait that a receiver-not-ready NAK asks for (IBA 9.7.5.2.8).
pub fn rnr_delay(code: u8) -> Duration {
    // From code 2 on, the waits double every two steps; code 0 continues the series as 32.
    let step = if code & 31 == 0 { 32 } else { code & 31 };
    let micros = match step {
        1 => 10,
        _ if step % 2 == 0 => 10 << (step / 2),
        _ => 15 << (step / 2),
    };
    Duration::from_micros(micros)
}

layout! {
    /// The global route header, which a datagram's receiver finds at the start of its buffer. Its constant fields
    /// are left to [`Grh::to_bytes`].
    pub struct Grh[size::GRH as usize] {
        traffic_class: u8 = (4, 8),
        flow_label: u32 = (12, 20),
        /// The bytes after this header, up to and including the ICRC.
        payload_length: u16 = (32, 16),
        hop_limit: u8 = (56, 8),
        source: Gid = (64, 128),
        destination: Gid = (192, 128),
    }
}

impl Grh {
    pub fn to_bytes(&self) -> [u8; size::GRH as usize] {
        const VERSION: u8 = 6;
        const NEXT_HEADER_BTH: u8 = 0x1b;
        let mut bytes = [0; size::GRH as usize];
        (bytes[0], bytes[6]) = (VERSION << 4, NEXT_HEADER_BTH);
        self.write(&mut bytes);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_match_the_values_in_the_verbs_manual() {
        let micros = |code| rnr_delay(code).as_micros();
        assert_eq!([0, 1, 2, 3, 5, 12, 13, 31].map(micros), [655_360, 10, 20, 30, 60, 640, 960, 491_520]);
        assert_eq!(ack_timeout(14), Some(Duration::from_nanos(67_108_864)));
        assert_eq!(ack_timeout(0), None);
    }

    #[test]
    fn sequence_numbers_wrap_at_24_bits() {
        assert_eq!(Psn::new(0xff_fffe).after(3), Psn::new(1));
    }

    #[test]
    fn messages_are_cut_at_the_mtu() {
        assert_eq!([0, 1024, 1025].map(|length| packet_count(length, Mtu::B1024)), [1, 1, 2]);
    }
}
