//! `/path/FROM,TO`: the route between two hosts, which are named and chosen as for `softib path`.

use std::time::Instant;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use softib_topo::{End, Names};
use softib_wire::PortState;

use super::reference;
use crate::Monitor;
use crate::model::Model;

/// Null until the route has been traced once, and a string if a name will not do.
pub fn between(monitor: &mut Monitor, (from, to): (&str, &str), now: Instant) -> Value {
    let Monitor { model, picture, traces, .. } = monitor;
    let names = Names::of(&model.cabling.topology);
    let [from, to] = match [from, to].map(|name| port_named(model, &names, name)) {
        [Ok(from), Ok(to)] => [from, to],
        [Err(why), _] | [_, Err(why)] => return why.into(),
    };
    traces.ask([from, to], now).map_or(Value::Null, |route| {
        // The manager removes the routes to a port that is down, so their lack is not the cause.
        let is_active = |end| model.link_state(end) == Some(PortState::Active);
        let fault = match route.fault {
            Some(_) if is_active(from) && !is_active(to) => {
                Some(format!("{} is not Active", model.link_name(to)))
            }
            fault => fault,
        };
        json!({
            "version": picture.version,
            "cables": Value::from_iter(route.exits.iter().filter_map(|&end| picture.cable_at(model, end))),
            "exits": Value::from_iter(route.exits.iter().map(|&end| reference(model, end))),
            "to": reference(model, to),
            "fault": fault,
        })
    })
}

/// Of a host's ports, the first that is Active, or else the first that has a cable.
fn port_named(model: &Model, names: &Names<'_>, encoded: &str) -> Result<End, String> {
    let name = percent_decode_str(encoded).decode_utf8_lossy();
    let target = names.find_among(&name, &model.cabling.hosts).map_err(|error| error.to_string())?;
    let rank = |&end: &End| (model.link_state(end) != Some(PortState::Active), model[end].peer.is_none());
    match target.ends(&model.cabling.topology).into_iter().min_by_key(rank) {
        Some(end) if model.node(end.node).is_switch() => {
            Err(format!("{} is a switch; name two hosts", model.name(end.node)))
        }
        end => end.ok_or_else(|| "it has no port".to_owned()),
    }
}
