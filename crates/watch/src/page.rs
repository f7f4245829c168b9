//! What each address of the server gives: the page's files, the JSON that it reads, and the metrics.

use std::borrow::Cow;
use std::time::Instant;

use serde_json::{Value, json};
use softib_topo::{End, NodeId};
use softib_wire::PortState;

use crate::counters::ERRORS;
use crate::health::{self, Kind};
use crate::model::Model;
use crate::{Monitor, metrics};

const FINDINGS_LISTED: usize = 200;
const EVENTS_LISTED: usize = 100;
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("/main.js", SCRIPT, include_str!("../page/main.js")),
    ("/layout.js", SCRIPT, include_str!("../page/layout.js")),
    ("/picture.js", SCRIPT, include_str!("../page/picture.js")),
    ("/panel.js", SCRIPT, include_str!("../page/panel.js")),
    ("/search.js", SCRIPT, include_str!("../page/search.js")),
];

/// The URL paths whose answers grow with the fabric. Asking for one changes nothing, so clients can share an answer.
pub const COSTLY_PATHS: [&str; 3] = ["/metrics", "/topology", "/state"];

/// The body of an HTTP response, and its media type.
pub struct Answer {
    pub media_type: &'static str,
    pub body: Cow<'static, str>,
}

/// The answer for a URL path, or `None` if there is nothing at that path.
pub fn answer(monitor: &mut Monitor, path: &str, now: Instant) -> Option<Answer> {
    if let Some(&(_, media_type, body)) = FILES.iter().find(|file| file.0 == path) {
        return Some(Answer { media_type, body: body.into() });
    }
    let count = monitor.model.nodes.len();
    let node = |number: &str| number.parse().ok().map(NodeId).filter(|node| node.index() < count);
    let body = match path.split('/').collect::<Vec<_>>()[..] {
        ["", "metrics"] => {
            let media_type = "text/plain; version=0.0.4; charset=utf-8";
            return Some(Answer { media_type, body: metrics::render(monitor, now).into() });
        }
        ["", "topology"] => monitor.picture.json.clone(),
        ["", "state"] => state(monitor, now).to_string(),
        ["", "node", number] => details(monitor, node(number)?).to_string(),
        ["", "path", from, to] => route(monitor, [node(from)?, node(to)?], now).to_string(),
        _ => return None,
    };
    Some(Answer { media_type: "application/json", body: body.into() })
}

fn state(monitor: &Monitor, now: Instant) -> Value {
    let Monitor { model, picture, .. } = monitor;
    let findings = health::findings(model, now);
    let cable_of = |node, port: Option<u8>| picture.cable_at(model, End { node, port: port? });
    let letter = |&end: &End| match model.link_state(end) {
        None => '?',
        Some(PortState::Down) => 'd',
        Some(PortState::Active) => 'a',
        Some(_) => 'w',
    };
    let mut cables: Vec<_> = picture.cables.iter().map(letter).collect();
    let warnings = findings
        .iter()
        .filter(|finding| matches!(finding.kind, Kind::Flapping | Kind::Errors | Kind::Degraded));
    for cable in warnings.filter_map(|finding| cable_of(finding.node, finding.port)) {
        cables[cable] = if cables[cable] == 'a' { 'w' } else { cables[cable] };
    }
    // Loads up to twice that of our own MADs are hidden, or the links nearest to us would always look busy.
    let quiet = 2.0 * monitor.own_load();
    let loads = picture.cables.iter().enumerate().filter_map(|(cable, &end)| {
        let [out, back] = load(model, end);
        (out.max(back) > quiet).then(|| json!([cable, out.round(), back.round()]))
    });
    let listed = findings.iter().take(FINDINGS_LISTED).map(|finding| {
        json!({ "kind": finding.kind.name(), "text": finding.text, "node": finding.node.0, "port": finding.port })
    });
    let events = model
        .events
        .iter()
        .rev()
        .take(EVENTS_LISTED)
        .map(|(time, text)| json!({ "age": (now - *time).as_secs_f64(), "text": text }));
    let lost = model.nodes().filter(|(_, node)| node.is_reached == Some(false)).map(|(id, _)| id.0);
    json!({
        "version": picture.version,
        "cables": String::from_iter(cables),
        "loads": Value::from_iter(loads),
        "lost": Value::from_iter(lost),
        "findings": Value::from_iter(listed),
        "findingCount": findings.len(),
        "events": Value::from_iter(events),
        "age": monitor.sweeps.ended.map(|ended| (now - ended).as_secs_f64()),
        "interval": monitor.interval.as_secs_f64(),
    })
}

/// Bytes a second, out of this end and into it, by whichever end has counted more.
fn load(model: &Model, end: End) -> [f64; 2] {
    let ([out, back], far) =
        (model[end].history.load, model[end].peer.map_or([0.0; 2], |peer| model[peer].history.load));
    if model.link_state(end) == Some(PortState::Active) {
        [out.max(far[1]), back.max(far[0])]
    } else {
        [0.0; 2]
    }
}

fn details(monitor: &Monitor, id: NodeId) -> Value {
    let model = &monitor.model;
    let ports = model.ends(id).filter(|&end| model[end].is_cabled()).map(|end| {
        let counters = model[end].history.counters().map(|counters| {
            let volume = [
                ("bytes_out", counters.xmit_words.saturating_mul(4)),
                ("bytes_in", counters.rcv_words.saturating_mul(4)),
                ("link_downed", counters.link_downed),
            ];
            let errors =
                ERRORS.iter().map(|error| (error.name, (error.read)(counters))).filter(|error| error.1 != 0);
            Value::from_iter(volume.into_iter().chain(errors).map(|pair| json!(pair)))
        });
        let state = model.link_state(end);
        json!({
            "port": end.port,
            "state": state.map_or("Unknown".to_owned(), |state| format!("{state:?}")),
            "rate": model.rate(end).filter(|_| state > Some(PortState::Down)).map(|rate| rate.to_string()),
            "lid": model.lid(end).map(|lid| lid.0),
            "peer": model[end].peer.map(|peer| [peer.node.0, peer.port.into()]),
            "load": load(model, end).map(f64::round),
            "counters": counters,
        })
    });
    json!({ "ports": Value::from_iter(ports) })
}

/// The route between two hosts, as JSON. It is null until the route has been traced once.
fn route(monitor: &mut Monitor, ends: [NodeId; 2], now: Instant) -> Value {
    let Monitor { model, picture, traces, .. } = monitor;
    if ends.iter().any(|&node| model.node(node).is_switch()) {
        return json!({ "cables": [], "exits": [], "fault": "a path is between two hosts" });
    }
    traces.ask(ends, now).map_or(Value::Null, |route| {
        json!({
            "cables": Value::from_iter(route.exits.iter().filter_map(|&end| picture.cable_at(model, end))),
            "exits": Value::from_iter(route.exits.iter().map(|end| [end.node.0, end.port.into()])),
            "fault": route.fault,
        })
    })
}
