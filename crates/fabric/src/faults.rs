//! Faults: cables that are pulled, slow or lossy, and nodes that lose power.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use softib_topo::{Node, NodeId};
use softib_wire::smp::{LinearForwardingBlock, PkeyBlock};
use softib_wire::{Rate, Speed, Width};

use crate::fabric::switch_at_power_on;
use crate::link::supported_widths;
use crate::memory::TABLE_LEN;
use crate::port::Port;
use crate::tables::DEFAULT_SL_TO_VL;
use crate::{Fabric, FabricView, PortId};

/// What is wrong with a cable.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Damage {
    pub is_unplugged: bool,
    /// The best rate to which its link can still train.
    pub limit: Option<Rate>,
    /// The share of packets that the cable corrupts, each way.
    pub loss: f64,
}

impl FabricView {
    pub fn has_power(&self, node: NodeId) -> bool {
        self.outages(node).is_multiple_of(2)
    }

    /// Goes up each time that a node's power goes or returns.
    pub fn outages(&self, node: NodeId) -> u16 {
        self.node_record(node).outages.load(Relaxed)
    }
}

impl Fabric {
    /// Whether any cable has [`Damage`], or any node is without power. It looks at no cable and no node.
    pub fn has_faults(&self) -> bool {
        self.unplugged_cables != 0
            || self.unpowered_nodes != 0
            || !self.rate_limits.is_empty()
            || self.view.has_lossy_ports()
    }

    pub fn damage(&self, port: PortId) -> Damage {
        let (is_unplugged, loss) = (self.view.is_unplugged(port), self.view.loss(port));
        Damage { is_unplugged, limit: self.rate_limits.get(&port).copied(), loss }
    }

    /// Pulls out the cable of a port, at both ends, or plugs it in again. A port with no cable ignores it.
    pub fn set_cable(&mut self, port: PortId, plugged: bool, now: Instant) {
        let Some(peer) = self.view.peer(port).filter(|_| self.view.is_unplugged(port) == plugged) else {
            return;
        };
        for end in [port, peer] {
            self.view.port_record(end).is_unplugged.store((!plugged).into(), Relaxed);
        }
        self.unplugged_cables = if plugged { self.unplugged_cables - 1 } else { self.unplugged_cables + 1 };
        let cables = &self.view.memory.header.cables;
        cables.store(cables.load(Relaxed).wrapping_add_signed(if plugged { 1 } else { -1 }), Relaxed);
        self.retrain(port);
        self.send_raised_traps(now);
    }

    /// The full rate of a port's cable, and that rate with `width` and `speed` put in. The second is `None` unless the
    /// cable can run at it and it is slower.
    pub fn slower_rate(
        &self,
        port: PortId,
        width: Option<Width>,
        speed: Option<Speed>,
    ) -> Option<(Rate, Option<Rate>)> {
        let full = self.ports[port.index()].cable?;
        let rate = Rate { width: width.unwrap_or(full.width), speed: speed.unwrap_or(full.speed) };
        let is_slower =
            rate != full && rate.speed <= full.speed && supported_widths(full) & rate.width.bit() != 0;
        Some((full, is_slower.then_some(rate)))
    }

    /// Limits a cable's rate, or lifts the limit. The link goes down and trains again, as one that loses lanes does.
    pub fn limit_rate(&mut self, port: PortId, limit: Option<Rate>, now: Instant) {
        let Some(peer) = self.view.peer(port).filter(|_| self.damage(port).limit != limit) else { return };
        for end in [port, peer] {
            match limit {
                Some(rate) => self.rate_limits.insert(end, rate),
                None => self.rate_limits.remove(&end),
            };
        }
        self.retrain(port);
        self.send_raised_traps(now);
    }

    /// A node that loses power loses its settings, tables and counters. `node` is as the topology has it.
    pub fn set_power(&mut self, id: NodeId, node: &Node, has_power: bool, now: Instant) {
        if self.view.has_power(id) == has_power {
            return;
        }
        self.view.node_record(id).outages.fetch_add(1, Relaxed);
        self.unpowered_nodes = if has_power { self.unpowered_nodes - 1 } else { self.unpowered_nodes + 1 };
        self.view.port_range(id).for_each(|port| self.retrain(PortId(port)));
        if !has_power {
            self.reset(id, node);
        }
        self.advance_epoch();
        self.send_raised_traps(now);
    }

    fn reset(&mut self, id: NodeId, node: &Node) {
        for (port, mut fresh) in self.view.port_range(id).map(PortId).zip(Port::power_on(node)) {
            fresh.show_link(None);
            self.ports[port.index()] = fresh;
            self.publish(port);
            self.set_pkeys(port, &PkeyBlock::default_partition());
            self.set_sl_to_vl(None, port, DEFAULT_SL_TO_VL);
            self.view.memory.tallies.ports[port.index()]
                .violations
                .iter()
                .for_each(|count| count.store(0, Relaxed));
            self.arbitration.remove(&port);
            self.congestion.remove(&port);
            self.counters.reset_all(port);
            self.traps.forget(port);
            self.timers.stop_all(port);
        }
        let Some(info) = self.switch_mut(id) else { return };
        *info = switch_at_power_on(node);
        let record = self.view.node_record(id);
        record.table_top.store(0, Relaxed);
        record.multicast_top.store(0, Relaxed);
        self.clear_multicast_table(id);
        let empty = LinearForwardingBlock { ports: [LinearForwardingBlock::NO_PORT; _] };
        if let Some(table) = self.view.table(id) {
            (0..TABLE_LEN / LinearForwardingBlock::LEN).for_each(|block| table.set_block(block, &empty));
        }
    }
}
