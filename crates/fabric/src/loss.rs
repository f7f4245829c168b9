//! Cables that corrupt packets, which the port at the far end then drops.
//!
//! A port numbers the packets that come to it, and whether one is lost follows from its number and a seed. So the
//! same traffic loses the same packets, whichever processes send it.

use std::sync::atomic::Ordering::Relaxed;

use crate::forward::{Cause, Hop};
use crate::multicast::Step;
use crate::{Fabric, FabricView, Flow, PortId};

/// A share of packets is stored as a count out of this many.
const WHOLE: f64 = (1u64 << 32) as f64;
/// Spreads consecutive numbers over all seeds.
const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// MADs are numbered separately, so that a sweep does not change which data is lost.
#[derive(Clone, Copy)]
enum Stream {
    Data,
    Management,
}

impl Fabric {
    pub fn set_loss(&mut self, port: PortId, share: f64, seed: u64) {
        let Some(peer) = self.view.peer(port) else { return };
        let (parts, mut seeds) = ((share * WHOLE).ceil() as u64, fastrand::Rng::with_seed(seed));
        for end in [port.min(peer), port.max(peer)] {
            let (record, tally) = (self.view.port_record(end), &self.view.memory.tallies.ports[end.index()]);
            tally.loss_seeds.iter().for_each(|seed| seed.store(seeds.u64(..), Relaxed));
            let change = i32::from(parts != 0) - i32::from(record.loss.swap(parts, Relaxed) != 0);
            self.view.memory.header.lossy_ports.fetch_add(change as u32, Relaxed);
        }
        self.advance_epoch();
    }
}

impl FabricView {
    pub fn loss(&self, port: PortId) -> f64 {
        self.port_record(port).loss.load(Relaxed) as f64 / WHOLE
    }

    /// The ports at which packets of a flow may be lost, in the order in which they are reached.
    pub fn lossy_ports(&self, from: PortId, flow: Flow) -> Vec<PortId> {
        let mut ports = Vec::new();
        let mut note = |hop: Hop| {
            if hop.sender != hop.receiver && self.loss(hop.receiver) != 0.0 && !ports.contains(&hop.receiver)
            {
                ports.push(hop.receiver);
            }
        };
        match (self.has_lossy_ports(), flow.dlid.is_multicast()) {
            (false, _) => {}
            (true, false) => _ = self.walk(from, flow.dlid, flow.lane(), note),
            (true, true) => self.flood(
                from,
                flow,
                |_| false,
                |step| {
                    if let Step::Crossed(hop) = step {
                        note(hop)
                    }
                },
            ),
        }
        ports
    }

    /// Decides whether the next data packet to come to a port is lost.
    pub fn loses_data(&self, port: PortId) -> bool {
        self.loses(port, Stream::Data)
    }

    /// Decides which copies of a multicast packet are lost. Returns the end ports that get a copy, and the ports that
    /// lose one.
    pub fn scatter(&self, from: PortId, flow: Flow) -> (Vec<PortId>, Vec<PortId>) {
        let (mut reached, mut losers) = (Vec::new(), Vec::new());
        self.flood(
            from,
            flow,
            |port| self.loses_data(port),
            |step| match step {
                Step::Arrived(route) => reached.push(route.to),
                Step::Dropped(dropped) if matches!(dropped.cause, Cause::Corrupted) => {
                    losers.push(dropped.at)
                }
                _ => {}
            },
        );
        (reached, losers)
    }

    #[inline]
    pub(crate) fn loses_mad(&self, port: PortId) -> bool {
        self.has_lossy_ports() && self.loses(port, Stream::Management)
    }

    #[inline]
    pub(crate) fn has_lossy_ports(&self) -> bool {
        self.memory.header.lossy_ports.load(Relaxed) != 0
    }

    fn loses(&self, port: PortId, stream: Stream) -> bool {
        let parts = self.port_record(port).loss.load(Relaxed);
        parts != 0
            && self.memory.writable_tallies().is_some_and(|tallies| {
                let seed = tallies.ports[port.index()].loss_seeds[stream as usize].fetch_add(STRIDE, Relaxed);
                fastrand::Rng::with_seed(seed).u64(..) >> 32 < parts
            })
    }
}
