//! Gathers the tables of one fabric from the lines of one or more files.

use std::collections::HashMap;

use softib_topo::{Count, Input, InputError, Limits, NodeId, Topology, quoted};
use softib_wire::smp::LinearForwardingBlock;
use softib_wire::{Guid, Lid, Vl};

use super::LANES_VERSION;
use super::lines::{self, Line};

/// A dump of 20,000 hosts' tables takes 5 GiB.
const LIMITS: Limits = Limits { bytes: 16 << 30, lines: 1_000_000_000, line_bytes: 256 << 10 };
/// It takes minutes to reach [`LIMITS`]. These limits on the text from one table's heading to the next, and on the
/// number of headings, soon end a stream that holds no real tables.
const MAX_TABLE_LINES: usize = 500_000;
const MAX_TABLE_BYTES: usize = 64 << 20;
/// The most tables in a file. A switch may have several, of which one is read.
const MAX_TABLES: usize = 500_000;

/// Why a dump cannot be read, or does not fit the fabric.
#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(
        "line {0}: there is more than the limit of {lines} lines or {mib} MiB without a new table; is it the right file?",
        lines = Count(MAX_TABLE_LINES as u64),
        mib = MAX_TABLE_BYTES >> 20
    )]
    LongTable(usize),
    #[error("line {0}: the file has more than the limit of {most} tables; give those of one subnet", most = Count(MAX_TABLES as u64))]
    TooManyTables(usize),
    #[error("line {0}: the file is binary or compressed; unpack it, or save it as UTF-8 text")]
    Binary(usize),
    #[error("line {line}: expected {expected} in {text}; correct the line, or dump the tables again")]
    Malformed { line: usize, expected: &'static str, text: String },
    #[error("line {0}: the file is cut short, in the middle of a switch's table; copy the whole of it")]
    CutShort(usize),
    #[error("line {0}: these tables are in a format of a later softib; use that version, or route again")]
    LaterFormat(usize),
    #[error(
        "there is no forwarding table; give opensm-lfts.dump, a .fdbs file, or the output of dump_fts or ibroute"
    )]
    NoTables,
    #[error(
        "the tables are those of other switches, such as {0}; give the fabric that they were dumped from"
    )]
    OtherFabric(Guid),
    #[error(
        "the tables name no port GUIDs, and the fabric has no LIDs to join them by; give a scan that was taken \
         with the subnet up, or the output of dump_fts"
    )]
    NoLids,
}

/// The tables that have been read so far for one fabric.
pub struct Dump<'a> {
    pub(super) topology: &'a Topology,
    switches: HashMap<Guid, NodeId>,
    /// Each switch's table, indexed by LID. If a switch is dumped twice, the last table counts.
    pub(super) tables: HashMap<NodeId, Vec<u8>>,
    /// By LID: the port GUID that the dump's comments give it.
    pub(super) owners: Vec<Option<Guid>>,
    pub(super) lanes: Vec<Vl>,
    /// How many tables belong to switches outside this fabric, and the GUID of the first such switch.
    pub(super) foreign_tables: Option<(usize, Guid)>,
}

/// Where one file has got to.
#[derive(Default)]
struct Cursor {
    line: usize,
    table: Option<Table>,
    is_in_other_table: bool,
    has_heading: bool,
    has_trailers: bool,
    /// The lowest LID at which an earlier table ended.
    usual_end: Option<u64>,
    tables: usize,
    /// The lines and bytes since the last heading.
    table_lines: usize,
    table_bytes: usize,
}

struct Table {
    switch: Option<NodeId>,
    ports: Vec<u8>,
    top: Option<u64>,
}

impl<'a> Dump<'a> {
    pub fn of(topology: &'a Topology) -> Self {
        let (switches, lids) =
            (topology.switches().map(|id| (topology.node(id).guid, id)), usize::from(Lid::MAX_UNICAST.0) + 1);
        Self {
            topology,
            switches: switches.collect(),
            tables: HashMap::new(),
            owners: vec![None; lids],
            lanes: vec![Vl::ZERO; lids],
            foreign_tables: None,
        }
    }

    /// Whether the start of a file is that of a dump.
    pub fn begins(start: &[u8]) -> bool {
        let mut lines = start.split(|byte| b"\r\n".contains(byte)).map(lines::parse);
        lines.any(|line| matches!(line, Ok(Line::Heading { .. } | Line::LanesHeading { .. })))
    }

    /// Reads one file. Lines that belong to no table, such as prompts and tools' warnings, are passed over.
    pub fn read(&mut self, input: Input) -> Result<(), DumpError> {
        let (mut cursor, mut is_terminated) = (Cursor { line: 1, ..Cursor::default() }, true);
        input.without_host_prefixes().read_blocks(LIMITS, |block| {
            if !cursor.has_heading && block.contains(&0) {
                return Err(DumpError::Binary(cursor.line));
            }
            let mut start = 0;
            for end in memchr::memchr2_iter(b'\n', b'\r', block) {
                if !(block[end] == b'\n' && block[..end].ends_with(b"\r")) {
                    self.take(&block[start..end], &mut cursor)?;
                }
                cursor.line += usize::from(block[end] == b'\n');
                start = end + 1;
            }
            is_terminated = start == block.len();
            if is_terminated {
                return Ok(());
            }
            self.take(&block[start..], &mut cursor).map_err(|_| DumpError::CutShort(cursor.line))
        })?;
        cursor.line -= usize::from(is_terminated);
        self.finish(cursor)
    }

    fn take(&mut self, text: &[u8], cursor: &mut Cursor) -> Result<(), DumpError> {
        let line = cursor.line;
        let malformed =
            |expected| DumpError::Malformed { line, expected, text: quoted(&String::from_utf8_lossy(text)) };
        let parsed = lines::parse(text);
        cursor.count(text, matches!(parsed, Ok(Line::Heading { .. } | Line::OtherTable)))?;
        match parsed {
            Ok(Line::Entry { .. }) | Err(_) if cursor.is_in_other_table => {}
            Ok(Line::Entry { lid, port, comment }) => {
                let table =
                    cursor.table.as_mut().ok_or_else(|| malformed("a switch's heading above the entry"))?;
                let Some(owner) = self.owners.get_mut(usize::from(lid)) else { return Ok(()) };
                table
                    .ports
                    .resize(table.ports.len().max(usize::from(lid) + 1), LinearForwardingBlock::NO_PORT);
                table.ports[usize::from(lid)] = port;
                // The length test skips the short comments of a .fdbs file, which name no port.
                if owner.is_none() && comment.len() > "portguid 0x0002c90300000011".len() {
                    *owner = lines::owner(comment);
                }
            }
            Ok(Line::Heading { switch: guid, top }) => {
                self.close(cursor);
                let switch = self.switches.get(&guid).copied();
                if switch.is_none() {
                    self.foreign_tables.get_or_insert((0, guid)).0 += 1;
                }
                (cursor.table, cursor.has_heading) = (Some(Table { switch, ports: Vec::new(), top }), true);
            }
            Ok(Line::Trailer) => {
                self.close(cursor);
                cursor.has_trailers = true;
            }
            Ok(Line::OtherTable) => {
                self.close(cursor);
                cursor.is_in_other_table = true;
            }
            Ok(Line::LanesHeading { version }) if version != Some(LANES_VERSION) => {
                return Err(DumpError::LaterFormat(line));
            }
            Ok(Line::Lane { lid, lane }) => {
                *self.lanes.get_mut(usize::from(lid)).ok_or_else(|| malformed("a unicast LID"))? = lane
            }
            Ok(Line::Nothing | Line::Foreign | Line::LanesHeading { .. }) => {}
            Err(expected) => return Err(malformed(expected)),
        }
        Ok(())
    }

    fn close(&mut self, cursor: &mut Cursor) {
        cursor.is_in_other_table = false;
        let Some(Table { switch, ports, .. }) = cursor.table.take() else { return };
        let end = ports.len().saturating_sub(1) as u64;
        cursor.usual_end = Some(cursor.usual_end.map_or(end, |usual| usual.min(end)));
        self.tables.extend(switch.map(|switch| (switch, ports)));
    }

    /// A table that is still open is cut short if it lacks the trailer or the last LIDs that the others have.
    fn finish(&mut self, mut cursor: Cursor) -> Result<(), DumpError> {
        if let Some(table) = &cursor.table {
            let expected = cursor.usual_end.or(table.top).unwrap_or(0);
            if cursor.has_trailers || table.ports.len() as u64 <= expected {
                return Err(DumpError::CutShort(cursor.line));
            }
        }
        self.close(&mut cursor);
        if cursor.has_heading { Ok(()) } else { Err(DumpError::NoTables) }
    }
}

impl Cursor {
    fn count(&mut self, text: &[u8], starts_table: bool) -> Result<(), DumpError> {
        if starts_table {
            (self.tables, self.table_lines, self.table_bytes) = (self.tables + 1, 0, 0);
        }
        self.table_lines += 1;
        self.table_bytes += text.len();
        if self.table_lines > MAX_TABLE_LINES || self.table_bytes > MAX_TABLE_BYTES {
            Err(DumpError::LongTable(self.line))
        } else if self.tables > MAX_TABLES {
            Err(DumpError::TooManyTables(self.line))
        } else {
            Ok(())
        }
    }
}
