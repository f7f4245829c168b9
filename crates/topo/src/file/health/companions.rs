//! The files that ibdiagnet writes beside its database, and that a later run may leave as they were.

use softib_wire::Guid;

use super::Recorder;
use super::fields::{self, Fields, key};
use crate::file::line;
use crate::file::text::Text;
use crate::health::Health;
use crate::text::after;
use crate::{FABRIC_LIMITS, FileError, Input, Topology};

/// A block has about 70 lines, and a row 20 cells.
const MAX_FIELDS: usize = 512;

/// A file that can add to a fabric's [`Health`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Companion {
    Counters,
    Nodes,
    Managers,
    Modules,
    BitErrors,
}

impl Companion {
    pub const ALL: [Self; 5] = [Self::Counters, Self::Nodes, Self::Managers, Self::Modules, Self::BitErrors];

    /// How the file's name ends.
    pub fn ending(self) -> &'static str {
        [".pm", ".nodes_info", ".sm", ".cables", ".net_dump_ext"][self as usize]
    }

    /// Whether the file could tell more than is known.
    pub fn adds_to(self, health: &Health) -> bool {
        match self {
            Self::Counters => !health.has_counters(),
            Self::Nodes => health.nodes.values().all(|node| node.firmware.is_none()),
            Self::Managers => health.managers.is_none(),
            // The database gives light with no unit, and bit error rates in columns with no names.
            Self::Modules | Self::BitErrors => true,
        }
    }

    /// Adds what the file says. If another run wrote it, it only fills gaps.
    pub fn read(self, input: Input, topology: &Topology, health: &mut Health) -> Result<(), FileError> {
        let text = Text::read(input, FABRIC_LIMITS)?;
        let mut own = Health::default();
        let recorder = &mut Recorder::new(&mut own, topology);
        match self {
            Self::Counters | Self::Nodes | Self::Modules => self.read_blocks(&text, recorder),
            Self::Managers => read_managers(&text, recorder),
            Self::BitErrors => read_rows(&text, recorder),
        }
        let date = date(&text);
        let other_date = date.clone().filter(|date| health.date.as_ref().is_some_and(|run| run != date));
        health.date = health.date.take().or(date);
        if merge(health, own, other_date.is_none()) {
            health.other_runs.extend(other_date.map(|date| (self.ending(), date)));
        }
        Ok(())
    }

    /// A block starts with a line that has a `GUID=`. Each of its other lines has a name, `:` or `=`, and a value.
    fn read_blocks(self, text: &Text, recorder: &mut Recorder) {
        let mut lines = text.lines().map(|(_, line)| line).peekable();
        let starts_block = |line: &str| after("Port=", line).or(after("GUID=", line)).is_some();
        let (mut written, mut names, mut counters) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(heading) = lines.find(|line| starts_block(line)) {
            let block = std::iter::from_fn(|| lines.next_if(|line| !starts_block(line)));
            let block =
                block.filter(|line| !text.may_be_cut(line)).filter_map(|it| it.split_once([':', '=']));
            let (own, values): (Vec<_>, Vec<_>) = block.take(MAX_FIELDS).unzip();
            // Nearly every block has the same names as the one before it.
            if own != written {
                names = own.iter().map(|name| key(name)).collect();
                counters = names.iter().map(|name| fields::counter(name)).collect();
                written = own;
            }
            let fields = Fields { names: &names, values: &values };
            let Some(guid) = guid_in(heading) else { continue };
            if self == Self::Nodes {
                recorder.node(guid).into_iter().for_each(|node| fields.describe(node));
            } else if let Some(port) = number_in(heading, "port=").and_then(|it| recorder.port(guid, it)) {
                match self {
                    Self::Counters => port.counters = fields.counts(&counters),
                    _ => port.module = fields.module().map(Box::new),
                }
            }
        }
    }
}

/// Returns whether any measurement was taken from `new`.
fn merge(health: &mut Health, new: Health, replaces: bool) -> bool {
    fn take<T>(known: &mut Option<T>, new: Option<T>, replaces: bool) -> bool {
        let takes = new.is_some() && (replaces || known.is_none());
        if takes {
            *known = new;
        }
        takes
    }
    let mut took = take(&mut health.managers, new.managers, replaces);
    for (guid, node) in new.nodes {
        let known = health.nodes.entry(guid).or_default();
        took |= take(&mut known.firmware, node.firmware, replaces);
        take(&mut known.board, node.board, replaces);
        take(&mut known.uptime_seconds, node.uptime_seconds, replaces);
    }
    for (place, port) in new.ports {
        let known = health.ports.entry(place).or_default();
        take(&mut known.label, port.label, false);
        took |= take(&mut known.counters, port.counters, replaces)
            | take(&mut known.module, port.module, replaces)
            | take(&mut known.bit_errors, port.bit_errors, replaces);
    }
    took
}

/// The date in the comments at the top.
fn date(text: &Text) -> Option<String> {
    let comments = text.lines().take(16).filter_map(|(_, line)| line.strip_prefix('#')?.split_once(':'));
    comments.filter(|(name, _)| key(name) == "runningtimestamp").find_map(|(_, date)| fields::text(date))
}

/// What follows `name` in a line such as `Port=1 Lid=0x0018 GUID=0x0002c90300000020`.
fn value_in<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| after(name, word))
}

fn guid_in(line: &str) -> Option<Guid> {
    line::guid(value_in(line, "guid=")?)
}

fn number_in(line: &str, name: &str) -> Option<u8> {
    value_in(line, name)?.parse().ok()
}

/// Each manager's line is under a heading such as `SM - master`.
fn read_managers(text: &Text, recorder: &mut Recorder) {
    let mut is_master = false;
    for (_, line) in text.lines() {
        if let Some(state) = after("SM - ", line) {
            is_master = state.eq_ignore_ascii_case("master");
        } else if let (Some(guid), Some(port), Some(priority)) =
            (guid_in(line), number_in(line, "port="), number_in(line, "priority:"))
        {
            recorder.add_manager(guid, port, is_master, priority);
        }
    }
}

/// A table with colons between its cells. Its heading need not be its first line.
fn read_rows(text: &Text, recorder: &mut Recorder) {
    let lines = text.lines().filter(|(_, line)| !line.starts_with('#') && !text.may_be_cut(line));
    let cells = |line| str::split(line, ':').take(MAX_FIELDS);
    let Some((_, heading)) = lines.clone().find(|&(_, line)| cells(line).any(|cell| key(cell) == "guid"))
    else {
        return;
    };
    let name = |cell: &str| if cell.trim() == "#" { "label".to_owned() } else { key(cell) };
    let names = Vec::from_iter(cells(heading).map(name));
    for (_, line) in lines {
        let row = Fields { names: &names, values: &Vec::from_iter(cells(line)) };
        let place =
            row.get("guid").and_then(line::guid).zip(row.number("ib").or_else(|| row.number("label")));
        if let Some(port) = place.and_then(|(guid, number)| recorder.port(guid, number)) {
            (port.label, port.bit_errors) = (row.text("label"), row.bit_error_rates());
        }
    }
}
