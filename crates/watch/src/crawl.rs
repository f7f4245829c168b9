//! A sweep of the links: every port's PortInfo, spreading out by directed route.
//!
//! No SMP crosses a router, so the sweep starts from a vantage in each subnet. Only a link that has been down is asked again what it leads to.

use std::time::Instant;

use softib_sm::Exchange;
use softib_topo::{End, MAX_LIDS, NodeId};
use softib_wire::smp::{Data, DirectedPath, MlnxExtPortInfo, NodeDescription, NodeInfo, PortInfo};
use softib_wire::{PortState, Speed};

use crate::cabling::Cabling;
use crate::model::{Model, Node, Port, Visit};
use crate::question::Question;

/// Room for a full subnet, and for as many nodes again that have been replaced.
const MAX_NODES: usize = 2 * MAX_LIDS;

pub struct Crawl {
    pub exchange: Exchange<Question>,
    pub vantages: usize,
    /// The number of the current sweep, counting from 1.
    sweep: u64,
    had_silence: bool,
    is_second_look: bool,
}

impl Crawl {
    pub fn new(exchange: Exchange<Question>) -> Self {
        Self { exchange, vantages: 1, sweep: 0, had_silence: false, is_second_look: false }
    }

    pub fn begin(&mut self) {
        (self.sweep, self.had_silence) = (self.sweep + 1, false);
        self.exchange.queue((0..self.vantages).map(Question::Root));
    }

    /// Ends a sweep, and reports the nodes that came or went. Returns false if it starts a second sweep instead,
    /// because a cable that is pulled mid-sweep can hide nodes that are still there.
    pub fn end(&mut self, model: &mut Model, now: Instant) -> bool {
        let sweep = self.sweep;
        let was_heard = |node: &Node| node.ports.iter().any(|port| port.heard_in == sweep);
        let misses_one = model.nodes.iter().any(|node| node.is_reached == Some(true) && !was_heard(node));
        self.is_second_look = self.had_silence && misses_one && !self.is_second_look;
        if self.is_second_look {
            self.begin();
            return false;
        }
        let is_first = model.nodes.iter().all(|node| node.is_reached.is_none());
        let mut news = Vec::new();
        for (id, node) in (0..).map(NodeId).zip(&mut model.nodes) {
            let is_reached = was_heard(node);
            match (node.is_reached.replace(is_reached), is_reached) {
                (Some(true), false) => news.push((id, "cannot be reached")),
                (Some(false), true) => news.push((id, "can be reached again")),
                (None, true) if !is_first => news.push((id, "has appeared")),
                _ => {}
            }
        }
        if model.cabling.version != model.version {
            model.cabling = Cabling::of(model);
        }
        model.raise_expectations();
        // The page lists the newest event first, and a switch explains what happens to its adapters.
        news.sort_by_key(|&(id, _)| model.node(id).is_switch());
        for (id, what) in news {
            model.tell(id.into(), format!("{} {what}", model.name(id)), now);
        }
        model.note_managers(sweep, now);
        true
    }

    pub fn handle_answer(&mut self, model: &mut Model, question: Question, data: &Data, now: Instant) {
        match question {
            Question::Root(vantage) => self.meet(model, vantage, None, NodeInfo::parse(data)),
            Question::Identity(through) => {
                let Some(vantage) = model.vantage(through) else { return };
                self.meet(model, vantage, Some(through), NodeInfo::parse(data))
            }
            Question::Description(end) => {
                let mapped = model.mapped_name(end.node).map(str::to_owned);
                let text = mapped.unwrap_or_else(|| NodeDescription::parse(data).text());
                let known = &mut model.nodes[end.node.index()].description;
                model.version += u64::from(*known != text);
                *known = text;
            }
            Question::PortInfo(end) => self.read_port(model, end, PortInfo::parse(data), now),
            Question::Fdr10(end) => {
                model[end].is_fdr10 =
                    Some(MlnxExtPortInfo::parse(data).speed_active & MlnxExtPortInfo::FDR10 != 0)
            }
            Question::Routes { .. } => {}
        }
    }

    /// Handles a timeout. The link that led to a silent node is checked before it is used again, so that the next sweep
    /// can take another route.
    pub fn handle_silence(&mut self, model: &mut Model, question: Question) {
        self.had_silence = true;
        if let Question::PortInfo(end) = question {
            self.exchange
                .withdraw(|other| matches!(other, Question::PortInfo(other) if other.node == end.node));
            let through = model[model.end_port(end)].visit.as_ref().and_then(|visit| visit.through);
            through.into_iter().for_each(|end| model.doubt(end));
        }
    }

    fn meet(&mut self, model: &mut Model, vantage: usize, through: Option<End>, info: NodeInfo) {
        if !model.by_guid.contains_key(&info.guid) && model.nodes.len() < MAX_NODES {
            model.by_guid.insert(info.guid, NodeId(model.nodes.len() as u32));
            let ports = vec![Port::default(); usize::from(info.port_count) + 1];
            model.nodes.push(Node { info, description: String::new(), ports, is_reached: None, agent: None });
            model.version += 1;
        }
        let fits = |node: &NodeId| info.local_port <= model.node(*node).info.port_count;
        let Some(node) = model.by_guid.get(&info.guid).copied().filter(fits) else { return };
        let (entry, is_new) =
            (End { node, port: info.local_port }, model.node(node).is_reached != Some(true));
        let path = match through {
            None => {
                model.roots.insert(vantage, model.end_port(entry));
                Some(DirectedPath::LOCAL)
            }
            Some(through) if through == entry || entry.port == 0 => return,
            Some(through) => {
                model.connect(through, entry);
                model.path(through).and_then(|path| path.then(through.port))
            }
        };
        let is_first_visit = path.is_some_and(|path| self.visit(model, entry, through, (vantage, path)));
        if is_first_visit && (is_new || through.is_some()) {
            self.exchange.queue([Question::Description(entry)]);
        }
    }

    /// Queues a PortInfo for the end port, unless this sweep has reached it already. Returns whether it did.
    fn visit(
        &mut self,
        model: &mut Model,
        entry: End,
        through: Option<End>,
        (vantage, path): (usize, DirectedPath),
    ) -> bool {
        let end = model.end_port(entry);
        if model[end].visit.as_ref().is_some_and(|visit| visit.sweep == self.sweep) {
            return false;
        }
        model[end].visit = Some(Box::new(Visit { sweep: self.sweep, vantage, path, through }));
        self.exchange.queue([Question::PortInfo(end)]);
        true
    }

    fn read_port(&mut self, model: &mut Model, end: End, info: PortInfo, now: Instant) {
        // An end port's capabilities say how its agent must be asked about speeds.
        let had_flags = model[end].info.is_some_and(|before| before.modifier_flags() != 0);
        if model.end_port(end) == end && !had_flags && info.may_hide_its_speed() {
            model[end].info = Some(info);
            return self.exchange.queue([Question::PortInfo(end)]);
        }
        let (state_before, rate_before) = (model[end].state(), model.rate(end));
        (model[end].info, model[end].heard_in) = (Some(info), self.sweep);
        let (state, rate) = (model[end].state(), model.rate(end));
        if end.port == 0 {
            return self.exchange.queue(model.ends(end.node).map(Question::PortInfo));
        }
        if state_before.is_some() && state != state_before {
            model.note_change(end, now);
        }
        // Changes on a node that was unreachable may be old, so they are not reported as events.
        let is_news = state_before.is_some() && model.node(end.node).is_reached == Some(true);
        let has_bounced = std::mem::take(&mut model[end].has_unseen_fall);
        if is_news && state_before == Some(PortState::Active) && state != state_before {
            for end in [end].into_iter().chain(model[end].peer) {
                (model[end].was_seen_down, model[end].has_unseen_fall) = (true, false);
            }
        }
        match (state, rate) {
            (Some(PortState::Down), _) if is_news && state != state_before => {
                model.tell_of_link(end, "is down", now)
            }
            (Some(PortState::Active), Some(rate))
                if is_news && (state, Some(rate)) != (state_before, rate_before) =>
            {
                model.tell_of_link(end, &format!("is up at {rate}"), now)
            }
            (Some(PortState::Active), _) if is_news && has_bounced => {
                model.tell_of_link(end, "went down and came back", now)
            }
            _ => {}
        }
        if state != Some(PortState::Active) {
            model.doubt(end);
        }
        let is_mellanox = model.node(end.node).info.vendor_id == MlnxExtPortInfo::VENDOR_ID;
        if is_mellanox && rate.is_some_and(|rate| rate.speed == Speed::Qdr) && model[end].is_fdr10.is_none() {
            model[end].is_fdr10 = Some(false);
            self.exchange.queue([Question::Fdr10(end)]);
        }
        let Some(vantage) = model.vantage(end) else { return };
        let forwards = model.node(end.node).is_switch() || model.roots.get(&vantage) == Some(&end);
        let Some(path) = model.path(end).and_then(|path| path.then(end.port)) else { return };
        match model[end].peer.filter(|_| model[end].is_peer_sure) {
            _ if !forwards || !model[end].has_link() => {}
            Some(peer) => _ = self.visit(model, peer, Some(end), (vantage, path)),
            None => self.exchange.queue([Question::Identity(end)]),
        }
    }
}
