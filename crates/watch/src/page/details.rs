//! `/node/GUID`: the ports of a switch, or of all of a host's adapters, with what both ends of each link have counted.

use std::time::Instant;

use serde_json::{Value, json};
use softib_topo::End;
use softib_wire::{Guid, PortState};

use super::{load, reference};
use crate::counters::ERRORS;
use crate::history::Sample;
use crate::model::Model;

/// Null if no such node has been seen.
pub fn of(model: &Model, guid: Guid, now: Instant) -> Value {
    let Some(&id) = model.by_guid.get(&guid) else { return Value::Null };
    let host = model.cabling.device(id).map(|(host, _)| host);
    let nodes = host.map_or(vec![id], |host| host.devices.iter().map(|device| device.node).collect());
    let ends = nodes.into_iter().flat_map(|node| model.ends(node)).filter(|&end| model[end].is_cabled());
    let ports = ends.map(|end| {
        let state = model.link_state(end);
        json!({
            "near": side(model, end, now),
            "far": model[end].peer.map(|peer| side(model, peer, now)),
            "device": model.cabling.device(end.node).map(|(_, device)| &device.name),
            "state": state.map_or("Unknown".to_owned(), |state| format!("{state:?}")),
            "rate": model.rate(end).filter(|_| state > Some(PortState::Down)).map(|rate| rate.to_string()),
            "load": load(model, end).map(f64::round),
        })
    });
    json!({
        "name": model.name(id),
        "host": host.map(|host| &host.name),
        "isLost": model.node(id).is_reached == Some(false),
        "ports": Value::from_iter(ports),
    })
}

/// One end of a link.
fn side(model: &Model, end: End, now: Instant) -> Value {
    let history = &model[end].history;
    let counters = history.counters().map(|counters| {
        let volume = [
            ("bytes_out", counters.xmit_words.saturating_mul(4)),
            ("bytes_in", counters.rcv_words.saturating_mul(4)),
            ("link_downed", counters.link_downed),
        ];
        let errors =
            ERRORS.iter().map(|error| (error.name, (error.read)(counters))).filter(|error| error.1 != 0);
        Value::from_iter(volume.into_iter().chain(errors).map(|pair| json!(pair)))
    });
    let samples = history.samples.iter().map(|&Sample { seconds, bytes: [out, back], errors, drops }| {
        let milliseconds = 1000.0 * seconds;
        json!([milliseconds, out, back, errors, drops].map(|value| value.round() as u64))
    });
    let mut side = reference(model, end);
    side["lid"] = model.lid(end).map(|lid| lid.0).into();
    side["counters"] = counters.into();
    side["samples"] = samples.collect();
    side["age"] = history.last.as_ref().map(|last| (now - last.0).as_secs_f64()).into();
    side
}
