//! The figures of the simulated hardware. Each is declared once here, with its help.

mod hardware;
pub mod units;

use softib_route::MAX_VLS;
use softib_topo::pcie::{Slot, USUAL_MAX_PAYLOAD};
use softib_topo::quoted;
use softib_wire::{Sl, Vl};

use crate::SimError;
pub use hardware::Hardware;
use units::{bytes, number, switch};

/// An entry of a VL arbitration table. The weight counts 64-byte blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weight {
    pub vl: Vl,
    pub blocks: u8,
}

/// The parameters of the simulated hardware. [`PARAMETERS`] explains each. Most that are `None` come from the
/// [`Hardware`].
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// If `None`, each node is of its link's generation.
    pub hardware: Option<Hardware>,
    pub mtu: u32,
    pub slot: Option<Slot>,
    pub max_payload: u32,
    pub slot_gbps: Option<f64>,
    pub processor_gbps: Option<f64>,
    pub host_ns: Option<f64>,
    pub message_gap_ns: Option<f64>,
    pub ack_every: u32,
    pub rate_limit_gbps: Option<f64>,
    pub switch_ns: Option<f64>,
    pub cable_m: f64,
    pub host_cable_m: f64,
    pub buffer: Option<u64>,
    pub cuts_through: bool,
    pub has_fifo_inputs: bool,
    /// By SL.
    pub sl_to_vl: [Vl; 16],
    pub low_priority: Vec<Weight>,
    pub high_priority: Vec<Weight>,
    pub high_limit: u8,
    pub is_adaptive: bool,
    pub controls_congestion: bool,
    pub cc_threshold: Option<u64>,
    pub cc_increase: u32,
    pub cc_limit: u32,
    pub cc_timer_us: Option<f64>,
    pub compute_scale: f64,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            hardware: None,
            mtu: 4096,
            slot: None,
            max_payload: USUAL_MAX_PAYLOAD,
            slot_gbps: None,
            processor_gbps: None,
            host_ns: None,
            message_gap_ns: None,
            ack_every: 64,
            rate_limit_gbps: None,
            switch_ns: None,
            cable_m: 5.0,
            host_cable_m: 5.0,
            buffer: None,
            cuts_through: true,
            has_fifo_inputs: false,
            sl_to_vl: Sl::all().map(|sl| Vl::new(sl.get() % MAX_VLS)),
            low_priority: Vec::new(),
            high_priority: Vec::new(),
            high_limit: 0,
            is_adaptive: false,
            controls_congestion: false,
            cc_threshold: None,
            cc_increase: 1,
            cc_limit: 127,
            cc_timer_us: None,
            compute_scale: 1.0,
        }
    }
}

type Setter = fn(&mut Model, &str) -> Result<(), String>;

/// Each parameter's name, its help, and how it is read.
#[rustfmt::skip]
pub const PARAMETERS: [(&str, &str, Setter); 27] = [
    ("hardware", "sdr to xdr, infinipath-htx or infinipath-pcie; links keep their rates [each link's generation]", |it, text| text.parse().map(|value| it.hardware = Some(value))),
    ("mtu", "The most payload in a packet, 256 to 4096 [4096]", |it, text| size(text, 256).map(|value| it.mtu = value)),
    ("slot", "The adapters' PCIe slot, such as gen3x16 [the oldest that feeds the link]", |it, text| text.parse().map(|value| it.slot = Some(value)).map_err(|error| format!("{error}"))),
    ("max-payload", "The most payload in a PCIe packet, 128 to 4096 [256]", |it, text| size(text, 128).map(|value| it.max_payload = value)),
    ("slot-gbps", "Payload that the slot carries each way, in place of the two above", |it, text| number(text, 0.01, 1e5).map(|value| it.slot_gbps = Some(value))),
    ("processor-gbps", "Payload that a host's processor handles, both ways together [InfiniPath's alone]", |it, text| number(text, 0.01, 1e5).map(|value| it.processor_gbps = Some(value))),
    ("host-ns", "A small message's time in its two hosts and their adapters", |it, text| number(text, 0.0, 1e6).map(|value| it.host_ns = Some(value))),
    ("message-gap-ns", "The least time between an adapter's messages", |it, text| number(text, 0.0, 1e6).map(|value| it.message_gap_ns = Some(value))),
    ("ack-every", "Packets for each acknowledgement, besides a message's last; 0 for only that [64]", |it, text| whole(text, 0, 1 << 20).map(|value| it.ack_every = value)),
    ("rate-limit-gbps", "A static rate for every QP [none]", |it, text| number(text, 0.001, 1e5).map(|value| it.rate_limit_gbps = Some(value))),
    ("switch-ns", "From a packet's first bit in to its first bit out", |it, text| number(text, 0.0, 1e6).map(|value| it.switch_ns = Some(value))),
    ("cable-m", "The length of cables between switches, at 5 ns a metre [5]", |it, text| number(text, 0.0, 1e5).map(|value| it.cable_m = value)),
    ("host-cable-m", "The length of cables to hosts [5]", |it, text| number(text, 0.0, 1e5).map(|value| it.host_cable_m = value)),
    ("buffer", "Bytes that a port can hold for each VL, up to 16M", |it, text| bytes(text, 16 << 20).map(|value| it.buffer = Some(value))),
    ("cut-through", "off makes switches store and forward [on]", |it, text| switch(text).map(|value| it.cuts_through = value)),
    ("fifo-inputs", "on gives each input one queue for each VL, and not one for each output [off]", |it, text| switch(text).map(|value| it.has_fifo_inputs = value)),
    ("sl2vl", "The VL of each SL from 0 on, as in 0+0+1. The rest have VL 0 [the same number]", |it, text| lanes(text).map(|value| it.sl_to_vl = value)),
    ("vlarb-low", "VLs and their weights, as in 0:64+1:192 [equal weights]", |it, text| weights(text).map(|value| it.low_priority = value)),
    ("vlarb-high", "The same, for VLs that go first [none]", |it, text| weights(text).map(|value| it.high_priority = value)),
    ("high-limit", "Times 4 KiB that those may send while others wait; 0 is one packet, 255 no limit [0]", |it, text| whole(text, 0, 255).map(|value| it.high_limit = value as u8)),
    ("adaptive", "on sends each packet by the emptiest of the equally short outputs [off]", |it, text| switch(text).map(|value| it.is_adaptive = value)),
    ("congestion-control", "on has switches set FECN, and senders slow down on BECN [off]", |it, text| switch(text).map(|value| it.controls_congestion = value)),
    ("cc-threshold", "Bytes waiting at an output above which it sets FECN [a buffer, or half towards a host]", |it, text| bytes(text, 1 << 30).map(|value| it.cc_threshold = Some(value))),
    ("cc-increase", "What each BECN adds to a QP's index, each step of which is a pause of a quarter of a packet [1]", |it, text| whole(text, 1, 255).map(|value| it.cc_increase = value)),
    ("cc-limit", "The highest index [127]", |it, text| whole(text, 1, 16_383).map(|value| it.cc_limit = value)),
    ("cc-timer-us", "The time in which the index falls by one [that of 25 packets]", |it, text| number(text, 0.01, 1e6).map(|value| it.cc_timer_us = Some(value))),
    ("compute-scale", "Multiplies the delays in a traffic file; 0 leaves only the fabric's time [1]", |it, text| number(text, 0.0, 1e3).map(|value| it.compute_scale = value)),
];

impl Model {
    /// Sets one of the [`PARAMETERS`]. In its name, letter case does not matter, and `_` may stand for `-`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SimError> {
        let wanted = name.trim().to_ascii_lowercase().replace('_', "-");
        let Some((name, _, set)) = PARAMETERS.iter().find(|(name, ..)| *name == wanted) else {
            return Err(SimError::NoParameter {
                name: quoted(name),
                known: PARAMETERS.map(|(name, ..)| name).join(", "),
            });
        };
        set(self, value.trim())
            .map_err(|why| SimError::Invalid(format!("{name} cannot be {}: {why}", quoted(value))))
    }
}

fn whole(text: &str, least: u32, most: u32) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|it| (least..=most).contains(it))
        .ok_or(format!("give a whole number from {least} to {most}"))
}

fn size(text: &str, least: u64) -> Result<u32, String> {
    let size = bytes(text, 4096).ok().filter(|&size| size >= least && size.is_power_of_two());
    size.map(|size| size as u32).ok_or(format!("give a power of two from {least} to 4096"))
}

/// Splits a list. OpenSM's lists use commas, but here commas also separate a sweep's values, so `+` serves too.
fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '+', ' ']).filter(|item| !item.is_empty())
}

fn lanes(text: &str) -> Result<[Vl; 16], String> {
    let mut lanes = [Vl::ZERO; 16];
    for (sl, item) in items(text).enumerate() {
        *lanes.get_mut(sl).ok_or("there are 16 SLs")? =
            Vl::new(whole(item, 0, u32::from(MAX_VLS) - 1)? as u8);
    }
    Ok(lanes)
}

fn weights(text: &str) -> Result<Vec<Weight>, String> {
    let weight = |item: &str| {
        let (vl, blocks) = item.split_once(':')?;
        Some(Weight {
            vl: Vl::new(vl.parse().ok().filter(|&vl| vl < MAX_VLS)?),
            blocks: blocks.parse().ok()?,
        })
    };
    let weights = items(text).map(weight).collect::<Option<Vec<_>>>().filter(|weights| weights.len() <= 64);
    let weights = weights
        .ok_or("give up to 64 entries like 1:192, with a VL from 0 to 14 and a weight from 0 to 255")?;
    Ok(weights.into_iter().filter(|weight| weight.blocks > 0).collect())
}
