//! Which node of one fabric is which of another. A plan has other GUIDs than the cluster that was built
//! from it, and perhaps other names.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;

use softib_topo::{End, Hosts, NodeId, Topology};

pub(super) struct Matching {
    /// By node of the earlier fabric: the same node in the later one. `before` is the inverse.
    after: Vec<Option<NodeId>>,
    before: Vec<Option<NodeId>>,
}

impl Matching {
    pub fn from_ids(after: &[Option<NodeId>], count: usize) -> Self {
        let mut matching = Self { after: vec![None; after.len()], before: vec![None; count] };
        (0..).zip(after).for_each(|(old, new)| new.iter().for_each(|&new| matching.pair(NodeId(old), new)));
        matching
    }

    /// Pairs nodes by description and GUID, then by either, then by host name, and the remaining switches by what they
    /// are cabled to. Returns a warning if the hosts could only be paired in order of name.
    pub fn find(old: &Topology, new: &Topology) -> (Self, Option<String>) {
        let mut matching =
            Self { after: vec![None; old.nodes().len()], before: vec![None; new.nodes().len()] };
        let described = |topology: &Topology, id| topology.node(id).description.trim().to_lowercase();
        let first_port = |topology: &Topology, id| {
            Some(
                topology.port(topology.node(id).links().next().map(|(port, _)| End { node: id, port })?).guid,
            )
        };
        matching.by([old, new], |it, id| Some((it.node(id).guid, described(it, id))));
        matching.by([old, new], |it, id| Some((first_port(it, id)?, described(it, id))));
        matching.by([old, new], |it, id| Some(described(it, id)).filter(|text| !text.is_empty()));
        matching.by([old, new], |it, id| Some(it.node(id).guid));
        matching.by([old, new], first_port);

        let hosts = [old, new].map(Hosts::of);
        let named = hosts[0].iter().filter_map(|host| Some((host, hosts[1].find(&host.name).ok()?.1)));
        let named: Vec<_> = named.collect();
        let is_blind = named.is_empty()
            && hosts[0].iter().flat_map(|it| &it.devices).all(|it| matching.after(it.node).is_none());
        for (old, new) in named.into_iter().chain(hosts[0].iter().zip(hosts[1].iter()).filter(|_| is_blind)) {
            if old.devices.iter().all(|device| matching.after(device.node).is_none()) {
                old.devices.iter().zip(&new.devices).for_each(|(old, new)| matching.pair(old.node, new.node));
            }
        }
        matching.by_cables(old, new);
        let warning =
            "the two fabrics have no host's name or GUID in common, so hosts are paired in order of name";
        (matching, (is_blind && !hosts[0].is_empty() && !hosts[1].is_empty()).then(|| warning.to_owned()))
    }

    pub fn after(&self, old: NodeId) -> Option<NodeId> {
        self.after[old.index()]
    }

    pub fn before(&self, new: NodeId) -> Option<NodeId> {
        self.before[new.index()]
    }

    /// Pairs two nodes, unless either is paired already.
    fn pair(&mut self, old: NodeId, new: NodeId) {
        if self.after(old).is_none() && self.before(new).is_none() {
            (self.after[old.index()], self.before[new.index()]) = (Some(new), Some(old));
        }
    }

    /// Pairs the nodes whose key is unique in each of the two fabrics.
    fn by<K: Eq + Hash>(&mut self, fabrics: [&Topology; 2], key: impl Fn(&Topology, NodeId) -> Option<K>) {
        let [old, new] = fabrics.map(|topology| {
            let mut owners = HashMap::new();
            for (key, id) in topology
                .nodes()
                .filter_map(|(id, _)| Some(((key(topology, id)?, topology.is_switch(id)), id)))
            {
                owners.entry(key).and_modify(|owner| *owner = None).or_insert(Some(id));
            }
            owners
        });
        for (key, old) in old {
            old.zip(new.get(&key).copied().flatten()).iter().for_each(|&(old, new)| self.pair(old, new));
        }
    }

    /// Pairs the remaining switches. Each paired neighbour votes for the node that the same port led to before. The
    /// clearest cases are settled first, so that a wrong cable does not mislead.
    fn by_cables(&mut self, old: &Topology, new: &Topology) {
        let is_host = Hosts::mark(new);
        let mut waiting: VecDeque<_> = new
            .nodes()
            .map(|(id, _)| id)
            .filter(|&id| self.before(id).is_none() && !is_host[id.index()])
            .collect();
        loop {
            let candidates = waiting.iter().filter_map(|&node| {
                let mut votes = BTreeMap::<NodeId, usize>::new();
                for (_, link) in new.node(node).links() {
                    let port = self
                        .before(link.peer.node)
                        .and_then(|peer| old.node(peer).ports.get(usize::from(link.peer.port)));
                    let was = port.and_then(|port| port.link).map(|link| link.peer.node);
                    was.filter(|&was| self.after(was).is_none() && old.is_switch(was) == new.is_switch(node))
                        .iter()
                        .for_each(|&was| *votes.entry(was).or_default() += 1);
                }
                votes.into_iter().map(|(was, votes)| (votes, was, node)).max()
            });
            let mut candidates: Vec<_> = candidates.collect();
            candidates.sort_by(|a, b| b.cmp(a));
            let Some(&(most, ..)) = candidates.first() else { return };
            candidates
                .into_iter()
                .filter(|(votes, ..)| 2 * votes > most)
                .for_each(|(_, was, node)| self.pair(was, node));
            waiting.retain(|&node| self.before(node).is_none());
        }
    }
}
