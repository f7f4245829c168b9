//! Discovery: what to ask next, until the whole subnet is in a survey. It sets nothing.
//!
//! It spreads one hop at a time, and waits for each hop's answers. Directed routes are therefore
//! shortest, and the result does not depend on which responses were late. A cable to a switch that is
//! known already counts only if that switch sees the same cable, which shows up nodes that share a GUID.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;

use softib_topo::{End, NodeId};
use softib_wire::smp::{
    Data, DirectedPath, MlnxExtPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo, capability,
};
use softib_wire::{Guid, Lid, Speed};

use crate::request::{Request, Task};
use crate::survey::{EndPort, FoundNode, FoundPort, Survey};
use crate::{Config, Error};

/// The end ports to leave out, each with the reason.
pub(crate) type Excluded = HashMap<Guid, Error>;

#[derive(Default)]
pub(crate) struct Discovery {
    pub survey: Survey,
    lmc: u8,
    /// A dry run may share its port with a running manager.
    is_dry_run: bool,
    presumed_dead: Option<Guid>,
    lids_needed: usize,
    /// Nodes that answered, each with the port through which it was probed.
    sightings: Vec<(Option<End>, NodeInfo)>,
    /// The end ports before this index have been explored from.
    explored: usize,
    /// Each port that led to a switch known already, with the far end that it saw.
    /// [`settle_claims`](Self::settle_claims) checks them.
    claims: Vec<(End, End)>,
    /// The nodes that repeat another's GUID: the first for each such GUID.
    duplicates: BTreeMap<Guid, Duplicate>,
    problems: Vec<Error>,
}

struct Duplicate {
    through: End,
    holder: NodeId,
    description: String,
}

impl Discovery {
    /// Starts a discovery. Its first request must be [`Task::Identify`].
    pub fn new(config: &Config, presumed_dead: Option<Guid>) -> Self {
        Self {
            lmc: config.lmc.unwrap_or(0).min(Lid::MAX_LMC),
            is_dry_run: config.dry_run,
            presumed_dead,
            ..Self::default()
        }
    }

    /// Takes in the data of a response, and returns the requests that had to wait for it.
    pub fn record(&mut self, Request { end, task }: Request, data: &Data) -> Vec<Request> {
        let survey = &mut self.survey;
        match task {
            Task::Identify => self.sightings.push((None, NodeInfo::parse(data))),
            Task::Probe => self.sightings.push((Some(end), NodeInfo::parse(data))),
            Task::NameDuplicate => {
                if let Some(duplicate) =
                    self.duplicates.values_mut().find(|duplicate| duplicate.through == end)
                {
                    duplicate.description = NodeDescription::printable(&NodeDescription::parse(data).text());
                }
            }
            Task::GetDescription => survey.nodes[end.node.index()].description = NodeDescription::parse(data),
            Task::GetSwitchInfo => {
                let switch = survey.switch_mut(end.node);
                switch.info = SwitchInfo::parse(data);
                switch.had_changed = switch.info.port_state_change;
            }
            Task::GetPortInfo | Task::RecheckPort => survey.port_mut(end).info = PortInfo::parse(data),
            Task::GetFdr10 => {
                survey.port_mut(end).is_fdr10 =
                    MlnxExtPortInfo::parse(data).speed_active & MlnxExtPortInfo::FDR10 != 0;
            }
            Task::GetSmInfo { .. } => {
                survey.record_manager(end, data);
            }
            _ => {}
        }
        if task != Task::GetPortInfo || survey.end_port(end).end != end {
            return Vec::new();
        }
        // An end port's capabilities say how its agent must be asked about speeds.
        let again =
            survey.port(end).info.may_hide_its_speed().then_some(Request { end, task: Task::RecheckPort });
        survey.ports_behind(end).skip(1).map(|end| Request { end, task }).chain(again).collect()
    }

    /// What to ask once every earlier request has its answer. Empty when all is known.
    pub fn next_round(&mut self, excluded: &Excluded) -> Result<Vec<Request>, Error> {
        let mut requests = Vec::new();
        let mut sightings = take(&mut self.sightings);
        sightings.sort_unstable_by_key(|&(through, _)| through);
        for (through, info) in sightings {
            match (excluded.get(&info.port_guid), through) {
                (None, _) => self.add(through, info, &mut requests)?,
                (Some(reason), None) => return Err(reason.clone()),
                (Some(_), Some(_)) => {}
            }
        }
        if requests.is_empty() {
            while self.explored < self.survey.end_ports.len() {
                self.explore(self.explored, &mut requests)?;
                self.explored += 1;
            }
        }
        if requests.is_empty() {
            self.settle_claims(&mut requests);
        }
        Ok(requests)
    }

    /// The survey, and what is missing from it. An earlier survey supplies the names of silent nodes.
    pub fn finish(self, earlier: Option<&Survey>, attempts: u32) -> (Survey, Vec<Error>) {
        let Self { mut survey, mut problems, duplicates, .. } = self;
        for end in take(&mut survey.unanswered).into_keys() {
            let known_name = earlier.and_then(|earlier| {
                let old = earlier.counterpart(&survey, end)?;
                let peer = earlier.port(old).peer.map(|peer| earlier.node_name(peer.node));
                peer.or_else(|| earlier.unanswered.get(&old)?.clone())
            });
            if !survey.port(end).is_up() {
                problems.push(survey.link_down(end));
                continue;
            }
            let place = match &known_name {
                Some(name) => format!("{name}, cabled to {},", survey.name(end)),
                None => survey.beyond(Some(end)),
            };
            problems.push(Error::NoAnswer { place, task: Task::Probe.purpose(), attempts });
            survey.unanswered.insert(end, known_name);
        }
        for (guid, Duplicate { through, holder, description }) in duplicates {
            let place = match description.as_str() {
                "" => survey.beyond(Some(through)),
                name => format!("{name}, cabled to {},", survey.name(through)),
            };
            problems.push(Error::DuplicateGuid { guid, place, holder: survey.node_name(holder) });
        }
        for (end, port) in survey.ports().filter(|(end, port)| end.port != 0 && port.is_up()) {
            if port.peer.is_none() && survey.path_through(end).is_none() {
                problems.push(Error::TooDeep { place: survey.name(end) });
            } else if survey.rate(end).is_none() {
                let what = "a link width or speed that is not known";
                problems.push(Error::Reports { place: survey.name(end), what });
            }
        }
        (survey, problems)
    }

    fn add(
        &mut self,
        through: Option<End>,
        info: NodeInfo,
        requests: &mut Vec<Request>,
    ) -> Result<(), Error> {
        let is_switch = info.node_type == NodeInfo::SWITCH;
        let lowest_port = u8::from(through.is_some() || !is_switch);
        if !(lowest_port..=info.port_count).contains(&info.local_port) || info.port_count == u8::MAX {
            let place = self.survey.beyond(through);
            let error = Error::Reports { place, what: "a port that it cannot have" };
            return through.map(|_| self.problems.push(error.clone())).ok_or(error);
        }
        let known = self.survey.by_guid.get(&info.guid).copied();
        if let Some(through) = through {
            if let Some(node) = known {
                let (first, entry) = (&self.survey.node(node).info, End { node, port: info.local_port });
                let is_alike = (first.node_type, first.port_count) == (info.node_type, info.port_count);
                if is_alike && is_switch {
                    self.claims.push((through, entry));
                    return Ok(());
                } else if !is_alike || self.survey.find_port(entry).is_some() {
                    self.add_duplicate(info.guid, through, node, requests);
                    return Ok(());
                }
            }
            if let Some(&holder) = self.survey.by_port_guid.get(&info.port_guid) {
                self.add_duplicate(info.port_guid, through, holder.node, requests);
                return Ok(());
            }
        }

        self.lids_needed += if is_switch { 1 } else { 1 << self.lmc };
        if self.lids_needed > usize::from(Lid::MAX_UNICAST.0) {
            return Err(Error::OutOfLids { place: self.survey.beyond(through), limit: Lid::MAX_UNICAST });
        }
        let node = known.unwrap_or(NodeId(self.survey.nodes.len() as u32));
        let entry = End { node, port: info.local_port };
        let end = if is_switch { End { node, port: 0 } } else { entry };
        if known.is_none() {
            self.survey.by_guid.insert(info.guid, node);
            self.survey.nodes.push(FoundNode {
                info,
                description: NodeDescription::default(),
                switch: is_switch.then(Box::default),
                ports: vec![None; usize::from(info.port_count) + 1],
            });
            requests.push(Request { end, task: Task::GetDescription });
        }
        self.add_end_port(end, info.port_guid, through, requests);
        if let Some(through) = through {
            self.link(through, entry);
        }
        Ok(())
    }

    /// Adds an adapter's port, or a switch's port 0 and with it all the others.
    fn add_end_port(&mut self, end: End, guid: Guid, through: Option<End>, requests: &mut Vec<Request>) {
        let survey = &mut self.survey;
        let path = through.and_then(|end| survey.path_through(end)).unwrap_or(DirectedPath::LOCAL);
        let port = FoundPort { end_port: survey.end_ports.len() as u32, ..FoundPort::default() };
        survey.end_ports.push(EndPort { end, guid, path });
        survey.by_port_guid.insert(guid, end);
        if end.port == 0 {
            requests.push(Request { end, task: Task::GetSwitchInfo });
        }
        requests.push(Request { end, task: Task::GetPortInfo });
        for end in survey.ports_behind(end) {
            survey.nodes[end.node.index()].ports[usize::from(end.port)] = Some(port.clone());
        }
    }

    fn add_duplicate(&mut self, guid: Guid, through: End, holder: NodeId, requests: &mut Vec<Request>) {
        self.duplicates.entry(guid).or_insert_with(|| {
            requests.push(Request { end: through, task: Task::NameDuplicate });
            Duplicate { through, holder, description: String::new() }
        });
    }

    fn link(&mut self, a: End, b: End) {
        self.survey.port_mut(a).peer = Some(b);
        self.survey.port_mut(b).peer = Some(a);
    }

    /// Asks what lies beyond the ports of an end port's node.
    fn explore(&self, index: usize, requests: &mut Vec<Request>) -> Result<(), Error> {
        let survey = &self.survey;
        let (&EndPort { end, guid, ref path }, is_own) = (&survey.end_ports[index], index == 0);
        if (!is_own || self.is_dry_run) && survey.port(end).info.capability_mask & capability::IS_SM != 0 {
            let is_presumed_dead = self.presumed_dead == Some(guid);
            requests.push(Request { end, task: Task::GetSmInfo { is_presumed_dead } });
        }
        if end.port != 0 && !is_own {
            return Ok(());
        }
        if end.port != 0 && !survey.port(end).is_up() {
            return Err(Error::NoLink { place: survey.name(end) });
        }
        let may_be_fdr10 = survey.node(end.node).info.vendor_id == MlnxExtPortInfo::VENDOR_ID;
        let can_go_on = path.then(1).is_some();
        for end in survey.ports_behind(end).filter(|&end| end.port != 0 && survey.port(end).is_up()) {
            if can_go_on && survey.port(end).peer.is_none() {
                requests.push(Request { end, task: Task::Probe });
            }
            if may_be_fdr10 && survey.rate(end).is_some_and(|rate| rate.speed == Speed::Qdr) {
                requests.push(Request { end, task: Task::GetFdr10 });
            }
        }
        Ok(())
    }

    fn settle_claims(&mut self, requests: &mut Vec<Request>) {
        let mut claims = take(&mut self.claims);
        claims.sort_unstable();
        for &(end, far) in &claims {
            let far_peer = self.survey.port(far).peer;
            // A loopback plug joins a port to itself, and leads nowhere.
            if end == far || far_peer == Some(end) || self.survey.unanswered.contains_key(&far) {
                continue;
            }
            let is_mutual = claims.binary_search(&(far, end)).is_ok();
            let is_free = far_peer.is_none() && self.survey.port(end).peer.is_none();
            if is_free && (is_mutual || self.survey.path_through(far).is_none()) {
                self.link(end, far);
            } else {
                self.add_duplicate(self.survey.node(far.node).info.guid, end, far.node, requests);
            }
        }
    }
}
