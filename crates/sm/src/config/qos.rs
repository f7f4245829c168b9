//! SL-to-VL and VL arbitration settings, for each kind of port.

use softib_wire::{Sl, Vl};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Qos {
    pub adapters: PortQos,
    pub routers: PortQos,
    /// A switch's external ports.
    pub switch_ports: PortQos,
    /// A switch's port 0.
    pub switch_port_0: PortQos,
}

/// The QoS settings for one kind of port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PortQos {
    /// The most data VLs to use, from 1 to 15.
    pub max_vls: u8,
    /// PortInfo's VLHighLimit.
    pub high_limit: u8,
    /// The arbitration tables, with at most [`Arbitration::MAX_ENTRIES`] entries each. A port takes as many as it has
    /// room for.
    pub high_priority: Vec<Arbitration>,
    pub low_priority: Vec<Arbitration>,
    /// By SL. VL 15 drops the SL's packets.
    pub sl_to_vl: [Vl; 16],
}

/// One entry of a VL arbitration table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Arbitration {
    pub vl: Vl,
    /// In units of 64 bytes.
    pub weight: u8,
}

impl Arbitration {
    pub const MAX_ENTRIES: usize = 64;
}

impl Default for PortQos {
    /// OpenSM's defaults: VL 0 alone has high priority, and each SL has its own VL.
    fn default() -> Self {
        let table = |has_weight: fn(Vl) -> bool| {
            (0..15)
                .map(Vl::new)
                .map(|vl| Arbitration { vl, weight: if has_weight(vl) { 4 } else { 0 } })
                .collect()
        };
        Self {
            max_vls: 15,
            high_limit: 0,
            high_priority: table(|vl| vl == Vl::ZERO),
            low_priority: table(|vl| vl != Vl::ZERO),
            sl_to_vl: Sl::all().map(|sl| Vl::new(if sl.get() == 15 { 7 } else { sl.get() })),
        }
    }
}
