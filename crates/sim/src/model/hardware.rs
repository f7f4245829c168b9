//! Presets: each generation's adapters and switches, and InfiniPath.

use std::str::FromStr;

use softib_topo::Latencies;
use softib_topo::pcie::{Slot, USUAL_MAX_PAYLOAD};
use softib_wire::{Rate, Speed};

use super::Model;

/// PathScale quoted 950 MB/s each way, with the host's processor moving every byte.
const INFINIPATH_GBPS: f64 = 7.6;
/// Measured adapters get this share of what the bus model gives a slot of generation 5.
const GEN5_SHARE: f64 = 0.956;

/// A preset for the figures of adapters and switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    Generation(Speed),
    InfiniPathHtx,
    InfiniPathPcie,
}

pub(crate) struct Adapter {
    pub host_ns: f64,
    pub message_gap_ns: f64,
    /// `None` if no single slot can feed the link, which is then taken to be fed by several.
    pub slot_gbps: Option<f64>,
    /// `None` if the adapter does the protocol's work, and not the host's processor.
    pub processor_gbps: Option<f64>,
}

pub(crate) struct Switch {
    pub delay_ns: f64,
    pub buffer: u64,
}

impl Hardware {
    fn speed(self) -> Speed {
        if let Self::Generation(speed) = self { speed } else { Speed::Sdr }
    }
}

impl Model {
    pub(crate) fn adapter(&self, link: Rate) -> Adapter {
        let hardware = self.hardware.unwrap_or(Hardware::Generation(link.speed));
        let of_slot = |slot: Slot| {
            slot.payload_gbps(self.max_payload) * if slot.generation() == 5 { GEN5_SHARE } else { 1.0 }
        };
        let infinipath = |host_ns| Adapter {
            host_ns,
            message_gap_ns: 100.0,
            slot_gbps: Some(INFINIPATH_GBPS),
            processor_gbps: Some(2.0 * INFINIPATH_GBPS),
        };
        let preset = match hardware {
            Hardware::InfiniPathHtx => infinipath(970.0),
            Hardware::InfiniPathPcie => infinipath(1280.0),
            Hardware::Generation(speed) => Adapter {
                host_ns: Latencies::of(speed).hosts,
                message_gap_ns: [1000.0, 400.0, 100.0, 30.0, 30.0, 7.0, 5.0, 3.0, 2.0][speed as usize],
                slot_gbps: Slot::feeding(link, USUAL_MAX_PAYLOAD).next().map(of_slot),
                processor_gbps: None,
            },
        };
        Adapter {
            host_ns: self.host_ns.unwrap_or(preset.host_ns),
            message_gap_ns: self.message_gap_ns.unwrap_or(preset.message_gap_ns),
            slot_gbps: self.slot_gbps.or(self.slot.map(of_slot)).or(preset.slot_gbps),
            processor_gbps: self.processor_gbps.or(preset.processor_gbps),
        }
    }

    /// The figures of a switch, whose buffer size serves for adapters too. `speed` is that of the node's fastest link.
    pub(crate) fn switch(&self, speed: Speed) -> Switch {
        let speed = self.hardware.map_or(speed, Hardware::speed);
        let kibibytes = [32, 32, 32, 64, 64, 64, 128, 128, 128][speed as usize];
        Switch {
            delay_ns: self.switch_ns.unwrap_or(Latencies::of(speed).switch),
            buffer: self.buffer.unwrap_or(kibibytes << 10),
        }
    }
}

impl FromStr for Hardware {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "infinipath-htx" | "infinipath" => Ok(Self::InfiniPathHtx),
            "infinipath-pcie" => Ok(Self::InfiniPathPcie),
            name => Speed::from_name(name)
                .map(Self::Generation)
                .ok_or("give a generation from sdr to xdr, infinipath-htx or infinipath-pcie".to_owned()),
        }
    }
}
