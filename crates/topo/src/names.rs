//! What messages call nodes and ports, and what users may call them.

use std::collections::HashMap;

use softib_wire::Guid;

use crate::text::{printable, quoted};
use crate::{End, Hosts, NodeId, Topology};

/// A name for each node. No two are alike unless the nodes share a GUID, and each is safe to print.
pub struct Names<'a> {
    topology: &'a Topology,
    names: Vec<String>,
}

/// What a user's words stand for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A switch, an adapter, or all of a host's adapters.
    Nodes(Vec<NodeId>),
    Port(End),
}

impl Target {
    /// The port, or every port of the nodes.
    pub fn ends(&self, topology: &Topology) -> Vec<End> {
        let of = |&node| (1..=topology.node(node).port_count()).map(move |port| End { node, port });
        match self {
            Self::Port(end) => vec![*end],
            Self::Nodes(nodes) => nodes.iter().flat_map(of).collect(),
        }
    }
}

/// Why a name stands for no single node or port.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("no host, switch or adapter is named {}{}", quoted(.name), suggestion(.near))]
    Unknown { name: String, near: Option<String> },
    #[error("{} could be {first} or {second}; give a GUID, or a host and device as HOST/DEVICE", quoted(.name))]
    Ambiguous { name: String, first: String, second: String },
    #[error("{node} has no port {port}, only 1 to {ports}")]
    NoSuchPort { node: String, port: u64, ports: u8 },
}

fn suggestion(near: &Option<String>) -> String {
    near.as_ref().map_or("; give a name or a GUID, as NODE or NODE:PORT".to_owned(), |near| {
        format!("; did you mean {near}?")
    })
}

impl<'a> Names<'a> {
    /// A node goes by its description, with its GUID if that is empty or shared.
    pub fn of(topology: &'a Topology) -> Self {
        let mut uses = HashMap::<&str, usize>::new();
        topology.nodes().for_each(|(_, node)| *uses.entry(node.description.trim()).or_default() += 1);
        let names = topology.nodes().map(|(_, node)| match node.description.trim() {
            "" => node.guid.to_string(),
            description if uses[description] == 1 => printable(description),
            description => format!("{} ({})", printable(description), node.guid),
        });
        Self { topology, names: names.collect() }
    }

    pub fn node(&self, id: NodeId) -> &str {
        &self.names[id.index()]
    }

    pub fn port(&self, end: End) -> String {
        format!("{} port {}", self.node(end.node), end.port)
    }

    /// Reads `NODE` or `NODE:PORT`. A node is a GUID, a description, a host, `HOST/DEVICE`, or the
    /// `leaf1` of a Mellanox switch's `MF0;leaf1:MQM8700/U1`. Letter case does not matter.
    pub fn find(&self, text: &str) -> Result<Target, NameError> {
        self.find_among(text, &Hosts::of(self.topology))
    }

    /// Like [`find`](Self::find), for a caller that has the topology's hosts already.
    pub fn find_among(&self, text: &str, hosts: &Hosts) -> Result<Target, NameError> {
        let text = text.trim();
        let with_port = text
            .rsplit_once(':')
            .and_then(|(node, port)| Some((node.trim(), port.trim().parse::<u64>().ok()?)));
        let (name, port) = match (self.nodes(text, hosts), with_port) {
            (Err(NameError::Unknown { .. }), Some(both)) => both,
            (found, _) => return found.map(Target::Nodes),
        };
        let nodes = self.nodes(name, hosts)?;
        let node = self.only(name, &nodes)?;
        match self.topology.node(node).port_count() {
            ports if (1..=ports.into()).contains(&port) => Ok(Target::Port(End { node, port: port as u8 })),
            ports => Err(NameError::NoSuchPort { node: self.node(node).to_owned(), port, ports }),
        }
    }

    fn nodes(&self, name: &str, hosts: &Hosts) -> Result<Vec<NodeId>, NameError> {
        let (host, device) = name.split_once('/').map_or((name, None), |(host, device)| (host, Some(device)));
        if let Ok((_, host)) = hosts.find(host) {
            let devices = host.devices.iter().filter(|it| device.is_none_or(|name| it.is_named(name)));
            let nodes: Vec<_> = devices.map(|device| device.node).collect();
            if !nodes.is_empty() {
                return Ok(nodes);
            }
        }
        let lower = name.to_ascii_lowercase();
        let digits = lower.strip_prefix("0x").or(Some(&lower[..]).filter(|digits| digits.len() >= 12));
        let guid = digits.and_then(|digits| u64::from_str_radix(&digits.replace(':', ""), 16).ok()).map(Guid);
        let tests: [&dyn Fn(&crate::Node) -> bool; 4] = [
            &|node| Some(node.guid) == guid,
            &|node| node.ports.iter().any(|port| port.link.is_some() && Some(port.guid) == guid),
            &|node| node.description.trim().eq_ignore_ascii_case(name),
            &|node| short_name(&node.description).eq_ignore_ascii_case(name),
        ];
        for test in tests {
            let nodes: Vec<_> =
                self.topology.nodes().filter(|(_, node)| test(node)).map(|(id, _)| id).collect();
            if !nodes.is_empty() {
                return self.only(name, &nodes).map(|node| vec![node]);
            }
        }
        let switches = self
            .topology
            .switches()
            .chain(self.topology.routers())
            .map(|id| short_name(&self.topology.node(id).description));
        let wanted: String = lower.chars().take(80).collect();
        let known = switches.chain(hosts.iter().map(|host| &host.name[..])).filter(|known| known.len() <= 80);
        let near = known
            .map(|known| (strsim::osa_distance(&known.to_ascii_lowercase(), &wanted), known))
            .min_by_key(|it| it.0);
        let near =
            near.filter(|&(edits, _)| edits <= wanted.len().div_ceil(3)).map(|(_, known)| printable(known));
        Err(NameError::Unknown { name: name.to_owned(), near })
    }

    fn only(&self, name: &str, nodes: &[NodeId]) -> Result<NodeId, NameError> {
        let [first, second] = match *nodes {
            [first, second, ..] => [first, second].map(|node| self.node(node).to_owned()),
            _ => return Ok(nodes[0]),
        };
        Err(NameError::Ambiguous { name: name.to_owned(), first, second })
    }

    /// A switch's name without what its firmware puts around it.
    pub fn short(&self, id: NodeId) -> String {
        printable(short_name(&self.topology.node(id).description))
    }
}

fn short_name(description: &str) -> &str {
    let inner = description.split_once(';').and_then(|(_, rest)| rest.split_once(':'));
    inner.map_or(description, |(name, _)| name).trim()
}
