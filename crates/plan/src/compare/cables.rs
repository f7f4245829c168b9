//! Which cable of one fabric is which of another.
//!
//! A cluster may be built as planned, but with its switches' ports in another order. Where many ports of one kind
//! differ, such as the spines' downward ones, their numbers do not count, and only the nodes that a cable joins do.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet, VecDeque};

use softib_topo::{End, NodeId, Tiers, Topology};
use softib_wire::Rate;
use softib_wire::smp::LinearForwardingBlock;

use super::matching::Matching;
use super::scope::Scope;

/// Up to this many cables on other ports are mistakes, however small the fabric.
const FEW: usize = 4;

/// A cable of the later fabric.
#[derive(Clone, Copy)]
pub(super) struct Cable {
    pub ends: [End; 2],
    pub rate: Rate,
}

/// A cable of the earlier fabric, with its adapter or its lower tier first.
#[derive(Clone, Copy)]
pub(super) struct Planned {
    pub own_ends: [End; 2],
    /// The same ports, on the later fabric's nodes.
    pub cable: Cable,
}

/// Cables between nodes that both fabrics have. In each pair, the ends are in the same order.
pub(super) struct Cabling<'a> {
    /// Those that join the same ports, as far as ports count.
    pub kept: Vec<(Planned, Cable)>,
    /// Each with the index of the end that has stayed.
    pub moved: Vec<(Planned, Cable, usize)>,
    pub missing: Vec<Planned>,
    /// These may also lead to new nodes.
    pub extra: Vec<Cable>,
    order: PortOrder<'a>,
}

/// A switch's tier, and whether a port leads down, across or up.
type Side = (u32, Ordering);

struct PortOrder<'a> {
    old: &'a Topology,
    tiers: Tiers,
    /// The ports whose numbers do not count, by switch of the earlier fabric.
    free: HashSet<(NodeId, Side)>,
}

/// The cables that are yet to be paired.
#[derive(Clone)]
struct Unpaired {
    old: Vec<Planned>,
    new: Vec<Cable>,
}

impl<'a> Cabling<'a> {
    pub fn of([old, new]: [&'a Topology; 2], matching: &Matching, scopes: &[Scope; 2]) -> Self {
        let mut order = PortOrder { old, tiers: Tiers::of(old), free: HashSet::new() };
        let (mut kept, mut rest) = same_ports(&order, new, matching, scopes);
        let trial = rest.clone().take_same_nodes(|[end, _]| new.is_switch(end.node));
        order.free = order.find_free(kept.iter().chain(&trial));

        let is_free = |ends: [End; 2]| {
            let [near, far] = ends.map(|end| matching.before(end.node));
            near.zip(far).is_some_and(|nodes| order.is_free(nodes.into()))
        };
        kept.extend(rest.take_same_nodes(is_free));
        let mut moved = Vec::new();
        let mut add = |stayed, pairs: Vec<(Planned, Cable)>| {
            moved.extend(pairs.into_iter().map(|(was, is)| (was, is, stayed)));
        };
        // The adapter's end comes first: it stays put, and tells the reader most.
        for end in 0..2 {
            add(end, rest.take(|it| (!is_free(it.from(end))).then_some(it.ends[end])));
        }
        add(0, rest.take(|it| Some(it.ends.map(|end| end.node))));
        for end in 0..2 {
            let is_trunk = |it: Cable| it.ends.iter().all(|end| new.is_switch(end.node));
            add(end, rest.take(|it| (is_trunk(it) && is_free(it.from(end))).then_some(it.ends[end].node)));
        }
        Self { kept, moved, missing: rest.old, extra: rest.new, order }
    }

    /// Whether the number of a cable's first port means nothing in the later fabric. The ends are the earlier fabric's.
    pub fn is_free(&self, ends: [End; 2]) -> bool {
        self.order.is_free(ends.map(|end| end.node))
    }

    /// By node and port of the earlier fabric, the port that now does the same job. Empty where numbers are kept.
    pub fn ports(&self) -> Vec<Vec<u8>> {
        let old = self.order.old;
        let mut ports = vec![Vec::new(); old.nodes().len()];
        for &(node, _) in &self.order.free {
            ports[node.index()] = (0..=old.node(node).port_count()).collect();
            for (port, _) in old.node(node).links().filter(|(_, it)| self.order.is_free([node, it.peer.node]))
            {
                ports[node.index()][usize::from(port)] = LinearForwardingBlock::NO_PORT;
            }
        }
        for (was, is) in self.kept.iter().flat_map(|(was, is)| was.own_ends.into_iter().zip(is.ends)) {
            ports[was.node.index()]
                .get_mut(usize::from(was.port))
                .into_iter()
                .for_each(|port| *port = is.port);
        }
        ports
    }
}

/// The cables that join the very same ports in both fabrics, and the rest.
fn same_ports(
    order: &PortOrder,
    new: &Topology,
    matching: &Matching,
    scopes: &[Scope; 2],
) -> (Vec<(Planned, Cable)>, Unpaired) {
    let (mut kept, mut old) = (Vec::new(), Vec::new());
    for (end, link) in
        order.old.cables().filter(|(end, link)| scopes[0].has_cable([end.node, link.peer.node]))
    {
        let mut own_ends = [end, link.peer];
        own_ends.sort_by_key(|end| order.height(end.node));
        let [Some(a), Some(b)] = own_ends.map(|end| Some(End { node: matching.after(end.node)?, ..end }))
        else {
            continue;
        };
        let planned = Planned { own_ends, cable: Cable { ends: [a, b], rate: link.rate } };
        match new.node(a.node).ports.get(usize::from(a.port)).and_then(|port| port.link) {
            Some(now) if now.peer == b => kept.push((planned, Cable { ends: [a, b], rate: now.rate })),
            _ => old.push(planned),
        }
    }
    let known: HashSet<_> = kept.iter().map(|(_, Cable { ends: [a, b], .. })| *a.min(b)).collect();
    let new = new
        .cables()
        .filter(|(end, link)| !known.contains(end) && scopes[1].has_cable([end.node, link.peer.node]));
    let new = new.map(|(end, link)| Cable { ends: [end, link.peer], rate: link.rate }).collect();
    (kept, Unpaired { old, new })
}

impl Cable {
    /// The ends, with one of them first.
    fn from(self, index: usize) -> [End; 2] {
        [self.ends[index], self.ends[1 - index]]
    }
}

impl Unpaired {
    /// Takes the pairs that join the same nodes, on ports that are the same or free. The most alike come first.
    fn take_same_nodes(&mut self, is_free: impl Fn([End; 2]) -> bool) -> Vec<(Planned, Cable)> {
        let end = |it: Cable, index: usize, may_differ: bool| match may_differ && is_free(it.from(index)) {
            true => End { port: 0, ..it.ends[index] },
            false => it.ends[index],
        };
        let passes = [(false, true, false), (true, false, false), (true, true, true), (true, true, false)];
        let taken = passes.map(|(a, b, by_rate)| {
            self.take(|it| Some((end(it, 0, a), end(it, 1, b), by_rate.then_some(it.rate))))
        });
        taken.concat()
    }

    /// Takes the pairs that have one key. A later cable may be turned either way.
    fn take<K: Eq + std::hash::Hash>(&mut self, key: impl Fn(Cable) -> Option<K>) -> Vec<(Planned, Cable)> {
        if self.old.is_empty() {
            return Vec::new();
        }
        let mut by_key = HashMap::<K, VecDeque<(usize, Cable)>>::new();
        for (index, cable) in self.new.iter().enumerate() {
            for turned in [0, 1].map(|end| Cable { ends: cable.from(end), ..*cable }) {
                key(turned)
                    .into_iter()
                    .for_each(|key| by_key.entry(key).or_default().push_back((index, turned)));
            }
        }
        let (mut pairs, mut is_taken) = (Vec::new(), vec![false; self.new.len()]);
        self.old.retain(|&planned| {
            let Some(alike) = key(planned.cable).and_then(|key| by_key.get_mut(&key)) else { return true };
            let found = std::iter::from_fn(|| alike.pop_front())
                .find(|it| !std::mem::replace(&mut is_taken[it.0], true));
            pairs.extend(found.map(|(_, cable)| (planned, cable)));
            found.is_none()
        });
        let mut is_taken = is_taken.into_iter();
        self.new.retain(|_| is_taken.next() == Some(false));
        pairs
    }
}

impl PortOrder<'_> {
    /// `None`, which is lowest, for an adapter.
    fn height(&self, node: NodeId) -> Option<u32> {
        self.old.is_switch(node).then(|| self.tiers.level(node))
    }

    fn side(&self, [near, far]: [NodeId; 2]) -> Option<Side> {
        Some((self.height(near)?, self.height(far).cmp(&self.height(near))))
    }

    fn is_free(&self, nodes: [NodeId; 2]) -> bool {
        !self.free.is_empty() && self.side(nodes).is_some_and(|side| self.free.contains(&(nodes[0], side)))
    }

    /// One side of a switch is free if most of its ports differ, or a quarter of those of its whole tier.
    fn find_free<'p>(&self, pairs: impl Iterator<Item = &'p (Planned, Cable)>) -> HashSet<(NodeId, Side)> {
        let (mut switches, mut tiers) = (HashMap::<_, [usize; 2]>::new(), HashMap::<_, [usize; 2]>::new());
        for (was, is, index) in pairs.flat_map(|(was, is)| [(was, is, 0), (was, is, 1)]) {
            let [near, far] = [was.own_ends[index], was.own_ends[1 - index]];
            let Some(side) = self.side([near.node, far.node]) else { continue };
            for [differing, all] in
                [switches.entry((near.node, side)).or_default(), tiers.entry(side).or_default()]
            {
                *differing += usize::from(near.port != is.ends[index].port);
                *all += 1;
            }
        }
        let exceeds = |[differing, all]: [usize; 2], share| differing > FEW.max(all / share);
        switches.retain(|(_, side), own| exceeds(*own, 2) || exceeds(tiers[side], 4));
        switches.into_keys().collect()
    }
}
