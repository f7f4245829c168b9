//! Whether a change of cabling is a reason to move routes that still work.

use softib_topo::{End, Topology};
use softib_wire::Rate;

/// What has become of the cables between switches that a fabric has now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrunkChange {
    /// Each was there, at the same rate beside the others. Only broken routes need to move.
    None,
    /// One has slowed down, so routes should leave it.
    Slower,
    /// One is new or faster. Only a fresh routing gives it its share.
    Faster,
}

impl TrunkChange {
    /// `earlier` gives the rate of the cable that a switch's port had.
    pub fn of(topology: &Topology, earlier: impl Fn(End) -> Option<Rate>) -> Self {
        let (mut least, mut most) = (f64::INFINITY, 0.0);
        for node in topology.switches() {
            for (port, link) in topology.trunks(node) {
                let Some(old) = earlier(End { node, port }) else { return Self::Faster };
                let ratio = link.rate.data_gbps() / old.data_gbps();
                (least, most) = (ratio.min(least), ratio.max(most));
            }
        }
        match () {
            _ if least >= most => Self::None,
            _ if most > 1.0 => Self::Faster,
            _ => Self::Slower,
        }
    }
}
