//! The capture's file format: pcap, with times in nanoseconds.
//!
//! Wireshark refuses pcap's own link type for InfiniBand, so each packet is wrapped in an ERF record.

use softib_control::Frame;
use softib_wire::packet;

const MAGIC: u32 = 0xa1b2_3c4d;
const VERSION: [u16; 2] = [2, 4];
const MAX_RECORD: u32 = 65_535;
const LINK_ETHERNET: u32 = 1;
const LINK_ERF: u32 = 197;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 4;
const ERF_HEADER: usize = 16;

#[derive(Clone, Copy)]
pub struct Format {
    pub is_roce: bool,
    /// The bytes of each packet to keep.
    pub snap_length: usize,
}

impl Format {
    pub fn header(self) -> Vec<u8> {
        let link = if self.is_roce { LINK_ETHERNET } else { LINK_ERF };
        let (version, rest) = (VERSION.map(u16::to_le_bytes), [0, 0, MAX_RECORD, link].map(u32::to_le_bytes));
        [&MAGIC.to_le_bytes(), version.as_flattened(), rest.as_flattened()].concat()
    }

    /// A packet's pcap record, or `None` for a packet that has no form on this link layer.
    pub fn record(self, Frame { time, mut bytes, .. }: Frame) -> Option<Vec<u8>> {
        match self.is_roce {
            true => bytes = packet::to_roce(&bytes)?,
            false => packet::seal(&mut bytes),
        }
        let (kept, mut erf) = (bytes.len().min(self.snap_length), Vec::new());
        if !self.is_roce {
            // Seconds, with 32 bits after the point.
            erf.extend((((time.as_nanos() << 32) / 1_000_000_000) as u64).to_le_bytes());
            erf.extend([ERF_INFINIBAND, ERF_VARYING_LENGTH]);
            erf.extend(
                [ERF_HEADER + kept, 0, bytes.len()]
                    .map(|length| (length as u16).to_be_bytes())
                    .as_flattened(),
            );
        }
        let [kept_length, length] = [kept, bytes.len()].map(|length| (erf.len() + length) as u32);
        let header = [time.as_secs() as u32, time.subsec_nanos(), kept_length, length].map(u32::to_le_bytes);
        Some([header.as_flattened(), &erf, &bytes[..kept]].concat())
    }
}
