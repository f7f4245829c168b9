//! `ibnetdiscover -p`: a line for each port, with no node GUIDs.
//!
//! ```text
//! CA  4  1 0x0002c90300000011 4x HDR - SW  1  7 0x0002c90300000020 ( 'node1 mlx5_0' - 'leaf1' )
//! SW  1  8 0x0002c90300000020 4x SDR                               'leaf1'
//! ```

use softib_wire::Speed;

use super::words::{self, Words};
use super::{Row, Side, Use, adapters, each_line};
use crate::file::line::{Expected, Plug, Role};
use crate::file::rate::StatedRate;
use crate::file::text::Text;
use crate::file::warnings::Warnings;
use crate::file::{FileError, Problem};
use crate::text::quoted;

pub(super) fn rows<'t>(text: &'t Text, warnings: &mut Warnings) -> Result<Vec<Row<'t>>, FileError> {
    // Old versions of ibnetdiscover print their progress among the ports.
    let is_progress = |line: &str| words::after("DR ", line).is_some();
    let use_of = |line: &str| {
        let mut words = Words(line);
        let starts_well =
            words::role(words.word()).is_some() && words.word().bytes().all(|it| it.is_ascii_digit());
        if is_progress(line) {
            Use::Heading
        } else if starts_well || (line.contains(" 0x") && line.contains('\'')) {
            Use::Port
        } else {
            Use::Foreign
        }
    };
    let parse = |number, line| if is_progress(line) { Ok(None) } else { row(number, line).map(Some) };
    let mut rows = each_line(text, warnings, use_of, parse)?;
    check_last_switch(&rows)?;
    adapters::separate_twins(&mut rows);
    adapters::join_ports(&mut rows);
    Ok(rows)
}

/// Refuses a file that ends within a switch. A switch's lines count down to port 1, unless the ports that are down have
/// been filtered out.
fn check_last_switch(rows: &[Row]) -> Result<(), FileError> {
    let Some(last) = rows.last() else { return Ok(()) };
    let own = || rows.iter().filter(|row| row.near.node == last.near.node);
    let is_unfinished =
        last.near.role == Role::Switch && own().count() > 1 && own().all(|row| row.near.plug.port > 1);
    if is_unfinished && rows.iter().any(|row| row.far.is_none()) {
        let cause = format!("the ports of {} stop at {}", quoted(last.near.description), last.near.plug.port);
        return Err(Problem::CutShort(cause).at(last.line));
    }
    Ok(())
}

fn row(line: usize, text: &str) -> Result<Row<'_>, Expected> {
    let mut words = Words(text);
    let (role, plug) = end(&mut words)?;
    let (width, speed) = (words.word(), words.word());
    if let Some(description) = words.0.strip_prefix('\'') {
        let description = description.strip_suffix('\'').ok_or("a closing quote")?;
        let near = Side::of_port(role, plug, description);
        return Ok(Row { line, near, far: None, rate: StatedRate::default(), is_active: true });
    }

    let rate = StatedRate::new(words::width(width), Speed::from_name(speed));
    if !(rate.has_width() || width.starts_with('?'))
        || !(Speed::from_name(speed).is_some() || speed.starts_with('?'))
    {
        return Err("a rate from 1x SDR to 12x XDR");
    }
    if words.word() != "-" {
        return Err("`-` and the far port, or the node's description, after the rate");
    }
    let (far_role, far_plug) = end(&mut words)?;
    let (here, there) = descriptions(words.0).ok_or("two descriptions, as in ( 'node1' - 'leaf1' ),")?;
    let far = Some(Side::of_port(far_role, far_plug, there));
    Ok(Row { line, near: Side::of_port(role, plug, here), far, rate, is_active: true })
}

fn end(words: &mut Words) -> Result<(Role, Plug), Expected> {
    let role = words::role(words.word()).ok_or("CA, SW or RT before a port's LID")?;
    let (lid, port) = (words.lid()?, words::port(words.word())?);
    Ok((role, words::plug(port, Some(words.guid()?), lid)))
}

/// Splits `( 'near' - 'far' )`. A description may hold quotes, so the split is at a hyphen between two quotes.
fn descriptions(text: &str) -> Option<(&str, &str)> {
    let both = text.strip_prefix('(')?.strip_suffix(')')?.trim().strip_prefix('\'')?.strip_suffix('\'')?;
    both.match_indices('-').find_map(|(at, _)| {
        Some((both[..at].trim_end().strip_suffix('\'')?, both[at + 1..].trim_start().strip_prefix('\'')?))
    })
}
