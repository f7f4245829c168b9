//! Routes that a page has asked for, followed through the switches' own tables.

use std::time::{Duration, Instant};

use softib_sm::Exchange;
use softib_topo::{End, router_rank};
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
    ends: [End; 2],
    asked: Instant,
    walk: Option<Walk>,
    route: Option<Route>,
}

/// A trace that is under way.
struct Walk {
    /// Where the present leg ends.
    to: End,
    /// The first and last port of each later leg, beginning with the last leg.
    later: Vec<[End; 2]>,
    exits: Vec<End>,
}

impl Traces {
    /// Asks for a route to be traced, and returns the last result. That is `None` until the first trace ends.
    pub fn ask(&mut self, ends: [End; 2], now: Instant) -> Option<Route> {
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
            let [from, to] = trace.ends;
            let is_beyond =
                model.vantage(from).zip(model.vantage(to)).is_some_and(|(own, other)| own != other);
            let router = is_beyond.then(|| router_between(model, from, to)).flatten();
            let later = Vec::from_iter(router.map(|[_, exit]| [exit, to]));
            trace.walk = Some(Walk { to: router.map_or(to, |[entry, _]| entry), later, exits: Vec::new() });
            match router {
                _ if from == to => trace.finish(None),
                None if is_beyond => {
                    trace.finish(Some("no one router has Active ports in both subnets".to_owned()))
                }
                _ => trace.leave(from, exchange, model),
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
        let (lid, name) = (trace.walk.as_ref().and_then(|walk| model.lid(walk.to)), model.name(switch.node));
        match data.zip(lid).map(|(data, lid)| (data[usize::from(lid.0) % Block::LEN], lid)) {
            Some((port, _)) if (1..=model.node(switch.node).info.port_count).contains(&port) => {
                trace.leave(End { port, ..switch }, exchange, model)
            }
            Some((_, lid)) => trace.finish(Some(format!("{name} has no route to LID {lid}"))),
            None => trace.finish(Some(format!("{name} did not give its forwarding table"))),
        }
    }
}

/// The input and output of the router that softib's administrator prefers, of those that join two ports' subnets.
fn router_between(model: &Model, from: End, to: End) -> Option<[End; 2]> {
    // A port's own GUID is known only from the NodeInfo that came in by it.
    let guids = [from, to].map(|end| model.node(end.node).info.port_guid);
    let side = |router, far| {
        let is_active = |&end: &End| model.link_state(end) == Some(PortState::Active);
        model.ends(router).filter(is_active).find(|&end| model.vantage(end) == model.vantage(far))
    };
    let routers = model.nodes().filter(|(_, node)| node.is_router());
    let ways = routers.filter_map(|(id, node)| {
        Some((router_rank(guids, node.info.guid), [side(id, from)?, side(id, to)?]))
    });
    ways.min().map(|(_, ends)| ends)
}

impl Trace {
    fn leave(&mut self, exit: End, exchange: &mut Exchange<Question>, model: &Model) {
        let Some(Walk { to, later, exits }) = &mut self.walk else { return };
        let is_loop = exits.contains(&exit);
        exits.push(exit);
        let far = model[exit].peer.filter(|_| model.link_state(exit) == Some(PortState::Active));
        let fault = match (far, model.lid(*to)) {
            _ if is_loop => format!("the route goes round in a loop through {}", model.port_name(exit)),
            (None, _) => format!("{} is not Active", model.link_name(exit)),
            (Some(far), _) if far == *to => {
                let Some([exit, next]) = later.pop() else { return self.finish(None) };
                *to = next;
                return self.leave(exit, exchange, model);
            }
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
        self.route = self.walk.take().map(|Walk { exits, .. }| Route { exits, fault });
    }
}
