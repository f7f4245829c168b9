//! Virtual lanes: how many a link runs, and the SL-to-VL and arbitration tables that fit them.

use softib_topo::End;
use softib_wire::PortState;
use softib_wire::smp::{NodeInfo, SlToVlTable, VlArbitrationBlock, VlWeight, capability, data_vls};

use crate::Config;
use crate::config::PortQos;
use crate::request::{Request, Task};
use crate::survey::{Load, Survey};

pub(crate) fn settings<'a>(survey: &Survey, config: &'a Config, end: End) -> Option<&'a PortQos> {
    config.qos.as_ref().map(|qos| match survey.node(end.node).info.node_type {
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
        let codes = 1..=survey.port(end).info.vl_cap.min(config.max_operational_vls);
        codes.rev().find(|&code| data_vls(code) <= allowed).unwrap_or(1)
    };
    most(end).min(most(peer))
}

/// A VL that the link does not run is folded onto one that it does.
fn fold(vl: u8, operational_vls: u8) -> u8 {
    if vl == SlToVlTable::DROP { vl } else { vl % data_vls(operational_vls) }
}

/// The table of the packets that leave by a port, if it has one and QoS is on.
pub(crate) fn sl_to_vl(survey: &Survey, config: &Config, end: End) -> Option<SlToVlTable> {
    let (qos, info) = (settings(survey, config, end)?, &survey.port(end).info);
    let is_end_port = survey.end_port(end).end == end;
    let has_table =
        if is_end_port { info.capability_mask & capability::SL_MAPPING != 0 } else { info.vl_cap > 1 };
    let vls = operational_vls(survey, config, end);
    has_table.then(|| SlToVlTable::new(qos.sl_to_vl.map(|vl| fold(vl, vls))))
}

/// Block 1 to 4 of a port's arbitration table, if it has that block and QoS is on.
pub(crate) fn arbitration(
    survey: &Survey,
    config: &Config,
    end: End,
    block: u8,
) -> Option<VlArbitrationBlock> {
    let (qos, info) = (settings(survey, config, end)?, &survey.port(end).info);
    let (entries, room) = match block {
        1 | 2 => (&qos.low_priority, info.vl_arbitration_low_cap),
        3 | 4 => (&qos.high_priority, info.vl_arbitration_high_cap),
        _ => return None,
    };
    let first = usize::from((block - 1) % 2) * VlArbitrationBlock::LEN;
    let is_base_port_0 = end.port == 0 && !survey.switch(end.node).info.enhanced_port0;
    if info.vl_cap <= 1 || is_base_port_0 || first >= room.into() {
        return None;
    }
    let (mut table, vls) = (VlArbitrationBlock::default(), operational_vls(survey, config, end));
    for (slot, entry) in table.entries.iter_mut().zip(entries.iter().take(room.into()).skip(first)) {
        *slot = VlWeight { vl: fold(entry.vl, vls), weight: entry.weight };
    }
    Some(table)
}

/// Loads a port's tables, unless it has them.
pub(crate) fn load(survey: &mut Survey, config: &Config, end: End, requests: &mut Vec<Request>) {
    let (node, port) = (survey.node(end.node), survey.port(end));
    if config.qos.is_none() || port.lane_load != Load::Unknown || (port.peer.is_none() && end.port != 0) {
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
