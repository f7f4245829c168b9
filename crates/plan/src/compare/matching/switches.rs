//! Pairs switches by the nodes that they are cabled to, whatever the ports.
//!
//! The clearest cases are settled first, so that a wrong cable does not mislead. Where several fit equally well, as a
//! tree's spines do, one pair is chosen by name and by ports, and all that follows from it is settled before the next.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use softib_topo::{End, NodeId, Topology};

use super::{Matching, loose_name};
use crate::compare::scope::{Role, roles};

/// Each pass mends what the one before it made possible. Two are nearly always enough.
const MAX_PASSES: usize = 8;

/// The earlier fabric and the later one, without their ports.
pub(super) struct Graphs<'a> {
    pub fabrics: [&'a Topology; 2],
    /// By node: its neighbours in order, each with the number of cables to it.
    neighbours: [Vec<Vec<(NodeId, usize)>>; 2],
    roles: [Vec<Role>; 2],
    names: [Vec<Option<String>>; 2],
}

/// The earlier nodes that have most cables in common with a later one.
#[derive(Default)]
struct Candidates {
    cables: usize,
    nodes: Vec<NodeId>,
}

impl<'a> Graphs<'a> {
    pub fn of(fabrics: [&'a Topology; 2]) -> Self {
        let neighbours = fabrics.map(|topology| {
            let of = |(_, node): (NodeId, &softib_topo::Node)| {
                let mut peers: Vec<_> = node.links().map(|(_, link)| link.peer.node).collect();
                peers.sort();
                peers.chunk_by(|a, b| a == b).map(|same| (same[0], same.len())).collect()
            };
            topology.nodes().map(of).collect()
        });
        let names =
            fabrics.map(|topology| topology.nodes().map(|(id, _)| loose_name(topology, id)).collect());
        Self { fabrics, neighbours, roles: fabrics.map(roles), names }
    }

    /// How many cables join the same nodes in both fabrics.
    pub fn fit(&self, matching: &Matching) -> usize {
        self.fabrics[1].nodes().map(|(new, _)| self.fit_of(new, matching)).sum::<usize>() / 2
    }

    fn fit_of(&self, new: NodeId, matching: &Matching) -> usize {
        let Some(old) = matching.before(new) else { return 0 };
        let had = &self.neighbours[0][old.index()];
        let shared = self.neighbours[1][new.index()].iter().filter_map(|&(peer, cables)| {
            let at = had.binary_search_by_key(&matching.before(peer)?, |it| it.0).ok()?;
            Some(cables.min(had[at].1))
        });
        shared.sum()
    }

    /// Pairs the remaining nodes that are not hosts'.
    pub fn pair_by_cables(&self, matching: &mut Matching) {
        let is_open = |id: &NodeId| self.roles[1][id.index()] != Role::Host && matching.before(*id).is_none();
        let open: BTreeSet<_> = self.fabrics[1].nodes().map(|(id, _)| id).filter(is_open).collect();
        let mut tally = vec![0; self.fabrics[0].nodes().len()];
        self.pair_greedily(&open, matching, &mut tally);
        for _ in 0..MAX_PASSES {
            if open.iter().filter(|&&new| self.improve(new, &open, matching, &mut tally)).count() == 0 {
                break;
            }
        }
    }

    fn pair_greedily(&self, open: &BTreeSet<NodeId>, matching: &mut Matching, tally: &mut [usize]) {
        let mut unpaired = |new, matching: &Matching| {
            self.candidates(new, matching, tally, |old| matching.after(old).is_none())
        };
        // The nodes whose candidates may have changed, and those with several, the latest last.
        let (mut changed, mut undecided) = (open.clone(), Vec::new());
        loop {
            let found =
                std::mem::take(&mut changed).into_iter().filter(|&new| matching.before(new).is_none());
            let mut found: Vec<_> = found.map(|new| (new, unpaired(new, matching))).collect();
            found.sort_by_key(|(new, candidates)| (candidates.cables, Reverse(*new)));
            undecided.extend(found.iter().filter(|it| it.1.nodes.len() > 1).map(|it| it.0));
            found.retain(|(_, candidates)| candidates.nodes.len() == 1);
            if found.is_empty() {
                let Some(new) = undecided.pop() else { return };
                found.extend(matching.before(new).is_none().then(|| (new, unpaired(new, matching))));
            }

            let most = found.last().map_or(0, |(_, candidates)| candidates.cables);
            for (new, candidates) in found.into_iter().rev() {
                let Some(old) = self.likeliest(new, &candidates.nodes, matching) else { continue };
                if 2 * candidates.cables > most && matching.after(old).is_none() {
                    matching.pair(old, new);
                    changed.extend(
                        self.neighbours[1][new.index()].iter().map(|it| it.0).filter(|it| open.contains(it)),
                    );
                } else {
                    changed.insert(new);
                }
            }
        }
    }

    /// Has a node change partners with another, if more cables then agree. An early choice may have rested on few.
    fn improve(
        &self,
        new: NodeId,
        open: &BTreeSet<NodeId>,
        matching: &mut Matching,
        tally: &mut [usize],
    ) -> bool {
        let (own, fit) = (matching.before(new), self.fit_of(new, matching));
        if fit == self.fabrics[1].node(new).links().count() {
            return false;
        }
        let is_open = |old| matching.after(old).is_none_or(|other| open.contains(&other));
        let better = Some(self.candidates(new, matching, tally, is_open)).filter(|it| it.cables > fit);
        better.unwrap_or_default().nodes.into_iter().any(|old| {
            let other = matching.after(old);
            let both = |matching: &Matching| {
                other.iter().chain([&new]).map(|&it| self.fit_of(it, matching)).sum::<usize>()
            };
            let give = |matching: &mut Matching, to_new: Option<NodeId>, to_other: Option<NodeId>| {
                other.into_iter().chain([new]).for_each(|node| matching.part(node));
                matching.pair_all(
                    [to_new.zip(Some(new)), to_other.zip(other)].into_iter().flatten().map(Into::into),
                );
            };
            let before = both(matching);
            give(matching, Some(old), own);
            let is_better = both(matching) > before;
            if !is_better {
                give(matching, own, Some(old));
            }
            is_better
        })
    }

    /// `tally` has a zero for each earlier node, before and after.
    fn candidates(
        &self,
        new: NodeId,
        matching: &Matching,
        tally: &mut [usize],
        is_free: impl Fn(NodeId) -> bool,
    ) -> Candidates {
        let (role, mut nodes) = (self.roles[1][new.index()], Vec::new());
        for &(peer, cables) in &self.neighbours[1][new.index()] {
            let Some(peer) = matching.before(peer) else { continue };
            for &(old, had) in &self.neighbours[0][peer.index()] {
                if self.roles[0][old.index()] == role && is_free(old) {
                    nodes.extend((tally[old.index()] == 0).then_some(old));
                    tally[old.index()] += cables.min(had);
                }
            }
        }
        let cables = nodes.iter().map(|old| tally[old.index()]).max().unwrap_or(0);
        nodes.retain(|old| std::mem::take(&mut tally[old.index()]) == cables);
        Candidates { cables, nodes }
    }

    /// Of nodes that fit equally well: the one of the same name, or else the one that most of the same ports led to.
    fn likeliest(&self, new: NodeId, candidates: &[NodeId], matching: &Matching) -> Option<NodeId> {
        let mut votes = HashMap::<NodeId, usize>::new();
        for (port, link) in self.fabrics[1].node(new).links().filter(|_| candidates.len() > 1) {
            let peer = matching.before(link.peer.node).map(|peer| self.fabrics[0].node(peer));
            if let Some(had) = peer.and_then(|peer| peer.ports.get(usize::from(link.peer.port))?.link) {
                let End { node, port: old_port } = had.peer;
                *votes.entry(node).or_default() += 2 + usize::from(old_port == port);
            }
        }
        let name = &self.names[1][new.index()];
        let rank = |&old: &NodeId| {
            (name.is_some() && self.names[0][old.index()] == *name, votes.get(&old), Reverse(old))
        };
        candidates.iter().copied().max_by_key(rank)
    }
}
