//! `acyclic`: routes any graph, and never takes a turn that would close a cycle of channels.
//!
//! Like Nue (Domke et al., 2016), it checks each turn as it routes, keeps a spanning tree as a way out, and
//! gives each LID one VL. Hosts' routes are laid first, at the cost that `traffic` defines, and are then
//! revised in a few passes. Routes from and to switches fit in around them.

mod escape;
mod grower;
mod lane;

use softib_topo::NodeId;
use softib_wire::Vl;

use super::Job;
use super::forest::{Forest, NOWHERE, Tree};
use super::subnet::Subnet;
use super::traffic::{MAX_TURNS, Traffic};
use crate::Tables;
use escape::Escape;
use grower::{Goal, Grower};
use lane::Lane;

/// The budget for revising: how many channels may be looked at, over all LIDs and passes.
const REVISING_STEPS: usize = 100_000_000;
const MAX_PASSES: usize = 10;
/// A pass that saves less than one part in this many is the last.
const LEAST_GAIN: u128 = 1000;

const FOR_HOSTS: Goal = Goal { is_completing: false, liked: &[] };
const FOR_ALL: Goal = Goal { is_completing: true, liked: &[] };

struct Search<'a> {
    subnet: &'a Subnet,
    forest: Forest,
    /// By destination: the lane that its routes use.
    lane_of: Vec<usize>,
    lanes: Vec<Lane<'a>>,
    traffic: Traffic<'a>,
    grower: Grower<'a>,
}

/// Fills the tables. Fails if the subnet has more than [`MAX_TURNS`] turns, and then names the switch with the most.
pub(super) fn fill(job: &Job, vls: u8, tables: &mut Tables) -> Result<(), NodeId> {
    let subnet = job.subnet;
    if let Some(switch) =
        subnet.switches.iter().max_by_key(|it| it.channels.len()).filter(|_| subnet.turn_count > MAX_TURNS)
    {
        return Err(switch.node);
    }
    let (escape, mut lane) = (Escape::new(subnet), Lane::new(subnet));
    escape.reserve(subnet, &mut lane);
    let forest = Forest::new(subnet, |_| true);
    let mut search = Search {
        subnet,
        lane_of: vec![0; forest.destinations.len()],
        forest,
        lanes: vec![lane; vls.into()],
        traffic: Traffic::new(subnet),
        grower: Grower::new(subnet, &escape),
    };
    if job.is_fresh() {
        search.afresh(job)
    } else {
        search.mend(job)
    }

    search.forest.write(subnet, tables);
    search
        .forest
        .destinations
        .iter()
        .zip(search.lane_of)
        .for_each(|(it, lane)| tables.set_lane(it.lid, Vl::new(lane as u8)));
    escape.guide_multicast(subnet, tables);
    Ok(())
}

impl Search<'_> {
    fn afresh(&mut self, job: &Job) {
        let (hosts, others): (Vec<_>, Vec<_>) =
            (0..self.lane_of.len()).partition(|&destination| self.forest.destinations[destination].is_host);
        let passes = (REVISING_STEPS / (hosts.len() * self.subnet.channel_count * self.lanes.len()).max(1))
            .min(MAX_PASSES);
        let (mut tree, total) = (Tree::new(self.subnet), (passes + 2) * hosts.len() + others.len());
        let mut steps = (0..).map(|done| job.progress.at("routing", done, total));

        for (&destination, ()) in hosts.iter().zip(&mut steps) {
            self.lane_of[destination] = self.cheapest(destination, FOR_HOSTS, &mut tree).0;
            self.keep(destination, &tree);
        }
        for _ in 0..passes {
            self.lanes.iter_mut().for_each(Lane::retry_refused);
            let costs =
                hosts.iter().zip(&mut steps).map(|(&destination, ())| self.revise(destination, &mut tree));
            let (before, after) = costs
                .fold((0, 0), |sums, costs| (sums.0 + u128::from(costs.0), sums.1 + u128::from(costs.1)));
            if before - after <= before / LEAST_GAIN {
                break;
            }
        }
        self.lanes.iter_mut().for_each(Lane::retry_refused);
        for (&destination, ()) in hosts.iter().zip(&mut steps) {
            self.forest.load(destination, self.subnet, &mut tree);
            self.complete(destination, FOR_ALL, &mut tree);
        }
        for (&destination, ()) in others.iter().zip(&mut steps) {
            self.clear(destination, &mut tree);
            self.complete(destination, FOR_ALL, &mut tree);
        }
    }

    /// Keeps each old route that still arrives, if some lane accepts all the turns of its LID's tree.
    fn mend(&mut self, job: &Job) {
        let (subnet, count) = (self.subnet, self.lane_of.len());
        self.forest.read(subnet, |at| job.old[at]);
        let mut tree = Tree::new(subnet);
        let mut unfinished = Vec::new();
        for destination in 0..count {
            self.salvage(destination, &mut tree);
            let lane = self.lanes.iter_mut().position(|lane| grower::take(subnet, &tree, lane));
            self.lane_of[destination] = lane.unwrap_or(0);
            if lane.is_some() && tree.slots.iter().filter(|&&slot| slot == NOWHERE).count() == 1 {
                tree.list_busy(subnet);
                self.keep(destination, &tree);
            } else {
                unfinished.push((destination, lane.is_some()));
            }
        }
        self.lanes.iter_mut().for_each(Lane::retry_refused);
        for (done, &(destination, is_held)) in unfinished.iter().enumerate() {
            job.progress.at("routing", done, unfinished.len());
            if is_held {
                self.salvage(destination, &mut tree)
            } else {
                self.clear(destination, &mut tree)
            }
            let (liked, lane) = (self.forest.slots(destination), &mut self.lanes[self.lane_of[destination]]);
            self.grower.grow(&mut tree, Goal { liked, ..FOR_ALL }, lane, &self.traffic);
            self.keep(destination, &tree);
        }
    }

    /// Loads the part of a stored tree that still leads to its target.
    fn salvage(&self, destination: usize, tree: &mut Tree) {
        self.clear(destination, tree);
        let (slots, mut pending) = (self.forest.slots(destination), vec![tree.target]);
        while let Some(at) = pending.pop() {
            for channel in self.subnet.switches[at].channels.iter().filter(|it| slots[it.to()] == it.back) {
                tree.slots[channel.to()] = channel.back;
                pending.push(channel.to());
            }
        }
    }

    fn clear(&self, destination: usize, tree: &mut Tree) {
        tree.target = self.forest.destinations[destination].switch;
        tree.slots.fill(NOWHERE);
    }

    /// Grows a tree on the lane where it costs least, which then holds its turns. Returns the lane and the cost.
    fn cheapest(&mut self, destination: usize, goal: Goal, tree: &mut Tree) -> (usize, u64) {
        let mut best: Option<(usize, u64, Tree)> = None;
        for index in 0..self.lanes.len() {
            self.clear(destination, tree);
            self.grower.grow(tree, goal, &mut self.lanes[index], &self.traffic);
            let cost = self.traffic.cost(tree);
            if best.as_ref().is_some_and(|best| best.1 <= cost) {
                grower::release(self.subnet, tree, &mut self.lanes[index]);
            } else if let Some((lane, _, beaten)) = best.replace((index, cost, tree.clone())) {
                grower::release(self.subnet, &beaten, &mut self.lanes[lane]);
            }
            // No other lane can do better than one that refused no turn.
            if !self.grower.was_hindered {
                break;
            }
        }
        let (lane, cost, best) = best.expect("there is a lane");
        *tree = best;
        (lane, cost)
    }

    /// Routes a host's LID again, and keeps the better tree. Returns the costs before and after.
    fn revise(&mut self, destination: usize, new: &mut Tree) -> (u64, u64) {
        let (subnet, mut old) = (self.subnet, new.clone());
        self.forest.load(destination, subnet, &mut old);
        self.traffic.remove(&old);
        grower::release(subnet, &old, &mut self.lanes[self.lane_of[destination]]);
        let (before, (lane, after)) = (self.traffic.cost(&old), self.cheapest(destination, FOR_HOSTS, new));
        if after < before {
            self.lane_of[destination] = lane;
            self.keep(destination, new);
            return (before, after);
        }
        grower::release(subnet, new, &mut self.lanes[lane]);
        let is_taken = grower::take(subnet, &old, &mut self.lanes[self.lane_of[destination]]);
        assert!(is_taken, "the lane is as it was when it held these turns");
        self.traffic.add(&old);
        (before, before)
    }

    fn complete(&mut self, destination: usize, goal: Goal, tree: &mut Tree) {
        self.grower.grow(tree, goal, &mut self.lanes[self.lane_of[destination]], &self.traffic);
        self.forest.store(destination, tree);
    }

    fn keep(&mut self, destination: usize, tree: &Tree) {
        self.forest.store(destination, tree);
        if self.forest.destinations[destination].is_host {
            self.traffic.add(tree);
        }
    }
}
