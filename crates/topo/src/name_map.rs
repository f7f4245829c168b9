//! The node name map of the InfiniBand diagnostics, which names nodes that have no useful description.
//!
//! ```text
//! 0x0002c90300000020 "rack 4 leaf"    # a comment
//! ```

use std::collections::HashMap;

use softib_wire::Guid;

use crate::text::{after, quoted};
use crate::{FileError, Input, Limits, MAX_DESCRIPTION_BYTES, Problem, Text, Topology};

/// Names by GUID.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NameMap(HashMap<Guid, String>);

impl NameMap {
    /// Also returns warnings. Of two names for one GUID the first counts, as in the diagnostics.
    pub fn read(input: Input) -> Result<(Self, Vec<String>), FileError> {
        let text = Text::read(input, Limits::SETTINGS)?;
        if let Some(line) = text.line_with_zero() {
            return Err(Problem::Binary.at(line));
        }
        let (mut names, mut titles, mut repeats) = (HashMap::new(), Vec::new(), Vec::new());
        for (number, line) in text.lines().filter(|(_, line)| !line.starts_with('#')) {
            match entry(line) {
                Some((_, name)) if name.len() > MAX_DESCRIPTION_BYTES => {
                    return Err(Problem::LongDescription.at(number));
                }
                Some((guid, name)) if names.entry(guid).or_insert_with(|| name.to_owned()) != name => {
                    repeats.push((number, guid));
                }
                Some(_) => {}
                None if !line.starts_with(|c: char| c.is_ascii_digit()) => titles.push((number, line)),
                None => return Err(Problem::NoMapEntry(quoted(line)).at(number)),
            }
        }
        if let Some(&(number, line)) = titles.first().filter(|_| names.is_empty()) {
            return Err(Problem::NoMapEntry(quoted(line)).at(number));
        }
        let more =
            |count: usize| if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
        let ignored = titles
            .first()
            .map(|(number, line)| format!("line {number}: ignored {}{}", quoted(line), more(titles.len())));
        let repeated = repeats.first().map(|(number, guid)| {
            format!("line {number}: {guid} keeps its first name{}", more(repeats.len()))
        });
        Ok((Self(names), ignored.into_iter().chain(repeated).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn name(&self, guid: Guid) -> Option<&str> {
        self.0.get(&guid).map(String::as_str)
    }

    /// Replaces the descriptions of the nodes that the map names, and counts them. Some files have only ports' GUIDs,
    /// so those serve too.
    pub fn apply(&self, topology: &mut Topology) -> usize {
        let named = topology.nodes().filter_map(|(id, node)| {
            let ports = node.ports.iter().filter(|port| port.link.is_some()).map(|port| port.guid);
            Some((id, [node.guid].into_iter().chain(ports).find_map(|guid| self.0.get(&guid))?))
        });
        let named: Vec<_> = named.collect();
        named.iter().for_each(|&(id, name)| topology.set_description(id, name.clone()));
        named.len()
    }
}

fn entry(line: &str) -> Option<(Guid, &str)> {
    let (guid, rest) = line.split_once([' ', '\t', ',', ';'])?;
    let guid = after("0x", guid).or(Some(guid).filter(|digits| digits.len() == 16))?;
    let rest = rest.trim_start();
    let name = match rest.strip_prefix(['"', '\u{201c}']) {
        Some(rest) => rest.split_once(['"', '\u{201d}'])?.0,
        None => rest.split('#').next()?,
    };
    Some((Guid(u64::from_str_radix(guid, 16).ok()?), Some(name.trim()).filter(|name| !name.is_empty())?))
}
