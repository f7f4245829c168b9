//! OpenSM's `root_guid_file`: the switches at the top of up/down routes, one GUID on each line.

use std::collections::BTreeMap;

use softib_topo::{NodeId, Topology};
use softib_wire::Guid;

use super::text::{self, FileError, Warning, integer, quoted};

/// The roots' GUIDs, each with its line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roots(pub(super) BTreeMap<Guid, usize>);

impl Roots {
    /// Words after a GUID, such as the switch's name, are ignored.
    pub fn read(bytes: &[u8]) -> Result<(Self, Vec<Warning>), FileError> {
        let (mut roots, mut warnings) = (BTreeMap::new(), Vec::new());
        for (line, content) in text::lines(&text::decode(bytes)?) {
            let mut words = content.split_whitespace();
            let Some(guid) = words.next().and_then(integer) else {
                let problem =
                    format!("{} is not a GUID; write one on each line, with its 0x", quoted(content));
                return Err(FileError::Line { line, problem });
            };
            if words.any(|word| word.starts_with("0x")) {
                warnings.push(Warning { line, text: "only the first GUID of a line is read".to_owned() });
            }
            roots.entry(Guid(guid)).or_insert(line);
        }
        if roots.is_empty() {
            let text = "no root is named, so the engine chooses its own".to_owned();
            warnings.push(Warning { line: 1, text });
        }
        Ok((Self(roots), warnings))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn among(&self, topology: &Topology) -> Vec<NodeId> {
        topology.switches().filter(|&id| self.0.contains_key(&topology.node(id).guid)).collect()
    }
}
