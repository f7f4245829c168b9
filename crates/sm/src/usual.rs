//! What is usual on a subnet that another manager has configured.
//!
//! The manager has no copy of that manager's files, so it takes the commonest value that it finds. Ports that arrive or
//! are reset get it, unless the operator gave another.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use softib_topo::End;

use crate::config::PortQos;
use crate::settings::{PortSettings, Role};
use crate::survey::Survey;

/// The commonest settings. Every field is `None` on a subnet that nobody had configured.
#[derive(Clone, Default)]
pub(crate) struct Usual {
    pub subnet_prefix: Option<u64>,
    /// The LMC of adapters' ports.
    pub lmc: Option<u8>,
    pub packet_life_time: Option<u8>,
    settings: [Option<PortSettings>; Role::ALL.len()],
    qos: [Option<PortQos>; Role::ALL.len()],
}

/// Whether the configured end ports that are new to this manager outnumber all that it knew. That holds at a
/// takeover, and when a manager that was cut off meets the rest of its subnet.
pub(crate) fn is_takeover(survey: &Survey, earlier: Option<&Survey>) -> bool {
    let is_new = |guid| earlier.is_none_or(|earlier| !earlier.by_port_guid.contains_key(guid));
    let found = survey.end_ports.iter().filter(|port| survey.is_configured(port.end) && is_new(&port.guid));
    found.count() > earlier.map_or(0, |earlier| earlier.end_ports.len())
}

/// The configured ports of a role.
pub(crate) fn ports_of(survey: &Survey, role: Role) -> impl Iterator<Item = End> {
    let ends = survey.ports().map(|(end, _)| end);
    ends.filter(move |&end| survey.is_configured(end) && Role::of(survey, end) == role)
}

impl Usual {
    pub fn of(survey: &Survey) -> Self {
        let info = |end| &survey.port(end).info;
        let end_ports = ports_of(survey, Role::Adapter).chain(ports_of(survey, Role::SwitchPort0));
        let switches = ports_of(survey, Role::SwitchPort0).map(|end| survey.switch(end.node));
        Self {
            subnet_prefix: commonest(end_ports.map(|end| info(end).gid_prefix).filter(|&prefix| prefix != 0)),
            lmc: commonest(ports_of(survey, Role::Adapter).map(|end| info(end).lmc)),
            packet_life_time: commonest(switches.map(|switch| switch.info.life_time)),
            settings: Role::ALL
                .map(|role| commonest(ports_of(survey, role).map(|end| PortSettings::found(survey, end)))),
            qos: Role::ALL.map(|role| {
                let samples = survey.lane_samples.iter().filter(|(end, _)| Role::of(survey, **end) == role);
                commonest(samples.map(|(_, qos)| qos)).cloned()
            }),
        }
    }

    pub fn settings(&self, role: Role) -> PortSettings {
        self.settings[role as usize].unwrap_or_else(|| PortSettings::default_for(role))
    }

    pub fn qos(&self, role: Role) -> Option<&PortQos> {
        self.qos[role as usize].as_ref()
    }
}

/// The commonest value, or in a tie the one that came first.
fn commonest<T: Eq + Hash>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = HashMap::new();
    for (index, value) in values.enumerate() {
        counts.entry(value).or_insert((0usize, Reverse(index))).0 += 1;
    }
    counts.into_iter().max_by_key(|&(_, rank)| rank).map(|(value, _)| value)
}
