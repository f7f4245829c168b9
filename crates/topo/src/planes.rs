//! XDR's planes. A switch is several chips with one system GUID, and each link's lanes are dealt among them. So the
//! fabric is that many separate copies of one topology, and an adapter has a port in each.

use softib_wire::{Guid, Rate, Speed, Width};

use crate::{End, Node, NodeId, Subnets, Topology};

/// The chips that an adapter is cabled to, if they are planes of one switch.
pub(crate) fn chips_of(topology: &Topology, adapter: NodeId) -> Option<Vec<NodeId>> {
    let node = topology.node(adapter);
    let switch = topology.node(node.links().nth(1)?.1.peer.node).system_guid;
    let is_plane = |peer: NodeId, rate: Rate| {
        rate.speed == Speed::Xdr
            && rate.width < Width::X4
            && topology.is_switch(peer)
            && topology.node(peer).system_guid == switch
    };
    let chips = node.links().map(|(_, link)| is_plane(link.peer.node, link.rate).then_some(link.peer.node));
    let mut chips: Vec<_> = chips.collect::<Option<_>>().filter(|_| !topology.is_switch(adapter))?;
    chips.sort();
    chips.dedup();
    (chips.len() > 1).then_some(chips)
}

/// The fabric in `planes` planes. That must divide each link's lanes, and no node may be a router.
pub(crate) fn unfold(whole: &Topology, planes: u8) -> Topology {
    let mut topology = Topology::default();
    let mut add = |id: NodeId, node: &Node, plane: u8| {
        let (guid, ports, description) = match whole.is_switch(id) {
            true => {
                let guid = Guid(node.guid.0 + (u64::from(plane) << 8));
                (guid, node.port_count(), format!("{}/U{}", node.description, plane + 1))
            }
            false => (node.guid, node.port_count() * planes, node.description.clone()),
        };
        let Node { ports, description, .. } = Node::new(node.kind, guid, ports, description);
        topology.add(Node { guid, ports, description, ..*node })
    };
    let copies = |id| if whole.is_switch(id) { planes } else { 1 };
    let ids: Vec<Vec<_>> =
        whole.nodes().map(|(id, node)| (0..copies(id)).map(|plane| add(id, node, plane)).collect()).collect();
    for (end, link) in whole.cables() {
        let width = Width::from_lanes(link.rate.width.lanes() / planes).expect("planes divide the lanes");
        for plane in 0..planes {
            let [a, b] = [end, link.peer].map(|End { node, port }| match whole.is_switch(node) {
                true => End { node: ids[node.index()][usize::from(plane)], port },
                false => End { node: ids[node.index()][0], port: (port - 1) * planes + plane + 1 },
            });
            topology.connect(a, b, Rate { width, ..link.rate }).expect("each plane has ports of its own");
        }
    }
    topology
}

impl Topology {
    /// If the fabric is in planes: how many, and the first plane with the lanes of them all, which is how it is cabled.
    pub fn folded_planes(&self) -> Option<(usize, Topology)> {
        let chips = self.nodes().filter_map(|(id, _)| chips_of(self, id)).max_by_key(Vec::len)?;
        let subnets = Subnets::of(self);
        let plane = |node| subnets.key(End { node, port: 0 });
        let (first, others) = (plane(chips[0]), Vec::from_iter(chips[1..].iter().map(|&chip| plane(chip))));
        if others.contains(&first) {
            return None;
        }
        let mut whole = self.clone();
        for (end, link) in self.cables().filter(|&(end, _)| subnets.key(end) == first) {
            let lanes = link.rate.width.lanes().checked_mul(chips.len() as u8);
            let width = lanes.and_then(Width::from_lanes).filter(|&width| width <= Width::X4);
            whole.disconnect(end);
            whole.connect(end, link.peer, Rate { width: width.unwrap_or(Width::X4), ..link.rate }).ok()?;
        }
        Some((chips.len(), whole.without(|id| self.is_switch(id) && others.contains(&plane(id)))))
    }
}
