//! Where the built-in subnet managers sit.

use softib_wire::PortState;

use crate::{Fabric, FabricView, PortId};

impl Fabric {
    /// Whether any port says that a subnet manager runs there.
    pub fn has_manager(&self) -> bool {
        self.ports.iter().any(|port| port.is_sm())
    }

    /// One port in each subnet that has a cable: port 0 of its first switch, or the first of two
    /// adapter ports that are cabled back to back. Adapters forward nothing, so they join no subnets.
    pub fn manager_ports(&self) -> Vec<PortId> {
        let view = &self.view;
        let mut end_ports: Vec<_> = (0..view.port_count() as u32).map(PortId).collect();
        end_ports.retain(|&port| {
            view.is_end_port(port) && view.ports_of(port).any(|port| view.peer(port).is_some())
        });
        end_ports.sort_by_key(|&port| !view.is_switch(view.node_of(port)));
        view.components(end_ports, |_| true).iter().map(|component| component[0]).collect()
    }

    /// The best port for a manager now in the subnet of `home`, which is one of [`manager_ports`](Self::manager_ports): a port
    /// of its kind that has power, and from which the most nodes can be reached.
    pub fn best_manager_port(&self, home: PortId) -> Option<PortId> {
        let view = &self.view;
        let mut candidates = view.components([home], |_| true).concat();
        candidates.retain(|&port| {
            view.has_power(view.node_of(port)) && (view.number(port) == 0) == (view.number(home) == 0)
        });
        candidates.sort_unstable();
        let components = view.components(candidates, |port| view.state(port) != PortState::Down);
        components.iter().rev().max_by_key(|component| component.len()).map(|component| component[0])
    }
}

impl FabricView {
    /// The ports that an end port stands for: all of a switch's, or an adapter's one.
    fn ports_of(&self, end_port: PortId) -> impl Iterator<Item = PortId> {
        let ports = (end_port.0..self.port_count() as u32).map(PortId);
        ports.take_while(move |&port| self.end_port(port) == end_port)
    }

    /// For each of `starts`, the end ports that usable cables connect it to, itself first. A start that an earlier
    /// component includes gets none of its own.
    fn components(
        &self,
        starts: impl IntoIterator<Item = PortId>,
        is_usable: impl Fn(PortId) -> bool,
    ) -> Vec<Vec<PortId>> {
        let mut is_seen = vec![false; self.port_count()];
        let components = starts.into_iter().map(|start| {
            let (mut component, mut pending) = (Vec::new(), vec![start]);
            while let Some(port) = pending.pop() {
                if !std::mem::replace(&mut is_seen[port.index()], true) {
                    component.push(port);
                    let peers = self
                        .ports_of(port)
                        .filter(|&port| is_usable(port))
                        .filter_map(|port| self.peer(port));
                    pending.extend(peers.map(|peer| self.end_port(peer)));
                }
            }
            component
        });
        components.filter(|component| !component.is_empty()).collect()
    }
}
