//! A file's lines, gathered into one record for each node.

use std::collections::{BTreeMap, HashMap};

use softib_wire::Guid;

use super::line::{self, Attribute, Cable, Header, Id, Line, Role};
use super::rate::Masks;
use super::text::{Text, cut_in};
use super::warnings::{Kind, Warnings};
use super::{FileError, Problem};
use crate::graph::{MAX_DESCRIPTION_BYTES, MAX_LIDS, MAX_PORTS};
use crate::text::quoted;

/// The most nodes that may repeat another's GUID. A file with more is taken to hold one scan many times.
const MAX_TWINS: usize = 32;

/// The values of the `key=value` lines above a node.
#[derive(Clone, Copy, Default)]
pub(super) struct Attributes {
    pub vendor_id: u32,
    pub device_id: u16,
    pub system_guid: Option<Guid>,
    pub node_guid: Option<Guid>,
}

pub(super) struct Record<'a> {
    pub line: usize,
    pub header: Header<'a>,
    pub attributes: Attributes,
    /// Each cable with its line number. No port appears twice.
    pub cables: Vec<(usize, Cable<'a>)>,
    /// Whether the record was made up from other lines that name the node. It then need not list its own cables.
    pub restored: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Guid(Guid),
    Name(&'a str),
}

#[derive(Default)]
pub(super) struct Records<'a> {
    pub nodes: Vec<Record<'a>>,
    /// The node from which the scan began, and the GUID of its port.
    pub origin: Option<(Guid, Option<Guid>)>,
    /// The last line that is not blank.
    pub last_line: usize,
    /// Whether the last line lacks its newline.
    pub unterminated: bool,
    index: HashMap<Key<'a>, usize>,
    /// For a GUID that several records share: the position of the first record, and those of the later ones.
    twins: BTreeMap<usize, Vec<usize>>,
    size: Size,
}

/// Counts nodes and their ports, up to the limits.
#[derive(Default)]
pub(super) struct Size {
    nodes: usize,
    ports: usize,
}

/// What carries over from one line to the next.
#[derive(Default)]
struct State {
    /// Attributes that await their node.
    pending: Option<Attributes>,
    /// The position of the record that a cable would belong to.
    record: Option<usize>,
    default_masks: Masks,
}

impl<'a> Records<'a> {
    pub fn read(text: &'a Text, warnings: &mut Warnings) -> Result<Self, FileError> {
        let (first_line, first) = text.lines().next().ok_or(Problem::Empty)?;
        check_size(text)?;
        let (mut records, mut state) =
            (Self { unterminated: text.unterminated, ..Self::default() }, State::default());
        for (number, line) in text.lines() {
            records.last_line = number;
            let outcome =
                match Line::parse(line).map_err(|expected| text.malformed(number, line, expected))? {
                    Line::Foreign if text.may_be_cut(line) && line::is_fragment(line) => Err(cut_in(line)),
                    parsed => records.take(parsed, number, line, &mut state, warnings),
                };
            outcome.map_err(|problem| problem.at(number))?;
        }

        if state.pending.is_some() {
            let cause = "its last record has no `Switch` or `Ca` line".to_owned();
            return Err(Problem::CutShort(cause).at(records.last_line));
        } else if records.nodes.is_empty() {
            return Err(Problem::NoNodes(quoted(first)).at(first_line));
        }
        records.check_twins()?;
        Ok(records)
    }

    /// Two nodes may really share a GUID, but they cannot share a cable.
    fn check_twins(&self) -> Result<(), FileError> {
        let ends = |cable: &Cable<'a>| (cable.near.port, Key::of(cable.peer), cable.far.port);
        for (&first, twins) in &self.twins {
            for twin in twins.iter().map(|&twin| &self.nodes[twin]) {
                let first = &self.nodes[first];
                let is_shared = |(_, cable): &(usize, Cable<'a>)| {
                    first.cable(cable.near.port).is_some_and(|(_, other)| ends(other) == ends(cable))
                };
                if first.cables.is_empty() || twin.cables.is_empty() || twin.cables.iter().any(is_shared) {
                    return Err(Problem::DefinedTwice { node: twin.name(), first: first.line }.at(twin.line));
                }
            }
        }
        Ok(())
    }

    /// The position of the record at the far end of a record's cable. Of nodes that share a GUID, it
    /// is the one that lists the cable too.
    pub fn peer(&self, near: &Record<'a>, cable: &Cable<'a>) -> Option<usize> {
        let first = self.find(cable.peer)?;
        let leads_back = |&twin: &usize| {
            self.nodes[twin].cable(cable.far.port).is_some_and(|(_, back)| {
                back.far.port == cable.near.port && Key::of(back.peer) == Key::of(near.header.id)
            })
        };
        Some(self.twins.get(&first).into_iter().flatten().copied().find(leads_back).unwrap_or(first))
    }

    /// The position of the record that an id refers to.
    pub fn find(&self, id: Id<'a>) -> Option<usize> {
        self.index.get(&Key::of(id)).copied()
    }

    pub fn add(&mut self, record: Record<'a>) -> Result<(), Problem> {
        let id = record.header.id;
        let first = *self.index.entry(Key::of(id)).or_insert(self.nodes.len());
        if first < self.nodes.len() {
            let twins = self.twins.entry(first).or_default();
            twins.push(self.nodes.len());
            if id.scanned.is_none() || twins.len() > MAX_TWINS {
                return Err(Problem::DefinedTwice { node: quoted(id.text), first: self.nodes[first].line });
            }
        }
        check_description(record.header.description.unwrap_or(id.text))?;
        self.size.add(record.header.ports)?;
        self.nodes.push(record);
        Ok(())
    }

    fn take(
        &mut self,
        line: Line<'a>,
        number: usize,
        text: &str,
        state: &mut State,
        warnings: &mut Warnings,
    ) -> Result<(), Problem> {
        match line {
            Line::Nothing => {}
            Line::Origin(node, port) => self.origin = Some((node, port)),
            Line::Attribute(attribute, value) => {
                state.record = None;
                let pending = state.pending.get_or_insert_default();
                let guid = (value != 0).then_some(Guid(value));
                match attribute {
                    Attribute::Vendor => pending.vendor_id = value as u32,
                    Attribute::Device => pending.device_id = value as u16,
                    Attribute::SystemGuid => pending.system_guid = guid,
                    Attribute::NodeGuid => pending.node_guid = guid,
                }
            }
            Line::DefaultMask(name, value) => {
                let malformed = |expected| Problem::Malformed { expected, text: quoted(text) };
                state.default_masks.set(name, value).map_err(malformed)?;
            }
            Line::Header(header) => {
                let attributes = state.pending.take().unwrap_or_default();
                if header.id.is_blanked() && attributes.node_guid.is_none() {
                    let text = || {
                        format!("the GUID of {} is blanked out, so it is given one", quoted(header.id.text))
                    };
                    warnings.add(Kind::NoGuid, number, text);
                }
                // The scan of each subnet lists a router again, with the cables that it has there.
                let is_same_router = |&first: &usize| {
                    let first = &self.nodes[first].header;
                    [first.role, header.role] == [Role::Router; 2] && first.ports == header.ports
                };
                state.record = self.find(header.id).filter(is_same_router);
                if state.record.is_none() {
                    state.record = Some(self.nodes.len());
                    self.add(Record {
                        line: number,
                        header,
                        attributes,
                        cables: Vec::new(),
                        restored: false,
                    })?;
                }
            }
            Line::Cable(mut cable) => {
                let record = &mut self.nodes[state.record.ok_or(Problem::CableWithoutNode)?];
                let width =
                    [cable.masks.width, state.default_masks.width].into_iter().find(|&mask| mask != 0);
                if width == Some(Masks::AMBIGUOUS_WIDTH) && !cable.rate.has_width() {
                    let text =
                        "a width of 4 is read as 4x, though ibsim runs it as 8x; write 2 for 4x, or 6 for 8x";
                    warnings.add(Kind::AmbiguousWidth, number, || text);
                }
                cable.rate = cable.rate.or(cable.masks.best()).or(state.default_masks.best());
                record.add_cable(number, cable)?;
            }
            Line::IbsimFeature(feature) => return Err(Problem::IbsimFeature(feature)),
            Line::Foreign => {
                // This may be a damaged `Switch` line, whose cables must not go to the node above.
                state.record.take_if(|_| text.contains('"'));
                warnings.add(Kind::IgnoredLine, number, || format!("ignored {}", quoted(text)));
            }
        }
        Ok(())
    }
}

impl Size {
    pub fn add(&mut self, ports: u8) -> Result<(), Problem> {
        (self.nodes, self.ports) = (self.nodes + 1, self.ports + usize::from(ports));
        if self.nodes > MAX_LIDS {
            Err(Problem::TooManyLids)
        } else if self.ports > MAX_PORTS {
            Err(Problem::TooManyPorts)
        } else {
            Ok(())
        }
    }
}

/// Refuses a fabric that is too large from its nodes' lines alone, which is far quicker than with its cables.
fn check_size(text: &Text) -> Result<(), FileError> {
    let mut size = Size::default();
    for (number, line) in text.lines().filter(|(_, line)| !line.starts_with('[') && line.contains('"')) {
        if let Ok(Line::Header(header)) = Line::parse(line) {
            size.add(header.ports).map_err(|problem| problem.at(number))?;
        }
    }
    Ok(())
}

pub(super) fn check_description(description: &str) -> Result<(), Problem> {
    if description.len() > MAX_DESCRIPTION_BYTES { Err(Problem::LongDescription) } else { Ok(()) }
}

impl<'a> Record<'a> {
    /// How messages refer to this node.
    pub fn name(&self) -> String {
        quoted(self.header.id.text)
    }

    pub fn check_port(&self, port: u8) -> Result<(), Problem> {
        match self.header.ports {
            ports if port > ports => Err(Problem::NoSuchPort { node: self.name(), port, ports }),
            _ => Ok(()),
        }
    }

    pub fn cable(&self, port: u8) -> Option<&(usize, Cable<'a>)> {
        self.cables.iter().find(|(_, cable)| cable.near.port == port)
    }

    pub fn add_cable(&mut self, line: usize, cable: Cable<'a>) -> Result<(), Problem> {
        let port = cable.near.port;
        self.check_port(port)?;
        if let Some(&(first, _)) = self.cable(port) {
            return Err(Problem::TwoCables { node: self.name(), port, first });
        }
        self.cables.push((line, cable));
        Ok(())
    }
}

impl<'a> Key<'a> {
    fn of(id: Id<'a>) -> Self {
        id.scanned.map_or(Key::Name(id.text), |(_, guid)| Key::Guid(guid))
    }
}
