//! A spanning tree whose turns are always allowed, so that every switch has a way to every other.
//! Multicast uses it too.
//!
//! Where it can, it branches at switches that have no hosts, which keeps its turns out of the way of hosts' routes.

use std::collections::VecDeque;

use super::lane::Lane;
use crate::Tables;
use crate::engine::forest::NOWHERE;
use crate::engine::subnet::{Channel, Subnet};

pub(super) struct Escape {
    top_down: Vec<usize>,
    /// By switch: the channel to its parent. The root has none.
    parents: Vec<Option<Channel>>,
}

impl Escape {
    /// Grows the tree breadth first from the middle of a longest shortest path, but branching at a switch with hosts
    /// only where no other will do. Hosts' routes then begin and end on channels that no turn of the tree leads into or
    /// out of, so the two seldom close a cycle together.
    pub fn new(subnet: &Subnet) -> Self {
        let has_hosts = |at: usize| subnet.switches[at].hosts > 0;
        let farthest = |from: usize| *subnet.spread_from(from).0.last().unwrap_or(&from);
        let one_end = farthest(0);
        let [near, far] = [one_end, farthest(one_end)].map(|end| subnet.spread_from(end).1);
        let root = (0..near.len()).min_by_key(|&at| (has_hosts(at), near[at].max(far[at]))).unwrap_or(0);

        let (mut top_down, mut parents) = (vec![root], vec![None; near.len()]);
        let mut waiting = [VecDeque::from([root]), VecDeque::new()];
        while let Some(at) = waiting.iter_mut().find_map(VecDeque::pop_front) {
            for &channel in &subnet.switches[at].channels {
                if channel.to() != root && parents[channel.to()].is_none() {
                    parents[channel.to()] = Some(subnet.reverse(channel));
                    top_down.push(channel.to());
                    waiting[usize::from(has_hosts(channel.to()))].push_back(channel.to());
                }
            }
        }
        Self { top_down, parents }
    }

    /// Takes all of the tree's turns on a lane, so that no route can bar them later.
    pub fn reserve(&self, subnet: &Subnet, lane: &mut Lane) {
        let mut branches = vec![Vec::new(); self.parents.len()];
        for (at, &up) in self.parents.iter().enumerate().filter_map(|(at, up)| Some((at, up.as_ref()?))) {
            branches[at].push(up);
            branches[up.to()].push(subnet.reverse(up));
        }
        for branches in branches {
            for (from, into) in branches.iter().flat_map(|from| branches.iter().map(move |into| (from, into)))
            {
                let is_taken = from.id == into.id || lane.take(subnet.reverse(*from), *into);
                assert!(is_taken, "a tree has no cycle");
            }
        }
    }

    /// Sets the slots of the tree's path from one switch to another.
    pub fn lay(&self, subnet: &Subnet, mut from: usize, target: usize, slots: &mut [u8]) {
        let down: Vec<_> = std::iter::successors(self.parents[target], |up| self.parents[up.to()]).collect();
        while from != target && slots[from] == NOWHERE {
            let channel = match down.iter().find(|up| up.to() == from) {
                Some(&up) => subnet.reverse(up),
                None => self.parents[from].expect("the root is above the target"),
            };
            slots[from] = subnet.switches[from].slot_of(channel);
            from = channel.to();
        }
    }

    /// Makes multicast trees follow this tree.
    pub fn guide_multicast(&self, subnet: &Subnet, tables: &mut Tables) {
        tables.set_order(self.top_down.iter().map(|&at| subnet.switches[at].node));
        for (node, up) in subnet.nodes().zip(&self.parents) {
            up.iter().for_each(|up| tables.set_stem(node, up.port));
        }
    }
}
