//! Reads `partitions.conf`, whose definitions have the form `NAME=PKEY, FLAG...: MEMBER... ;`.
//!
//! What OpenSM ignores is a warning. What it refuses is an error, and never a reason to fall back
//! to one partition that is open to all.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::Ipv6Addr;

use softib_wire::transport::IPOIB_QKEY;
use softib_wire::{Gid, Guid, Mtu, Pkey, Sl};

use super::partitions::{DEFAULT_PARTITION, Subject};
use super::text::{self, FileError, Warning, integer, number, quoted};
use super::{Group, Membership, Partitions, PortKind};

/// The number of multicast LIDs.
const MAX_GROUPS: usize = 0x3fff;
/// These two limits bound the memory that a file can take.
const MAX_MEMBERS: usize = 1_000_000;
const MAX_WARNINGS: usize = 10_000;
const LINK_LOCAL: u8 = 2;

/// Reads a `partitions.conf`. Unless the file says otherwise, every port but the manager's is a limited member of the
/// default partition. A file that defines nothing makes every port a full member of it.
pub fn read_partitions(bytes: &[u8]) -> Result<(Partitions, Vec<Warning>), FileError> {
    let text = text::decode(bytes)?;
    let mut reader = Reader {
        partitions: Partitions::closed(),
        keys: HashMap::from([("Default", DEFAULT_PARTITION)]),
        last_generated: 0,
        open: None,
        line: 0,
        warnings: Vec::new(),
    };
    for (line, content) in text::lines(&text) {
        reader.line = line;
        reader.read_line(content).map_err(|problem| FileError::Line { line, problem })?;
    }
    if reader.line == 0 {
        let text = "no partition is defined, so every port is a full member of the default one".to_owned();
        return Ok((Partitions::default(), vec![Warning { line: 1, text }]));
    }
    Ok((reader.partitions, reader.warnings))
}

struct Reader<'a> {
    partitions: Partitions,
    /// The partitions' keys by name, for definitions that give no P_Key.
    keys: HashMap<&'a str, u16>,
    last_generated: u16,
    /// The definition whose `;` is still to come.
    open: Option<Definition>,
    line: usize,
    warnings: Vec<Warning>,
}

#[derive(Clone, Copy)]
struct Definition {
    line: usize,
    key: u16,
    membership: Membership,
    at_index_0: bool,
    /// The flags that the partition's groups inherit.
    flags: GroupFlags,
}

#[derive(Clone, Copy)]
struct GroupFlags {
    group: Group,
    /// A bit for each scope in which the group exists.
    scopes: u16,
}

impl<'a> Reader<'a> {
    fn read_line(&mut self, content: &'a str) -> Result<(), String> {
        for piece in content.split_inclusive(';') {
            let body = piece.trim_end_matches(';').trim();
            let (definition, members) = match (self.open.take(), body.split_once(':')) {
                (Some(definition), _) => (definition, body),
                (None, Some((header, members))) => (self.header(header)?, members),
                (None, None) if body.is_empty() => continue,
                (None, None) => {
                    return Err(format!(
                        "{} does not start a partition; write NAME=PKEY and a colon on one line, then the \
                         members and a semicolon, as in `Default=0x7fff, ipoib: ALL=full;`",
                        quoted(body)
                    ));
                }
            };
            self.members(&definition, members)?;
            self.open = (!piece.ends_with(';')).then_some(definition);
        }
        Ok(())
    }

    fn header(&mut self, header: &'a str) -> Result<Definition, String> {
        let mut items = header.split(',').map(setting);
        let key = self.partition(items.next().unwrap_or_default())?;
        let group = Group { qkey: 0, ..Group::broadcast(Pkey(key).as_full()) };
        let (mut flags, mut membership) = (GroupFlags { group, scopes: 0 }, Membership::Limited);
        let (mut has_ipoib, mut at_index_0) = (false, false);
        for (name, value) in items.filter(|&item| item != ("", None)) {
            match name {
                _ if flags.set(name, value)? => {}
                _ if abbreviates(name, "ipoib") => has_ipoib = true,
                _ if abbreviates(name, "defmember") => {
                    membership = self.membership(value.unwrap_or_default())?
                }
                "indx0" => at_index_0 = true,
                _ => self.warn(format!(
                    "the flag {} is ignored; the flags are ipoib, indx0, defmember, {}",
                    quoted(name),
                    GroupFlags::NAMES.join(", ")
                ))?,
            }
        }
        self.partitions.lines.partitions.entry(key).or_insert(self.line);
        self.partitions.define(key, "").sl = flags.group.sl;
        if has_ipoib {
            self.add_group(flags)?;
        }
        Ok(Definition { line: self.line, key, membership, at_index_0, flags })
    }

    /// Finds or makes the partition that a header names, and returns its key.
    fn partition(&mut self, (name, pkey): (&'a str, Option<&'a str>)) -> Result<u16, String> {
        let is_bare_key = pkey.is_none() && name.starts_with(|c: char| c.is_ascii_digit());
        let (name, pkey) = if is_bare_key { ("", Some(name)) } else { (name, pkey) };
        let given = Pkey(pkey.map_or(Ok(0), |text| number("the P_Key", text, 0..=u16::MAX))?).as_limited().0;
        let key = match self.keys.get(name) {
            _ if given != 0 => given,
            Some(&key) => key,
            None => {
                let mut later = self.last_generated + 1..DEFAULT_PARTITION;
                let free = later.find(|&key| self.partitions.get(Pkey(key)).is_none());
                self.last_generated = free.ok_or("no P_Key is left for this partition; define fewer")?;
                self.last_generated
            }
        };
        if name.is_empty() {
            self.partitions.define(key, &format!("{key:04x}"));
            return Ok(key);
        }
        self.keys.entry(name).or_insert(key);
        let first_name = &self.partitions.define(key, name).name;
        if first_name != name && key != DEFAULT_PARTITION {
            let (name, first_name) = (quoted(name), quoted(first_name));
            self.warn(format!(
                "{name} has P_Key {}, as {first_name} does, so they are one partition",
                Pkey(key)
            ))?;
        }
        Ok(key)
    }

    fn members(&mut self, definition: &Definition, members: &str) -> Result<(), String> {
        let mut items = members.split(',').map(setting);
        while let Some((name, value)) = items.next() {
            let subject = match name {
                // A group's flags take the rest of the line.
                "mgid" => return self.group(definition, value.unwrap_or_default(), items),
                _ if name.contains(':') || value.is_some_and(|value| value.contains(':')) => {
                    return Err(unfinished(definition, name));
                }
                "" if value.is_none() => continue,
                "NONE" => continue,
                "ALL" => Subject::All,
                "SELF" => Subject::Manager,
                _ if abbreviates(name, "ALL_CAS") => Subject::Kind(PortKind::Adapter),
                _ if abbreviates(name, "ALL_SWITCHES") => Subject::Kind(PortKind::Switch),
                _ if abbreviates(name, "ALL_ROUTERS") => Subject::Kind(PortKind::Router),
                _ => match integer(name).filter(|&guid| guid != 0) {
                    Some(guid) => Subject::Port(Guid(guid)),
                    None if definition.line != self.line && members.contains(':') => {
                        return Err(unfinished(definition, name));
                    }
                    None => {
                        return Err(format!(
                            "{} is not a member; write a port GUID with its 0x, or ALL, ALL_CAS, \
                             ALL_SWITCHES, ALL_ROUTERS or SELF, with commas between members",
                            quoted(name)
                        ));
                    }
                },
            };
            let membership = value.map_or(Ok(definition.membership), |value| self.membership(value))?;
            self.partitions.admit(definition.key, subject, membership, definition.at_index_0);
            if let Subject::Port(guid) = subject {
                self.partitions.lines.ports.entry((guid, definition.key)).or_insert(self.line);
            }
            if self.partitions.rule_count > MAX_MEMBERS {
                return Err(format!(
                    "there are more than {MAX_MEMBERS} members; use ALL for large partitions"
                ));
            }
        }
        Ok(())
    }

    fn membership(&mut self, text: &str) -> Result<Membership, String> {
        let kinds =
            [("limited", Membership::Limited), ("full", Membership::Full), ("both", Membership::Both)];
        if let Some(&(_, membership)) = kinds.iter().find(|(word, _)| abbreviates(text, word)) {
            return Ok(membership);
        }
        if text.is_empty() || !text.chars().all(char::is_alphanumeric) {
            return Err(format!(
                "{} is not a membership; write full, limited or both, and then a comma",
                quoted(text)
            ));
        }
        self.warn(format!("{} is not full, limited or both, so it counts as limited", quoted(text)))?;
        Ok(Membership::Limited)
    }

    fn group<'b>(
        &mut self,
        definition: &Definition,
        text: &str,
        items: impl Iterator<Item = (&'b str, Option<&'b str>)>,
    ) -> Result<(), String> {
        let address = text.parse().ok().filter(Ipv6Addr::is_multicast);
        let address = address.ok_or_else(|| {
            format!("{} is not a multicast GID; write one such as ff12:401b::1", quoted(text))
        })?;
        let (mut flags, broadcast) = (definition.flags, definition.flags.group);
        for (name, value) in items.filter(|&item| item != ("", None)) {
            if !flags.set(name, value)? {
                self.warn(format!(
                    "{} is ignored; only {} may follow an mgid on its line",
                    quoted(name),
                    GroupFlags::NAMES.join(", ")
                ))?;
            }
        }

        let mut segments = address.segments();
        if Gid::from_bytes(address.octets()).is_ipoib_group() {
            let is_broadcast = Gid::from_bytes(address.octets()) == Group::broadcast(Pkey::DEFAULT).mgid;
            let has_other_key = ![0, broadcast.pkey.0].contains(&segments[2]) && !is_broadcast;
            if has_other_key || (flags.group.rate, flags.group.mtu) != (broadcast.rate, broadcast.mtu) {
                return self.warn(format!(
                    "the IP group {address} is not created: its rate and MTU must be its partition's, and \
                     its third field 0 or {:x}",
                    broadcast.pkey.0
                ));
            }
            segments[2] = broadcast.pkey.0;
        }
        flags.group.mgid = Gid::from_bytes(Ipv6Addr::from(segments).octets());
        self.add_group(flags)
    }

    /// Adds the group in each of its scopes. Of two definitions of one MGID, the first holds.
    fn add_group(&mut self, GroupFlags { mut group, scopes }: GroupFlags) -> Result<(), String> {
        if group.qkey == 0 && group.mgid.is_ipoib_group() {
            group.qkey = IPOIB_QKEY;
        }
        let scopes = if scopes == 0 { 1 << LINK_LOCAL } else { scopes };
        for scope in (0..16u64).filter(|scope| scopes >> scope & 1 != 0) {
            group.mgid.prefix = group.mgid.prefix & !(0xf << 48) | scope << 48;
            if let Entry::Vacant(line) = self.partitions.lines.groups.entry(group.mgid) {
                line.insert(self.line);
                self.partitions.define(group.pkey.as_limited().0, "").groups.push(group);
            }
        }
        if self.partitions.lines.groups.len() > MAX_GROUPS {
            return Err(format!("a subnet has room for {MAX_GROUPS} multicast groups; define fewer"));
        }
        Ok(())
    }

    fn warn(&mut self, text: String) -> Result<(), String> {
        if let Some(first) = self.warnings.first().filter(|_| self.warnings.len() == MAX_WARNINGS) {
            return Err(format!(
                "there are more than {MAX_WARNINGS} warnings; mend them, starting at {first}"
            ));
        }
        self.warnings.push(Warning { line: self.line, text });
        Ok(())
    }
}

impl GroupFlags {
    const NAMES: [&str; 7] = ["mtu", "rate", "scope", "Q_Key", "TClass", "sl", "FlowLabel"];

    /// Sets a group's flag. Returns false if `name` is no such flag.
    fn set(&mut self, name: &str, value: Option<&str>) -> Result<bool, String> {
        let Some(name) = Self::NAMES.into_iter().find(|word| abbreviates(name, word)) else {
            return Ok(false);
        };
        let (group, text) = (&mut self.group, value.unwrap_or_default());
        match name {
            "mtu" => {
                let mtu = integer(text).and_then(|code| Mtu::from_code(code.try_into().ok()?));
                group.mtu = mtu.ok_or_else(|| {
                    format!("mtu is {}; give its code, from 1 for 256 bytes to 5 for 4096", quoted(text))
                })?;
            }
            "rate" => group.rate = number("the code of the rate", text, 2..=24)?,
            "scope" => self.scopes |= 1 << number(name, text, 1..=15u8)?,
            "Q_Key" => group.qkey = number(name, text, 0..=u32::MAX)?,
            "TClass" => group.traffic_class = number(name, text, 0..=u8::MAX)?,
            "sl" => group.sl = Sl::new(number(name, text, 0..=15)?),
            _ => group.flow_label = number(name, text, 0..=0xf_ffff)?,
        }
        Ok(true)
    }
}

/// Splits `NAME` or `NAME=VALUE`.
fn setting(item: &str) -> (&str, Option<&str>) {
    item.split_once('=').map_or((item.trim(), None), |(name, value)| (name.trim(), Some(value.trim())))
}

/// OpenSM accepts any start of a keyword, and its manual writes `limi`.
fn abbreviates(text: &str, keyword: &str) -> bool {
    !text.is_empty() && keyword.starts_with(text)
}

fn unfinished(definition: &Definition, name: &str) -> String {
    format!(
        "{} is not a member; if it starts a partition, end the one of line {} with a semicolon",
        quoted(name),
        definition.line
    )
}
