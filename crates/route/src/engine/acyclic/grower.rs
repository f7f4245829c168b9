//! Grows one LID's tree outwards from its switch, a hop at a time, with only the turns that a lane allows.
//!
//! A switch with no hosts *settles*, which fixes its next hop and claims that turn on the lane, only once hosts'
//! traffic passes through it, or when the tree is completed. Turns that nothing important uses would otherwise bar
//! those that matter.

use super::escape::Escape;
use super::lane::Lane;
use crate::engine::forest::{NOWHERE, Tree};
use crate::engine::subnet::{Channel, Subnet};
use crate::engine::traffic::{Onward, Traffic};

const UNREACHED: u32 = u32::MAX;
/// A ring is the switches at one distance from the target. In one ring of this many, all switches settle at once, which
/// bounds the recursion of `settle`.
const RINGS_UNSETTLED: u32 = 32;
/// A cost higher than any that traffic can cause.
const PENALTY: u64 = 1 << 53;

/// What a tree is grown for.
#[derive(Clone, Copy)]
pub(super) struct Goal<'a> {
    /// Reach every switch, adding as few new turns as can be. Otherwise, reach the hosts at least cost.
    pub is_completing: bool,
    /// By switch: the slot to prefer if it leads as near as any other. The slice may be empty.
    pub liked: &'a [u8],
}

pub(super) struct Grower<'a> {
    subnet: &'a Subnet,
    escape: &'a Escape,
    /// By switch: hops to the target.
    rings: Vec<u32>,
    onward: Vec<Onward>,
    /// By switch: whether it has claimed its turn, so that its slot is final.
    is_settled: Vec<bool>,
    /// By switch: the slot of the escape tree, if it must use that.
    pins: Vec<u8>,
    /// Whether the last tree had to avoid any refused turn.
    pub was_hindered: bool,
}

impl<'a> Grower<'a> {
    pub fn new(subnet: &'a Subnet, escape: &'a Escape) -> Self {
        let count = subnet.switches.len();
        let (rings, onward, pins) =
            (vec![UNREACHED; count], vec![Onward::default(); count], vec![NOWHERE; count]);
        Self { subnet, escape, rings, onward, is_settled: vec![false; count], pins, was_hindered: false }
    }

    /// Extends a tree, which may be empty. The lane must hold the turns that the tree has already. If some switch is
    /// left with no way in, this starts again with that switch on the escape tree.
    pub fn grow(&mut self, tree: &mut Tree, goal: Goal, lane: &mut Lane, traffic: &Traffic) {
        self.pins.fill(NOWHERE);
        self.was_hindered = false;
        loop {
            self.spread(tree, goal, lane, traffic);
            let is_stranded = |&at: &usize| !self.is_settled[at] && self.is_needed(at, goal);
            let stranded: Vec<_> = (0..self.rings.len()).filter(is_stranded).collect();
            if stranded.is_empty() {
                break;
            }
            stranded.into_iter().for_each(|at| self.escape.lay(self.subnet, at, tree.target, &mut self.pins));
            clear(self.subnet, tree, lane);
        }
        tree.list_busy(self.subnet);
    }

    fn is_needed(&self, at: usize, goal: Goal) -> bool {
        goal.is_completing || self.subnet.switches[at].hosts > 0
    }

    /// Grows the tree ring by ring. Only the switches that have settled are left with a slot.
    fn spread(&mut self, tree: &mut Tree, goal: Goal, lane: &mut Lane, traffic: &Traffic) {
        let subnet = self.subnet;
        self.rings.fill(UNREACHED);
        self.is_settled
            .iter_mut()
            .zip(&tree.slots)
            .for_each(|(is_settled, &slot)| *is_settled = slot != NOWHERE);
        (self.rings[tree.target], self.onward[tree.target], self.is_settled[tree.target]) =
            (0, Onward::default(), true);
        let mut left =
            (0..self.rings.len()).filter(|&at| !self.is_settled[at] && self.is_needed(at, goal)).count();

        let (mut frontier, mut reached, mut ring) = (vec![tree.target], Vec::new(), 0);
        while left > 0 && !frontier.is_empty() {
            ring += 1;
            for next in frontier.drain(..).flat_map(|at| &subnet.switches[at].channels).map(|it| it.to()) {
                if self.rings[next] == UNREACHED {
                    self.rings[next] = ring;
                    reached.push(next);
                }
            }
            for at in reached.drain(..) {
                let is_placed = if self.is_settled[at] {
                    let hop = tree.next_hop(subnet, at).filter(|hop| self.rings[hop.to()] == ring - 1);
                    hop.map(|hop| self.place(at, hop, tree, traffic)).is_some()
                } else if self.is_needed(at, goal) || ring % RINGS_UNSETTLED == 0 {
                    let is_settled = self.settle(at, tree, goal, lane, traffic);
                    left -= usize::from(is_settled && self.is_needed(at, goal));
                    is_settled
                } else {
                    self.best_hop(at, goal, lane, traffic)
                        .map(|hop| self.place(at, hop, tree, traffic))
                        .is_some()
                };
                if is_placed { frontier.push(at) } else { self.rings[at] = UNREACHED }
            }
        }
        tree.slots
            .iter_mut()
            .zip(&self.is_settled)
            .filter(|(_, settled)| !**settled)
            .for_each(|(slot, _)| *slot = NOWHERE);
    }

    /// Takes the turns from a switch all the way to the target, trying other hops where one is refused.
    fn settle(&mut self, at: usize, tree: &mut Tree, goal: Goal, lane: &mut Lane, traffic: &Traffic) -> bool {
        while !self.is_settled[at] {
            let Some(hop) = self.best_hop(at, goal, lane, traffic) else {
                self.rings[at] = UNREACHED;
                return false;
            };
            let is_open = self.settle(hop.to(), tree, goal, lane, traffic);
            if is_open && tree.next_hop(self.subnet, hop.to()).is_none_or(|next| lane.take(hop, next)) {
                self.place(at, hop, tree, traffic);
                self.is_settled[at] = true;
            }
        }
        true
    }

    fn place(&mut self, at: usize, hop: Channel, tree: &mut Tree, traffic: &Traffic) {
        tree.slots[at] = self.subnet.switches[at].slot_of(hop);
        self.onward[at] = traffic.before(hop, self.onward[hop.to()]);
    }

    /// The cheapest allowed channel from a switch into the next ring towards the target.
    fn best_hop(&mut self, at: usize, goal: Goal, lane: &Lane, traffic: &Traffic) -> Option<Channel> {
        let (channels, ring, pin) = (&self.subnet.switches[at].channels, self.rings[at] - 1, self.pins[at]);
        let (liked, mut best) = (goal.liked.get(at).copied(), u64::MAX);
        for (&hop, slot) in channels.iter().zip(0..NOWHERE) {
            if self.rings[hop.to()] != ring || (pin != NOWHERE && slot != pin) {
                continue;
            }
            let onward = self.onward[hop.to()];
            let turn = onward.turns.map(|turns| turns as usize + usize::from(hop.back));
            if turn.is_some_and(|turn| lane.is_refused(turn)) {
                self.was_hindered = true;
                continue;
            }
            let is_new = goal.is_completing && turn.is_some_and(|turn| !lane.is_in_use(turn));
            let penalties = 2 * u64::from(liked != Some(slot)) + u64::from(is_new);
            let cost = traffic.through(hop, onward) - traffic.own(hop) + penalties * PENALTY;
            best = best.min(cost << u8::BITS | u64::from(slot));
        }
        channels.get(usize::from(best as u8)).copied()
    }
}

/// Each turn of a tree, as the channels before and after it.
pub(super) fn turns<'a>(subnet: &'a Subnet, tree: &'a Tree) -> impl Iterator<Item = (Channel, Channel)> + 'a {
    let hops = (0..tree.slots.len()).filter_map(|at| tree.next_hop(subnet, at));
    hops.filter_map(|hop| Some((hop, tree.next_hop(subnet, hop.to())?)))
}

pub(super) fn release(subnet: &Subnet, tree: &Tree, lane: &mut Lane) {
    turns(subnet, tree).for_each(|(from, into)| lane.release(from, into));
}

fn clear(subnet: &Subnet, tree: &mut Tree, lane: &mut Lane) {
    release(subnet, tree, lane);
    tree.slots.fill(NOWHERE);
}

/// Takes all of a tree's turns, or none.
pub(super) fn take(subnet: &Subnet, tree: &Tree, lane: &mut Lane) -> bool {
    let Some(refused) = turns(subnet, tree).position(|(from, into)| !lane.take(from, into)) else {
        return true;
    };
    turns(subnet, tree).take(refused).for_each(|(from, into)| lane.release(from, into));
    false
}
