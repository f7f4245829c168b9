//! ibdiagnet's `.db_csv`: named tables, each between a `START_` and an `END_` line.
//!
//! Only NODES, PORTS and LINKS are read. Columns are found by name, since each version adds some.

use std::collections::HashMap;

use csv::{ReaderBuilder, StringRecord, Trim};
use softib_wire::{Guid, PortState, Speed, Width};

use super::{Row, Side, words};
use crate::file::line::{self, Expected, Role};
use crate::file::rate::StatedRate;
use crate::file::records::Attributes;
use crate::file::text::Text;
use crate::file::{FileError, Problem};
use crate::graph::MAX_PORTS;
use crate::text::quoted;

/// The bits of LinkSpeedActv, the fastest first. Its bytes are PortInfo's speed, its extended speed,
/// Mellanox's own, and the second extended speed.
const SPEED_BITS: [(u32, Speed); 9] = [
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

pub(super) fn rows(text: &Text) -> Result<Vec<Row>, FileError> {
    let nodes = table(text, "NODES", ["NodeGUID", "NodeType", "NumPorts", "NodeDesc"], node)?;
    let ports = table(text, "PORTS", ["NodeGuid", "PortNum", "LinkWidthActv", "LinkSpeedActv"], port)?;
    let links = table(text, "LINKS", ["NodeGuid1", "PortNum1", "NodeGuid2", "PortNum2"], |cells| {
        let end = |node, port| Ok::<_, Expected>((cells.guid(node)?, words::port(cells.get(port))?));
        Ok([end("NodeGuid1", "PortNum1")?, end("NodeGuid2", "PortNum2")?])
    })?;

    let ports: HashMap<_, _> = ports.into_iter().map(|(_, port)| port).collect();
    let at_port = |node: &Side, number: u8| {
        let own = ports.get(&(node.node, if node.role == Role::Switch { 0 } else { number }));
        let mut plug = words::plug(number, own.and_then(|own| own.guid), own.map_or(0, |own| own.lid));
        plug.address.lmc = own.map_or(0, |own| own.lmc);
        Side { plug, ..node.clone() }
    };

    let (mut rows, mut by_guid) = (Vec::new(), HashMap::new());
    for (line, node) in &nodes {
        if let Some((first, _)) = by_guid.insert(node.node, (*line, node)) {
            return Err(Problem::DefinedTwice { node: format!("the GUID {}", node.node), first }.at(*line));
        }
        rows.push(Row {
            line: *line,
            near: at_port(node, 0),
            far: None,
            rate: StatedRate::default(),
            is_active: true,
        });
    }
    for (line, ends) in links {
        let side = |(guid, port): (Guid, u8)| match by_guid.get(&guid) {
            None => Err(Problem::Undefined(format!("the node {guid}")).at(line)),
            Some((_, node)) if port > node.ports => {
                Err(Problem::NoSuchPort { node: quoted(&node.description), port, ports: node.ports }.at(line))
            }
            Some((_, node)) => Ok(at_port(node, port)),
        };
        for [near, far] in [ends, [ends[1], ends[0]]] {
            let (rate, is_active) =
                ports.get(&near).map_or((StatedRate::default(), true), |it| (it.rate, it.is_active));
            rows.push(Row { line, near: side(near)?, far: Some(side(far)?), rate, is_active });
        }
    }
    // Some versions list a cable from both ends.
    let mut seen = std::collections::HashSet::new();
    rows.retain(|row| seen.insert((row.near.key(), row.far.as_ref().map(Side::key))));
    Ok(rows)
}

fn node(cells: &Cells) -> Result<Side, Expected> {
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
    Ok(Side { role, node, description, attributes, ports, plug: words::plug(0, None, 0) })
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
    columns: &'a StringRecord,
    values: &'a StringRecord,
}

impl Cells<'_> {
    /// Empty where the table has no such column.
    fn get(&self, name: &str) -> &str {
        let column = self.columns.iter().position(|column| column.eq_ignore_ascii_case(name));
        column.and_then(|column| self.values.get(column)).unwrap_or_default()
    }

    fn number(&self, name: &str) -> Option<u64> {
        line::integer(self.get(name))
    }

    fn guid(&self, name: &str) -> Result<Guid, Expected> {
        words::after("0x", self.get(name)).and_then(line::guid).ok_or("a GUID like 0x0002c90300000010")
    }
}

/// The rows of one table, each with its line.
fn table<T>(
    text: &Text,
    name: &'static str,
    needed: [&'static str; 4],
    parse: impl Fn(&Cells) -> Result<T, Expected>,
) -> Result<Vec<(usize, T)>, FileError> {
    // A spreadsheet pads each line with separators, and may quote every cell.
    let bare = |line| str::trim_matches(line, |c: char| c.is_whitespace() || "\",;".contains(c));
    let is_mark = |line, mark| words::after(mark, bare(line)).is_some_and(|it| it.eq_ignore_ascii_case(name));
    let cut_short =
        |cause: String| Problem::CutShort(cause).at(text.lines().last().map_or(0, |(number, _)| number));
    let mut lines = text.lines().skip_while(|(_, line)| !is_mark(line, "START_")).skip(1);
    let (heading_line, heading) = lines
        .find(|(_, line)| !bare(line).is_empty())
        .ok_or_else(|| cut_short(format!("it has no {name} table")))?;

    let (mut numbers, mut body) = (Vec::new(), format!("{heading}\n"));
    loop {
        match lines.next().ok_or_else(|| cut_short(format!("it has no END_{name} line")))? {
            (_, line) if is_mark(line, "END_") => break,
            (_, line) if bare(line).is_empty() => {}
            (number, _) if numbers.len() == MAX_PORTS => return Err(Problem::TooManyPorts.at(number)),
            (number, line) => {
                numbers.push((number, line));
                body.extend([line, "\n"]);
            }
        }
    }

    let separator = heading.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    let mut reader =
        ReaderBuilder::new().delimiter(separator).flexible(true).trim(Trim::All).from_reader(body.as_bytes());
    let columns = reader.headers().cloned().unwrap_or_default();
    if let Some(column) =
        needed.into_iter().find(|name| !columns.iter().any(|it| it.eq_ignore_ascii_case(name)))
    {
        return Err(Problem::NoColumn { table: name, column }.at(heading_line));
    }
    let rows = numbers.into_iter().zip(reader.records()).map(|((number, line), values)| {
        let values = values.unwrap_or_default();
        let is_one_row = values.len() >= needed.len() && !values.as_slice().contains('\n');
        let row = match is_one_row {
            true => parse(&Cells { columns: &columns, values: &values }),
            false => Err("a cell for each column, with every quote closed,"),
        };
        Ok((number, row.map_err(|expected| text.malformed(number, line, expected))?))
    });
    rows.collect()
}
