//! Which node of one fabric is which of another. A plan has other GUIDs than the cluster that was built
//! from it, and perhaps other names.

mod hosts;
mod order;
mod switches;

use std::collections::HashMap;
use std::hash::Hash;

use softib_topo::{End, Hosts, NodeId, Topology};

use super::names::switch_name;
use crate::words::count;
use order::Order;
use switches::Graphs;

pub(super) struct Matching {
    /// By node of the earlier fabric: the same node in the later one. `before` is the inverse.
    after: Vec<Option<NodeId>>,
    before: Vec<Option<NodeId>>,
    /// By node and port of the earlier fabric: the port's number in the later one. Empty where numbers are kept.
    ports: Vec<Vec<u8>>,
}

/// One way to pair the nodes, and how well it does.
struct Attempt {
    matching: Matching,
    /// The cables that join the same nodes in both fabrics.
    fit: usize,
    /// Whether hosts were paired in order, for want of anything else.
    is_blind: bool,
    /// Adapters that were paired by nothing but their switch's port.
    by_port: usize,
}

impl Matching {
    pub fn from_ids(after: &[Option<NodeId>], count: usize) -> Self {
        let mut matching = Self::empty(after.len(), count);
        (0..).zip(after).for_each(|(old, new)| new.iter().for_each(|&new| matching.pair(NodeId(old), new)));
        matching
    }

    fn empty(old: usize, new: usize) -> Self {
        Self { after: vec![None; old], before: vec![None; new], ports: Vec::new() }
    }

    /// Pairs nodes by GUID and by name, and the remaining switches by what they are cabled to. Also returns a warning
    /// for each guess.
    pub fn find(old: &Topology, new: &Topology) -> (Self, Vec<String>) {
        let (graphs, hosts) = (Graphs::of([old, new]), [old, new].map(Hosts::of));
        let attempt = |order, trusts_names| Self::attempt(&graphs, &hosts, order, trusts_names);
        let most = old.link_count().min(new.link_count());
        let (mut order, mut warnings) = (Order::Name, Vec::new());
        let mut best = attempt(order, true);

        if best.fit < most && best.is_blind {
            let [by_name, by_place] = [Order::Name, Order::Place].map(|order| attempt(order, false));
            if by_place.fit > by_name.fit.max(best.fit) + new.adapter_count() / 4 {
                order = Order::Place;
                best = attempt(order, true);
            }
        }
        // A few switches out of place are faults. Many are a cluster that numbers its switches in another way.
        let named = unique([old, new], loose_name);
        if best.fit < most && !named.is_empty() {
            let other = attempt(order, false);
            let displaced =
                named.iter().filter(|&&[old, new]| other.matching.after(old) != Some(new)).count();
            if other.fit > best.fit && displaced > 2.max(named.len() / 4) {
                let displaced = count(displaced, "switch");
                warnings.push(format!(
                    "{displaced} have each other's names, so switches are paired by their cables"
                ));
                best = other;
            }
        }

        if best.is_blind && hosts.iter().all(|hosts| !hosts.is_empty()) {
            let how = if order == Order::Name { "in order of name" } else { "by where they are cabled" };
            warnings.push(format!(
                "the two fabrics have no host's name or GUID in common, so hosts are paired {how}"
            ));
        }
        if best.by_port > 0 {
            let adapters = count(best.by_port, "adapter");
            warnings
                .push(format!("{adapters} with no host's name could be paired only by the switch's port"));
        }
        (best.matching, warnings)
    }

    fn attempt(graphs: &Graphs, hosts: &[Hosts; 2], order: Order, trusts_names: bool) -> Attempt {
        let fabrics @ [old, new] = graphs.fabrics;
        let mut matching = Self::empty(old.nodes().len(), new.nodes().len());
        let described = |it: &Topology, id| Some(it.node(id).description.trim().to_lowercase());
        let first_port =
            |it: &Topology, id| Some(it.port(End { node: id, port: it.node(id).links().next()?.0 }).guid);
        matching.pair_all(unique(fabrics, |it, id| Some((it.node(id).guid, described(it, id)))));
        matching.pair_all(unique(fabrics, |it, id| Some((first_port(it, id)?, described(it, id)))));

        // Devices' names are judged host by host, since a cluster's mlx5_3 may be the plan's mlx5_1.
        let mut host_pairs = hosts::by_name(hosts);
        let (namesakes, renamed) = hosts::devices(&host_pairs);
        let (alike_switches, alike_others): (Vec<_>, Vec<_>) =
            unique(fabrics, |it, id| described(it, id).filter(|text| !text.is_empty()))
                .into_iter()
                .partition(|&[id, _]| old.is_switch(id));
        matching.pair_all(namesakes);
        matching.pair_all(alike_switches.into_iter().filter(|_| trusts_names));
        matching.pair_all(unique(fabrics, |it, id| Some(it.node(id).guid)));
        matching.pair_all(unique(fabrics, first_port));
        matching.pair_all(renamed.into_iter().chain(alike_others));
        matching.pair_all(unique(fabrics, loose_name).into_iter().filter(|_| trusts_names));

        let mut devices = hosts[0].iter().flat_map(|host| &host.devices);
        let is_blind = host_pairs.is_empty() && devices.all(|device| matching.after(device.node).is_none());
        if is_blind {
            host_pairs = order::align(fabrics, hosts, order);
            let (namesakes, renamed) = hosts::devices(&host_pairs);
            matching.pair_all(namesakes.into_iter().chain(renamed));
        }
        graphs.pair_by_cables(&mut matching);
        hosts::pair_other_devices(fabrics, &host_pairs, &mut matching);
        let by_port = hosts::pair_nameless(fabrics, hosts, &mut matching);
        Attempt { fit: graphs.fit(&matching), matching, is_blind, by_port }
    }

    pub fn after(&self, old: NodeId) -> Option<NodeId> {
        self.after[old.index()]
    }

    pub fn before(&self, new: NodeId) -> Option<NodeId> {
        self.before[new.index()]
    }

    pub fn with_ports(self, ports: Vec<Vec<u8>>) -> Self {
        Self { ports, ..self }
    }

    /// The number that a port of the earlier fabric has in the later one.
    pub fn port_after(&self, old: End) -> u8 {
        self.ports
            .get(old.node.index())
            .and_then(|ports| ports.get(usize::from(old.port)))
            .map_or(old.port, |&it| it)
    }

    /// Pairs two nodes, unless either is paired already.
    fn pair(&mut self, old: NodeId, new: NodeId) {
        if self.after(old).is_none() && self.before(new).is_none() {
            (self.after[old.index()], self.before[new.index()]) = (Some(new), Some(old));
        }
    }

    fn pair_all(&mut self, pairs: impl IntoIterator<Item = [NodeId; 2]>) {
        pairs.into_iter().for_each(|[old, new]| self.pair(old, new));
    }

    fn part(&mut self, new: NodeId) {
        if let Some(old) = self.before[new.index()].take() {
            self.after[old.index()] = None;
        }
    }
}

fn loose_name(topology: &Topology, id: NodeId) -> Option<String> {
    topology
        .is_switch(id)
        .then(|| switch_name(&topology.node(id).description))
        .filter(|name| !name.is_empty())
}

/// The nodes whose key is unique in each of the two fabrics.
fn unique<K: Eq + Hash>(
    fabrics: [&Topology; 2],
    key: impl Fn(&Topology, NodeId) -> Option<K>,
) -> Vec<[NodeId; 2]> {
    let key = &key;
    sole_owners(
        fabrics.map(|it| it.nodes().filter_map(move |(id, _)| Some(((key(it, id)?, it.is_switch(id)), id)))),
    )
}

/// The pairs of items that are alone in their lists with a key.
fn sole_owners<K: Eq + Hash, T: Copy + Ord>(lists: [impl Iterator<Item = (K, T)>; 2]) -> Vec<[T; 2]> {
    let [old, new] = lists.map(|list| {
        let mut owners = HashMap::new();
        list.for_each(|(key, item)| {
            _ = owners.entry(key).and_modify(|owner| *owner = None).or_insert(Some(item))
        });
        owners
    });
    let mut pairs: Vec<_> = old.iter().filter_map(|(key, old)| Some([(*old)?, (*new.get(key)?)?])).collect();
    pairs.sort();
    pairs
}
