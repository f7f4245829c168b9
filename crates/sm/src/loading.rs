//! The steps that take a subnet to its plan. Each sends only what a node lacks.

use softib_topo::End;
use softib_wire::PortState;
use softib_wire::smp::{Data, PortInfo, SwitchInfo, capability};

use crate::plan::Plan;
use crate::request::{Request, Task};
use crate::survey::Load;
use crate::{Config, Error, lanes, pkeys, routes};

/// The steps of loading, in order. Each begins when every request of the one before has its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Forwarding, P_Key and VL tables, so that no link carries data without them.
    Tables,
    /// Addresses and link settings, in the Set that arms a port.
    Arming,
    Activating,
    /// Looks for links that changed during the sweep, whose traps may have had no route.
    Verifying,
}

impl Step {
    pub fn next(self) -> Option<Step> {
        match self {
            Step::Tables => Some(Step::Arming),
            Step::Arming => Some(Step::Activating),
            Step::Activating => Some(Step::Verifying),
            Step::Verifying => None,
        }
    }
}

impl Plan {
    /// A step's requests to the agent of one end port.
    pub fn requests(
        &mut self,
        config: &Config,
        (step, end): (Step, End),
        requests: &mut Vec<Request>,
        problems: &mut Vec<Error>,
    ) {
        let ports = self.survey.ports_behind(end);
        match step {
            Step::Tables => {
                if end.port == 0 {
                    self.switch_requests(config, end, requests);
                }
                pkeys::load(&mut self.survey, config, end, requests, problems);
                ports.for_each(|end| lanes::load(&mut self.survey, config, end, requests));
            }
            Step::Arming => requests.extend(ports.filter_map(|end| self.arm(config, end))),
            Step::Activating => requests.extend(ports.filter_map(|end| self.activate(end))),
            Step::Verifying => {
                requests.extend((end.port == 0).then_some(Request { end, task: Task::RecheckSwitch }))
            }
        }
    }

    fn switch_requests(&self, config: &Config, end: End, requests: &mut Vec<Request>) {
        let switch = self.survey.switch(end.node);
        requests.extend(switch.routes.missing().map(|block| Request { end, task: Task::SetRoutes(block) }));
        self.multicast_blocks(end, requests);
        if self.switch_info(config, end) != switch.info {
            requests.push(Request { end, task: Task::SetSwitchInfo });
        }
    }

    fn multicast_blocks(&self, end: End, requests: &mut Vec<Request>) {
        let stale = self.survey.switch(end.node).multicast.stale();
        requests.extend(
            stale.map(|(block, position)| Request { end, task: Task::SetMulticast { block, position } }),
        );
    }

    /// The requests that load the multicast trees that have changed between sweeps.
    pub fn multicast_requests(&self, config: &Config) -> Vec<Request> {
        let mut requests = Vec::new();
        for end in self.survey.switches() {
            let before = requests.len();
            self.multicast_blocks(end, &mut requests);
            let top = self.survey.switch(end.node).info.multicast_fdb_top;
            if requests.len() > before && self.switch_info(config, end).multicast_fdb_top != top {
                requests.push(Request { end, task: Task::SetMulticastTop });
            }
        }
        requests
    }

    /// Whether the manager sets a port's state. A switch's base port 0 has none to set.
    fn has_state(&self, end: End) -> bool {
        match end.port {
            0 => self.survey.switch(end.node).info.enhanced_port0,
            _ => self.survey.port(end).peer.is_some(),
        }
    }

    fn arm(&mut self, config: &Config, end: End) -> Option<Request> {
        let is_behind = self.has_state(end) && self.survey.port(end).is_in(PortState::Init);
        let is_set = is_behind || self.needs_settings(config, end);
        let port = self.survey.port_mut(end);
        port.has_settings = !is_set;
        for load in [&mut port.pkey_load, &mut port.lane_load] {
            if *load == Load::Pending {
                *load = Load::Done;
            }
        }
        if is_set {
            let task = Task::SetPort { state: is_behind.then_some(PortState::Armed), reregister: false };
            return Some(Request { end, task });
        }
        // Clearing PortStateChange hid any change since the port was read.
        let had_changed = self.survey.node(end.node).switch.as_ref().is_some_and(|switch| switch.had_changed);
        (had_changed && end.port != 0).then_some(Request { end, task: Task::RecheckPort })
    }

    fn activate(&self, end: End) -> Option<Request> {
        let (survey, port) = (&self.survey, self.survey.port(end));
        let is_ready = self.has_state(end)
            && port.is_in(PortState::Armed)
            && port.peer.is_none_or(|peer| survey.port(peer).info.state >= PortState::Armed as u8);
        let reregister = !port.has_reregistered
            && survey.end_port(end).end == end
            && port.info.capability_mask & capability::CLIENT_REREGISTRATION != 0;
        let task = Task::SetPort { state: is_ready.then_some(PortState::Active), reregister };
        (is_ready || reregister).then_some(Request { end, task })
    }

    /// The data of a Set, or `None` for a Get.
    pub fn data(&self, config: &Config, Request { end, task }: Request) -> Option<Data> {
        let survey = &self.survey;
        Some(match task {
            Task::SetRoutes(block) => routes::block(self.tables.of(end.node), block),
            Task::SetPort { state, reregister } => {
                let state = state.map_or(0, |state| state as u8);
                PortInfo { state, client_reregister: reregister, ..self.port_info(config, end) }.emit()
            }
            Task::SetSwitchInfo => {
                let port_state_change = survey.switch(end.node).had_changed;
                SwitchInfo { port_state_change, ..self.switch_info(config, end) }.emit()
            }
            Task::SetMulticastTop => self.switch_info(config, end).emit(),
            Task::SetMulticast { block, position } => {
                survey.switch(end.node).multicast.block((block, position)).emit()
            }
            Task::SetPkeys(block) => pkeys::block(&survey.port(end).pkeys, block).emit(),
            Task::SetSlToVl { .. } => lanes::sl_to_vl(survey, config, end)?.emit(),
            Task::SetArbitration(block) => lanes::arbitration(survey, config, end, block)?.emit(),
            _ => return None,
        })
    }

    /// Takes in the data of a response. Returns whether it shows that the survey is out of date.
    pub fn record(&mut self, Request { end, task }: Request, data: &Data) -> bool {
        let survey = &mut self.survey;
        match task {
            Task::SetRoutes(block) => survey.switch_mut(end.node).routes.confirm(block),
            Task::SetMulticast { block, position } => {
                survey.switch_mut(end.node).multicast.confirm((block, position))
            }
            Task::SetSwitchInfo | Task::SetMulticastTop => {
                survey.switch_mut(end.node).info = SwitchInfo::parse(data)
            }
            Task::RecheckSwitch => {
                let info = SwitchInfo::parse(data);
                return info.port_state_change
                    || info.linear_fdb_top != survey.switch(end.node).info.linear_fdb_top;
            }
            Task::RecheckPort => {
                let (info, port) = (PortInfo::parse(data), survey.port_mut(end));
                let is_readdressed = (info.lid, info.sm_lid) != (port.info.lid, port.info.sm_lid);
                let is_contradicted = port.is_contradicted_by(&info);
                port.info.capability_mask = info.capability_mask;
                return is_contradicted || (is_readdressed && survey.end_port(end).end == end);
            }
            Task::SetPort { .. } | Task::CheckState(_) => {
                let (info, port) = (PortInfo::parse(data), survey.port_mut(end));
                let is_contradicted = port.is_contradicted_by(&info);
                port.info = PortInfo { client_reregister: false, ..info };
                if let Task::SetPort { reregister, .. } = task {
                    port.has_settings = true;
                    port.has_reregistered |= reregister;
                }
                return is_contradicted;
            }
            Task::Probe => return true,
            _ => {}
        }
        false
    }
}
