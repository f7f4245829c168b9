//! Counts of the connection managers' MADs at each port, as Linux's `ib_cm` keeps them.
//!
//! A message has its connection's ids in it, so one that a port has already sent or received is a retry or a duplicate.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::mem;

use softib_wire::mad::{Header, Mad};
use softib_wire::message::Peer;

use crate::{Fabric, PortId};

/// Linux's names for the messages, in the order of their attribute ids.
pub const CM_MESSAGES: [&str; 11] =
    ["req", "mra", "rej", "rep", "rtu", "dreq", "drep", "sidr_req", "sidr_rep", "lap", "apr"];
const FIRST_ATTRIBUTE: u16 = 0x10;
/// A repeat is recognised if the fabric has counted fewer messages than this since the original.
const REMEMBERED: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CmGroup {
    /// Retries included.
    Sent,
    Retries,
    /// Duplicates included.
    Received,
    Duplicates,
}

impl CmGroup {
    /// Each group, with the name of its folder in sysfs.
    pub const ALL: [(Self, &str); 4] = [
        (Self::Sent, "cm_tx_msgs"),
        (Self::Retries, "cm_tx_retries"),
        (Self::Received, "cm_rx_msgs"),
        (Self::Duplicates, "cm_rx_duplicates"),
    ];
}

#[derive(Default)]
pub(crate) struct CmCounters {
    counts: HashMap<(PortId, CmGroup), [u64; CM_MESSAGES.len()]>,
    hasher: RandomState,
    /// The hashes of the latest messages, and of those before them.
    latest: HashSet<u64>,
    earlier: HashSet<u64>,
}

impl Fabric {
    pub fn count_cm_sent(&mut self, port: PortId, peer: Peer, mad: &Mad) {
        self.cm_counters.count(port, peer, mad, [CmGroup::Sent, CmGroup::Retries]);
    }

    pub fn count_cm_received(&mut self, port: PortId, peer: Peer, mad: &Mad) {
        self.cm_counters.count(port, peer, mad, [CmGroup::Received, CmGroup::Duplicates]);
    }

    /// In the order of [`CM_MESSAGES`].
    pub fn cm_counts(&self, port: PortId, group: CmGroup) -> [u64; CM_MESSAGES.len()] {
        self.cm_counters.counts.get(&(port, group)).copied().unwrap_or_default()
    }
}

impl CmCounters {
    fn count(&mut self, port: PortId, peer: Peer, mad: &Mad, [all, repeats]: [CmGroup; 2]) {
        let message = usize::from(Header::parse(mad).attribute.0.wrapping_sub(FIRST_ATTRIBUTE));
        let Some(&name) = CM_MESSAGES.get(message) else { return };
        let hash = self.hasher.hash_one((port, all, peer.lid, peer.gid, mad));
        // Linux never counts a rejection as a repeat.
        let is_repeat = self.remember(hash) && name != "rej";
        for group in [all].into_iter().chain(is_repeat.then_some(repeats)) {
            self.counts.entry((port, group)).or_default()[message] += 1;
        }
    }

    /// Returns whether the hash was known already.
    fn remember(&mut self, hash: u64) -> bool {
        if self.latest.len() == REMEMBERED {
            self.earlier = mem::take(&mut self.latest);
        }
        !self.latest.insert(hash) || self.earlier.contains(&hash)
    }
}
