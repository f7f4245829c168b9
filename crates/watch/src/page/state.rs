//! `/state`: what changes from one round to the next.

use std::time::Instant;

use serde_json::{Value, json};
use softib_topo::End;
use softib_wire::PortState;

use super::{load, reference};
use crate::Monitor;
use crate::causes::{self, Fault};
use crate::health::{self, Finding, Kind};
use crate::model::Event;

const FAULTS_LISTED: usize = 200;
/// For all faults together.
const EFFECTS_LISTED: usize = 1000;
const EVENTS_LISTED: usize = 100;

pub fn of(monitor: &Monitor, now: Instant) -> Value {
    let Monitor { model, picture, .. } = monitor;
    let findings = health::findings(model, now);
    let cables = letters(monitor, &findings);
    // Loads up to twice that of our own MADs are hidden, or the links nearest to us would always look busy.
    let quiet = 2.0 * monitor.own_load();
    let loads = picture.cables.iter().enumerate().filter_map(|(cable, &end)| {
        let [out, back] = load(model, end);
        (out.max(back) > quiet).then(|| json!([cable, out.round(), back.round()]))
    });
    let line = |Finding { kind, place, text }: &Finding| json!({ "kind": kind.name(), "text": text, "place": reference(model, *place) });
    let (faults, mut room) = (causes::faults(model, findings), EFFECTS_LISTED);
    let listed = faults.iter().take(FAULTS_LISTED).map(|Fault { cause, effects }| {
        let (mut fault, shown) = (line(cause), effects.len().min(room));
        room -= shown;
        fault["effects"] = effects[..shown].iter().map(line).collect();
        fault["effectCount"] = effects.len().into();
        fault
    });
    let events = model.events.iter().rev().take(EVENTS_LISTED).map(|Event { time, place, text }| {
        json!({ "age": (now - *time).as_secs_f64(), "text": text, "place": reference(model, *place) })
    });
    let lost = model.nodes().filter(|(_, node)| node.is_reached == Some(false)).map(|(id, _)| id.0);
    json!({
        "version": picture.version,
        "cables": cables,
        "loads": Value::from_iter(loads),
        "lost": Value::from_iter(lost),
        "findings": Value::from_iter(listed),
        "findingCount": faults.len(),
        "events": Value::from_iter(events),
        "age": monitor.sweeps.ended.map(|ended| (now - ended).as_secs_f64()),
        "interval": monitor.interval.as_secs_f64(),
    })
}

/// A letter for each cable of the picture: active, warning, down, or `?` if neither end can be reached.
fn letters(Monitor { model, picture, .. }: &Monitor, findings: &[Finding]) -> String {
    let letter = |&end: &End| match model.link_state(end) {
        None => '?',
        Some(PortState::Down) => 'd',
        Some(PortState::Active) => 'a',
        Some(_) => 'w',
    };
    let mut letters: Vec<_> = picture.cables.iter().map(letter).collect();
    let warnings = findings
        .iter()
        .filter(|finding| matches!(finding.kind, Kind::Flapping | Kind::Errors | Kind::Degraded));
    for cable in warnings.filter_map(|finding| picture.cable_at(model, finding.place.end()?)) {
        letters[cable] = if letters[cable] == 'a' { 'w' } else { letters[cable] };
    }
    String::from_iter(letters)
}
