//! ibdiagnet's `.db_csv`: named tables, each between a `START_` and an `END_` line.
//!
//! NODES, PORTS and LINKS give the cabling. Columns are found by name, since each version adds some.

use std::collections::HashMap;
use std::io::{Cursor, SeekFrom};

use csv::{ReaderBuilder, StringRecord};
use softib_wire::{Guid, PortState, Speed, Width};

use super::{Row, Side, words};
use crate::file::line::{self, Expected, Role};
use crate::file::rate::StatedRate;
use crate::file::records::{Attributes, Size, check_description};
use crate::file::text::Text;
use crate::file::{FileError, Problem};
use crate::graph::{MAX_LIDS, MAX_PORTS};
use crate::text::quoted;

/// The bits of LinkSpeedActv, the fastest first. Its bytes are PortInfo's speed, its extended speed,
/// Mellanox's own, and the second extended speed.
pub(in crate::file) const SPEED_BITS: [(u32, Speed); 9] = [
    (24, Speed::Xdr),
    (11, Speed::Ndr),
    (10, Speed::Hdr),
    (9, Speed::Edr),
    (8, Speed::Fdr),
    (16, Speed::Fdr10),
    (2, Speed::Qdr),
    (1, Speed::Ddr),
    (0, Speed::Sdr),
];

#[derive(Clone, Copy)]
struct Port {
    guid: Option<Guid>,
    lid: u16,
    lmc: u8,
    rate: StatedRate,
    is_active: bool,
}

/// What the three tables say, with each node's and cable's line.
pub(super) struct Tables {
    /// Each description is owned beside its `Side`, so that rows can borrow it.
    nodes: Vec<(usize, (Side<'static>, String))>,
    ports: HashMap<(Guid, u8), Port>,
    links: Vec<(usize, [(Guid, u8); 2])>,
}

impl Tables {
    pub fn read(text: &Text) -> Result<Self, FileError> {
        // The rows of all three tables are counted before any is parsed. A switch's port 0 has a row too.
        let node_table = Table::find(text, "NODES", MAX_LIDS, Problem::TooManyLids)?;
        let port_table = Table::find(text, "PORTS", MAX_PORTS + MAX_LIDS, Problem::TooManyPorts)?;
        let link_table = Table::find(text, "LINKS", MAX_PORTS, Problem::TooManyPorts)?;

        let optional = ["VendorID", "DeviceID", "SystemImageGUID"];
        let nodes = node_table.parse(["NodeGUID", "NodeType", "NumPorts", "NodeDesc"], &optional, node)?;
        let mut size = Size::default();
        for (line, (node, description)) in &nodes {
            size.add(node.ports).and(check_description(description)).map_err(|problem| problem.at(*line))?;
        }
        let optional = ["PortGuid", "LID", "LMC", "PortState"];
        let ports =
            port_table.parse(["NodeGuid", "PortNum", "LinkWidthActv", "LinkSpeedActv"], &optional, port)?;
        let links = link_table.parse(["NodeGuid1", "PortNum1", "NodeGuid2", "PortNum2"], &[], |cells| {
            let end = |node, port| Ok::<_, Expected>((cells.guid(node)?, words::port(cells.get(port))?));
            Ok([end("NodeGuid1", "PortNum1")?, end("NodeGuid2", "PortNum2")?])
        })?;
        Ok(Self { nodes, ports: ports.into_iter().map(|(_, port)| port).collect(), links })
    }

    pub fn rows(&self) -> Result<Vec<Row<'_>>, FileError> {
        let (mut rows, mut by_guid) = (Vec::new(), HashMap::new());
        for &(line, (node, ref description)) in &self.nodes {
            let node = Side { description, ..node };
            if let Some((first, _)) = by_guid.insert(node.node, (line, node)) {
                return Err(Problem::DefinedTwice { node: format!("the GUID {}", node.node), first }.at(line));
            }
            let near = self.at_port(node, 0);
            rows.push(Row { line, near, far: None, rate: StatedRate::default(), is_active: true });
        }

        let mut peers = HashMap::new();
        for &(line, ends) in &self.links {
            let side = |(guid, port): (Guid, u8)| match by_guid.get(&guid) {
                None => Err(Problem::Undefined(format!("the node {guid}")).at(line)),
                Some((_, node)) if port > node.ports => {
                    Err(Problem::NoSuchPort { node: quoted(node.description), port, ports: node.ports }
                        .at(line))
                }
                Some(&(_, node)) => Ok(self.at_port(node, port)),
            };
            for [near, far] in [ends, [ends[1], ends[0]]] {
                let (rate, is_active) =
                    self.ports.get(&near).map_or((StatedRate::default(), true), |it| (it.rate, it.is_active));
                let row = Row { line, near: side(near)?, far: Some(side(far)?), rate, is_active };
                match peers.insert(near, (far, line)) {
                    None => rows.push(row),
                    // Some versions of ibdiagnet list a cable from both ends.
                    Some((peer, _)) if peer == far => {}
                    Some((_, first)) => {
                        let node = quoted(row.near.description);
                        return Err(Problem::TwoCables { node, port: near.1, first }.at(line));
                    }
                }
            }
        }
        Ok(rows)
    }

    fn at_port<'a>(&self, node: Side<'a>, number: u8) -> Side<'a> {
        let own = self.ports.get(&(node.node, if node.role == Role::Switch { 0 } else { number }));
        let mut plug = words::plug(number, own.and_then(|own| own.guid), own.map_or(0, |own| own.lid));
        plug.address.lmc = own.map_or(0, |own| own.lmc);
        Side { plug, ..node }
    }
}

fn node(cells: &Cells) -> Result<(Side<'static>, String), Expected> {
    let role = match cells.number("NodeType") {
        Some(1) => Role::Adapter,
        Some(2) => Role::Switch,
        Some(3) => Role::Router,
        _ => return Err("a NodeType of 1, 2 or 3"),
    };
    let attributes = Attributes {
        vendor_id: cells.number("VendorID").unwrap_or(0) as u32 & 0xff_ffff,
        device_id: cells.number("DeviceID").unwrap_or(0) as u16,
        system_guid: cells.guid("SystemImageGUID").ok(),
        node_guid: None,
    };
    let (node, description) = (cells.guid("NodeGUID")?, cells.get("NodeDesc").to_owned());
    let ports = line::port_number(cells.get("NumPorts")).ok_or("a NumPorts from 1 to 254")?;
    Ok((Side { role, node, description: "", attributes, ports, plug: words::plug(0, None, 0) }, description))
}

fn port(cells: &Cells) -> Result<((Guid, u8), Port), Expected> {
    let number = cells.get("PortNum").parse().map_err(|_| "a PortNum from 0 to 254")?;
    let (widths, speeds) =
        (cells.number("LinkWidthActv").unwrap_or(0), cells.number("LinkSpeedActv").unwrap_or(0));
    let width = Width::ALL.into_iter().find(|width| u64::from(width.bit()) == widths);
    let speed = SPEED_BITS.into_iter().find(|(bit, _)| speeds >> bit & 1 != 0).map(|(_, speed)| speed);
    let port = Port {
        guid: cells.guid("PortGuid").ok(),
        lid: cells.number("LID").and_then(|lid| lid.try_into().ok()).unwrap_or(0),
        lmc: Some(cells.number("LMC").unwrap_or(0)).filter(|&lmc| lmc <= 7).ok_or("an LMC from 0 to 7")?
            as u8,
        rate: StatedRate::new(width, speed),
        is_active: cells.number("PortState").is_none_or(|state| state == PortState::Active as u64),
    };
    Ok(((cells.guid("NodeGuid")?, number), port))
}

struct Cells<'a> {
    /// The position of each column that is read.
    columns: &'a [(&'static str, usize)],
    values: &'a StringRecord,
}

impl Cells<'_> {
    /// The cell in the named column, or an empty string if the table has no such column.
    fn get(&self, name: &str) -> &str {
        let column = self.columns.iter().find(|(column, _)| *column == name);
        column.and_then(|&(_, position)| self.values.get(position)).unwrap_or_default().trim()
    }

    fn number(&self, name: &str) -> Option<u64> {
        line::integer(self.get(name))
    }

    fn guid(&self, name: &str) -> Result<Guid, Expected> {
        words::after("0x", self.get(name)).and_then(line::guid).ok_or("a GUID like 0x0002c90300000010")
    }
}

/// One table's lines, each with its number.
struct Table<'t> {
    text: &'t Text,
    name: &'static str,
    heading: (usize, &'t str),
    rows: Vec<(usize, &'t str)>,
}

impl<'t> Table<'t> {
    fn find(text: &'t Text, name: &'static str, most: usize, too_many: Problem) -> Result<Self, FileError> {
        let is_mark =
            |line, mark| words::after(mark, bare(line)).is_some_and(|it| it.eq_ignore_ascii_case(name));
        let cut_short =
            |cause: String| Problem::CutShort(cause).at(text.lines().last().map_or(0, |(number, _)| number));
        let mut lines = text.lines().skip_while(|(_, line)| !is_mark(line, "START_")).skip(1);
        let heading = lines
            .find(|(_, line)| !bare(line).is_empty())
            .ok_or_else(|| cut_short(format!("it has no {name} table")))?;

        let mut rows = Vec::new();
        loop {
            match lines.next().ok_or_else(|| cut_short(format!("it has no END_{name} line")))? {
                (_, line) if is_mark(line, "END_") => return Ok(Self { text, name, heading, rows }),
                (_, line) if bare(line).is_empty() => {}
                (number, _) if rows.len() == most => return Err(too_many.at(number)),
                row => rows.push(row),
            }
        }
    }

    fn parse<T>(
        self,
        needed: [&'static str; 4],
        optional: &[&'static str],
        parse: impl Fn(&Cells) -> Result<T, Expected>,
    ) -> Result<Vec<(usize, T)>, FileError> {
        let Self { text, name, heading, rows } = self;
        let mut splitter = Splitter::for_heading(heading.1);
        let titles = splitter.split(heading.1).cloned().unwrap_or_default();
        let position =
            |column: &str| titles.iter().position(|title| title.trim().eq_ignore_ascii_case(column));
        if let Some(column) = needed.into_iter().find(|column| position(column).is_none()) {
            return Err(Problem::NoColumn { table: name, column }.at(heading.0));
        }
        let columns = needed.iter().chain(optional).filter_map(|&column| Some((column, position(column)?)));
        let columns = Vec::from_iter(columns);
        let parsed = rows.into_iter().map(|(number, line)| {
            let row = match splitter.split(line).filter(|values| values.len() >= needed.len()) {
                Some(values) => parse(&Cells { columns: &columns, values }),
                None => Err("a cell for each column, with every quote closed,"),
            };
            Ok((number, row.map_err(|expected| text.malformed(number, line, expected))?))
        });
        parsed.collect()
    }
}

/// A spreadsheet pads each line with separators, and may quote every cell.
pub(in crate::file) fn bare(line: &str) -> &str {
    line.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | ',' | ';'))
}

/// Splits one line at a time into cells, so that an open quote cannot take in the rest of the file.
pub(in crate::file) struct Splitter {
    reader: csv::Reader<Cursor<Vec<u8>>>,
    cells: StringRecord,
}

impl Splitter {
    /// Takes the separator that a table's heading has.
    pub fn for_heading(heading: &str) -> Self {
        let separator = heading.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
        let mut builder = ReaderBuilder::new();
        builder.delimiter(separator).flexible(true).has_headers(false);
        Self { reader: builder.from_reader(Cursor::default()), cells: StringRecord::new() }
    }

    /// The cells of a line, or `None` if a quote is left open.
    pub fn split(&mut self, line: &str) -> Option<&StringRecord> {
        *self.reader.get_mut().get_mut() = [line.as_bytes(), b"\n"].concat();
        self.reader.seek_raw(SeekFrom::Start(0), csv::Position::new()).ok()?;
        self.reader.read_record(&mut self.cells).ok()?;
        Some(&self.cells).filter(|cells| !cells.as_slice().contains('\n'))
    }
}
