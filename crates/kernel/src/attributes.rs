//! What an adapter shows of itself, in verbs and in sysfs alike.

use softib_fabric::{Firmware, NodeFacts, PortCounters};

type Counter = fn(&PortCounters) -> u64;

/// A port's counters. The data counters are in words of four bytes. Linux takes the error counters from
/// PortCounters, so they stop where its narrow fields do (IBA 16.1.3.5).
pub const COUNTERS: [(&str, Counter); 21] = [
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
    ("port_xmit_constraint_errors", |counters| saturated(counters.xmit_constraint_errors, 8)),
    ("port_rcv_constraint_errors", |counters| saturated(counters.rcv_constraint_errors, 8)),
    ("link_downed", |counters| saturated(counters.link_downed, 8)),
    ("VL15_dropped", |counters| saturated(counters.vl15_dropped, 16)),
    ("port_xmit_discards", |counters| saturated(counters.xmit_discards, 16)),
    ("symbol_error", |counters| saturated(counters.symbol_errors, 16)),
    ("port_rcv_errors", |counters| saturated(counters.rcv_errors, 16)),
    ("port_rcv_switch_relay_errors", |counters| saturated(counters.rcv_switch_relay_errors, 16)),
    ("link_error_recovery", |counters| saturated(counters.link_error_recoveries, 8)),
    ("port_rcv_remote_physical_errors", |counters| saturated(counters.rcv_remote_physical_errors, 16)),
    ("local_link_integrity_errors", |counters| saturated(counters.local_link_integrity_errors, 4)),
    ("excessive_buffer_overrun_errors", |counters| saturated(counters.excessive_buffer_overruns, 4)),
    ("port_xmit_wait", |counters| saturated(counters.xmit_wait, 32)),
];

fn saturated(count: u64, bits: u32) -> u64 {
    count.min((1 << bits) - 1)
}

/// The vendor and part that an adapter reports. Programs refuse 0, which is all that some files give.
pub fn model(node: &NodeFacts) -> (u32, u16) {
    const CONNECTX_5: (u32, u16) = (0x2c9, 4119);
    if node.vendor_id == 0 { CONNECTX_5 } else { (node.vendor_id, node.device_id) }
}

/// Where no scan gave the firmware's version, softib's own stands for it.
pub fn firmware_version(node: &NodeFacts) -> Firmware {
    let own =
        [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
    node.firmware.unwrap_or(Firmware(own.map(|part| part.parse().unwrap_or(0))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_counters_stop_and_traffic_counters_go_on() {
        let many = 1 << 40;
        let counters = PortCounters {
            link_downed: many,
            symbol_errors: many,
            xmit_words: many,
            rcv_errors: 7,
            ..Default::default()
        };
        let read = |wanted| COUNTERS.iter().find(|(name, _)| *name == wanted).unwrap().1(&counters);
        assert_eq!(
            ["link_downed", "symbol_error", "port_xmit_data", "port_rcv_errors"].map(read),
            [255, 65_535, many, 7]
        );
    }
}
