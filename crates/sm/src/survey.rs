//! What the manager knows of each node and port: what it read, and what it has loaded since.

use std::collections::{BTreeMap, HashMap, HashSet};

use softib_topo::{End, Node, NodeId, NodeKind, Topology};
use softib_wire::smp::{Data, DirectedPath, NodeDescription, NodeInfo, PortInfo, SmInfo, SwitchInfo};
use softib_wire::{Guid, Lid, Pkey, PortState, Rate, Speed, Width};

use crate::config::{self, PortKind, PortQos};
use crate::memberships::Memberships;
use crate::multicast::MulticastTable;
use crate::request::{Request, Task};
use crate::routes::HeldRoutes;
use crate::usual::Usual;
use crate::{Error, make};

#[derive(Default)]
pub(crate) struct Survey {
    pub nodes: Vec<FoundNode>,
    pub by_guid: HashMap<Guid, NodeId>,
    pub by_port_guid: HashMap<Guid, End>,
    /// Adapters' ports and switches' ports 0, beginning with the manager's own.
    pub end_ports: Vec<EndPort>,
    /// The other subnet managers.
    pub managers: BTreeMap<End, SmInfo>,
    /// The ports of the other managers that are softib's too.
    pub own_make: HashSet<End>,
    /// Ports that claim a manager, which did not answer.
    pub silent_managers: Vec<End>,
    /// Ports that have a link to a node that is silent, each with that node's name if it ever gave one.
    pub unanswered: BTreeMap<End, Option<String>>,
    /// The VL tables of a few ports, which are read at a takeover.
    pub lane_samples: BTreeMap<End, PortQos>,
    /// What an earlier manager had set. [`Plan::new`](crate::plan::Plan::new) fills in this and `memberships`.
    pub usual: Usual,
    pub memberships: Memberships,
}

pub(crate) struct EndPort {
    pub end: End,
    pub guid: Guid,
    pub path: DirectedPath,
}

pub(crate) struct FoundNode {
    pub info: NodeInfo,
    pub description: NodeDescription,
    pub switch: Option<Box<Switch>>,
    /// Indexed by port number. An adapter has only the ports that lie in this subnet.
    pub ports: Vec<Option<FoundPort>>,
}

#[derive(Default)]
pub(crate) struct Switch {
    pub info: SwitchInfo,
    /// Whether PortStateChange was set when the switch was found.
    pub had_changed: bool,
    /// Whether an earlier sweep of this manager has had charge of its tables.
    pub is_inherited: bool,
    pub routes: HeldRoutes,
    pub multicast: MulticastTable,
}

#[derive(Clone, Default)]
pub(crate) struct FoundPort {
    pub info: PortInfo,
    pub peer: Option<End>,
    /// The index in `end_ports` of this port, or of its switch's port 0.
    pub end_port: u32,
    pub is_fdr10: bool,
    /// Whether `info` is the port's answer to the settings that it should have. Agents ignore the
    /// fields that they do not support, and are not asked again.
    pub has_settings: bool,
    /// Whether the port has been sent ClientReregister, which has its clients register with this administrator.
    pub has_reregistered: bool,
    /// The port's P_Key table, without the empty entries at its end.
    pub pkeys: Box<[Pkey]>,
    pub pkey_load: Load,
    pub lane_load: Load,
}

/// Whether one of a port's tables is known to hold what the manager has for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Load {
    #[default]
    Unknown,
    /// Requests are under way.
    Pending,
    Done,
    /// The port does not support the table.
    Refused,
    /// The table holds what an earlier manager loaded, and is left alone.
    Kept,
}

impl FoundPort {
    pub fn is_up(&self) -> bool {
        self.info.state > PortState::Down as u8
    }

    pub fn is_in(&self, state: PortState) -> bool {
        self.info.state == state as u8
    }

    /// Whether a new reading, `now`, shows a change of state that this manager did not make.
    pub fn is_contradicted_by(&self, now: &PortInfo) -> bool {
        now.state < self.info.state || (!self.is_up() && now.state > PortState::Down as u8)
    }
}

impl FoundNode {
    pub fn is_switch(&self) -> bool {
        self.switch.is_some()
    }
}

impl Survey {
    pub fn node(&self, id: NodeId) -> &FoundNode {
        &self.nodes[id.index()]
    }

    pub fn switch(&self, id: NodeId) -> &Switch {
        self.node(id).switch.as_ref().expect("only switches are asked for")
    }

    pub fn switch_mut(&mut self, id: NodeId) -> &mut Switch {
        self.nodes[id.index()].switch.as_mut().expect("only switches are asked for")
    }

    pub fn find_port(&self, end: End) -> Option<&FoundPort> {
        self.nodes.get(end.node.index())?.ports.get(usize::from(end.port))?.as_ref()
    }

    pub fn port(&self, end: End) -> &FoundPort {
        self.find_port(end).expect("only found ports are named")
    }

    pub fn port_mut(&mut self, end: End) -> &mut FoundPort {
        let port = &mut self.nodes[end.node.index()].ports[usize::from(end.port)];
        port.as_mut().expect("only found ports are named")
    }

    pub fn ports(&self) -> impl Iterator<Item = (End, &FoundPort)> {
        (0..).map(NodeId).zip(&self.nodes).flat_map(|(node, found)| {
            (0..=u8::MAX)
                .zip(&found.ports)
                .filter_map(move |(port, found)| Some((End { node, port }, found.as_ref()?)))
        })
    }

    /// The ports that an end port's agent serves: all of a switch's, or the adapter's one.
    pub fn ports_behind(&self, end: End) -> impl Iterator<Item = End> + use<> {
        let last = if end.port == 0 { self.node(end.node).info.port_count } else { end.port };
        (end.port..=last).map(move |port| End { port, ..end })
    }

    /// Each switch's port 0.
    pub fn switches(&self) -> impl Iterator<Item = End> {
        self.end_ports.iter().map(|port| port.end).filter(|end| end.port == 0)
    }

    pub fn own_port(&self) -> &EndPort {
        &self.end_ports[0]
    }

    /// The port itself, or its switch's port 0.
    pub fn end_port(&self, end: End) -> &EndPort {
        &self.end_ports[self.port(end).end_port as usize]
    }

    /// An end port, as the rules of partitions and of QoS see it.
    pub fn subject(&self, end: End) -> config::EndPort {
        let kind = match self.node(end.node).info.node_type {
            NodeInfo::SWITCH => PortKind::Switch,
            NodeInfo::ROUTER => PortKind::Router,
            _ => PortKind::Adapter,
        };
        config::EndPort { guid: self.end_port(end).guid, kind, is_manager: end == self.own_port().end }
    }

    /// The PortInfo that holds a port's capability masks.
    pub fn capabilities(&self, end: End) -> &PortInfo {
        &self.port(self.end_port(end).end).info
    }

    /// Whether a port holds settings from a manager, and not those with which it powers on. A switch's
    /// external port shows that only by its state.
    pub fn is_configured(&self, end: End) -> bool {
        self.capabilities(end).sm_lid.is_unicast() && (self.end_port(end).end == end || self.is_armed(end))
    }

    /// Whether a port is configured, and its link has not been down since.
    pub fn is_in_use(&self, end: End) -> bool {
        self.is_configured(end) && (end.port == 0 || self.is_armed(end))
    }

    fn is_armed(&self, end: End) -> bool {
        self.port(end).info.state >= PortState::Armed as u8
    }

    /// The port of this survey that is the same as `end` in another.
    pub fn counterpart(&self, other: &Survey, end: End) -> Option<End> {
        let node = other.node(end.node);
        let end = End { node: *self.by_guid.get(&node.info.guid)?, ..end };
        (self.node(end.node).is_switch() == node.is_switch() && self.find_port(end).is_some()).then_some(end)
    }

    pub fn rate(&self, end: End) -> Option<Rate> {
        let port = self.port(end);
        let rate = port.info.rate(self.capabilities(end))?;
        Some(if port.is_fdr10 { Rate { speed: Speed::Fdr10, ..rate } } else { rate })
    }

    /// The cabling, with the LID and LMC of each end port, in their order.
    pub fn topology(&self, addresses: &[(Lid, u8)]) -> Topology {
        let mut topology = Topology::default();
        for found in &self.nodes {
            let NodeInfo { guid, port_count, system_guid, vendor_id, device_id, .. } = found.info;
            let kind = if found.is_switch() { NodeKind::Switch } else { NodeKind::Adapter };
            let blank = Node::new(kind, guid, port_count, found.description.text());
            let mut node = Node { system_guid, vendor_id, device_id, ..blank };
            for (number, (port, found)) in node.ports.iter_mut().zip(&found.ports).enumerate() {
                let Some(index) = found.as_ref().map(|found| found.end_port as usize) else { continue };
                port.guid = self.end_ports[index].guid;
                if number == usize::from(self.end_ports[index].end.port) {
                    (port.lid, port.lmc) = (Some(addresses[index].0), addresses[index].1);
                }
            }
            if found.info.node_type == NodeInfo::ROUTER {
                topology.add_router(node);
            } else {
                topology.add(node);
            }
        }
        for (end, port) in self.ports() {
            let Some(peer) = port.peer.filter(|&peer| end < peer) else { continue };
            // Only one end may have been asked about FDR10. A rate that is not known still carries data.
            let rate = self.rate(end).max(self.rate(peer));
            let rate = rate.unwrap_or(Rate { width: Width::X1, speed: Speed::Sdr });
            topology.connect(end, peer, rate).expect("discovery records both ends of a link, once");
        }
        topology
    }

    /// Takes over what was loaded into the nodes of an earlier survey, unless they have been reset since.
    pub fn inherit(&mut self, earlier: &Survey) {
        for index in 0..self.end_ports.len() {
            let end = self.end_ports[index].end;
            let Some(old) = earlier.counterpart(self, end) else { continue };
            let (info, was) = (self.port(end).info, earlier.port(old));
            if (info.lid, info.sm_lid) != (was.info.lid, was.info.sm_lid) {
                continue;
            }
            if end.port == 0 {
                let (switch, was) = (self.switch_mut(end.node), earlier.switch(old.node));
                if switch.info.linear_fdb_top != was.info.linear_fdb_top {
                    continue;
                }
                switch.is_inherited = true;
                switch.routes = was.routes.inherited(old.node);
                switch.multicast = was.multicast.clone();
            }
            for end in self.ports_behind(end) {
                if let Some(was) = earlier.find_port(End { node: old.node, ..end }) {
                    self.port_mut(end).inherit(was);
                }
            }
        }
    }

    /// Takes in the SMInfo with which the manager on a port answered.
    pub fn record_manager(&mut self, end: End, data: &Data) {
        self.managers.insert(end, SmInfo::parse(data));
        if make::is_our_answer(data) {
            self.own_make.insert(end);
        } else {
            self.own_make.remove(&end);
        }
    }

    /// The links that an earlier survey had, and of which this one found an end down.
    pub fn lost_links(&self, earlier: &Survey) -> Vec<Error> {
        let down = self.ports().filter(|(end, port)| end.port != 0 && !port.is_up());
        let olds = down.filter_map(|(end, _)| earlier.counterpart(self, end));
        let was_up = |&old: &End| earlier.port(old).is_up() || earlier.port(old).peer.is_some();
        olds.filter(was_up).map(|old| earlier.link_down(old)).collect()
    }

    /// The error for a link that went down, in the same words from either end.
    pub fn link_down(&self, end: End) -> Error {
        let guids = [end].into_iter().chain(self.port(end).peer).map(|end| self.end_port(end).guid).collect();
        let Some(peer) = self.port(end).peer else {
            return Error::LinkDown {
                place: self.name(end),
                peer: "the node cabled to it".to_owned(),
                guids,
            };
        };
        let mut names = [self.name(end), self.name(peer)];
        names.sort();
        let [place, peer] = names;
        Error::LinkDown { place, peer, guids }
    }

    /// The directed route to the agent that serves a request.
    pub fn path(&self, request: Request) -> DirectedPath {
        match request.task {
            Task::Identify => DirectedPath::LOCAL,
            Task::Probe | Task::NameDuplicate => {
                self.path_through(request.end).expect("a port out of reach is not probed")
            }
            _ => self.end_port(request.end).path,
        }
    }

    pub fn path_through(&self, end: End) -> Option<DirectedPath> {
        self.end_port(end).path.then(end.port)
    }

    /// Names the agent that serves a request.
    pub fn place(&self, request: Request) -> String {
        match request.task {
            Task::Identify => self.beyond(None),
            Task::Probe | Task::NameDuplicate => self.beyond(Some(request.end)),
            _ => self.name(request.end),
        }
    }

    pub fn name(&self, end: End) -> String {
        format!("{} port {}", self.node_name(end.node), end.port)
    }

    pub fn node_name(&self, id: NodeId) -> String {
        let node = self.node(id);
        match NodeDescription::printable(&node.description.text()) {
            name if name.is_empty() => node.info.guid.to_string(),
            name => format!("{name} ({})", node.info.guid),
        }
    }

    pub fn beyond(&self, through: Option<End>) -> String {
        match through {
            Some(end) => format!("the node cabled to {}", self.name(end)),
            None => "the subnet manager's own node".to_owned(),
        }
    }
}

impl FoundPort {
    fn inherit(&mut self, was: &FoundPort) {
        self.has_reregistered = was.has_reregistered;
        if was.lane_load == Load::Kept {
            self.lane_load = Load::Kept;
        }
        // A link that has been down may lead to a node that was reset, or to another.
        if !self.is_in(PortState::Active) || !was.is_in(PortState::Active) {
            return;
        }
        let settings = |info: &PortInfo| PortInfo {
            local_port: 0,
            m_key_violations: 0,
            pkey_violations: 0,
            qkey_violations: 0,
            ..info.unchanged()
        };
        let finished = |load| if load == Load::Pending { Load::Unknown } else { load };
        self.has_settings = was.has_settings && settings(&self.info) == settings(&was.info);
        self.pkeys = was.pkeys.clone();
        (self.pkey_load, self.lane_load) = (finished(was.pkey_load), finished(was.lane_load));
    }
}
