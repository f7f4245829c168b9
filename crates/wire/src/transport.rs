//! The transport layer's numbers: queue pairs, sequence numbers, timers and header sizes.

use std::fmt;

use serde::{Deserialize, Serialize};
use std::time::Duration;

use crate::{Gid, Mtu};

const MASK_24: u32 = 0xff_ffff;

/// A queue pair's 24-bit number. Prints in hexadecimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Qpn(u32);

impl Qpn {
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

/// How long a requester waits for an acknowledgement; code 0 means for ever (IBA 9.7.6.1.3).
pub fn ack_timeout(code: u8) -> Option<Duration> {
    (code != 0).then(|| Duration::from_nanos(4096 << (code & 31)))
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

/// The global route header, which a datagram's receiver finds at the start of its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grh {
    pub traffic_class: u8,
    pub flow_label: u32,
    /// The bytes after this header, up to and including the ICRC.
    pub payload_length: u16,
    pub hop_limit: u8,
    pub source: Gid,
    pub destination: Gid,
}

impl Grh {
    const VERSION: u32 = 6;
    const NEXT_HEADER_BTH: u8 = 0x1b;

    pub fn from_bytes(bytes: &[u8; size::GRH as usize]) -> Self {
        let first = u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
        let gid = |at: usize| Gid::from_bytes(std::array::from_fn(|index| bytes[at + index]));
        Self {
            traffic_class: (first >> 20) as u8,
            flow_label: first & 0xf_ffff,
            payload_length: u16::from_be_bytes([bytes[4], bytes[5]]),
            hop_limit: bytes[7],
            source: gid(8),
            destination: gid(24),
        }
    }

    pub fn to_bytes(&self) -> [u8; size::GRH as usize] {
        let first = Self::VERSION << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
        let mut bytes = [0; size::GRH as usize];
        bytes[..4].copy_from_slice(&first.to_be_bytes());
        bytes[4..6].copy_from_slice(&self.payload_length.to_be_bytes());
        bytes[6] = Self::NEXT_HEADER_BTH;
        bytes[7] = self.hop_limit;
        bytes[8..24].copy_from_slice(&self.source.to_bytes());
        bytes[24..].copy_from_slice(&self.destination.to_bytes());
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
