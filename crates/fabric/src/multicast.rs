//! Forwarding by the multicast tables (IBA 18.2.4.3.4). For RoCE, switches flood a spanning tree instead,
//! as Ethernet switches do that do not snoop on IGMP.

use std::collections::{HashSet, VecDeque};

use crate::forward::{Cause, Dropped, Hop};
use crate::{FabricView, Flow, PortId, Route};

/// What happens to one copy of a packet.
pub(crate) enum Step {
    Crossed(Hop),
    Dropped(Dropped),
    Arrived(Route),
}

impl FabricView {
    /// The end ports that get a copy of a multicast packet: each once, and never the sender's own.
    pub fn multicast(&self, from: PortId, flow: Flow) -> Vec<Route> {
        let mut routes = Vec::new();
        self.flood(
            from,
            flow,
            |_| false,
            |step| {
                if let Step::Arrived(route) = step {
                    routes.push(route);
                }
            },
        );
        routes
    }

    /// No port passes a second copy on, so tables that form a loop still come to an end. `loses` says whether
    /// a port finds its copy corrupted.
    pub(crate) fn flood(
        &self,
        from: PortId,
        flow: Flow,
        loses: impl Fn(PortId) -> bool,
        mut report: impl FnMut(Step),
    ) {
        let (from, lane) = (self.end_port(from), flow.lane());
        if !flow.dlid.is_multicast() {
            return;
        }
        if let Err(dropped) = self.may_send(from, lane) {
            return report(Step::Dropped(dropped));
        }
        let mut used = HashSet::new();
        let mut entries = VecDeque::from([(from, self.mtu(from))]);
        let mut outputs = Vec::new();
        let mut in_tree = HashSet::new();
        while let Some((entry, mtu)) = entries.pop_front() {
            let node = self.node_of(entry);
            if self.is_switch(node) && self.floods_multicast() {
                in_tree.insert(node);
                outputs.extend(self.port_range(node).map(PortId).filter(|&out| {
                    let far = self.peer(out).filter(|_| out != entry && self.may_send(out, lane).is_ok());
                    far.is_some_and(|far| self.is_end_port(far) || in_tree.insert(self.node_of(far)))
                }));
            } else if self.is_switch(node) {
                outputs
                    .extend(self.multicast_ports(node, flow.dlid).filter_map(|out| self.port_id(node, out)));
                if outputs.is_empty() {
                    report(Step::Dropped(Dropped { at: entry, cause: Cause::NoEntry }));
                }
                outputs.retain(|&out| out != entry && out != from);
            } else {
                outputs.push(entry);
            }
            for out in outputs.drain(..) {
                if used.contains(&out) {
                    continue;
                }
                if self.number(out) == 0 {
                    used.insert(out);
                    let arrived = Step::Arrived(Route { to: out, mtu: mtu.min(self.mtu(out)) });
                    report(self.may_receive(out, lane).map_or_else(Step::Dropped, |()| arrived));
                    continue;
                }
                match self.cross(entry, out, lane) {
                    Ok(hop) if loses(hop.receiver) => {
                        used.insert(out);
                        report(Step::Dropped(Dropped { at: hop.receiver, cause: Cause::Corrupted }));
                    }
                    Ok(hop) => {
                        used.insert(out);
                        report(Step::Crossed(hop));
                        let (to, mtu) = (hop.receiver, mtu.min(self.hop_mtu(hop)));
                        if !self.is_end_port(to) {
                            entries.push_back((to, mtu));
                        } else if to != from {
                            report(Step::Arrived(Route { to, mtu }));
                        }
                    }
                    Err(dropped) => report(Step::Dropped(dropped)),
                }
            }
        }
    }
}
