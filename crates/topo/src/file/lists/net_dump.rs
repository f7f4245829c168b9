//! ibdiagnet's `.net_dump`: a table of ports for each switch. Columns are found by name, since versions differ.
//!
//! ```text
//! "leaf1", Mellanox, 0x0002c90300000020, LID 1
//!   #     : IB# : Sta : LWA : LSA : Neighbor Guid      : N#            : NLID : Neighbor Description
//!   1/4/1 : 7   : ACT : 4x  : 100 : 0x0002c90300000011 : B20D0F0/0/0/1 : 4    : "node1 mlx5_0"
//! ```

use std::collections::{HashMap, HashSet};

use softib_wire::Guid;

use super::words::{self, Words};
use super::{Row, Side, Use, adapters, each_line};
use crate::file::label::Label;
use crate::file::line::{self, Expected, Role};
use crate::file::rate::StatedRate;
use crate::file::text::Text;
use crate::file::warnings::{Kind, Warnings};
use crate::file::{FileError, Problem};
use crate::text::quoted;

/// A far port with a higher number is a switch's.
const MAX_ADAPTER_PORT: u8 = 4;

/// The positions of the columns that are read. The far node's description is the last, and may hold colons.
pub(in crate::file) struct Columns {
    port: usize,
    state: usize,
    width: usize,
    speed: usize,
    far_guid: usize,
    far_label: usize,
    far_lid: usize,
    count: usize,
}

/// The labels of a row's two ports.
type Labels<'a> = [&'a str; 2];

impl Columns {
    /// The columns, if this is the line that names them.
    pub fn of(line: &str) -> Option<Self> {
        line.strip_prefix('#')?.trim_start().strip_prefix(':')?;
        let names: Vec<_> = line.split(':').take(64).map(|name| name.split_whitespace().collect()).collect();
        let find = |wanted: &str| names.iter().position(|name: &String| name.eq_ignore_ascii_case(wanted));
        Some(Self {
            port: find("IB#").unwrap_or(0),
            state: find("Sta")?,
            width: find("LWA")?,
            speed: find("LSA")?,
            far_guid: find("NeighborGuid")?,
            far_label: find("N#")?,
            far_lid: find("NLID")?,
            count: find("NeighborDescription").filter(|&last| last + 1 == names.len())? + 1,
        })
    }

    /// The far port is taken for port 1 of an adapter, until all switches are known.
    fn row<'a>(
        &self,
        line: usize,
        text: &'a str,
        switch: Side<'a>,
    ) -> Result<(Row<'a>, Labels<'a>), Expected> {
        let cells: Vec<_> = text.splitn(self.count, ':').map(str::trim).collect();
        if cells.len() < self.count {
            return Err("a value for each column");
        }
        let port = words::port(cells[self.port])?;
        let near = Side { ports: port, plug: line::Plug { port, ..switch.plug }, ..switch };
        let far = match cells[self.far_guid] {
            "" => None,
            guid => {
                let description = cells[self.count - 1].strip_prefix('"').and_then(|it| it.strip_suffix('"'));
                let plug =
                    words::plug(1, Some(Words(guid).guid()?), cells[self.far_lid].parse().unwrap_or(0));
                Some(Side::of_port(Role::Adapter, plug, description.ok_or("a description in quotes")?))
            }
        };
        let rate = StatedRate::new(words::width(cells[self.width]), words::speed(cells[self.speed]));
        let is_active = words::after("ACT", cells[self.state]).is_some();
        Ok((Row { line, near, far, rate, is_active }, [cells[0], cells[self.far_label]]))
    }
}

pub(super) fn rows<'t>(text: &'t Text, warnings: &mut Warnings) -> Result<Vec<Row<'t>>, FileError> {
    let columns = text.lines().find_map(|(_, line)| Columns::of(line)).ok_or(Problem::Empty)?;
    let use_of = |line: &str| match line.starts_with('"') {
        true => Use::Heading,
        false if line.matches(':').nth(3).is_some() => Use::Port,
        false if line.starts_with(|c: char| c.is_ascii_digit()) && text.may_be_cut(line) => Use::Port,
        false => Use::Foreign,
    };
    let (mut above, mut labels) = (None, Vec::new());
    let mut silent = Vec::new();
    let mut rows = each_line(text, warnings, use_of, |number, line| {
        if line.starts_with('"') {
            above = Some(switch(line).ok_or("a switch, as in \"leaf1\", Mellanox, 0x2c90300000020, LID 1,")?);
            return Ok(None);
        }
        let (row, both) = columns.row(number, line, above.ok_or("a switch's line above the port")?)?;
        let state = line.split(':').nth(columns.state).unwrap_or_default().trim();
        let is_waiting = ["INI", "ARM"].iter().any(|up| words::after(up, state).is_some());
        silent.extend((is_waiting && row.far.is_none()).then_some((number, row.near)));
        labels.push(both);
        Ok(Some(row))
    })?;
    for (line, Side { plug, description, .. }) in silent {
        let text =
            || format!("port {} of {} is up, but its far end did not answer", plug.port, quoted(description));
        warnings.add(Kind::OneEnd, line, text);
    }
    find_far_ports(&mut rows, &labels, text.lines().last().map_or(0, |(number, _)| number))?;
    adapters::join_ports(&mut rows);
    Ok(rows)
}

fn switch(line: &str) -> Option<Side<'_>> {
    let (description, rest) = line.strip_prefix('"')?.rsplit_once('"')?;
    let mut fields = rest.rsplit(',').map(str::trim);
    let lid = words::after("LID", fields.next()?)?.trim().parse().ok()?;
    Some(Side::of_port(Role::Switch, words::plug(0, Some(line::guid(fields.next()?)?), lid), description))
}

/// A far switch's own table says which port a label means.
fn find_far_ports(rows: &mut [Row], labels: &[Labels], last_line: usize) -> Result<(), FileError> {
    let own: HashMap<(Guid, &str), Side> =
        rows.iter().zip(labels).map(|(row, [label, _])| ((row.near.node, *label), row.near)).collect();
    let switches: HashSet<_> = own.keys().map(|(guid, _)| *guid).collect();
    for (row, &[_, label]) in rows.iter_mut().zip(labels) {
        let Some(far) = &mut row.far else { continue };
        let of_adapter = Label::parse(label).filter(|it| it.is_adapters || !label.contains('/'));
        match (own.get(&(far.node, label)), of_adapter.and_then(|it| it.port(false))) {
            (Some(side), _) => *far = *side,
            (None, Some(port @ ..=MAX_ADAPTER_PORT)) if !switches.contains(&far.node) => {
                (far.plug.port, far.ports) = (port, port);
            }
            _ => {
                let (line, port, node) = (row.line, quoted(label), quoted(far.description));
                let cause = format!("line {line} names port {port} of {node}, which has no line");
                return Err(Problem::CutShort(cause).at(last_line));
            }
        }
    }
    Ok(())
}
