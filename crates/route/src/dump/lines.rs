//! The grammar of one line of a dump. A dump has millions, so this works on bytes and allocates nothing.
//!
//! ```text
//! Unicast lids [0-155] of switch Lid 1 guid 0x0002c90300000020 ('leaf1'):
//! 0x0004 007 # Channel Adapter portguid 0x0002c90300000011: 'node1 mlx5_0'
//! 155 lids dumped
//!
//! dump_ucast_routes: Switch 0x0002c90300000020
//! 0x0004 : 007  : 01   : yes
//! ```

use softib_wire::smp::LinearForwardingBlock;
use softib_wire::{Guid, Vl};

use super::LANES_HEADING;

pub(super) enum Line<'a> {
    /// Blank, a comment or the names of columns.
    Nothing,
    /// The start of a switch's table, with the last LID that it may hold.
    Heading {
        switch: Guid,
        top: Option<u64>,
    },
    /// The start of something that is not a switch's main unicast table.
    OtherTable,
    Entry {
        lid: u16,
        port: u8,
        comment: &'a [u8],
    },
    Trailer,
    LanesHeading {
        version: Option<u64>,
    },
    Lane {
        lid: u16,
        lane: Vl,
    },
    Foreign,
}

/// Parses one line. The error says what the line should have had.
pub(super) fn parse(line: &[u8]) -> Result<Line<'_>, &'static str> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if let [b'0', b'x' | b'X', rest @ ..] = line {
        return entry(rest);
    }
    let words = || line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let starts = |text: &str| {
        let mut words = words();
        text.split(' ')
            .all(|wanted| words.next().is_some_and(|word| word.eq_ignore_ascii_case(wanted.as_bytes())))
    };
    let after = |key: &str| words().skip_while(|word| !word.eq_ignore_ascii_case(key.as_bytes())).nth(1);
    let ends = |word: Option<&[u8]>, end: &str| {
        word.is_some_and(|word| {
            word[word.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes())
        })
    };
    let heading = |key, top| {
        let switch = after(key).and_then(integer).ok_or("the switch's GUID, like 0x0002c90300000020,")?;
        Ok(Line::Heading { switch: Guid(switch), top })
    };
    match line {
        [] | [b'#', ..] => Ok(Line::Nothing),
        _ if starts(LANES_HEADING) => Ok(Line::LanesHeading { version: after("format").and_then(integer) }),
        _ if starts("unicast lids") => heading(
            "guid",
            after("lids").and_then(|range| integer(range.split(|&byte| byte == b'-').nth(1)?)),
        ),
        _ if ends(words().next(), "dump_ucast_routes:") => heading("switch", None),
        _ if starts("multicast mlids") => Ok(Line::OtherTable),
        _ if starts("plft_num:") => {
            Ok(if after("plft_num:") == Some(b"0") { Line::Nothing } else { Line::OtherTable })
        }
        _ if ends(words().next_back(), "dumped") => Ok(Line::Trailer),
        _ if starts("lid") && after("sl").is_some() => {
            let lid = after("lid").and_then(integer).and_then(|lid| lid.try_into().ok());
            let lane = after("sl").and_then(integer).filter(|&lane| lane < crate::MAX_VLS.into());
            lid.zip(lane)
                .map(|(lid, lane)| Line::Lane { lid, lane: Vl::new(lane as u8) })
                .ok_or("a LID, and an SL from 0 to 14,")
        }
        _ if starts("lid") || starts("port info") => Ok(Line::Nothing),
        _ => Ok(Line::Foreign),
    }
}

fn entry(text: &[u8]) -> Result<Line<'_>, &'static str> {
    const ENTRY: &str = "a LID and a port from 0 to 255, as in 0x0004 007,";
    let (lid, rest) = digits(text, 16).ok_or(ENTRY)?;
    let rest = rest.trim_ascii_start();
    let rest = rest.strip_prefix(b":").unwrap_or(rest).trim_ascii_start();
    let (port, comment) = match digits(rest, 10) {
        Some((port, comment)) => (port.try_into().map_err(|_| ENTRY)?, comment),
        None if rest.eq_ignore_ascii_case(b"unreachable") => (LinearForwardingBlock::NO_PORT, &rest[..0]),
        None => return Err(ENTRY),
    };
    Ok(Line::Entry { lid: lid.try_into().map_err(|_| ENTRY)?, port, comment })
}

/// The port that an entry's comment names. It comes before the description, which may hold anything.
pub(super) fn owner(comment: &[u8]) -> Option<Guid> {
    let fields = comment.split(|&byte| byte == b'\'').next()?;
    let mut words = fields.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.find(|word| word.eq_ignore_ascii_case(b"portguid"))?;
    integer(words.next()?).filter(|&guid| guid != 0).map(Guid)
}

/// The number that a word starts with.
fn integer(word: &[u8]) -> Option<u64> {
    let (number, _) =
        if let [b'0', b'x' | b'X', hex @ ..] = word { digits(hex, 16) } else { digits(word, 10) }?;
    Some(number)
}

#[inline]
fn digits(text: &[u8], radix: u32) -> Option<(u64, &[u8])> {
    let (mut number, mut length) = (0u64, 0);
    for digit in text.iter().map_while(|&byte| char::from(byte).to_digit(radix)) {
        number = number.checked_mul(radix.into())?.checked_add(digit.into())?;
        length += 1;
    }
    (length > 0).then(|| (number, &text[length..]))
}
