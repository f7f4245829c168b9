//! What a dry run finds that its Sets would change.
//!
//! A Set that leaves things as they are is no change. Nor is what every new master does for itself: it has clients
//! register again, and builds the multicast trees anew as they do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use softib_topo::{End, count};
use softib_wire::smp::{Data, LinearForwardingBlock, PortInfo, SlToVlTable, VlArbitrationBlock};
use softib_wire::{Pkey, PortState, Sl};

use crate::plan::Plan;
use crate::request::{Request, Task};
use crate::survey::{Load, Survey};
use crate::{Config, lanes, pkeys};

/// All that would change in one port, or in the switch whose port 0 it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub place: String,
    /// Each is like `LMC 0 -> 2`.
    pub differences: Vec<String>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.differences.join("; "))
    }
}

#[derive(Default)]
pub(crate) struct Changes {
    by_port: BTreeMap<End, Vec<String>>,
    /// The P_Key tables as they were read, which loading replaces in the survey.
    pkeys: BTreeMap<End, Box<[Pkey]>>,
}

type Field = (&'static str, fn(&PortInfo) -> String);

/// What the manager sets, but for the keys and its own LID, by the names that `smpquery` prints.
const PORT_FIELDS: [Field; 16] = [
    ("Lid", |it| it.lid.to_string()),
    ("LMC", |it| it.lmc.to_string()),
    ("GidPrefix", |it| format!("{:#018x}", it.gid_prefix)),
    ("SMSL", |it| it.sm_sl.get().to_string()),
    ("SubnetTimeout", |it| it.subnet_timeout.to_string()),
    ("ProtectBits", |it| it.m_key_protect_bits.to_string()),
    ("MkeyLeasePeriod", |it| it.m_key_lease_period.to_string()),
    ("NeighborMTU", |it| (128u32 << it.neighbor_mtu).to_string()),
    ("LocalPhysErr", |it| it.local_phy_errors.to_string()),
    ("OverrunErr", |it| it.overrun_errors.to_string()),
    ("OperVLs", |it| softib_wire::smp::data_vls(it.operational_vls).to_string()),
    ("VLHighLimit", |it| it.vl_high_limit.to_string()),
    ("VLStallCount", |it| it.vl_stall_count.to_string()),
    ("HoqLife", |it| it.hoq_life.to_string()),
    ("PartEnforceInb", |it| u8::from(it.partition_enforcement_inbound).to_string()),
    ("PartEnforceOutb", |it| u8::from(it.partition_enforcement_outbound).to_string()),
];

impl Changes {
    /// Starts from a new plan, and the unicast table that each switch holds. A manager that would stand by leaves the
    /// ports their master, so its own LID counts only if it `would_rule`.
    pub fn new(plan: &Plan, config: &Config, held: &[(End, Vec<u8>)], would_rule: bool) -> Self {
        let (survey, mut changes) = (&plan.survey, Self::default());
        for (end, port) in survey.ports() {
            let (old, new) = (&port.info, &plan.port_info(config, end));
            if old.unchanged() != *new {
                PORT_FIELDS.iter().for_each(|(name, of)| changes.compare(end, name, of(old), of(new)));
            }
            if would_rule {
                changes.compare(end, "SMLid", old.sm_lid, new.sm_lid);
            }
            if old.m_key != new.m_key {
                changes.note(end, "another M_Key".to_owned());
            }
            if port.pkey_load == Load::Pending {
                changes.pkeys.insert(end, port.pkeys.clone());
            }
        }
        for (end, old) in held {
            let new = plan.tables.of(end.node);
            let entry = |table: &[u8], lid| table.get(lid).copied().unwrap_or(LinearForwardingBlock::NO_PORT);
            let moved: Vec<_> =
                (1..old.len().max(new.len())).filter(|&lid| entry(old, lid) != entry(new, lid)).collect();
            if let Some(&lid) = moved.first() {
                let [from, to] = [entry(old, lid), entry(new, lid)].map(|port| match port {
                    LinearForwardingBlock::NO_PORT => "none".to_owned(),
                    port => format!("port {port}"),
                });
                let routes = count(moved.len(), "route");
                changes.note(*end, format!("{routes}, starting with LID {lid}: {from} -> {to}"));
            }
            let (old, new) = (survey.switch(end.node).info, plan.switch_info(config, *end));
            changes.compare(*end, "LinearFdbTop", old.linear_fdb_top, new.linear_fdb_top);
            changes.compare(*end, "LifeTime", old.life_time, new.life_time);
        }
        changes
    }

    /// Stands for a Set. Returns the Get that must show whether it would change anything, if that is not known.
    pub fn pretend(&mut self, survey: &mut Survey, Request { end, task }: Request) -> Option<Request> {
        match task {
            Task::SetSlToVl { input } => {
                return Some(Request { end, task: Task::GetSlToVl { input: input.unwrap_or(0) } });
            }
            Task::SetArbitration(block) => return Some(Request { end, task: Task::GetArbitration(block) }),
            // The step that activates ports looks for this.
            Task::SetPort { state: Some(PortState::Armed), .. } => {
                survey.port_mut(end).info.state = PortState::Armed as u8
            }
            Task::SetPort { state: Some(PortState::Active), .. } => {
                self.note(end, "becomes Active".to_owned())
            }
            _ => {}
        }
        None
    }

    /// Takes in the answer to a Get from [`pretend`](Self::pretend).
    pub fn compare_lanes(&mut self, survey: &Survey, config: &Config, request: Request, data: &Data) {
        let end = request.end;
        if let Task::GetArbitration(block) = request.task {
            let Some(new) = lanes::arbitration(survey, config, end, block) else { return };
            let length = lanes::arbitration_entries(survey, end, block).map_or(0, |entries| entries.len());
            // An entry with no weight is skipped, whatever its VL.
            let words = |table: VlArbitrationBlock| {
                let entries = table.entries.into_iter().take(length).filter(|entry| entry.weight != 0);
                listed(entries.map(|entry| format!("{}:{}", entry.vl.get(), entry.weight)))
            };
            let name = if lanes::is_high_priority(block) { "VLArb high" } else { "VLArb low" };
            self.compare(end, name, words(VlArbitrationBlock::parse(data)), words(new));
        } else if let Some(new) = lanes::sl_to_vl(survey, config, end) {
            let words = |table: SlToVlTable| listed(Sl::all().map(|sl| table.vl(sl).get().to_string()));
            self.compare(end, "SL2VL", words(SlToVlTable::parse(data)), words(new));
        }
    }

    /// The list, once loading has left in the survey the P_Keys that ports would have.
    pub fn finish(mut self, survey: &Survey) -> Vec<Change> {
        for (end, old) in std::mem::take(&mut self.pkeys) {
            let is_end_port = survey.end_port(end).end == end;
            let words = |table: &[Pkey]| {
                let mut keys: Vec<_> = table.iter().map(|key| key.0).collect();
                // A switch only searches its table, so the keys' indices do not matter there.
                if !is_end_port {
                    keys.retain(|&key| pkeys::partition(Pkey(key)) != 0);
                    keys = Vec::from_iter(BTreeSet::from_iter(keys));
                }
                listed(keys.into_iter().map(|key| Pkey(key).to_string()))
            };
            self.compare(end, "P_Keys", words(&old), words(&survey.port(end).pkeys));
        }
        let change = |(end, differences)| Change { place: survey.name(end), differences };
        self.by_port.into_iter().map(change).collect()
    }

    fn compare<T: PartialEq + fmt::Display>(&mut self, end: End, name: &str, old: T, new: T) {
        if old != new {
            self.note(end, format!("{name} {old} -> {new}"));
        }
    }

    /// A switch's port has an SL-to-VL table for each input, and they tend to differ alike.
    fn note(&mut self, end: End, difference: String) {
        let differences = self.by_port.entry(end).or_default();
        if !differences.contains(&difference) {
            differences.push(difference);
        }
    }
}

fn listed(items: impl IntoIterator<Item = String>) -> String {
    let list = Vec::from_iter(items).join(",");
    if list.is_empty() { "none".to_owned() } else { list }
}
