//! Virtual lanes: how many a link runs, and the SL-to-VL and arbitration tables that fit them.

use std::ops::Range;

use softib_topo::End;
use softib_wire::smp::{Data, NodeInfo, SlToVlTable, VlArbitrationBlock, VlWeight, capability, data_vls};
use softib_wire::{PortState, Sl, Vl};

use crate::config::{Arbitration, PortQos};
use crate::request::{Request, Task};
use crate::settings::{PortSettings, Role};
use crate::survey::{Load, Survey};
use crate::{Config, usual};

/// How many ports of each role are read, to see which tables are usual.
const SAMPLES: usize = 3;

/// A port's QoS settings: those that were given, or else the usual ones for a port that has none of its own.
pub(crate) fn settings<'a>(survey: &'a Survey, config: &'a Config, end: End) -> Option<&'a PortQos> {
    let Some(qos) = &config.qos else {
        return survey.usual.qos(Role::of(survey, end)).filter(|_| survey.port(end).lane_load != Load::Kept);
    };
    Some(match survey.node(end.node).info.node_type {
        NodeInfo::SWITCH if end.port == 0 => &qos.switch_port_0,
        NodeInfo::SWITCH => &qos.switch_ports,
        NodeInfo::ROUTER => &qos.routers,
        _ => &qos.adapters,
    })
}

/// The code of PortInfo's OperationalVLs. A link that carries data keeps its own, since a change would
/// mean taking it down.
pub(crate) fn operational_vls(survey: &Survey, config: &Config, end: End) -> u8 {
    let port = survey.port(end);
    let Some(peer) = port.peer.filter(|_| port.is_in(PortState::Init)) else {
        return port.info.operational_vls;
    };
    let most = |end: End| {
        let allowed = settings(survey, config, end).map_or(u8::MAX, |qos| qos.max_vls);
        let limit = PortSettings::wanted(survey, config, end).max_operational_vls;
        let codes = 1..=survey.port(end).info.vl_cap.min(limit);
        codes.rev().find(|&code| data_vls(code) <= allowed).unwrap_or(1)
    };
    most(end).min(most(peer))
}

/// Maps a VL that the link does not run onto one that it does.
fn fold(vl: Vl, operational_vls: u8) -> Vl {
    if vl == SlToVlTable::DROP { vl } else { Vl::new(vl.get() % data_vls(operational_vls)) }
}

fn has_sl_to_vl(survey: &Survey, end: End) -> bool {
    let info = &survey.port(end).info;
    if survey.end_port(end).end == end {
        info.capability_mask & capability::SL_MAPPING != 0
    } else {
        info.vl_cap > 1
    }
}

/// The entries of its low- or high-priority table that a port has in block 1 to 4. `None` if it lacks that block.
pub(crate) fn arbitration_entries(survey: &Survey, end: End, block: u8) -> Option<Range<usize>> {
    let info = &survey.port(end).info;
    let room = match block {
        1 | 2 => info.vl_arbitration_low_cap,
        3 | 4 => info.vl_arbitration_high_cap,
        _ => return None,
    };
    let first = usize::from((block - 1) % 2) * VlArbitrationBlock::LEN;
    let entries = first..usize::from(room).min(first + VlArbitrationBlock::LEN);
    let is_base_port_0 = end.port == 0 && !survey.switch(end.node).info.enhanced_port0;
    (info.vl_cap > 1 && !is_base_port_0 && !entries.is_empty()).then_some(entries)
}

pub(crate) fn is_high_priority(block: u8) -> bool {
    u16::from(block) >= VlArbitrationBlock::HIGH
}

/// The table of the packets that leave by a port, if it has one and there are settings for it.
pub(crate) fn sl_to_vl(survey: &Survey, config: &Config, end: End) -> Option<SlToVlTable> {
    let qos = settings(survey, config, end).filter(|_| has_sl_to_vl(survey, end))?;
    let vls = operational_vls(survey, config, end);
    Some(SlToVlTable::new(qos.sl_to_vl.map(|vl| fold(vl, vls))))
}

/// Block 1 to 4 of a port's arbitration table, if it has that block and there are settings for it.
pub(crate) fn arbitration(
    survey: &Survey,
    config: &Config,
    end: End,
    block: u8,
) -> Option<VlArbitrationBlock> {
    let (qos, range) = (settings(survey, config, end)?, arbitration_entries(survey, end, block)?);
    let entries = if is_high_priority(block) { &qos.high_priority } else { &qos.low_priority };
    let (mut table, vls) = (VlArbitrationBlock::default(), operational_vls(survey, config, end));
    for (slot, entry) in table.entries.iter_mut().zip(entries.iter().take(range.end).skip(range.start)) {
        *slot = VlWeight { vl: fold(entry.vl, vls), weight: entry.weight };
    }
    Some(table)
}

/// Asks for the tables of a few configured ports of each role, far apart. Those that run the most VLs are chosen, since
/// [`fold`] has changed their tables least.
pub(crate) fn read_samples(survey: &mut Survey, requests: &mut Vec<Request>) {
    for role in Role::ALL {
        let vls = |end: &End| survey.port(*end).info.operational_vls;
        let mut ends: Vec<_> =
            usual::ports_of(survey, role).filter(|&end| has_sl_to_vl(survey, end)).collect();
        let most = ends.iter().map(vls).max();
        ends.retain(|end| Some(vls(end)) == most);
        for &end in ends.iter().step_by(ends.len().div_ceil(SAMPLES).max(1)) {
            let blocks = (1..=4).filter(|&block| arbitration_entries(survey, end, block).is_some());
            let tasks = blocks.map(Task::GetArbitration).chain([Task::GetSlToVl { input: 0 }]);
            requests.extend(tasks.map(|task| Request { end, task }));
            let high_limit = survey.port(end).info.vl_high_limit;
            let blank =
                PortQos { high_limit, high_priority: vec![], low_priority: vec![], ..PortQos::default() };
            survey.lane_samples.insert(end, blank);
        }
    }
}

pub(crate) fn record_sample(survey: &mut Survey, Request { end, task }: Request, data: &Data) {
    let range =
        if let Task::GetArbitration(block) = task { arbitration_entries(survey, end, block) } else { None };
    let Some(sample) = survey.lane_samples.get_mut(&end) else { return };
    let (Task::GetArbitration(block), Some(range)) = (task, range) else {
        let table = SlToVlTable::parse(data);
        sample.sl_to_vl = Sl::all().map(|sl| table.vl(sl));
        return;
    };
    let entries = if is_high_priority(block) { &mut sample.high_priority } else { &mut sample.low_priority };
    entries.resize(entries.len().max(range.end), Arbitration::default());
    for (entry, VlWeight { vl, weight }) in
        entries[range].iter_mut().zip(VlArbitrationBlock::parse(data).entries)
    {
        *entry = Arbitration { vl, weight };
    }
}

/// Loads a port's tables, unless it has them.
pub(crate) fn load(survey: &mut Survey, config: &Config, end: End, requests: &mut Vec<Request>) {
    let (node, port) = (survey.node(end.node), survey.port(end));
    if port.lane_load != Load::Unknown || (port.peer.is_none() && end.port != 0) {
        return;
    }
    if config.qos.is_none() && survey.is_configured(end) {
        survey.port_mut(end).lane_load = Load::Kept;
        return;
    }
    if settings(survey, config, end).is_none() {
        return;
    }
    if sl_to_vl(survey, config, end).is_some() {
        let request = |input| Request { end, task: Task::SetSlToVl { input } };
        match &node.switch {
            Some(switch) if switch.info.optimized_sl_to_vl & 1 != 0 => requests.push(request(None)),
            Some(_) => requests.extend((0..=node.info.port_count).map(Some).map(request)),
            None => requests.push(request(Some(0))),
        }
    }
    let blocks = (1..=4).filter(|&block| arbitration(survey, config, end, block).is_some());
    requests.extend(blocks.map(|block| Request { end, task: Task::SetArbitration(block) }));
    survey.port_mut(end).lane_load = Load::Pending;
}
