//! Where the built-in subnet managers sit.

use softib_wire::PortState;

use crate::{Fabric, FabricView, PortId};

impl Fabric {
    /// One port in each subnet that has a cable: port 0 of its first switch, or the first of two
    /// adapter ports that are cabled back to back. Adapters forward nothing, so they join no subnets.
    pub fn manager_ports(&self) -> Vec<PortId> {
        let view = &self.view;
        let mut end_ports: Vec<_> = (0..view.port_count() as u32).map(PortId).collect();
        end_ports.retain(|&port| {
            view.is_end_port(port) && view.behind(port).any(|port| view.peer(port).is_some())
        });
        end_ports.sort_by_key(|&port| !view.is_switch(view.node_of(port)));
        view.islands(end_ports, |_| true).iter().map(|island| island[0]).collect()
    }

    /// The best port for a manager now in the subnet of `home`, which is one of [`manager_ports`](Self::manager_ports): a port
    /// of its kind that has power, and from which the most nodes can be reached.
    pub fn best_manager_port(&self, home: PortId) -> Option<PortId> {
        let view = &self.view;
        let mut candidates = view.islands([home], |_| true).concat();
        candidates.retain(|&port| {
            view.has_power(view.node_of(port)) && (view.number(port) == 0) == (view.number(home) == 0)
        });
        candidates.sort_unstable();
        let islands = view.islands(candidates, |port| view.state(port) != PortState::Down);
        islands.iter().rev().max_by_key(|island| island.len()).map(|island| island[0])
    }
}

impl FabricView {
    /// The ports that an end port stands for: all of a switch's, or an adapter's one.
    fn behind(&self, end_port: PortId) -> impl Iterator<Item = PortId> {
        let ports = (end_port.0..self.port_count() as u32).map(PortId);
        ports.take_while(move |&port| self.end_port(port) == end_port)
    }

    /// The end ports that cables which `conduct` join to each of `starts` in turn. A start comes first in its
    /// island, unless an earlier one has it.
    fn islands(
        &self,
        starts: impl IntoIterator<Item = PortId>,
        conduct: impl Fn(PortId) -> bool,
    ) -> Vec<Vec<PortId>> {
        let mut is_seen = vec![false; self.port_count()];
        let islands = starts.into_iter().map(|start| {
            let (mut island, mut pending) = (Vec::new(), vec![start]);
            while let Some(port) = pending.pop() {
                if !std::mem::replace(&mut is_seen[port.index()], true) {
                    island.push(port);
                    let peers =
                        self.behind(port).filter(|&port| conduct(port)).filter_map(|port| self.peer(port));
                    pending.extend(peers.map(|peer| self.end_port(peer)));
                }
            }
            island
        });
        islands.filter(|island| !island.is_empty()).collect()
    }
}
