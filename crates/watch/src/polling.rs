//! A round of reading counters. A node has one request open at a time, so one with no route costs one timeout.

use std::time::Instant;

use softib_sm::Exchange;
use softib_topo::End;
use softib_wire::PortState;
use softib_wire::mad::{AttributeId, ClassPortInfo};
use softib_wire::perf::{Data, PortCounters, attribute, capability};

use crate::counters::{Agent, Counters, widened, with_errors};
use crate::model::Model;
use crate::question::Poll;

/// The capability bit by which PortCountersExtended has the traffic counters, but not those for unicast and multicast.
const EXTENDED_WIDTH_ALONE: u16 = 1 << 10;

pub fn begin(exchange: &mut Exchange<Poll>, model: &mut Model) {
    for node in model.nodes.iter_mut().filter(|node| node.is_reached != Some(true)) {
        node.ports.iter_mut().for_each(|port| port.history.load = [0.0; 2]);
    }
    let reached = model.nodes().filter(|(_, node)| node.is_reached == Some(true));
    exchange.queue(reached.filter_map(|(node, _)| next(model, End { node, port: 0 })));
}

/// `data` is `None` if the agent refused.
pub fn handle_answer(
    exchange: &mut Exchange<Poll>,
    model: &mut Model,
    poll: Poll,
    data: Option<&Data>,
    now: Instant,
) {
    let end = poll.end;
    let agent = &mut model.nodes[end.node.index()].agent;
    let counters = match (poll.attribute, data) {
        (AttributeId::CLASS_PORT_INFO, _) => {
            let info = data.and_then(|data| data.first_chunk()).map(ClassPortInfo::parse).unwrap_or_default();
            *agent = Some(match info.capability_mask & (capability::EXTENDED_WIDTH | EXTENDED_WIDTH_ALONE) {
                0 => Agent::Basic,
                _ if info.capability_mask2 & capability::EXTENDED_ERRORS == 0 => Agent::WideVolume,
                _ => Agent::AllWide,
            });
            return exchange.queue([first_poll(model, end)]);
        }
        (attribute::COUNTERS_EXTENDED, Some(data)) if *agent == Some(Agent::AllWide) => {
            Some(Counters::parse(data))
        }
        (attribute::COUNTERS_EXTENDED, _) => {
            model[end].history.half = data.map(|data| Box::new(Counters::parse(data)));
            return exchange.queue([Poll { end, attribute: attribute::COUNTERS }]);
        }
        (_, data) => data.map(PortCounters::parse).map(|basic| match model[end].history.half.take() {
            Some(volume) => with_errors(&basic, *volume),
            None => widened(&basic),
        }),
    };
    if let Some(1..) = counters.map(|counters| model[end].history.record(counters, now)) {
        let port = &mut model[end];
        port.has_unseen_fall = !std::mem::take(&mut port.was_seen_down);
        model.doubt(end);
        model.note_change(end, now);
    }
    exchange.queue(next(model, end));
}

pub fn handle_silence(model: &mut Model, poll: Poll) {
    model.nodes[poll.end.node.index()].ports.iter_mut().for_each(|port| port.history.load = [0.0; 2]);
}

/// The poll for the node's next port after `after`. A switch's port with no link is read once, since its counters tell
/// whether it has had one.
fn next(model: &Model, after: End) -> Option<Poll> {
    let is_due = |&end: &End| match model.node(end.node).is_switch() {
        true => model[end].is_cabled() || model[end].history.last.is_none(),
        false => {
            model[end].state() == Some(PortState::Active) && model.link_state(end) == Some(PortState::Active)
        }
    };
    let is_routed = |&end: &End| model.lid(end).is_some();
    model
        .ends(after.node)
        .skip(after.port.into())
        .filter(is_routed)
        .find(is_due)
        .map(|end| first_poll(model, end))
}

fn first_poll(model: &Model, end: End) -> Poll {
    let attribute = match model.node(end.node).agent {
        None => AttributeId::CLASS_PORT_INFO,
        Some(Agent::Basic) => attribute::COUNTERS,
        Some(_) => attribute::COUNTERS_EXTENDED,
    };
    Poll { end, attribute }
}
