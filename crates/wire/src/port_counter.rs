//! The counters of the PortCounters attribute, by name (IBA 16.1.3.5).

use std::fmt;

use serde::{Deserialize, Serialize};

/// One of a port's standard counters, in the attribute's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PortCounter {
    SymbolErrors,
    LinkErrorRecoveries,
    LinkDowned,
    RcvErrors,
    RcvRemotePhysicalErrors,
    RcvSwitchRelayErrors,
    XmitDiscards,
    XmitConstraintErrors,
    RcvConstraintErrors,
    LocalLinkIntegrityErrors,
    ExcessiveBufferOverruns,
    Vl15Dropped,
    XmitData,
    RcvData,
    XmitPackets,
    RcvPackets,
    XmitWait,
}

/// Each counter's width in bits, and its names: the architecture's, sysfs's, and any other that ibdiagnet uses.
const TABLE: [(PortCounter, u32, &[&str]); 17] = {
    use PortCounter::*;
    [
        (SymbolErrors, 16, &["SymbolErrorCounter", "symbol_error"]),
        (LinkErrorRecoveries, 8, &["LinkErrorRecoveryCounter", "link_error_recovery"]),
        (LinkDowned, 8, &["LinkDownedCounter", "link_downed", "link_down_counter"]),
        (RcvErrors, 16, &["PortRcvErrors"]),
        (RcvRemotePhysicalErrors, 16, &["PortRcvRemotePhysicalErrors"]),
        (RcvSwitchRelayErrors, 16, &["PortRcvSwitchRelayErrors"]),
        (XmitDiscards, 16, &["PortXmitDiscards", "port_xmit_discard"]),
        (XmitConstraintErrors, 8, &["PortXmitConstraintErrors"]),
        (RcvConstraintErrors, 8, &["PortRcvConstraintErrors"]),
        (LocalLinkIntegrityErrors, 4, &["LocalLinkIntegrityErrors"]),
        (ExcessiveBufferOverruns, 4, &["ExcessiveBufferOverrunErrors", "excessive_buffer_errors"]),
        (Vl15Dropped, 16, &["VL15Dropped"]),
        (XmitData, 32, &["PortXmitData"]),
        (RcvData, 32, &["PortRcvData"]),
        (XmitPackets, 32, &["PortXmitPkts", "port_xmit_packets"]),
        (RcvPackets, 32, &["PortRcvPkts", "port_rcv_packets"]),
        (XmitWait, 32, &["PortXmitWait"]),
    ]
};

impl PortCounter {
    pub const COUNT: usize = TABLE.len();

    pub fn all() -> [Self; Self::COUNT] {
        TABLE.map(|(counter, ..)| counter)
    }

    /// The name that the architecture and `perfquery` use.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].2[0]
    }

    /// The counter that `perfquery`, sysfs or ibdiagnet calls so. Letter case and underscores do not matter.
    pub fn from_name(name: &str) -> Option<Self> {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
        }
        let is_named = |names: &[&str]| names.iter().any(|known| letters(known).eq(letters(name)));
        TABLE.iter().find(|(.., names)| is_named(names)).map(|&(counter, ..)| counter)
    }

    /// The value at which it stops in PortCounters. PortCountersExtended has 64 bits for each.
    pub fn limit(self) -> u64 {
        (1 << TABLE[self as usize].1) - 1
    }
}

impl fmt::Display for PortCounter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_counter_is_found_by_each_of_its_names() {
        for (index, (counter, _, names)) in TABLE.into_iter().enumerate() {
            assert_eq!(counter as usize, index);
            assert!(names.iter().all(|name| PortCounter::from_name(&name.to_uppercase()) == Some(counter)));
        }
        assert_eq!(PortCounter::from_name("port_rcv_errors"), Some(PortCounter::RcvErrors));
        assert_eq!(PortCounter::from_name("errors"), None);
    }
}
