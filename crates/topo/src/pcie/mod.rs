//! Whether a PCIe slot can feed an InfiniBand link.
//!
//! Both are compared by payload: what is left after encoding, packet headers, and the bus's own traffic.
//! The bus follows the model of Neugebauer et al., "Understanding PCIe performance for end host
//! networking" (2018), for large writes with 64-bit addresses.

mod lspci;

use std::fmt;
use std::str::FromStr;

use softib_wire::{Mtu, Rate};

pub use lspci::{Adapter, read_lspci};

/// The most payload in one PCIe packet on nearly all servers.
pub const USUAL_MAX_PAYLOAD: u32 = 256;

/// Framing, sequence number, a header with a 64-bit address, and the CRC.
const WRITE_OVERHEAD: f64 = 24.0;
/// LRH, BTH, both CRCs and the delimiters of a packet in the middle of an RC message.
pub const PACKET_OVERHEAD: u32 = 28;

/// By generation: transfers a second in GT/s, the share that is data, and a receiver's delay in symbol times.
const GENERATIONS: [(f64, f64, f64); 6] = [
    (2.5, 8.0 / 10.0, 19.0),
    (5.0, 8.0 / 10.0, 70.0),
    (8.0, 128.0 / 130.0, 115.0),
    (16.0, 128.0 / 130.0, 115.0),
    (32.0, 128.0 / 130.0, 115.0),
    (64.0, 242.0 / 256.0, 115.0),
];

/// A PCIe link. Prints as `gen4x16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    generation: u8,
    lanes: u8,
}

impl Slot {
    pub const GENERATIONS: std::ops::RangeInclusive<u8> = 1..=GENERATIONS.len() as u8;
    /// The widths that adapters are made in.
    pub const USUAL_LANES: [u8; 3] = [4, 8, 16];

    pub fn new(generation: u8, lanes: u8) -> Option<Slot> {
        let is_valid = Self::GENERATIONS.contains(&generation) && [1, 2, 4, 8, 12, 16, 32].contains(&lanes);
        is_valid.then_some(Slot { generation, lanes })
    }

    /// From a speed as Linux and lspci give it, `8.0 GT/s` or `8GT/s`, and a number of lanes.
    pub fn from_speed(speed: &str, lanes: u8) -> Option<Slot> {
        let speed = speed.trim_start();
        let digits = speed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(speed.len());
        let transfers: f64 = speed[..digits].parse().ok()?;
        Slot::new(1 + GENERATIONS.iter().position(|generation| generation.0 == transfers)? as u8, lanes)
    }

    pub fn generation(self) -> u8 {
        self.generation
    }

    pub fn lanes(self) -> u8 {
        self.lanes
    }

    /// The transfer rate of a lane, in GT/s.
    pub fn transfers(self) -> f64 {
        GENERATIONS[usize::from(self.generation) - 1].0
    }

    /// Gb/s in one direction, after encoding.
    pub fn data_gbps(self) -> f64 {
        let (transfers, share, _) = GENERATIONS[usize::from(self.generation) - 1];
        transfers * share * f64::from(self.lanes)
    }

    /// Gb/s of payload in one direction, in packets of `max_payload` bytes.
    pub fn payload_gbps(self, max_payload: u32) -> f64 {
        let (payload, delay) = (f64::from(max_payload), GENERATIONS[usize::from(self.generation) - 1].2);
        // The specification's guideline for the symbol times between acknowledgements.
        let factor = match (max_payload <= 256, self.lanes) {
            (true, ..=4) => 1.4,
            (true, 8) => 2.5,
            (true, _) => 3.0,
            (false, ..=8) => 1.0,
            (false, _) => 2.0,
        };
        let interval = ((payload + 28.0) * factor / f64::from(self.lanes) + delay).floor();
        // An acknowledgement and a credit update in each interval, and a skip set in every 1,538 symbols.
        let own_traffic = 16.0 / interval + 4.0 / 1538.0;
        self.data_gbps() * (1.0 - own_traffic) * payload / (payload + WRITE_OVERHEAD)
    }

    /// The narrowest slot of each generation that feeds a link, the oldest first.
    pub fn feeding(link: Rate, max_payload: u32) -> impl Iterator<Item = Slot> {
        Self::GENERATIONS.filter_map(move |generation| {
            let mut slots = Self::USUAL_LANES.into_iter().map(|lanes| Slot { generation, lanes });
            slots.find(|slot| slot.payload_gbps(max_payload) >= link_payload_gbps(link))
        })
    }
}

/// Gb/s of payload in one direction, at the largest MTU.
pub fn link_payload_gbps(link: Rate) -> f64 {
    let payload = f64::from(Mtu::B4096.bytes());
    link.data_gbps() * payload / (payload + f64::from(PACKET_OVERHEAD))
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("gen{}x{}", self.generation, self.lanes))
    }
}

/// The error for text that names no [`Slot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a slot is a generation from 1 to 6 and a width of 1, 2, 4, 8, 12, 16 or 32 lanes, as in gen4x16")]
pub struct UnknownSlot;

impl FromStr for Slot {
    type Err = UnknownSlot;

    /// Also reads `PCIe 4.0 x16` and `4x16`.
    fn from_str(text: &str) -> Result<Slot, UnknownSlot> {
        let text = text.replace([' ', '-', '_'], "").to_ascii_lowercase();
        let (generation, lanes) =
            text.trim_start_matches("pcie").trim_start_matches("gen").split_once('x').ok_or(UnknownSlot)?;
        let numbers = generation.trim_end_matches(".0").parse().ok().zip(lanes.parse().ok());
        numbers.and_then(|(generation, lanes)| Slot::new(generation, lanes)).ok_or(UnknownSlot)
    }
}
