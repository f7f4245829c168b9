//! What an adapter shows of itself, in verbs and in sysfs alike.

use softib_fabric::{NodeFacts, PortCounters};

type Counter = fn(&PortCounters) -> u64;

/// The counters that can move. The data counters are in words of four bytes.
pub const COUNTERS: [(&str, Counter); 16] = [
    ("port_xmit_data", |counters| counters.xmit_words),
    ("port_rcv_data", |counters| counters.rcv_words),
    ("port_xmit_packets", |counters| counters.xmit_packets),
    ("port_rcv_packets", |counters| counters.rcv_packets),
    ("unicast_xmit_packets", |counters| {
        counters.xmit_packets.saturating_sub(counters.multicast_xmit_packets)
    }),
    ("unicast_rcv_packets", |counters| counters.rcv_packets.saturating_sub(counters.multicast_rcv_packets)),
    ("multicast_xmit_packets", |counters| counters.multicast_xmit_packets),
    ("multicast_rcv_packets", |counters| counters.multicast_rcv_packets),
    ("port_xmit_constraint_errors", |counters| counters.xmit_constraint_errors),
    ("port_rcv_constraint_errors", |counters| counters.rcv_constraint_errors),
    ("link_downed", |counters| counters.link_downed),
    ("VL15_dropped", |counters| counters.vl15_dropped),
    ("port_xmit_discards", |counters| counters.xmit_discards),
    ("symbol_error", |counters| counters.symbol_errors),
    ("port_rcv_errors", |counters| counters.rcv_errors),
    ("port_rcv_switch_relay_errors", |counters| counters.rcv_switch_relay_errors),
];

/// The vendor and part that an adapter reports. Programs refuse 0, which is all that some files give.
pub fn model(node: &NodeFacts) -> (u32, u16) {
    const CONNECTX_5: (u32, u16) = (0x2c9, 4119);
    if node.vendor_id == 0 { CONNECTX_5 } else { (node.vendor_id, node.device_id) }
}

/// softib's own version stands for the firmware's.
pub fn firmware_version() -> [u16; 3] {
    [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")]
        .map(|part| part.parse().unwrap_or(0))
}
