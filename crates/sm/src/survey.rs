//! Discovery: what the manager has learnt of the subnet, and what to ask next.
//!
//! It spreads one hop at a time, and waits for each hop's answers. Directed routes are therefore
//! shortest, and the result does not depend on which responses were late.

use std::collections::HashMap;

use softib_topo::{End, Node, NodeId, NodeKind, Topology};
use softib_wire::smp::{
    Data, DirectedPath, MlnxExtPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo,
};
use softib_wire::{Guid, Lid, PortState, Rate, Speed};

use crate::Error;
use crate::request::{Request, Task};

#[derive(Default)]
pub(crate) struct Survey {
    nodes: Vec<FoundNode>,
    by_guid: HashMap<Guid, NodeId>,
    /// The ports that need a LID, each with its directed route. The first is the manager's own.
    end_ports: Vec<(End, DirectedPath)>,
    /// Nodes that answered, each with the port through which it was probed.
    sightings: Vec<(Option<End>, NodeInfo)>,
    /// Ports through which to probe next.
    frontier: Vec<End>,
}

pub(crate) struct FoundNode {
    pub info: NodeInfo,
    pub switch_info: SwitchInfo,
    description: String,
    /// By number. An adapter has only those that lie in this subnet.
    ports: Vec<Option<FoundPort>>,
}

#[derive(Clone, Default)]
pub(crate) struct FoundPort {
    pub guid: Guid,
    pub info: PortInfo,
    pub peer: Option<End>,
    is_fdr10: bool,
    /// The index in `end_ports` of this port, or of its switch's port 0.
    end_port: u32,
}

impl FoundNode {
    pub fn is_switch(&self) -> bool {
        self.info.node_type == NodeInfo::SWITCH
    }
}

impl Survey {
    /// Takes in the data of a response.
    pub fn record(&mut self, Request { end, task }: Request, data: &Data) {
        match task {
            Task::Identify => self.sightings.push((None, NodeInfo::parse(data))),
            Task::Probe => self.sightings.push((Some(end), NodeInfo::parse(data))),
            Task::GetDescription => {
                self.nodes[end.node.index()].description = NodeDescription::parse(data).text();
            }
            Task::GetSwitchInfo | Task::SetTableTop => {
                self.nodes[end.node.index()].switch_info = SwitchInfo::parse(data);
            }
            Task::GetPortInfo | Task::SetPortInfo | Task::SetState(_) | Task::CheckState(_) => {
                self.port_mut(end).info = PortInfo::parse(data);
            }
            Task::GetFdr10 => {
                self.port_mut(end).is_fdr10 =
                    MlnxExtPortInfo::parse(data).speed_active & MlnxExtPortInfo::FDR10 != 0;
            }
            Task::SetTableBlock(_) | Task::SetPkeyBlock(_) => {}
        }
    }

    /// What to ask once every earlier request has its answer. Empty when all is known.
    pub fn next_round(&mut self) -> Result<Vec<Request>, Error> {
        let mut requests = Vec::new();
        let mut sightings = std::mem::take(&mut self.sightings);
        sightings.sort_by_key(|&(through, _)| through);
        for (through, info) in sightings {
            self.add(through, info, &mut requests)?;
        }
        if requests.is_empty() {
            for end in std::mem::take(&mut self.frontier) {
                self.explore(end, &mut requests)?;
            }
        }
        Ok(requests)
    }

    fn add(
        &mut self,
        through: Option<End>,
        info: NodeInfo,
        requests: &mut Vec<Request>,
    ) -> Result<(), Error> {
        let is_switch = info.node_type == NodeInfo::SWITCH;
        let lowest_port = u8::from(through.is_some() || !is_switch);
        if !(lowest_port..=info.port_count).contains(&info.local_port) {
            return Err(Error::Malformed {
                place: self.beyond(through),
                what: "a port that it does not have",
            });
        }
        let duplicate = |survey: &Self| Error::DuplicateGuid {
            guid: info.guid,
            place: through.map_or_else(String::new, |end| survey.name(end)),
        };
        let node = *self.by_guid.entry(info.guid).or_insert(NodeId(self.nodes.len() as u32));
        let entry = End { node, port: info.local_port };
        let end_port = if is_switch { End { node, port: 0 } } else { entry };
        if node.index() == self.nodes.len() {
            let ports = vec![None; usize::from(info.port_count) + 1];
            self.nodes.push(FoundNode {
                info,
                switch_info: SwitchInfo::default(),
                description: String::new(),
                ports,
            });
            requests.push(Request { end: end_port, task: Task::GetDescription });
        }
        let known = self.node(node);
        if (known.info.node_type, known.info.port_count) != (info.node_type, info.port_count) {
            return Err(duplicate(self));
        }
        if known.ports[usize::from(entry.port)].is_none() {
            self.add_end_port(end_port, info.port_guid, through, requests)?;
        }
        if let Some(through) = through {
            for (end, peer) in [(through, entry), (entry, through)] {
                if *self.port_mut(end).peer.get_or_insert(peer) != peer || end == peer {
                    return Err(duplicate(self));
                }
            }
        }
        Ok(())
    }

    /// Adds an adapter's port, or a switch's port 0 and with it all the others.
    fn add_end_port(
        &mut self,
        end: End,
        guid: Guid,
        through: Option<End>,
        requests: &mut Vec<Request>,
    ) -> Result<(), Error> {
        if self.end_ports.len() == usize::from(Lid::MAX_UNICAST.0) {
            return Err(Error::OutOfLids { place: self.beyond(through), limit: Lid::MAX_UNICAST });
        }
        let port = FoundPort { guid, end_port: self.end_ports.len() as u32, ..FoundPort::default() };
        self.end_ports.push((end, through.map_or(Ok(DirectedPath::LOCAL), |end| self.path_through(end))?));
        let node = &mut self.nodes[end.node.index()];
        let mut numbers = end.port..=end.port;
        if node.is_switch() {
            numbers = 0..=node.info.port_count;
            requests.push(Request { end, task: Task::GetSwitchInfo });
        }
        for number in numbers {
            let end = End { port: number, ..end };
            node.ports[usize::from(number)] = Some(port.clone());
            requests.push(Request { end, task: Task::GetPortInfo });
            if number != 0 && (node.is_switch() || through.is_none()) {
                self.frontier.push(end);
            }
        }
        Ok(())
    }

    fn explore(&self, end: End, requests: &mut Vec<Request>) -> Result<(), Error> {
        let (node, port) = (self.node(end.node), self.port(end));
        if port.info.state <= PortState::Down as u8 {
            return if node.is_switch() { Ok(()) } else { Err(Error::NoLink { place: self.name(end) }) };
        }
        // A cable that is known is probed from this end too, which shows up nodes that share a GUID.
        match self.path_through(end) {
            Ok(_) => requests.push(Request { end, task: Task::Probe }),
            Err(too_deep) if port.peer.is_none() => return Err(too_deep),
            Err(_) => {}
        }
        if node.info.vendor_id == MlnxExtPortInfo::VENDOR_ID && self.rate(end)?.speed == Speed::Qdr {
            requests.push(Request { end, task: Task::GetFdr10 });
        }
        Ok(())
    }

    /// The cabling that was found, with the LID and LMC that `address` gives each end port.
    pub fn topology(&self, address: impl Fn(End) -> Option<(Lid, u8)>) -> Result<Topology, Error> {
        let mut topology = Topology::default();
        for (id, found) in (0..).map(NodeId).zip(&self.nodes) {
            let NodeInfo { guid, port_count, system_guid, vendor_id, device_id, .. } = found.info;
            let kind = if found.is_switch() { NodeKind::Switch } else { NodeKind::Adapter };
            let mut node = Node {
                system_guid,
                vendor_id,
                device_id,
                ..Node::new(kind, guid, port_count, found.description.clone())
            };
            for (number, (port, found)) in (0..=u8::MAX).zip(node.ports.iter_mut().zip(&found.ports)) {
                port.guid = found.as_ref().map_or(port.guid, |found| found.guid);
                if let Some((lid, lmc)) = address(End { node: id, port: number }) {
                    (port.lid, port.lmc) = (Some(lid), lmc);
                }
            }
            if found.info.node_type == NodeInfo::ROUTER {
                topology.add_router(node);
            } else {
                topology.add(node);
            }
        }
        for (end, port) in self.ports() {
            let Some(peer) = port.peer else { continue };
            let duplicate =
                || Error::DuplicateGuid { guid: self.node(end.node).info.guid, place: self.name(peer) };
            if port.info.state <= PortState::Down as u8 {
                return Err(duplicate());
            }
            if end < peer {
                // Only one end may have been asked about FDR10.
                let rate = self.rate(end)?.max(self.rate(peer)?);
                topology.connect(end, peer, rate).map_err(|_| duplicate())?;
            }
        }
        Ok(topology)
    }

    fn rate(&self, end: End) -> Result<Rate, Error> {
        let port = self.port(end);
        let capable = self.port(self.end_ports[port.end_port as usize].0);
        let unknown =
            || Error::Malformed { place: self.name(end), what: "a link width or speed that is not known" };
        let rate = port.info.rate(&capable.info).ok_or_else(unknown)?;
        Ok(if port.is_fdr10 { Rate { speed: Speed::Fdr10, ..rate } } else { rate })
    }

    pub fn node(&self, id: NodeId) -> &FoundNode {
        &self.nodes[id.index()]
    }

    pub fn port(&self, end: End) -> &FoundPort {
        self.node(end.node).ports[usize::from(end.port)].as_ref().expect("only found ports are named")
    }

    fn port_mut(&mut self, end: End) -> &mut FoundPort {
        self.nodes[end.node.index()].ports[usize::from(end.port)]
            .as_mut()
            .expect("only found ports are named")
    }

    pub fn ports(&self) -> impl Iterator<Item = (End, &FoundPort)> {
        (0..).map(NodeId).zip(&self.nodes).flat_map(|(node, found)| {
            (0..=u8::MAX)
                .zip(&found.ports)
                .filter_map(move |(port, found)| Some((End { node, port }, found.as_ref()?)))
        })
    }

    /// Adapters' ports and switches' ports 0, beginning with the manager's own.
    pub fn end_ports(&self) -> impl Iterator<Item = End> {
        self.end_ports.iter().map(|&(end, _)| end)
    }

    /// Each switch's port 0.
    pub fn switches(&self) -> impl Iterator<Item = End> {
        self.end_ports().filter(|end| end.port == 0)
    }

    /// The directed route to the agent that serves a request.
    pub fn path(&self, request: Request) -> DirectedPath {
        match request.task {
            Task::Identify => DirectedPath::LOCAL,
            Task::Probe => self.path_through(request.end).expect("a port out of reach is not probed"),
            _ => self.path_to(request.end),
        }
    }

    fn path_to(&self, end: End) -> DirectedPath {
        self.end_ports[self.port(end).end_port as usize].1
    }

    fn path_through(&self, end: End) -> Result<DirectedPath, Error> {
        self.path_to(end).then(end.port).ok_or_else(|| Error::TooDeep { place: self.name(end) })
    }

    /// Names the agent that serves a request.
    pub fn place(&self, request: Request) -> String {
        match request.task {
            Task::Identify => self.beyond(None),
            Task::Probe => self.beyond(Some(request.end)),
            _ => self.name(request.end),
        }
    }

    pub fn name(&self, end: End) -> String {
        let node = self.node(end.node);
        match NodeDescription::printable(&node.description) {
            name if name.is_empty() => format!("{} port {}", node.info.guid, end.port),
            name => format!("{name} ({}) port {}", node.info.guid, end.port),
        }
    }

    fn beyond(&self, through: Option<End>) -> String {
        match through {
            Some(end) => format!("the node cabled to {}", self.name(end)),
            None => "the subnet manager's own node".to_owned(),
        }
    }
}
