//! Findings that the operator knows of: an earlier report, as JSON or as text, or lines of `KIND [NODE[:PORT]]`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use serde::de::value::StrDeserializer;
use softib_topo::{Hosts, NameError, Names, Target, Topology, quoted};

use super::{Finding, Kind, Location, Severity};

/// A file of known findings.
#[derive(Debug, Default)]
pub struct Accepted {
    /// From JSON: the findings that are known at each set of places.
    reported: BTreeMap<(Kind, Places), Vec<SavedFinding>>,
    /// Whole messages, each with its line.
    messages: HashMap<String, usize>,
    /// A line, a kind, and the name of a place, which is empty for any place.
    rules: Vec<(usize, Kind, String)>,
}

type Places = BTreeSet<(String, Option<u8>)>;

#[derive(Debug, thiserror::Error)]
pub enum AcceptError {
    #[error("it is not what `softib check --json` prints: {0}")]
    Json(String),
    #[error("line {line}: {} is no kind of finding; write one such as slow_link, and after it a node or NODE:PORT", quoted(.word))]
    Kind { line: usize, word: String },
    #[error("line {line}: {error}")]
    Place { line: usize, error: NameError },
}

#[derive(Deserialize)]
struct Saved {
    findings: Vec<SavedFinding>,
}

#[derive(Debug, Deserialize)]
struct SavedFinding {
    severity: Severity,
    kind: Kind,
    places: Vec<Location>,
    /// Earlier versions wrote none.
    weight: Option<u64>,
    #[serde(default)]
    measures: BTreeMap<String, u64>,
}

impl SavedFinding {
    /// Whether a finding at the same places has nothing new, and nothing that is worse.
    fn covers(&self, finding: &Finding) -> bool {
        let is_known = |(name, value)| self.measures.get(name).is_some_and(|known| value <= known);
        finding.severity >= self.severity
            && self.weight.is_none_or(|weight| finding.weight <= weight)
            && finding.measures.iter().all(is_known)
    }
}

impl Accepted {
    /// Reads a file's lines, each with its number.
    pub fn read<'a>(lines: impl Iterator<Item = (usize, &'a str)> + Clone) -> Result<Self, AcceptError> {
        let mut accepted = Self::default();
        let mut from_brace =
            lines.clone().map(|(_, line)| line).skip_while(|line| !line.starts_with('{')).peekable();
        if from_brace.peek().is_some() {
            let json = Vec::from_iter(from_brace).join("\n");
            let saved = Saved::deserialize(&mut serde_json::Deserializer::from_str(&json));
            let saved = saved.map_err(|error| AcceptError::Json(quoted(&error.to_string())))?;
            for finding in saved.findings {
                accepted.reported.entry((finding.kind, key(&finding.places))).or_default().push(finding);
            }
            return Ok(accepted);
        }

        let is_report = lines
            .clone()
            .any(|(_, line)| line.starts_with("effective bisection bandwidth") || is_heading(line));
        for (number, line) in lines.filter(|(_, line)| !line.starts_with('#')) {
            let (word, place) = line.split_once([' ', '\t', ',', ';']).unwrap_or((line, ""));
            match kind(word.trim_matches(['"', ':'])).filter(|_| !is_report) {
                Some(kind) => {
                    let place =
                        place.split(" #").next().filter(|it| !it.starts_with('#')).unwrap_or_default();
                    accepted.rules.push((
                        number,
                        kind,
                        place.trim_matches([' ', '\t', ',', ';', '"']).to_owned(),
                    ));
                }
                // No message is this short.
                None if !is_report && line.split_whitespace().count() < 4 => {
                    return Err(AcceptError::Kind { line: number, word: word.to_owned() });
                }
                // Most lines of a report are not findings, so none of them is expected to match.
                None => _ = accepted.messages.insert(line.to_owned(), if is_report { 0 } else { number }),
            }
        }
        Ok(accepted)
    }

    /// Marks the findings that are known. Returns the lines that matched none.
    pub(crate) fn mark(
        &self,
        topology: &Topology,
        findings: &mut [Finding],
    ) -> Result<Vec<usize>, AcceptError> {
        let mut unused: BTreeSet<_> = self.messages.values().copied().filter(|&line| line > 0).collect();
        for finding in &mut *findings {
            let known = self.reported.get(&(finding.kind, key(&finding.places)));
            let is_no_worse = known.into_iter().flatten().any(|known| known.covers(finding));
            let line = self.messages.get(&finding.message).inspect(|line| _ = unused.remove(line));
            finding.accepted = is_no_worse || line.is_some();
        }

        let (names, hosts) = (Names::of(topology), Hosts::of(topology));
        let guid = |node| topology.node(node).guid.to_string();
        for &(line, kind, ref name) in &self.rules {
            let wanted = match (!name.is_empty()).then(|| names.find_among(name, &hosts)) {
                None => None,
                Some(Ok(Target::Port(end))) => Some((vec![guid(end.node)], Some(end.port))),
                Some(Ok(Target::Nodes(nodes))) => Some((nodes.into_iter().map(guid).collect(), None)),
                // A finding may be about a node that is gone.
                Some(Err(NameError::Unknown { .. })) => Some((Vec::new(), None)),
                Some(Err(error)) => return Err(AcceptError::Place { line, error }),
            };
            let is_there =
                |place: &Location, (guids, port): &(Vec<String>, Option<u8>)| match guids.is_empty() {
                    true => is_named(place, name),
                    false => guids.contains(&place.guid) && port.is_none_or(|port| place.port == Some(port)),
                };
            unused.insert(line);
            for finding in findings.iter_mut().filter(|finding| finding.kind == kind) {
                if wanted
                    .as_ref()
                    .is_none_or(|wanted| finding.places.iter().any(|place| is_there(place, wanted)))
                {
                    finding.accepted = true;
                    unused.remove(&line);
                }
            }
        }
        Ok(Vec::from_iter(unused))
    }
}

fn key(places: &[Location]) -> Places {
    places.iter().map(|place| (place.guid.clone(), place.port)).collect()
}

fn kind(name: &str) -> Option<Kind> {
    let name = name.to_ascii_lowercase().replace(['-', ' '], "_");
    Kind::deserialize(StrDeserializer::<serde::de::value::Error>::new(&name)).ok()
}

/// Whether a line is like `warning: slow link (2)`.
fn is_heading(line: &str) -> bool {
    line.split_once(": ").and_then(|(_, rest)| kind(rest.split_once(" (")?.0)).is_some()
}

/// Whether a name is a place's GUID, its description, or the host in that.
fn is_named(place: &Location, name: &str) -> bool {
    let own = [&place.guid[..], place.node.trim()].into_iter().chain(place.node.split_whitespace().next());
    own.into_iter().any(|own| own.eq_ignore_ascii_case(name))
}
