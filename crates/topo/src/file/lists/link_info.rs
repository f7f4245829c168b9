//! `iblinkinfo`. The plain form knows a far port only by its LID, and `-l` does not say which nodes
//! are switches.
//!
//! ```text
//! Switch: 0x0002c90300000020 leaf1:
//!     1  7[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==>  4  1[  ] "node1 mlx5_0" ( )
//! 0x0002c90300000020 "leaf1" 1 7[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 0x0002c90300000011 4 1[  ] "node1 mlx5_0" ( )
//! ```

use std::collections::{HashMap, HashSet};

use softib_wire::{Guid, Lid, Speed};

use super::words::{self, Words};
use super::{Row, Side, Use, adapters, each_line};
use crate::file::label::Label;
use crate::file::line::{self, Expected, Plug, Role};
use crate::file::rate::StatedRate;
use crate::file::text::Text;
use crate::file::warnings::{Kind, Warnings};
use crate::file::{FileError, Problem};
use crate::text::quoted;

/// An adapter with no GUID in the file gets this plus its LID. It is locally administered, so no vendor uses it.
const SPARE_GUIDS: u64 = 0x0201 << 48;

#[derive(Clone, Copy)]
struct Heading<'a> {
    role: Role,
    guid: Option<Guid>,
    description: &'a str,
}

pub(super) fn rows<'t>(text: &'t Text, warnings: &mut Warnings) -> Result<Vec<Row<'t>>, FileError> {
    let use_of = |line: &str| {
        let starts_as_port = || line.bytes().all(|it| it.is_ascii_hexdigit() || b"xX[] \t=".contains(&it));
        if heading(line).is_some() {
            Use::Heading
        } else if line.starts_with("0x") || line.contains("==") && line.contains('[') || starts_as_port() {
            Use::Port
        } else {
            Use::Foreign
        }
    };
    let (mut above, split) = (None, split_switches(text));
    let mut rows = each_line(text, warnings, use_of, |number, line| match heading(line) {
        Some(heading) => {
            above = Some(heading);
            Ok(None)
        }
        None => row(number, line, above, &split).map(Some),
    })?;
    if !rows.is_empty() && rows.iter().all(|row| row.far.is_none()) {
        return Err(Problem::OnlyDownPorts.into());
    }
    if above.is_some() {
        let last_line = text.lines().last().map_or(0, |(number, _)| number);
        find_far_ports(&mut rows, last_line, warnings)?;
    } else {
        find_switches(&mut rows);
    }
    adapters::join_ports(&mut rows);
    Ok(rows)
}

/// `CA: NAME:` or `Switch: GUID NAME:`. Early versions have no colon after `Switch`.
fn heading(text: &str) -> Option<Heading<'_>> {
    let mut words = Words(text.strip_suffix(':')?);
    let role = words::role(words.word().trim_end_matches(':'))?;
    let guid = if role == Role::Switch { Some(words.guid().ok()?) } else { None };
    Some(Heading { role, guid, description: words.0 })
}

fn row<'a>(
    line: usize,
    text: &'a str,
    above: Option<Heading<'a>>,
    split: &HashSet<u16>,
) -> Result<Row<'a>, Expected> {
    const LINK: Expected = "a link, as in ==( 4X 10.0 Gbps Active/ LinkUp)==>,";
    let (near, rest) = text.split_once("==(").ok_or(LINK)?;
    let (link, far) = rest.split_once("==>").ok_or(LINK)?;

    let (guid, rest) = leading_guid(near);
    let near = match rest.strip_prefix('"').and_then(|rest| rest.rsplit_once('"')) {
        Some((description, rest)) => side(Role::Adapter, guid, rest, description, split)?,
        None => {
            let above = above.ok_or("a `Switch:` or `CA:` line above the port")?;
            side(above.role, guid.or(above.guid), rest, above.description, split)?
        }
    };
    if near.plug.guid.is_none() {
        return Err("the port's GUID at the start");
    }

    let link = link.to_ascii_lowercase();
    let far = match far.split_once('"').ok_or("the far node's description in quotes")? {
        (port, _) if !port.contains(|c: char| c.is_ascii_digit()) => None,
        (port, rest) => {
            let (description, _) = rest.rsplit_once('"').ok_or("a closing quote")?;
            let (guid, port) = leading_guid(port);
            // Only the plain form finds a far port by its LID.
            if guid.is_none() && above.is_none() {
                return Err("the far port's GUID after ==>");
            }
            Some(side(Role::Adapter, guid, port, description, split)?)
        }
    };
    let mut words = Words(&link);
    let (width, speed) = (words::width(words.word()), words::speed(words.word()));
    let rate = StatedRate::new(width, if link.contains("fdr10") { Some(Speed::Fdr10) } else { speed });
    Ok(Row { line, near, far, rate, is_active: link.contains("active") })
}

fn leading_guid(text: &str) -> (Option<Guid>, &str) {
    let mut words = Words(text);
    match words::after("0x", words.word()) {
        Some(digits) => (line::guid(digits), words.0),
        None => (None, text),
    }
}

/// `text` is a LID and a port, as in `12 7[  ]`. ibdiagnet's copy of this form has a label for the port.
fn side<'a>(
    role: Role,
    guid: Option<Guid>,
    text: &str,
    description: &'a str,
    split: &HashSet<u16>,
) -> Result<Side<'a>, Expected> {
    let mut words = Words(text.split_once('[').ok_or("a LID and a port, as in 12 7[  ],")?.0);
    let (lid, word) = (words.lid()?, words.word());
    let port = Label::parse(word).and_then(|label| label.port(split.contains(&lid)));
    let port = port.map_or_else(|| words::port(word), Ok)?;
    Ok(Side::of_port(role, words::plug(port, guid, lid), description))
}

/// The LIDs of the switches whose labels show a split port.
fn split_switches(text: &Text) -> HashSet<u16> {
    let lid = |line: &str| {
        let mut words = line.split_once("==(")?.0.rsplit_once('[')?.0.split_whitespace().rev();
        Label::parse(words.next()?).filter(|label| label.is_half())?;
        words.next()?.parse().ok()
    };
    text.lines().filter_map(|(_, line)| lid(line)).collect()
}

/// Marks the nodes that are switches: only a switch has one GUID for several ports.
fn find_switches(rows: &mut [Row]) {
    let (mut first_ports, mut switches) = (HashMap::new(), HashSet::new());
    for side in rows.iter_mut().flat_map(Row::sides_mut) {
        if *first_ports.entry(side.node).or_insert(side.plug.port) != side.plug.port {
            switches.insert(side.node);
        }
    }
    let sides = rows.iter_mut().flat_map(Row::sides_mut);
    sides.filter(|side| switches.contains(&side.node)).for_each(|side| side.role = Role::Switch);
}

/// Finds the node of each far port, from the line that lists that port. LIDs may be 0 or shared, so a line that names
/// this port in return is preferred.
fn find_far_ports<'a>(
    rows: &mut [Row<'a>],
    last_line: usize,
    warnings: &mut Warnings,
) -> Result<(), FileError> {
    type Name<'a> = (Option<Lid>, u8, &'a str);
    let name = |side: &Side<'a>| (side.plug.address.lid, side.plug.port, side.description);
    // Maps a port, with and without its peer, to the position of its row, or to `None` if several rows match.
    let mut lines = HashMap::<(Name, Option<Name>), Option<u32>>::new();
    for (index, Row { near, far, .. }) in (0..).zip(&*rows) {
        for far in far.as_ref().map(name).map(Some).into_iter().chain([None]) {
            lines.entry((name(near), far)).and_modify(|one| *one = None).or_insert(Some(index));
        }
    }

    let lists_adapters = rows.iter().any(|row| row.near.role != Role::Switch);
    for index in 0..rows.len() {
        let Row { line, near, far: Some(far), .. } = rows[index] else { continue };
        let (port, node) = (far.plug.port, || quoted(far.description));
        let own = lines.get(&(name(&far), Some(name(&near)))).or_else(|| lines.get(&(name(&far), None)));
        rows[index].far = Some(match own {
            Some(&Some(own)) => rows[own as usize].near,
            Some(None) => return Err(Problem::Ambiguous { node: node(), port }.at(line)),
            None => {
                let Some(lid) = far.plug.address.lid.filter(|_| !lists_adapters && port <= 2) else {
                    let cause = format!("line {line} names port {port} of {}, which has no line", node());
                    return Err(Problem::CutShort(cause).at(last_line));
                };
                let text =
                    || format!("{} has no line, so it is taken for an adapter and given a GUID", node());
                warnings.add(Kind::UndefinedAdapter, line, text);
                let guid = Guid(SPARE_GUIDS + u64::from(lid.0));
                Side { node: guid, plug: Plug { guid: Some(guid), ..far.plug }, ..far }
            }
        });
    }
    Ok(())
}
