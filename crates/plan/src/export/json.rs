//! A fabric as JSON, which softib reads back.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, Write};
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use softib_topo::{
    End, Hosts, Limits, MAX_DESCRIPTION_BYTES, MAX_LIDS, MAX_NODE_PORTS, MAX_PORTS, NodeId, NodeKind, Tiers,
    Topology, printable, quoted,
};
use softib_wire::{Guid, Lid, Rate};

const FORMAT: &str = "softib-fabric";
const VERSION: u64 = 1;
/// The limits on a JSON file. The largest fabric takes 13 million lines as softib writes it, or 150 MB on one line.
pub const JSON_LIMITS: Limits = Limits { bytes: 512 << 20, lines: 20_000_000, line_bytes: 192 << 20 };
/// A limit on strings, since serde copies each, and quotes a wrong one whole in its error.
const MAX_STRING_BYTES: usize = 1 << 20;
const MAX_CAUSE_CHARS: usize = 200;

#[derive(Serialize, Deserialize)]
struct Fabric {
    format: String,
    #[serde(deserialize_with = "known_version")]
    version: u64,
    #[serde(deserialize_with = "nodes")]
    nodes: Vec<Node>,
    #[serde(deserialize_with = "links")]
    links: Vec<Link>,
}

#[derive(Serialize, Deserialize)]
struct Node {
    /// What links refer to, since GUIDs may repeat.
    id: u64,
    kind: Kind,
    guid: String,
    system_guid: String,
    vendor_id: u32,
    device_id: u16,
    description: String,
    /// `host`, `device` and `tier` are derived from the rest, and are ignored on reading.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    tier: Option<u32>,
    port_count: u8,
    /// A switch's port 0, or each port of an adapter.
    #[serde(deserialize_with = "ports")]
    ports: Vec<Port>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Switch,
    Adapter,
    Router,
}

#[derive(Serialize, Deserialize)]
struct Port {
    port: u8,
    guid: String,
    lid: Option<u16>,
    lmc: u8,
}

#[derive(Serialize, Deserialize)]
struct Link {
    from: u64,
    from_port: u8,
    to: u64,
    to_port: u8,
    rate: String,
}

/// Why a JSON fabric cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("line {line}: the file is cut short; copy the whole of it")]
    CutShort { line: usize },
    #[error("line {line}, column {column}: {cause}")]
    Malformed { line: usize, column: usize, cause: String },
    #[error("line {line}: a string is longer than the limit of {} MiB", MAX_STRING_BYTES >> 20)]
    LongString { line: usize },
    #[error("{list}[{index}]: {cause}")]
    Invalid { list: &'static str, index: usize, cause: String },
    #[error("the fabric needs more than the {MAX_LIDS} LIDs of a subnet")]
    TooManyLids,
}

pub(super) fn write(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let (hosts, tiers) = (Hosts::of(topology), Tiers::of(topology));
    let devices: HashMap<_, _> = hosts
        .iter()
        .flat_map(|host| host.devices.iter().map(move |it| (it.node, (&host.name, &it.name))))
        .collect();
    let nodes = topology.nodes().map(|(id, node)| {
        let (kind, numbers) = match topology.is_switch(id) {
            true => (Kind::Switch, 0..=0),
            false => {
                (if topology.is_router(id) { Kind::Router } else { Kind::Adapter }, 1..=node.port_count())
            }
        };
        let ports = numbers.map(|number| {
            let port = &node.ports[usize::from(number)];
            Port { port: number, guid: port.guid.to_string(), lid: port.lid.map(|lid| lid.0), lmc: port.lmc }
        });
        let (host, device) = devices.get(&id).map(|&(host, device)| (host.clone(), device.clone())).unzip();
        Node {
            id: id.0.into(),
            kind,
            guid: node.guid.to_string(),
            system_guid: node.system_guid.to_string(),
            vendor_id: node.vendor_id,
            device_id: node.device_id,
            description: node.description.clone(),
            host,
            device,
            tier: (kind == Kind::Switch).then(|| tiers.level(id)),
            port_count: node.port_count(),
            ports: ports.collect(),
        }
    });
    let links = topology.cables().map(|(end, link)| Link {
        from: end.node.0.into(),
        from_port: end.port,
        to: link.peer.node.0.into(),
        to_port: link.peer.port,
        rate: link.rate.to_string(),
    });
    let fabric = Fabric {
        format: FORMAT.to_owned(),
        version: VERSION,
        nodes: nodes.collect(),
        links: links.collect(),
    };
    // Angle brackets are escaped so that the text is safe inside an HTML script. In JSON they occur only in strings.
    let text = serde_json::to_string_pretty(&fabric)?.replace('<', "\\u003c").replace('>', "\\u003e");
    writeln!(out, "{text}")
}

/// Whether a file with this start holds a JSON object, and so is to be read within [`JSON_LIMITS`].
pub fn starts_as_json(bytes: &[u8]) -> bool {
    bytes[start(bytes)..].iter().find(|&&byte| byte != b'{' && !byte.is_ascii_whitespace()) == Some(&b'"')
}

/// Whether a file is one that [`read_json`] is meant for.
pub fn is_json(bytes: &[u8]) -> bool {
    starts_as_json(bytes) && memchr::memmem::find(bytes, format!("\"{FORMAT}\"").as_bytes()).is_some()
}

/// Where the object begins: at the first brace that starts a line, below any prompt or title.
fn start(bytes: &[u8]) -> usize {
    let mut at = 0;
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start();
        at += line.len();
        if text.starts_with(b"{") {
            return at - text.len();
        }
    }
    at
}

/// Reads a fabric that softib exported as JSON.
pub fn read_json(bytes: &[u8]) -> Result<Topology, JsonError> {
    let (above, object) = bytes.split_at(start(bytes));
    if let Some(at) = long_string(object) {
        return Err(JsonError::LongString {
            line: 1 + memchr::memchr_iter(b'\n', &bytes[..above.len() + at]).count(),
        });
    }
    let explain = |error: serde_json::Error| {
        let (line, column) = (memchr::memchr_iter(b'\n', above).count() + error.line(), error.column());
        if error.is_eof() {
            return JsonError::CutShort { line };
        }
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
        JsonError::Malformed {
            line,
            column,
            cause: printable(&String::from_iter(cause.chars().take(MAX_CAUSE_CHARS))),
        }
    };
    assemble(Fabric::deserialize(&mut serde_json::Deserializer::from_slice(object)).map_err(explain)?)
}

/// Where the first string that is too long begins.
fn long_string(json: &[u8]) -> Option<usize> {
    let (mut open, mut escaped) = (None, None);
    for at in memchr::memchr2_iter(b'"', b'\\', json) {
        match (json[at], open) {
            (_, Some(start)) if at - start > MAX_STRING_BYTES => return open,
            _ if escaped == Some(at) => {}
            (b'\\', _) => escaped = Some(at + 1),
            (_, Some(_)) => open = None,
            (_, None) => open = Some(at),
        }
    }
    None
}

/// softib writes the version above the lists, so a later one is refused before they can be misread.
fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    match u64::deserialize(deserializer)? {
        known @ ..=VERSION => Ok(known),
        later => Err(D::Error::custom(format!(
            "it is in version {later} of the format, from a later softib; use that version"
        ))),
    }
}

fn nodes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Node>, D::Error> {
    let mut ports = 0;
    let check = |node: &Node| {
        ports += node.ports.len().max(node.port_count.into());
        if ports > MAX_PORTS {
            Err(format!("the fabric has more than the limit of {MAX_PORTS} ports"))
        } else if node.description.len() > MAX_DESCRIPTION_BYTES {
            Err(format!("a description is longer than the limit of {MAX_DESCRIPTION_BYTES} bytes"))
        } else {
            Ok(())
        }
    };
    deserializer.deserialize_seq(List { what: "nodes", most: MAX_LIDS, check, item: PhantomData })
}

fn links<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Link>, D::Error> {
    let check = |_: &Link| Ok(());
    deserializer.deserialize_seq(List { what: "links", most: MAX_PORTS / 2, check, item: PhantomData })
}

fn ports<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Port>, D::Error> {
    let (most, check) = (MAX_NODE_PORTS.into(), |_: &Port| Ok(()));
    deserializer.deserialize_seq(List { what: "ports on a node", most, check, item: PhantomData })
}

/// Reads a list, and stops at the first item that is too many or fails a check.
struct List<T, F> {
    what: &'static str,
    most: usize,
    check: F,
    item: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>, F: FnMut(&T) -> Result<(), String>> Visitor<'de> for List<T, F> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a list of {}", self.what)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Vec<T>, A::Error> {
        let (what, most, mut items) = (self.what, self.most, Vec::new());
        while let Some(item) = list.next_element()? {
            if items.len() == most {
                return Err(A::Error::custom(format!("there are more than the limit of {most} {what}")));
            }
            (self.check)(&item).map_err(A::Error::custom)?;
            items.push(item);
        }
        Ok(items)
    }
}

fn assemble(fabric: Fabric) -> Result<Topology, JsonError> {
    let (mut topology, mut ids) = (Topology::default(), HashMap::<u64, NodeId>::new());
    for (index, node) in fabric.nodes.into_iter().enumerate() {
        let (invalid, id, kind) =
            (|cause| JsonError::Invalid { list: "nodes", index, cause }, node.id, node.kind);
        let made = make(node).map_err(invalid)?;
        if ids
            .insert(id, if kind == Kind::Router { topology.add_router(made) } else { topology.add(made) })
            .is_some()
        {
            return Err(invalid(format!("another node has the id {id}")));
        }
    }
    for (index, link) in fabric.links.into_iter().enumerate() {
        let end = |id, port| {
            ids.get(&id).map(|&node| End { node, port }).ok_or_else(|| format!("no node has the id {id}"))
        };
        let mut connect = || {
            let rate =
                Rate::from_name(&link.rate).ok_or_else(|| format!("{} is no rate", quoted(&link.rate)))?;
            topology
                .connect(end(link.from, link.from_port)?, end(link.to, link.to_port)?, rate)
                .map_err(|error| error.to_string())
        };
        connect().map_err(|cause| JsonError::Invalid { list: "links", index, cause })?;
    }
    if topology.end_ports().count() > MAX_LIDS { Err(JsonError::TooManyLids) } else { Ok(topology) }
}

fn make(node: Node) -> Result<softib_topo::Node, String> {
    let guid = |text: &str| {
        let guid = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        guid.filter(|&guid| guid != 0).map(Guid).ok_or_else(|| format!("{} is no GUID", quoted(text)))
    };
    if !(1..=MAX_NODE_PORTS).contains(&node.port_count) {
        return Err(format!("port_count must be from 1 to {MAX_NODE_PORTS}"));
    }
    let kind = if node.kind == Kind::Switch { NodeKind::Switch } else { NodeKind::Adapter };
    let mut made = softib_topo::Node::new(kind, guid(&node.guid)?, node.port_count, node.description);
    (made.system_guid, made.vendor_id, made.device_id) =
        (guid(&node.system_guid)?, node.vendor_id & 0xff_ffff, node.device_id);
    for port in node.ports {
        let is_end_port = (port.port == 0) == (kind == NodeKind::Switch);
        let own = made.ports.get_mut(usize::from(port.port)).filter(|_| is_end_port);
        let own = own.ok_or_else(|| format!("port {} of such a node has no address", port.port))?;
        (own.guid, own.lid, own.lmc) = (guid(&port.guid)?, port.lid.map(Lid), port.lmc);
        if port.lmc > Lid::MAX_LMC || own.lid.is_some_and(|lid| !lid.is_unicast()) {
            return Err(format!("port {} needs a unicast LID or null, and an LMC from 0 to 7", port.port));
        }
    }
    Ok(made)
}
