//! Routes that a page has asked for, followed through the switches' own tables.

use std::time::{Duration, Instant};

use softib_sm::Exchange;
use softib_topo::{End, NodeId};
use softib_wire::PortState;
use softib_wire::smp::{Data, LinearForwardingBlock as Block};

use crate::model::Model;
use crate::question::Question;

const MAX_TRACES: usize = 32;
/// A route that no page has asked for in this time is not followed again.
const INTEREST: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Route {
    /// The port by which packets leave each node.
    pub exits: Vec<End>,
    pub fault: Option<String>,
}

#[derive(Default)]
pub struct Traces {
    traces: Vec<Trace>,
    last_id: u32,
}

struct Trace {
    id: u32,
    ends: [NodeId; 2],
    asked: Instant,
    /// While a trace is under way: the destination, and the exit ports so far.
    walk: Option<(End, Vec<End>)>,
    route: Option<Route>,
}

impl Traces {
    /// Asks for a route to be traced, and returns the last result. That is `None` until the first trace ends.
    pub fn ask(&mut self, ends: [NodeId; 2], now: Instant) -> Option<Route> {
        if let Some(trace) = self.traces.iter_mut().find(|trace| trace.ends == ends) {
            trace.asked = now;
            return trace.route.clone();
        }
        self.traces.sort_by_key(|trace| std::cmp::Reverse(trace.asked));
        self.traces.truncate(MAX_TRACES - 1);
        self.last_id = self.last_id.wrapping_add(1);
        self.traces.push(Trace { id: self.last_id, ends, asked: now, walk: None, route: None });
        None
    }

    /// Starts to trace each new route, or with `again`, every route.
    pub fn begin(&mut self, exchange: &mut Exchange<Question>, model: &Model, again: bool, now: Instant) {
        self.traces.retain(|trace| now - trace.asked < INTEREST);
        for trace in
            self.traces.iter_mut().filter(|trace| trace.walk.is_none() && (again || trace.route.is_none()))
        {
            let [from, to] = trace.ends.map(|node| {
                let rank = |&end: &End| {
                    (model.link_state(end) != Some(PortState::Active), model[end].peer.is_none())
                };
                model.ends(node).min_by_key(rank).unwrap_or(End { node, port: 0 })
            });
            trace.walk = Some((to, Vec::new()));
            match from == to {
                true => trace.finish(None),
                false => trace.leave(from, exchange, model),
            }
        }
    }

    /// `data` is `None` if the switch refused, or did not answer.
    pub fn handle_answer(
        &mut self,
        exchange: &mut Exchange<Question>,
        model: &Model,
        id: u32,
        switch: End,
        data: Option<&Data>,
    ) {
        let Some(trace) = self.traces.iter_mut().find(|trace| trace.id == id) else { return };
        let (lid, name) =
            (trace.walk.as_ref().and_then(|walk| model.lid(walk.0)), model.node(switch.node).name());
        match data.zip(lid).map(|(data, lid)| (data[usize::from(lid.0) % Block::LEN], lid)) {
            Some((port, _)) if (1..=model.node(switch.node).info.port_count).contains(&port) => {
                trace.leave(End { port, ..switch }, exchange, model)
            }
            Some((_, lid)) => trace.finish(Some(format!("{name} has no route to LID {lid}"))),
            None => trace.finish(Some(format!("{name} did not give its forwarding table"))),
        }
    }
}

impl Trace {
    fn leave(&mut self, exit: End, exchange: &mut Exchange<Question>, model: &Model) {
        let Some((to, exits)) = &mut self.walk else { return };
        let is_loop = exits.contains(&exit);
        exits.push(exit);
        let far = model[exit].peer.filter(|_| model.link_state(exit) == Some(PortState::Active));
        let fault = match (far, model.lid(*to)) {
            _ if is_loop => format!("the route goes round in a loop through {}", model.port_name(exit)),
            (None, _) => format!("{} is not Active", model.link_name(exit)),
            (Some(far), _) if far == *to => return self.finish(None),
            (_, None) => format!("{} has no LID", model.port_name(*to)),
            (Some(switch), Some(lid)) if model.node(switch.node).is_switch() => {
                return exchange.queue([Question::Routes {
                    trace: self.id,
                    switch,
                    block: lid.0 / Block::LEN as u16,
                }]);
            }
            (Some(far), _) => format!("the route ends at {}", model.port_name(far)),
        };
        self.finish(Some(fault));
    }

    fn finish(&mut self, fault: Option<String>) {
        self.route = self.walk.take().map(|(_, exits)| Route { exits, fault });
    }
}
