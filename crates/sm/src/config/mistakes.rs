//! What is well formed in the manager's files, but does not fit the subnet.

use std::collections::{BTreeMap, HashMap, HashSet};

use softib_topo::{End, Hosts, Names, NodeId, Topology, count};
use softib_wire::sa::{Scale, rate_code};
use softib_wire::{Guid, Mtu, Pkey};

use super::partitions::DEFAULT_PARTITION;
use super::text::quoted;
use super::{Config, EndPort, Partition, Partitions, PortKind, QosPolicy, Roots, Warning};

/// For each file, in order of line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mistakes {
    pub partitions: Vec<Warning>,
    pub roots: Vec<Warning>,
    pub qos_policy: Vec<Warning>,
}

impl Config {
    /// `mtu` gives the largest packets that an end port's link carries.
    pub fn mistakes(&self, topology: &Topology, mtu: &dyn Fn(End) -> Mtu) -> Mistakes {
        if self.partitions.is_none() && self.roots.is_empty() && self.qos_policy.is_none() {
            return Mistakes::default();
        }
        let subnet = Subnet::new(topology, mtu);
        let sorted = |warnings: Option<Vec<Warning>>| {
            let mut warnings = warnings.unwrap_or_default();
            warnings.sort_by(|a, b| (a.line, &a.text).cmp(&(b.line, &b.text)));
            warnings
        };
        let partitions = self.partitions.as_ref();
        Mistakes {
            partitions: sorted(partitions.map(|partitions| subnet.in_partitions(partitions))),
            roots: sorted(Some(subnet.in_roots(&self.roots))),
            qos_policy: sorted(self.qos_policy.as_ref().map(|policy| subnet.in_policy(policy, partitions))),
        }
    }
}

struct Subnet<'a> {
    topology: &'a Topology,
    names: Names<'a>,
    mtu: &'a dyn Fn(End) -> Mtu,
    ports: HashMap<Guid, End>,
    nodes: HashMap<Guid, NodeId>,
}

impl<'a> Subnet<'a> {
    fn new(topology: &'a Topology, mtu: &'a dyn Fn(End) -> Mtu) -> Self {
        Self {
            topology,
            names: Names::of(topology),
            mtu,
            ports: topology.end_ports().map(|end| (topology.port(end).guid, end)).collect(),
            nodes: topology.nodes().map(|(id, node)| (node.guid, id)).collect(),
        }
    }

    /// The warning for a GUID that should be a port's, unless it is.
    fn not_a_port(&self, guid: Guid, line: usize, set: &str) -> Option<Warning> {
        if self.ports.contains_key(&guid) {
            return None;
        }
        let node = self.nodes.get(&guid).copied();
        let port = node.and_then(|node| Some(End { node, port: self.topology.node(node).links().next()?.0 }));
        let text = match port {
            Some(end) => format!(
                "{guid} is the node GUID of {}, so it adds nothing to {set}; write the GUID of its port, {}",
                self.names.node(end.node),
                self.topology.port(end).guid
            ),
            None => format!("{guid} is no cabled port's GUID in this fabric, so it adds nothing to {set}"),
        };
        Some(Warning { line, text })
    }

    fn in_partitions(&self, partitions: &Partitions) -> Vec<Warning> {
        let named = partitions.named_ports().filter(|(guid, ..)| !self.ports.contains_key(guid));
        let mut warnings: Vec<_> = named
            .filter_map(|(guid, partition, line)| self.not_a_port(guid, line, &quoted(&partition.name)))
            .collect();

        let (topology, is_host) = (self.topology, Hosts::mark(self.topology));
        let (mut hosts, mut have_full) = (BTreeMap::<u16, Vec<End>>::new(), HashSet::new());
        for end in topology.end_ports() {
            let kind = match end.node {
                node if topology.is_switch(node) => PortKind::Switch,
                node if topology.is_router(node) => PortKind::Router,
                _ => PortKind::Adapter,
            };
            for pkey in
                partitions.pkeys_of(EndPort { guid: topology.port(end).guid, kind, is_manager: false })
            {
                let key = pkey.as_limited().0;
                have_full.extend((pkey == pkey.as_full()).then_some(key));
                let members = hosts.entry(key).or_default();
                if is_host[end.node.index()] && members.last() != Some(&end) {
                    members.push(end);
                }
            }
        }
        for (key, members) in hosts {
            let Some(partition) = partitions.get(Pkey(key)) else { continue };
            let may_have_manager = key == DEFAULT_PARTITION || partitions.names_manager(key);
            if members.len() > 1 && !have_full.contains(&key) && !may_have_manager {
                let text = format!(
                    "{} has only limited members, which cannot reach each other; make at least one full",
                    quoted(&partition.name)
                );
                warnings.push(Warning { line: partitions.line_of(key), text });
            }
            warnings.extend(self.groups_out_of_reach(partitions, partition, &members));
        }
        warnings
    }

    /// A port cannot join a group whose rate or MTU is above its link's.
    fn groups_out_of_reach(&self, all: &Partitions, partition: &Partition, members: &[End]) -> Vec<Warning> {
        let rate = |end| self.topology.port(end).link.map_or(0, |link| rate_code(link.rate));
        let measures: [(_, _, &dyn Fn(End) -> u8); 2] =
            [("rate", Scale::Rate, &rate), ("mtu", Scale::Mtu, &|end| (self.mtu)(end) as u8)];
        let (mut warnings, mut judged) = (Vec::new(), HashSet::new());
        for group in &partition.groups {
            for (code, (flag, scale, of_port)) in [group.rate, group.mtu as u8].into_iter().zip(measures) {
                if !judged.insert((flag, code)) {
                    continue;
                }
                let size = |code| scale.magnitude(code).unwrap_or(0);
                let words = |code| match scale {
                    Scale::Rate => format!("{} Gb/s", f64::from(size(code)) / 1000.0),
                    _ => format!("{} bytes", size(code)),
                };
                let below = members.iter().copied().filter(|&end| size(of_port(end)) < size(code));
                let Some(least) = below.clone().min_by_key(|&end| size(of_port(end))) else { continue };
                let text = format!(
                    "the group {} of {} has {flag}={code}, which is {}, so {} with slower or smaller links cannot \
                     join it; {} has {}, so write {flag}={}",
                    group.mgid,
                    quoted(&partition.name),
                    words(code),
                    count(below.count(), "port"),
                    self.names.port(least),
                    words(of_port(least)),
                    of_port(least)
                );
                warnings.push(Warning { line: all.line_of_group(group.mgid), text });
            }
        }
        warnings
    }

    fn in_roots(&self, roots: &Roots) -> Vec<Warning> {
        let mistake = |(&guid, &line): (&Guid, &usize)| {
            let node = self.nodes.get(&guid).copied().or(self.ports.get(&guid).map(|end| end.node));
            let text = match node {
                Some(node) if self.topology.is_switch(node) => return None,
                Some(node) => {
                    format!("{guid} is {}, which is no switch, so it is no root", self.names.node(node))
                }
                None => format!("{guid} is no switch's GUID in this fabric, so it is no root"),
            };
            Some(Warning { line, text })
        };
        roots.0.iter().filter_map(mistake).collect()
    }

    fn in_policy(&self, policy: &QosPolicy, partitions: Option<&Partitions>) -> Vec<Warning> {
        let name = |end: &End| (self.topology.node(end.node).description.trim(), end.port);
        let port_names: HashSet<_> = self.ports.values().map(name).collect();
        let defined = partitions.into_iter().flat_map(Partitions::iter).map(|partition| &*partition.name);
        let partition_names: HashSet<_> = defined.chain(["Default"]).collect();
        let mut warnings = Vec::new();
        for group in &policy.groups {
            let guids = group.single_guids.iter();
            warnings.extend(guids.filter_map(|&(guid, line)| self.not_a_port(guid, line, "the policy")));
            for ((node, port), &line) in &group.names {
                if !port_names.contains(&(node, *port)) {
                    let text = format!("no node described as {} has a cable in port {port}", quoted(node));
                    warnings.push(Warning { line, text });
                }
            }
            for (name, line) in group.partitions.iter().filter(|it| !partition_names.contains(&*it.0)) {
                warnings
                    .push(Warning { line: *line, text: format!("no partition is named {}", quoted(name)) });
            }
        }
        warnings
    }
}
