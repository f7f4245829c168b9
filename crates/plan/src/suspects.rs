//! The cables that findings are about, each once and the worst first, with what a person needs to find and replace it.

use std::collections::HashMap;
use std::io::{self, Write};

use serde::Serialize;
use softib_topo::health::Health;
use softib_topo::{End, Topology};

use crate::export::as_cell;
use crate::{Finding, Kind, Location, Severity};

/// A cable to look at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Suspect {
    /// That of its gravest finding, as is the advice.
    pub severity: Severity,
    pub kinds: Vec<Kind>,
    /// First the end that the gravest finding names first. A port with no link has no other.
    pub ends: Vec<SuspectEnd>,
    pub rate: Option<String>,
    pub messages: Vec<String>,
    pub advice: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SuspectEnd {
    #[serde(flatten)]
    pub place: Location,
    /// What the switch's case or the host calls the port.
    pub label: Option<String>,
    /// This and the next two are the module's.
    pub serial: Option<String>,
    pub part: Option<String>,
    pub vendor: Option<String>,
}

const END_COLUMNS: [&str; 7] = ["", "_port", "_guid", "_label", "_serial", "_part", "_vendor"];

/// `findings` must be ranked.
pub(crate) fn list(topology: &Topology, health: &Health, findings: &[Finding]) -> Vec<Suspect> {
    let nodes: HashMap<_, _> = topology.nodes().map(|(id, node)| (node.guid.to_string(), id)).collect();
    let find = |place: &Location| {
        let end = End { node: *nodes.get(&place.guid)?, port: place.port? };
        (end.port <= topology.node(end.node).port_count()).then_some(end)
    };
    let link = |place: &Location| topology.port(find(place)?).link;
    let describe = |place: Location| {
        let port = find(&place).and_then(|end| health.port(topology, end));
        let module = port.and_then(|port| port.module.as_deref().cloned()).unwrap_or_default();
        let label = port.and_then(|port| port.label.clone());
        SuspectEnd { place, label, serial: module.serial, part: module.part, vendor: module.vendor }
    };

    let (mut suspects, mut positions) = (Vec::<Suspect>::new(), HashMap::new());
    for finding in findings.iter().filter(|finding| blames_cable(finding)) {
        let ports = Vec::from_iter(finding.places.iter().filter(|place| place.port.is_some()));
        // A cable that a plan has and the fabric lacks is known only by the finding's places.
        let cabled = ports
            .iter()
            .find_map(|&place| Some((place, link(place)?)))
            .filter(|_| finding.kind != Kind::MissingCable);
        let ends = match cabled {
            Some((place, link)) => vec![place.clone(), Location::of(topology, link.peer)],
            None => ports.into_iter().take(2).cloned().collect(),
        };
        let mut key = Vec::from_iter(ends.iter().map(|place| (place.guid.clone(), place.port)));
        key.sort();
        if key.is_empty() {
            continue;
        }
        let position = *positions.entry(key).or_insert_with(|| {
            suspects.push(Suspect {
                severity: finding.severity,
                kinds: Vec::new(),
                ends: ends.into_iter().map(describe).collect(),
                rate: cabled.map(|(_, link)| link.rate.to_string()),
                messages: Vec::new(),
                advice: finding.advice,
            });
            suspects.len() - 1
        });
        let Suspect { kinds, messages, .. } = &mut suspects[position];
        kinds.extend(Some(finding.kind).filter(|kind| !kinds.contains(kind)));
        messages.push(finding.message.clone());
    }
    suspects
}

/// Faults of addresses, routes and design name ports too, but their cables are sound.
fn blames_cable(finding: &Finding) -> bool {
    use Kind::*;
    match finding.kind {
        _ if finding.accepted => false,
        PortErrors | BitErrors | Optics => true,
        DuplicateGuid | DuplicateLid | NoLid | LostPairs | Unreachable | CreditLoop | UnevenLoad
        | MissingLeaf | SinglePointOfFailure => false,
        _ => finding.severity != Severity::Note,
    }
}

/// Writes the cables as CSV.
pub fn write_suspects(suspects: &[Suspect], out: &mut dyn Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let of_ends =
        ["from", "to"].into_iter().flat_map(|end| END_COLUMNS.map(|column| format!("{end}{column}")));
    csv.write_record(of_ends.chain(["rate", "severity", "kinds", "findings", "advice"].map(str::to_owned)))?;
    for suspect in suspects {
        let of_end = |index| match suspect.ends.get(index).cloned() {
            Some(SuspectEnd { place, label, serial, part, vendor }) => {
                let (node, port) = (place.node.trim().to_owned(), place.port.map(|port| port.to_string()));
                [Some(node), port, Some(place.guid), label, serial, part, vendor]
            }
            None => [const { None }; END_COLUMNS.len()],
        };
        let rest = [
            suspect.rate.clone(),
            Some(suspect.severity.to_string()),
            Some(Vec::from_iter(suspect.kinds.iter().map(Kind::to_string)).join(" ")),
            Some(suspect.messages.join(". ")),
            suspect.advice.map(str::to_owned),
        ];
        let cells = [0, 1].into_iter().flat_map(of_end).chain(rest);
        csv.write_record(cells.map(|cell| as_cell(&cell.unwrap_or_default())))?;
    }
    out.write_all(&csv.into_inner().map_err(io::Error::other)?)
}
