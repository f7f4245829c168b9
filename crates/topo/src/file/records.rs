//! A file's lines, gathered into one record for each node.

use std::collections::HashMap;

use softib_wire::Guid;

use super::line::{self, Attribute, Cable, Header, Id, Line};
use super::rate::Masks;
use super::warnings::{Kind, Warnings};
use super::{FileError, Problem};
use crate::graph::{MAX_LIDS, MAX_PORTS};
use crate::text::quoted;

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
    /// Each with its line. No port is there twice.
    pub cables: Vec<(usize, Cable<'a>)>,
    /// Made up from the lines of its neighbours, because the file does not define it.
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
    /// Whether that line lacks its newline.
    pub unterminated: bool,
    index: HashMap<Key<'a>, usize>,
    ports: usize,
}

/// What carries over from one line to the next.
#[derive(Default)]
struct State {
    /// Attributes that await their node.
    pending: Option<Attributes>,
    /// Whether a cable would belong to the last record.
    in_record: bool,
    default_masks: Masks,
    other_form: Option<FileError>,
}

impl<'a> Records<'a> {
    pub fn read(text: &'a str, warnings: &mut Warnings) -> Result<Self, FileError> {
        let is_space = |c: char| c.is_whitespace() || c == '\u{feff}';
        let mut lines = (1..)
            .zip(text.lines())
            .flat_map(|(number, line)| {
                line.split('\r').map(move |part| (number, part.trim_matches(is_space)))
            })
            .filter(|(_, line)| !line.is_empty())
            .peekable();
        let (_, first) = *lines.peek().ok_or(Problem::Empty)?;
        let unterminated = !text[text.trim_end().len()..].contains(['\n', '\r']);
        let (mut records, mut state) = (Self { unterminated, ..Self::default() }, State::default());

        while let Some((number, text)) = lines.next() {
            records.last_line = number;
            let may_be_cut = unterminated && lines.peek().is_none();
            let cut = || Problem::CutShort(format!("it ends in the middle of {}", quoted(text)));
            let outcome = match Line::parse(text) {
                Err(_) if may_be_cut => Err(cut()),
                Err(expected) => Err(Problem::Malformed { expected, text: quoted(text) }),
                Ok(Line::Foreign) if may_be_cut && line::is_fragment(text) => Err(cut()),
                Ok(line) => records.take(line, number, text, &mut state, warnings),
            };
            outcome.map_err(|problem| {
                state.other_form.take_if(|_| records.nodes.is_empty()).unwrap_or(problem.at(number))
            })?;
        }

        if state.pending.is_some() {
            let cause = "its last record has no `Switch` or `Ca` line".to_owned();
            Err(Problem::CutShort(cause).at(records.last_line))
        } else if records.nodes.is_empty() {
            Err(state.other_form.unwrap_or_else(|| Problem::NoNodes(quoted(first)).into()))
        } else {
            Ok(records)
        }
    }

    /// The position of the record that an id refers to.
    pub fn find(&self, id: Id<'a>) -> Option<usize> {
        self.index.get(&Key::of(id)).copied()
    }

    pub fn add(&mut self, record: Record<'a>) -> Result<(), Problem> {
        let id = record.header.id;
        if let Some(first) = self.index.insert(Key::of(id), self.nodes.len()) {
            return Err(Problem::DefinedTwice { node: quoted(id.text), first: self.nodes[first].line });
        }
        self.ports += usize::from(record.header.ports);
        self.nodes.push(record);
        if self.nodes.len() > MAX_LIDS {
            Err(Problem::TooManyLids)
        } else if self.ports > MAX_PORTS {
            Err(Problem::TooManyPorts)
        } else {
            Ok(())
        }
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
                state.in_record = false;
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
                state.in_record = true;
                let attributes = state.pending.take().unwrap_or_default();
                self.add(Record { line: number, header, attributes, cables: Vec::new(), restored: false })?;
            }
            Line::Cable(mut cable) => {
                let record =
                    self.nodes.last_mut().filter(|_| state.in_record).ok_or(Problem::CableWithoutNode)?;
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
                state.in_record &= !text.contains('"');
                if self.nodes.is_empty() && state.other_form.is_none() {
                    state.other_form = line::other_form(text).map(|form| Problem::OtherForm(form).at(number));
                }
                warnings.add(Kind::IgnoredLine, number, || format!("ignored {}", quoted(text)));
            }
        }
        Ok(())
    }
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

    fn add_cable(&mut self, line: usize, cable: Cable<'a>) -> Result<(), Problem> {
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
