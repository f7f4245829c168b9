//! The `.lst` of ibdiagnet and OpenSM: a line for each cable or each end of one, in hexadecimal.
//!
//! ```text
//! { SW Ports:24 SystemGUID:… NodeGUID:… PortGUID:… VenID:… DevID:… Rev:… {leaf1} LID:0001 PN:07 } { CA … } PHY=4x LOG=ACT SPD=25
//! ```

use softib_wire::Guid;

use super::words::{self, Words};
use super::{Row, Side, Use, each_line};
use crate::file::FileError;
use crate::file::line::Expected;
use crate::file::rate::StatedRate;
use crate::file::records::Attributes;
use crate::file::text::{Text, cut_in};
use crate::file::warnings::Warnings;
use crate::graph::MAX_NODE_PORTS;

pub(super) fn rows<'t>(text: &'t Text, warnings: &mut Warnings) -> Result<Vec<Row<'t>>, FileError> {
    let use_of =
        |line: &str| if line.starts_with('{') || line.contains("GUID:") { Use::Port } else { Use::Foreign };
    let rows = each_line(text, warnings, use_of, |number, line| row(number, line).map(Some))?;
    // `SPD=50` cut to `SPD=5` is still well formed, so an unterminated last line with a unique rate counts as cut.
    if let (Some((number, line)), [others @ .., last]) = (text.lines().last(), &rows[..]) {
        let is_odd = !others.is_empty() && others.iter().all(|row| row.rate != last.rate);
        if number == last.line && text.may_be_cut(line) && is_odd {
            return Err(cut_in(line).at(number));
        }
    }
    Ok(rows)
}

fn row(line: usize, text: &str) -> Result<Row<'_>, Expected> {
    let (near, rest) = side(text)?;
    let (far, rest) = side(rest)?;
    let value = |key| rest.split_whitespace().find_map(|word| words::after(key, word));
    let (width, state) = value("PHY=").zip(value("LOG=")).ok_or("PHY= and LOG= after the two ports")?;
    let speed = value("SPD=").ok_or("SPD= at the end")?;
    let is_unknown = speed.starts_with('?') || speed.eq_ignore_ascii_case("UNKNOWN");
    let speed = if is_unknown { None } else { Some(words::speed(speed).ok_or("a speed like SPD=25")?) };
    let rate = StatedRate::new(words::width(width), speed);
    Ok(Row { line, near, far: Some(far), rate, is_active: state.eq_ignore_ascii_case("ACT") })
}

/// One port in braces, and what follows it.
fn side(text: &str) -> Result<(Side<'_>, &str), Expected> {
    const PORT: Expected = "a port in braces, with its node's description in braces before LID: and PN:,";
    let (before, rest) = text.trim_start().strip_prefix('{').and_then(|it| it.split_once('{')).ok_or(PORT)?;
    // A description may hold braces.
    let ends_description =
        |&(at, _): &(usize, &str)| words::after("LID:", rest[at + 1..].trim_start()).is_some();
    let (at, _) = rest.match_indices('}').find(ends_description).ok_or(PORT)?;
    let (after, tail) = rest[at + 1..].split_once('}').ok_or(PORT)?;

    let kind = Words(before).word();
    let role = words::role(kind.split('-').next().unwrap_or(kind)).ok_or("SW, CA or Rt")?;
    let field = |key| {
        let mut fields = before.split_whitespace().chain(after.split_whitespace());
        u64::from_str_radix(fields.find_map(|word| words::after(key, word))?, 16).ok()
    };
    let guid = |key| field(key).filter(|&guid| guid != 0).map(Guid);
    let port =
        |key| field(key).filter(|port| (1..=MAX_NODE_PORTS.into()).contains(port)).map(|port| port as u8);
    let lid = field("LID:").and_then(|lid| u16::try_from(lid).ok()).ok_or("a LID after LID:")?;
    let (ports, number) =
        port("Ports:").zip(port("PN:")).ok_or("numbers from 01 to FE after Ports: and PN:")?;
    if number > ports {
        return Err("a PN: that is no higher than Ports:");
    }
    // OpenSM byte-swaps a far node's device id as though it had 32 bits.
    let device_id = field("DevID:").map_or(0, |id| if id > 0xffff { id >> 16 } else { id }) as u16;
    let side = Side {
        role,
        node: guid("NodeGUID:").ok_or("a GUID after NodeGUID:")?,
        description: rest[..at].trim(),
        attributes: Attributes {
            vendor_id: field("VenID:").unwrap_or(0) as u32 & 0xff_ffff,
            device_id,
            system_guid: guid("SystemGUID:"),
            node_guid: None,
        },
        ports,
        plug: words::plug(number, guid("PortGUID:"), lid),
    };
    Ok((side, tail))
}
