//! The forms that list ports or cables, one to a line.
//!
//! Each form's reader gives rows. They become the records that a scan would have had, so that all
//! forms are joined, and their faults found, by the same code.

mod adapters;
pub(super) mod database;
mod link_info;
mod link_list;
mod net_dump;
mod ports;
pub(super) mod words;

use std::collections::{HashMap, HashSet};

use softib_wire::Guid;

use super::line::{Address, Cable, Header, Id, Plug, Role};
use super::rate::{Masks, StatedRate};
use super::records::{Attributes, Record, Records, check_description};
use super::text::Text;
use super::warnings::{Kind, Warnings};
use super::{FileError, Form, LinkFault, Problem, assemble, health};
use crate::graph::{MAX_LIDS, MAX_PORTS};
use crate::health::Health;
use crate::text::quoted;
use crate::{End, NodeId, Topology};
pub(super) use net_dump::Columns as NetDumpColumns;

/// What a line says of a port and its node.
#[derive(Clone, Copy)]
struct Side<'a> {
    role: Role,
    /// The node's GUID. In a form without node GUIDs, it is the port's GUID until the ports are joined into adapters.
    node: Guid,
    description: &'a str,
    attributes: Attributes,
    /// The node has at least this many ports.
    ports: u8,
    plug: Plug,
}

struct Row<'a> {
    line: usize,
    near: Side<'a>,
    /// `None` for a port that is down.
    far: Option<Side<'a>>,
    rate: StatedRate,
    is_active: bool,
}

pub(super) fn read(
    form: Form,
    text: &Text,
    warnings: &mut Warnings,
) -> Result<(Topology, Vec<LinkFault>, Health), FileError> {
    let tables;
    let rows = match form {
        Form::Ports => ports::rows(text, warnings)?,
        Form::LinkInfo => link_info::rows(text, warnings)?,
        Form::LinkList => link_list::rows(text, warnings)?,
        Form::NetDump => net_dump::rows(text, warnings)?,
        _ => {
            tables = database::Tables::read(text)?;
            tables.rows()?
        }
    };
    if rows.is_empty() {
        return Err(Problem::CutShort("it lists no port".to_owned()).into());
    }
    let records = records(&rows)?;
    let (topology, mut faults) = assemble::topology(&records, warnings)?;
    check_ends(form, &rows, text, warnings)?;

    let end = |side: &Side| {
        let node = records.find(side.id()).expect("each side has a record");
        End { node: NodeId(node as u32), port: side.plug.port }
    };
    let idle = rows.iter().filter(|row| !row.is_active);
    let mut idle: Vec<_> = idle.filter_map(|row| Some(end(&row.near).min(end(row.far.as_ref()?)))).collect();
    idle.sort();
    idle.dedup();
    faults.extend(idle.into_iter().map(LinkFault::NotActive));
    let health = match form {
        Form::Database => health::read_database(text, &topology, warnings),
        Form::LinkInfo => health::remarks::better_rates(text, &topology, &records),
        _ => Health::default(),
    };
    Ok((topology, faults, Health { has_link_states: form != Form::Ports, ..health }))
}

/// What a line is to a form's reader.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// A line that describes a port, even if it is damaged.
    Port,
    Heading,
    Foreign,
}

/// Reads each line that is of use to this form, and warns of the others.
fn each_line<'t>(
    text: &'t Text,
    warnings: &mut Warnings,
    use_of: impl Fn(&str) -> Use,
    mut parse: impl FnMut(usize, &'t str) -> Result<Option<Row<'t>>, &'static str>,
) -> Result<Vec<Row<'t>>, FileError> {
    let lines = text.lines().filter(|(_, line)| !line.starts_with('#'));
    // Counting is far quicker than parsing.
    if let Some((number, _)) = lines.clone().filter(|(_, line)| use_of(line) == Use::Port).nth(MAX_PORTS) {
        return Err(Problem::TooManyPorts.at(number));
    }
    let (mut rows, mut cabled) = (Vec::new(), HashSet::new());
    for (number, line) in lines {
        if use_of(line) == Use::Foreign {
            warnings.add(Kind::IgnoredLine, number, || format!("ignored {}", quoted(line)));
        } else if let Some(row) =
            parse(number, line).map_err(|expected| text.malformed(number, line, expected))?
        {
            row.sides()
                .try_for_each(|side| check_description(side.description))
                .map_err(|it| it.at(number))?;
            cabled.extend(row.far.is_some().then_some(row.near.node));
            if cabled.len() > MAX_LIDS {
                return Err(Problem::TooManyLids.at(number));
            }
            rows.push(row);
        }
    }
    Ok(rows)
}

impl<'a> Side<'a> {
    /// A port in a form that knows it only by its own GUID.
    fn of_port(role: Role, plug: Plug, description: &'a str) -> Self {
        let (node, description) = (plug.guid.unwrap_or_default(), description.trim());
        Self { role, node, description, attributes: Attributes::default(), ports: plug.port, plug }
    }

    fn id(&self) -> Id<'a> {
        Id { text: self.description, scanned: Some((self.role, self.node)) }
    }

    fn key(&self) -> (Guid, u8) {
        (self.node, self.plug.port)
    }
}

impl<'a> Row<'a> {
    fn sides(&self) -> impl Iterator<Item = &Side<'a>> {
        std::iter::once(&self.near).chain(&self.far)
    }

    fn sides_mut(&mut self) -> impl Iterator<Item = &mut Side<'a>> {
        std::iter::once(&mut self.near).chain(&mut self.far)
    }
}

fn records<'a>(rows: &[Row<'a>]) -> Result<Records<'a>, FileError> {
    let mut ports = HashMap::<Guid, u8>::new();
    for side in rows.iter().flat_map(Row::sides) {
        let count = ports.entry(side.node).or_default();
        *count = side.ports.max(*count);
    }

    let mut records = Records::default();
    let own = rows.iter().map(|row| (row.line, &row.near));
    for (line, side) in own.chain(rows.iter().filter_map(|row| Some((row.line, row.far.as_ref()?)))) {
        if records.find(side.id()).is_some() {
            continue;
        }
        let header = Header {
            role: side.role,
            ports: ports[&side.node],
            id: side.id(),
            description: Some(side.description),
            address: if side.role == Role::Switch { side.plug.address } else { Address::default() },
        };
        let record = Record { line, header, attributes: side.attributes, cables: Vec::new(), restored: true };
        records.add(record).map_err(|problem| problem.at(line))?;
    }

    for Row { line, near, far, rate, .. } in rows {
        let Some(far) = far else { continue };
        let cable = Cable {
            near: near.plug,
            far: far.plug,
            peer: far.id(),
            peer_description: None,
            rate: *rate,
            masks: Masks::default(),
        };
        let index = records.find(near.id()).expect("each side has a record");
        records.nodes[index].add_cable(*line, cable).map_err(|problem| problem.at(*line))?;
    }
    Ok(records)
}

/// Refuses a file that is cut short. Most tools list each cable from both ends, so a cut leaves some listed from one.
///
/// ibdiagnet may list each cable once, and people keep only the switches' lines. Nothing is lost by either.
fn check_ends(form: Form, rows: &[Row], text: &Text, warnings: &mut Warnings) -> Result<(), FileError> {
    let listed: HashSet<_> = rows.iter().map(|row| row.near.key()).collect();
    let lists = |is_switch| rows.iter().any(|row| (row.near.role == Role::Switch) == is_switch);
    let (lists_switches, lists_adapters) = (lists(true), lists(false));
    let cables = || rows.iter().filter_map(|row| Some((row.line, row.far.as_ref()?)));
    let is_missing =
        |far: &Side| !listed.contains(&far.key()) && (far.role == Role::Switch || lists_adapters);
    let Some((line, far)) = cables().find(|(_, far)| is_missing(far)) else { return Ok(()) };

    let has_both_ends = cables().any(|(_, far)| listed.contains(&far.key()));
    let cause =
        format!("line {line} names port {} of {}, which has no line", far.plug.port, quoted(far.description));
    if !has_both_ends && form == Form::LinkList {
        Ok(())
    } else if !has_both_ends && lists_switches {
        let text = || "no cable is listed from its other end, so this is only part of the fabric";
        warnings.add(Kind::OneEnd, line, text);
        Ok(())
    } else {
        Err(Problem::CutShort(cause).at(text.lines().last().map_or(line, |(number, _)| number)))
    }
}
