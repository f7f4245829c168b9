//! All that has been seen of a fabric. Nodes and cables that go are kept, so that their absence shows.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::time::Instant;

use softib_topo::{End, NameMap, NodeId, printable};
use softib_wire::smp::{DirectedPath, NodeInfo, PortInfo};
use softib_wire::{Guid, Lid, PortState, Rate};

use crate::cabling::Cabling;
use crate::counters::Agent;
use crate::history::History;

const EVENTS_KEPT: usize = 500;

#[derive(Default)]
pub struct Model {
    pub nodes: Vec<Node>,
    pub by_guid: HashMap<Guid, NodeId>,
    /// By vantage, the end port through which its MADs go.
    pub roots: BTreeMap<usize, End>,
    /// Goes up when a node, a name or a cable is found.
    pub version: u64,
    pub cabling: Cabling,
    /// The user's names, which take the place of descriptions.
    pub name_map: NameMap,
    /// The ports that had a subnet manager in the last sweep, in order. `None` until a sweep has ended.
    pub managers: Option<Vec<End>>,
    /// When a link last went down or came up.
    pub last_change: Option<Instant>,
    pub events: VecDeque<Event>,
}

pub struct Event {
    pub time: Instant,
    pub place: Place,
    pub text: String,
}

/// A node, or one of its ports.
#[derive(Clone, Copy)]
pub struct Place {
    pub node: NodeId,
    pub port: Option<u8>,
}

impl Place {
    pub fn end(self) -> Option<End> {
        Some(End { node: self.node, port: self.port? })
    }
}

impl From<NodeId> for Place {
    fn from(node: NodeId) -> Self {
        Self { node, port: None }
    }
}

impl From<End> for Place {
    fn from(End { node, port }: End) -> Self {
        Self { node, port: Some(port) }
    }
}

pub struct Node {
    pub info: NodeInfo,
    pub description: String,
    /// Indexed by port number.
    pub ports: Vec<Port>,
    /// Whether the node answered in the last whole sweep. `None` until a sweep has ended since it was found.
    pub is_reached: Option<bool>,
    pub agent: Option<Agent>,
}

#[derive(Clone, Default)]
pub struct Port {
    pub info: Option<PortInfo>,
    pub peer: Option<End>,
    /// Whether `peer` can be trusted: the link has stayed Active since its far end last gave its NodeInfo.
    pub is_peer_sure: bool,
    /// A sweep has seen the link go down, and LinkDownedCounter has not shown that yet.
    pub was_seen_down: bool,
    /// LinkDownedCounter shows that the link went down, and no sweep has seen that.
    pub has_unseen_fall: bool,
    /// When the link last went down or came up.
    pub changed: Option<Instant>,
    /// Whether the link runs at FDR10. `None` until the port is asked, which happens once each time the link trains.
    pub is_fdr10: Option<bool>,
    pub expected_rate: Option<Rate>,
    /// For an end port: the last sweep that reached it, and the directed route taken.
    pub visit: Option<Box<Visit>>,
    /// The last sweep in which the port's PortInfo was read.
    pub heard_in: u64,
    pub history: History,
}

#[derive(Clone)]
pub struct Visit {
    pub sweep: u64,
    /// Where the route starts.
    pub vantage: usize,
    pub path: DirectedPath,
    pub through: Option<End>,
}

impl Node {
    pub fn is_switch(&self) -> bool {
        self.info.node_type == NodeInfo::SWITCH
    }

    pub fn is_router(&self) -> bool {
        self.info.node_type == NodeInfo::ROUTER
    }

    /// False for a node that was replaced: it is unreachable, and its cables all lead to other nodes now.
    pub fn is_present(&self) -> bool {
        self.is_reached != Some(false) || self.ports.iter().any(|port| port.peer.is_some())
    }

    /// Its description, which other nodes may share.
    pub fn name(&self) -> String {
        match self.description.trim() {
            "" => self.info.guid.to_string(),
            description => printable(description),
        }
    }
}

impl Port {
    pub fn state(&self) -> Option<PortState> {
        PortState::from_code(self.info.as_ref()?.state)
    }

    pub fn has_link(&self) -> bool {
        self.state().is_some_and(|state| state > PortState::Down)
    }

    /// Whether it has a link, or is known to have had one.
    pub fn is_cabled(&self) -> bool {
        self.has_link() || self.peer.is_some() || self.history.has_gone_down()
    }
}

impl Model {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        (0..).map(NodeId).zip(&self.nodes).filter(|(_, node)| node.is_present())
    }

    /// A node's external ports.
    pub fn ends(&self, node: NodeId) -> impl Iterator<Item = End> + use<> {
        (1..=self.node(node).info.port_count).map(move |port| End { node, port })
    }

    pub fn cabled_ends(&self) -> impl Iterator<Item = End> {
        self.nodes().flat_map(|(id, _)| self.ends(id)).filter(|&end| self[end].is_cabled())
    }

    /// Both ends of each known cable, the lower first.
    pub fn cables(&self) -> impl Iterator<Item = (End, End)> {
        self.cabled_ends().filter_map(|end| Some((end, self[end].peer.filter(|&peer| end < peer)?)))
    }

    /// The port that has the addresses: this one, or its switch's port 0.
    pub fn end_port(&self, end: End) -> End {
        if self.node(end.node).is_switch() { End { port: 0, ..end } } else { end }
    }

    pub fn lid(&self, end: End) -> Option<Lid> {
        self[self.end_port(end)].info.as_ref().map(|info| info.lid).filter(|lid| lid.is_unicast())
    }

    pub fn path(&self, end: End) -> Option<DirectedPath> {
        self[self.end_port(end)].visit.as_ref().map(|visit| visit.path)
    }

    /// The vantage in whose subnet a port was last reached.
    pub fn vantage(&self, end: End) -> Option<usize> {
        self[self.end_port(end)].visit.as_ref().map(|visit| visit.vantage)
    }

    /// The state of a port's link, as either end last showed it. `None` if neither can be reached.
    pub fn link_state(&self, end: End) -> Option<PortState> {
        let ends = [end]
            .into_iter()
            .chain(self[end].peer)
            .filter(|end| self.node(end.node).is_reached != Some(false));
        ends.map(|end| &self[end])
            .filter(|port| port.info.is_some())
            .max_by_key(|port| port.heard_in)?
            .state()
    }

    pub fn is_down(&self, end: End) -> bool {
        self.link_state(end) == Some(PortState::Down)
    }

    /// The user's name for a node, by its own GUID or that of the port at which it was found.
    pub fn mapped_name(&self, id: NodeId) -> Option<&str> {
        let NodeInfo { guid, port_guid, .. } = self.node(id).info;
        [guid, port_guid].into_iter().find_map(|guid| self.name_map.name(guid))
    }

    /// A name that tells the node from all others, once the sweep that found it has ended.
    pub fn name(&self, id: NodeId) -> String {
        self.cabling.names.get(id.index()).cloned().unwrap_or_else(|| self.node(id).name())
    }

    pub fn port_name(&self, end: End) -> String {
        format!("{} port {}", self.name(end.node), end.port)
    }

    /// Names a link, in the same words from either end.
    pub fn link_name(&self, end: End) -> String {
        match self[end].peer {
            Some(peer) => format!(
                "the link from {} to {}",
                self.port_name(end.min(peer)),
                self.port_name(end.max(peer))
            ),
            None => format!("the link of {}", self.port_name(end)),
        }
    }

    pub fn connect(&mut self, near: End, far: End) {
        for (end, peer) in [(near, far), (far, near)] {
            let before = self[end].peer.replace(peer);
            if let Some(before) = before.filter(|&before| before != peer) {
                (self[before].peer, self[before].expected_rate, self[end].expected_rate) = (None, None, None);
            }
            self.version += u64::from(before != Some(peer));
            self[end].is_peer_sure = true;
        }
    }

    /// Has the next sweep ask afresh what is at the other end.
    pub fn doubt(&mut self, end: End) {
        for end in [end].into_iter().chain(self[end].peer) {
            (self[end].is_peer_sure, self[end].is_fdr10) = (false, None);
        }
    }

    /// Logs an event about a link. Both ends report the same change, so a repeat of the link's last event is dropped.
    pub fn tell_of_link(&mut self, end: End, news: &str, now: Instant) {
        let name = self.link_name(end);
        let text = format!("{name} {news}");
        let last = self
            .events
            .iter()
            .rev()
            .find(|event| event.text.strip_prefix(&name).is_some_and(|rest| rest.starts_with(' ')));
        if last.is_none_or(|last| last.text != text) {
            self.tell(end.into(), text, now);
        }
    }

    pub fn tell(&mut self, place: Place, text: String, time: Instant) {
        if self.events.len() == EVENTS_KEPT {
            self.events.pop_front();
        }
        self.events.push_back(Event { time, place, text });
    }
}

impl Index<End> for Model {
    type Output = Port;

    fn index(&self, end: End) -> &Port {
        &self.nodes[end.node.index()].ports[usize::from(end.port)]
    }
}

impl IndexMut<End> for Model {
    fn index_mut(&mut self, end: End) -> &mut Port {
        &mut self.nodes[end.node.index()].ports[usize::from(end.port)]
    }
}
