//! A fabric as `ibnetdiscover` writes it. The tests' own reading, which shares nothing with softib's.

use std::collections::BTreeMap;
use std::fs;

use crate::support::printed::{between, number};

/// Nodes by GUID.
#[derive(Debug)]
pub struct Cabling(pub BTreeMap<u64, Node>);

#[derive(Debug, Default, PartialEq)]
pub struct Node {
    pub guid: u64,
    pub is_switch: bool,
    pub description: String,
    pub ports: u64,
    pub vendor: u64,
    pub device: u64,
    pub system_guid: u64,
    /// A switch's port 0, or an adapter's cabled ports.
    pub addresses: BTreeMap<u64, Address>,
    pub cables: BTreeMap<u64, Cable>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    pub guid: u64,
    pub lid: u64,
}

#[derive(Debug, PartialEq)]
pub struct Cable {
    pub peer: u64,
    pub peer_port: u64,
    pub rate: String,
}

impl Cabling {
    pub fn read(path: &str) -> Self {
        Self::parse(&fs::read_to_string(path).unwrap())
    }

    pub fn parse(text: &str) -> Self {
        let records = text.split("\nvendid=").skip(1);
        Self(records.map(Node::parse).map(|node| (node.guid, node)).collect())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.0.values()
    }

    pub fn switches(&self) -> impl Iterator<Item = &Node> {
        self.nodes().filter(|node| node.is_switch)
    }

    pub fn adapters(&self) -> impl Iterator<Item = &Node> {
        self.nodes().filter(|node| !node.is_switch)
    }

    /// Every port that has a LID.
    pub fn end_ports(&self) -> impl Iterator<Item = (&Node, u64, Address)> {
        self.nodes().flat_map(|node| node.addresses.iter().map(move |(&port, &at)| (node, port, at)))
    }

    /// Every cable, once from each end.
    pub fn cables(&self) -> impl Iterator<Item = (&Node, u64, &Cable)> {
        self.nodes().flat_map(|node| node.cables.iter().map(move |(&port, cable)| (node, port, cable)))
    }

    /// The node whose description starts with this word.
    #[track_caller]
    pub fn node(&self, name: &str) -> &Node {
        self.nodes().find(|node| node.name() == name).unwrap()
    }

    /// The switch and port at the other end of a host's first cable.
    pub fn socket_of(&self, host: &str) -> (&Node, u64) {
        let cable = self.node(host).cables.values().next().unwrap();
        (&self.0[&cable.peer], cable.peer_port)
    }

    /// Compares node by node, so that a failure shows one node.
    #[track_caller]
    pub fn assert_same_as(&self, expected: &Cabling) {
        assert_eq!(self.0.len(), expected.0.len(), "nodes");
        for node in expected.nodes() {
            assert_eq!(self.0.get(&node.guid), Some(node));
        }
    }
}

impl Node {
    /// `record` starts with the value of `vendid`.
    fn parse(record: &str) -> Self {
        let mut lines = record.lines();
        let mut node = Self { vendor: number(lines.next().unwrap()), ..Self::default() };
        for line in lines {
            match line.split_once(['=', '\t', ' ']) {
                Some(("devid", value)) => node.device = number(value),
                Some(("sysimgguid", value)) => node.system_guid = number(value),
                Some((kind @ ("Switch" | "Ca"), rest)) => node.read_heading(kind == "Switch", rest),
                _ if line.starts_with('[') => node.read_port(line),
                _ => {}
            }
        }
        node
    }

    fn read_heading(&mut self, is_switch: bool, line: &str) {
        let (naming, comment) = line.split_once('#').unwrap();
        self.is_switch = is_switch;
        self.ports = number(naming.split_whitespace().next().unwrap());
        self.guid = named_guid(naming);
        self.description = between(comment, "\"", "\"").trim().to_owned();
        if is_switch {
            let lid = number(between(comment.rsplit('"').next().unwrap(), "lid ", " "));
            self.addresses.insert(0, Address { guid: self.guid, lid });
        }
    }

    fn read_port(&mut self, line: &str) {
        let port = number(between(line, "[", "]"));
        let rate = line.split_whitespace().last().unwrap().to_owned();
        let peer_port = number(between(line, "\"[", "]"));
        self.cables.insert(port, Cable { peer: named_guid(line), peer_port, rate });
        if !self.is_switch {
            let (guid, lid) = (hex(between(line, "(", ")")), number(between(line, "# lid ", " ")));
            self.addresses.insert(port, Address { guid, lid });
        }
    }

    pub fn name(&self) -> &str {
        self.description.split(' ').next().unwrap()
    }

    /// The address that packets for this port go to.
    pub fn address(&self, port: u64) -> Address {
        self.addresses[&if self.is_switch { 0 } else { port }]
    }

    /// Its first LID.
    pub fn lid(&self) -> u64 {
        self.addresses.values().next().unwrap().lid
    }
}

/// The GUID in a name such as `"S-0002c90300b20000"`.
fn named_guid(text: &str) -> u64 {
    hex(&between(text, "\"", "\"")[2..])
}

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).unwrap()
}
