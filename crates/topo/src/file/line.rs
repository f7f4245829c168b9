//! The grammar of one line. Letter case and the amount of space do not matter.
//!
//! ```text
//! caguid=0x2c90300000010
//! Ca 1 "H-0002c90300000010"   # "node1 mlx5_0"
//! [1](2c90300000011) "S-0002c90300000020"[7]   # lid 4 lmc 0 "leaf1" lid 1 4xHDR
//! ```

use softib_wire::{Guid, Lid};

use super::rate::{Masks, StatedRate};
use crate::graph::MAX_NODE_PORTS;

/// What a malformed line should have had.
pub(super) type Expected = &'static str;

const PORT_NUMBER: Expected = "a port number from 1 to 254 in brackets";

pub(super) enum Line<'a> {
    /// Blank, a comment or a heading.
    Nothing,
    /// The comment that names the node, and the port, from which the scan began.
    Origin(Guid, Option<Guid>),
    Attribute(Attribute, u64),
    /// ibsim's default for the ports that follow.
    DefaultMask(&'a str, Option<u64>),
    Header(Header<'a>),
    Cable(Cable<'a>),
    IbsimFeature(&'static str),
    /// A line that is no part of a scan: a prompt, a title, a tool's error message.
    Foreign,
}

#[derive(Clone, Copy)]
pub(super) enum Attribute {
    Vendor,
    Device,
    SystemGuid,
    NodeGuid,
}

const ATTRIBUTES: [(&str, Attribute, u64); 7] = [
    ("vendid", Attribute::Vendor, 0xff_ffff),
    ("devid", Attribute::Device, 0xffff),
    ("sysimgguid", Attribute::SystemGuid, u64::MAX),
    ("switchguid", Attribute::NodeGuid, u64::MAX),
    ("caguid", Attribute::NodeGuid, u64::MAX),
    ("hcaguids", Attribute::NodeGuid, u64::MAX),
    ("rtguid", Attribute::NodeGuid, u64::MAX),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Switch,
    Adapter,
    Router,
}

/// The quoted word by which lines refer to a node.
#[derive(Clone, Copy)]
pub(super) struct Id<'a> {
    pub text: &'a str,
    /// The role and GUID in an id like `S-0002c90300000020`. Any other id is a name, as in ibsim's short form.
    pub scanned: Option<(Role, Guid)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Address {
    pub lid: Option<Lid>,
    pub lmc: u8,
}

pub(super) struct Header<'a> {
    pub role: Role,
    pub ports: u8,
    pub id: Id<'a>,
    pub description: Option<&'a str>,
    pub address: Address,
}

/// What a line says of one end of a cable.
#[derive(Clone, Copy)]
pub(super) struct Plug {
    pub port: u8,
    pub guid: Option<Guid>,
    pub address: Address,
}

pub(super) struct Cable<'a> {
    pub near: Plug,
    pub far: Plug,
    pub peer: Id<'a>,
    pub peer_description: Option<&'a str>,
    pub rate: StatedRate,
    pub masks: Masks,
}

impl<'a> Line<'a> {
    /// `text` has no space at either end.
    pub fn parse(text: &'a str) -> Result<Self, Expected> {
        if let Some(comment) = text.strip_prefix('#') {
            return Ok(origin(comment).unwrap_or(Line::Nothing));
        }
        if is_cable(text) {
            return cable(text).map(Line::Cable);
        }
        let (word, rest) = take(text, |c| c.is_ascii_alphabetic());
        let is = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
        let (digits, after_digits) = take(rest, |c| c.is_ascii_digit());

        if let Some(value) = rest.strip_prefix('=') {
            let value = value.split(['(', '#']).next().unwrap_or(value).trim();
            if let Some(&(_, attribute, max)) = ATTRIBUTES.iter().find(|(name, ..)| is(&[name])) {
                let blanked = without_0x(value).filter(|digits| max == u64::MAX && is_blanked(digits));
                let value = integer(value).filter(|&value| value <= max).or(blanked.map(|_| 0));
                return Ok(Line::Attribute(
                    attribute,
                    value.ok_or("a number like 0x2c9 that fits its field")?,
                ));
            } else if is(&["width", "speed", "extspeed"]) {
                return Ok(Line::DefaultMask(word, integer(value)));
            } else if is(&["module"]) {
                return Ok(Line::IbsimFeature("`module` lines"));
            }
        }
        let roles = [
            (Role::Switch, &["switch"][..]),
            (Role::Adapter, &["ca", "hca"]),
            (Role::Router, &["rt", "router"]),
        ];
        match roles.iter().find(|(_, names)| is(names)) {
            Some(&(role, _)) if after_digits.starts_with('"') => {
                header(role, digits, after_digits).map(Line::Header)
            }
            _ if is(&["include"]) && rest.starts_with('"') => Ok(Line::IbsimFeature("`include` lines")),
            _ if text.starts_with("@[") => Ok(Line::IbsimFeature("port aliases")),
            // Skipping a damaged line would lose a node or a cable.
            _ if text.split('"').skip(1).any(|quoted| Id::new(quoted).scanned.is_some()) => {
                Err("`Switch`, `Ca` or a port number in brackets at the start")
            }
            _ if text.is_empty() || is(&["chassis", "hostname"]) => Ok(Line::Nothing),
            _ if text.eq_ignore_ascii_case("Non-Chassis Nodes") => Ok(Line::Nothing),
            _ => Ok(Line::Foreign),
        }
    }
}

impl<'a> Id<'a> {
    fn new(text: &'a str) -> Self {
        let role = match text.as_bytes() {
            [b'S' | b's', b'-', ..] => Some(Role::Switch),
            [b'H' | b'h', b'-', ..] => Some(Role::Adapter),
            [b'R' | b'r', b'-', ..] => Some(Role::Router),
            _ => None,
        };
        let scanned = role.filter(|_| text.len() == 18).and_then(|role| Some((role, guid(&text[2..])?)));
        Self { text, scanned }
    }

    /// Whether this is a scan's id with some digits hidden. It then serves as a name.
    pub fn is_blanked(self) -> bool {
        self.text.len() == 18
            && self.text.get(1..).and_then(|it| it.strip_prefix('-')).is_some_and(is_blanked)
    }
}

/// Whether these are a GUID's digits, some of which someone has hidden before sharing the file.
fn is_blanked(digits: &str) -> bool {
    let is_mask = |c| matches!(c, 'x' | 'X' | '*' | '?');
    (12..=16).contains(&digits.len())
        && digits.contains(is_mask)
        && digits.chars().all(|c| c.is_ascii_hexdigit() || is_mask(c))
}

/// Whether `text` is the first part of a line that starts a record.
pub(super) fn is_fragment(text: &str) -> bool {
    let (word, rest) = take(text, |c| c.is_ascii_alphabetic());
    let keywords = ATTRIBUTES.iter().map(|(name, ..)| *name).chain(["switch", "hca", "["]);
    let word = if word.is_empty() { text } else { word }.to_ascii_lowercase();
    keywords.into_iter().any(|keyword| keyword.starts_with(&word))
        && rest.chars().all(|c| c.is_ascii_digit() || c == '[')
}

fn origin(comment: &str) -> Option<Line<'static>> {
    let mut words = comment.split_whitespace();
    let mut skip = |word: &&str| words.next().is_some_and(|next| next.eq_ignore_ascii_case(word));
    ["initiated", "from", "node"].iter().all(&mut skip).then_some(())?;
    Some(Line::Origin(guid(words.next()?)?, words.nth(1).and_then(guid)))
}

fn header<'a>(role: Role, ports: &str, text: &'a str) -> Result<Header<'a>, Expected> {
    let ports = port_number(ports).ok_or("a port count from 1 to 254")?;
    let (id, rest) = id(text)?;
    let comment = match rest.strip_prefix('#') {
        Some(comment) => comment.trim_start(),
        None if rest.is_empty() => rest,
        None => return Err("`#` or nothing after the node's id"),
    };
    let (description, rest) = if comment.starts_with('"') {
        let (_, description, rest) = around_description(comment)?;
        (description, rest)
    } else {
        // Early versions of ibnetdiscover left the description unquoted.
        // After an id that is a name, unquoted text is only a remark.
        let markers = ["base port 0", "enhanced port 0", " lid "];
        let end = markers.iter().filter_map(|marker| comment.find(marker)).min().unwrap_or(comment.len());
        (Some(comment[..end].trim_end()).filter(|text| !text.is_empty() && id.scanned.is_some()), comment)
    };
    Ok(Header { role, ports, id, description, address: address(rest)? })
}

/// Tells `[7] "node"` from a prompt like `[root@head]#` or `[12:30]$`, and a shell's `[1]+ Done`.
fn is_cable(text: &str) -> bool {
    let Some(inside) = text.strip_prefix('[') else { return false };
    let (digits, rest) = take(inside.trim_start(), |c| c.is_ascii_digit());
    let is_job = rest.starts_with("]+") || rest.starts_with("]-");
    !digits.is_empty() && (rest.is_empty() || rest.starts_with(']')) && !is_job
}

fn cable(text: &str) -> Result<Cable<'_>, Expected> {
    let (mut near, rest) = plug(text)?;
    let (peer, rest) = id(rest)?;
    let (mut far, rest) = if rest.starts_with('[') {
        plug(rest)?
    } else if peer.scanned.is_none() {
        (Plug { port: 1, guid: None, address: Address::default() }, rest) // as in ibsim
    } else {
        return Err(PORT_NUMBER);
    };

    let (options, comment) = rest.split_once('#').unwrap_or((rest, ""));
    let is_remark = peer.scanned.is_none() && comment.matches('"').count() == 1;
    let (before, peer_description, after) =
        if is_remark { (comment, None, "") } else { around_description(comment)? };
    near.address = address(before)?;
    far.address = address(after)?;

    let (mut rate, mut masks) = (StatedRate::default(), Masks::default());
    let tail = if peer_description.is_some() { after } else { before };
    for (text, is_comment) in [(options, false), (tail, true)] {
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            let (word, after_word) = take(rest, |c| !c.is_whitespace() && c != '=');
            rest = after_word;
            if let Some(value) = rest.strip_prefix('=') {
                let (value, after_value) = take(value.trim_start(), |c| !c.is_whitespace() && c != ',');
                masks.set(word, integer(value))?;
                rest = after_value.trim_start_matches([',', ' ']);
            } else if StatedRate::is_meant_by(word) {
                // A remark written by hand may hold a word like `2x100G`.
                match StatedRate::parse(word) {
                    Some(stated) if is_comment && peer.scanned.is_none() && !stated.is_complete() => {}
                    Some(stated) => rate = stated,
                    None if is_comment && peer.scanned.is_none() => {}
                    None => return Err("a rate from 1xSDR to 12xXDR"),
                }
            } else if !is_comment {
                return Err("`#`, or an option like w=2, after the far port");
            }
        }
    }
    Ok(Cable { near, far, peer, peer_description, rate, masks })
}

/// Digits in brackets are a cage's label if there are this few, and otherwise a GUID.
pub(super) const LONGEST_LABEL: usize = 3;

/// A port number and what follows it: `[ext 3]`, a cage label like `(1/2/1)` or `(21)`, a GUID.
fn plug(text: &str) -> Result<(Plug, &str), Expected> {
    let (number, mut rest) = enclosed(text, '[', ']').ok_or(PORT_NUMBER)?;
    let port = port_number(number.trim()).ok_or(PORT_NUMBER)?;
    let mut plug = Plug { port, guid: None, address: Address::default() };
    loop {
        if let Some((inside, after)) = enclosed(rest, '(', ')') {
            plug.guid =
                Some(inside.trim()).filter(|it| it.len() > LONGEST_LABEL).and_then(guid).or(plug.guid);
            rest = after;
        } else if let Some((_, after)) = enclosed(rest, '[', ']') {
            rest = after;
        } else {
            return Ok((plug, rest));
        }
    }
}

fn id(text: &str) -> Result<(Id<'_>, &str), Expected> {
    let (inside, rest) = enclosed(text, '"', '"').ok_or("a node's id in double quotes")?;
    Ok((Id::new(inside.trim()), rest))
}

/// Splits a comment into the text before the description, the description, and the text after it. A description may
/// hold quotes, so it runs from the first quote to the last.
fn around_description(comment: &str) -> Result<(&str, Option<&str>, &str), Expected> {
    let Some((before, rest)) = comment.split_once('"') else { return Ok((comment, None, "")) };
    let (description, after) =
        rest.rsplit_once('"').ok_or("a closing quote, which may have wrapped onto the next line,")?;
    Ok((before, Some(description), after))
}

/// The first `lid N` and `lmc N`. A port that has no LID shows 0, 65535 or nothing.
fn address(text: &str) -> Result<Address, Expected> {
    let after = |name: &str| {
        let mut words = text.split_whitespace().skip_while(|word| !word.eq_ignore_ascii_case(name));
        words.nth(1).and_then(integer)
    };
    let lid = after("lid").and_then(|lid| u16::try_from(lid).ok()).map(Lid).filter(|lid| lid.is_unicast());
    match after("lmc").unwrap_or(0) {
        lmc @ 0..=7 => Ok(Address { lid, lmc: lmc as u8 }),
        _ => Err("an LMC from 0 to 7"),
    }
}

/// The leading characters that pass a test, and what follows them after any space.
pub(super) fn take(text: &str, test: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, rest) = text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()));
    (head, rest.trim_start())
}

fn enclosed(text: &str, open: char, close: char) -> Option<(&str, &str)> {
    let (inside, rest) = text.strip_prefix(open)?.split_once(close)?;
    Some((inside, rest.trim_start()))
}

pub(super) fn port_number(text: &str) -> Option<u8> {
    text.parse().ok().filter(|port| (1..=MAX_NODE_PORTS).contains(port))
}

fn without_0x(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

pub(super) fn integer(text: &str) -> Option<u64> {
    match without_0x(text) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

pub(super) fn guid(text: &str) -> Option<Guid> {
    u64::from_str_radix(without_0x(text).unwrap_or(text), 16).ok().filter(|&guid| guid != 0).map(Guid)
}
