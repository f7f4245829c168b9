//! Shares LIDs among next hops, by the number of host-to-host routes that each channel carries.

use std::sync::Mutex;

use super::staged::Staged;
use super::subnet::{Channel, EndPort, Subnet};
use super::{Job, NextHops};
use crate::{Tables, parallel};

/// The LIDs of one switch that are routed together: one for each bit of a mask.
const BATCH: usize = u64::BITS as usize;
/// The extra load, in multiples of a switch's own routes to one LID, that it accepts to join other routes.
const MERGE_WORTH: u64 = 2;
/// About how many parts [`fill_in_parts`] makes.
const PARTS: usize = 8;
/// Finding the next hops towards a switch takes as long as routing this many LIDs.
const LIDS_PER_AIM: usize = 4;

pub(super) fn fill(job: &Job, rule: &mut impl NextHops, tables: &mut Tables) {
    let (mut balancer, targets) = (Balancer::new(job.subnet, &job.old), siblings_together(job.subnet));
    let tables = Mutex::new(tables);
    for (done, &target) in targets.iter().enumerate() {
        job.progress.at("routing", done, targets.len());
        balancer.route_to(target, rule, &tables);
    }
    balancer.staged.flush(job.subnet, &tables);
}

/// As [`fill`], on all cores. It is only for a fabric in which the routes to each group of siblings are shared evenly
/// by themselves, since each part starts from idle cables. The parts do not depend on the number of cores.
pub(super) fn fill_in_parts(job: &Job, rule: &(impl NextHops + Clone + Sync), tables: &mut Tables) {
    let (subnet, old, targets) = (job.subnet, &job.old[..], siblings_together(job.subnet));
    let lids = |&target: &usize| subnet.switches[target].ends.iter().map(|end| end.lids.len()).sum::<usize>();
    let work = |targets: &[usize]| targets.iter().map(|target| lids(target) + LIDS_PER_AIM).sum::<usize>();
    // Each part is the number of LIDs before it, and its targets.
    let (mut parts, mut turn, share) = (Vec::<(usize, Vec<usize>)>::new(), 0, work(&targets) / PARTS);
    for siblings in targets.chunk_by(|&a, &b| first_neighbour(subnet, a) == first_neighbour(subnet, b)) {
        match parts.last_mut().filter(|(_, part)| work(part) < share) {
            Some((_, part)) => part.extend(siblings),
            None => parts.push((turn, siblings.to_vec())),
        }
        turn += siblings.iter().map(lids).sum::<usize>();
    }
    job.progress.at("routing", 0, 1);
    let tables = Mutex::new(tables);
    parallel::each(&parts, |(turn, targets)| {
        let (mut balancer, mut rule) = (Balancer { turn: *turn, ..Balancer::new(subnet, old) }, rule.clone());
        targets.iter().for_each(|&target| balancer.route_to(target, &mut rule, &tables));
        balancer.staged.flush(subnet, &tables);
    });
}

/// The switches, with those that share a neighbour side by side. Consecutive LIDs take turns on
/// the links, so this spreads the hosts of one pod over all the links into it.
fn siblings_together(subnet: &Subnet) -> Vec<usize> {
    let mut targets: Vec<usize> = (0..subnet.switches.len()).collect();
    targets.sort_by_cached_key(|&target| first_neighbour(subnet, target));
    targets
}

pub(super) fn first_neighbour(subnet: &Subnet, switch: usize) -> Option<u32> {
    subnet.switches[switch].channels.iter().map(|channel| channel.to).min()
}

struct Balancer<'a> {
    subnet: &'a Subnet,
    /// By switch: its old table, whose entries are kept where they are still valid next hops.
    old: &'a [&'a [u8]],
    /// By channel: the routes so far.
    loads: Vec<u64>,
    /// By switch and LID of the batch: the routes that come in from other switches.
    inflow: Vec<[u32; BATCH]>,
    /// By switch: a mask of the batch's LIDs that have any inflow.
    carried: Vec<u64>,
    /// The number of LIDs routed so far. Routes that carry no host's traffic rotate over the next hops by it.
    turn: usize,
    /// By number of next hops and LID of the batch: the one whose turn it is.
    rotations: Vec<[u8; BATCH]>,
    choices: Choices,
    staged: Staged,
}

impl<'a> Balancer<'a> {
    fn new(subnet: &'a Subnet, old: &'a [&'a [u8]]) -> Self {
        let count = subnet.switches.len();
        let most_hops = subnet.switches.iter().map(|switch| switch.channels.len()).max().unwrap_or(0);
        Self {
            subnet,
            old,
            loads: vec![0; subnet.channel_count],
            inflow: vec![[0; BATCH]; count],
            carried: vec![0; count],
            turn: 0,
            rotations: vec![[0; BATCH]; most_hops + 1],
            choices: Choices::new(),
            staged: Staged::new(count),
        }
    }

    /// Fills in every switch's entries for the LIDs on `target`.
    /// Some reach `tables` only when the staged ones are flushed.
    fn route_to(&mut self, target: usize, paths: &mut impl NextHops, tables: &Mutex<&mut Tables>) {
        paths.aim_at(target);
        let switch = &self.subnet.switches[target];
        let ends = switch.ends.iter();
        let lids: Vec<_> = ends.flat_map(|end| end.lids.clone().map(move |lid| (lid.into(), end))).collect();
        for batch in lids.chunks(BATCH) {
            self.staged.start_batch(batch.iter().map(|&(lid, _)| lid), self.subnet, tables);
            self.staged
                .batch_of(target)
                .iter_mut()
                .zip(batch)
                .for_each(|(entry, (_, end))| *entry = end.exit);
            self.route_batch(batch, paths);
            self.inflow[target].fill(0);
            self.carried.fill(0);
            self.turn += batch.len();
        }
    }

    fn route_batch(&mut self, lids: &[(usize, &EndPort)], paths: &impl NextHops) {
        for (hops, rotation) in self.rotations.iter_mut().enumerate().skip(1) {
            let turns = (0..hops as u8).cycle().skip(self.turn % hops);
            rotation[..lids.len()].iter_mut().zip(turns).for_each(|(place, turn)| *place = turn);
        }
        let of_hosts = lids.iter().rev().fold(0, |mask, (_, end)| mask << 1 | u64::from(end.is_host));
        let all = u64::MAX >> (BATCH - lids.len());
        for &at in paths.farthest_first() {
            let (next_hops, entries) = (paths.next_hops(at), self.staged.batch_of(at));
            let busy = if self.subnet.switches[at].hosts > 0 { of_hosts } else { self.carried[at] };
            let rotation = &self.rotations[next_hops.len()];
            match (next_hops, &mut *entries) {
                (_, [entry]) => *entry = next_hops[usize::from(rotation[0])].port,
                ([only], _) => entries.fill(only.port),
                _ if busy & busy.wrapping_sub(1) == 0 => {
                    let turns = entries.iter_mut().zip(rotation);
                    turns.for_each(|(entry, &turn)| *entry = next_hops[usize::from(turn)].port);
                }
                _ => bits(all & !busy)
                    .for_each(|bit| entries[bit] = next_hops[usize::from(rotation[bit])].port),
            }
            if !self.old[at].is_empty() {
                self.choose_each(at, next_hops, lids, busy);
            } else if busy.is_power_of_two() {
                self.choose_one(at, next_hops, busy.trailing_zeros() as usize);
            } else if busy != 0 && !self.follow_others(at, next_hops, busy) {
                self.choose_each(at, next_hops, lids, busy);
            }
        }
    }

    /// Chooses a switch's next hop for each LID in `busy`, and keeps the old entries that are still valid.
    #[inline(never)]
    fn choose_each(&mut self, at: usize, next_hops: &[Channel], lids: &[(usize, &EndPort)], busy: u64) {
        let (entries, old) = (self.staged.batch_of(at), self.old[at]);
        self.choices.start(next_hops, &self.loads, &self.carried, busy);
        let mut kept = 0;
        if !old.is_empty() {
            next_hops
                .iter()
                .zip(0..)
                .for_each(|(hop, index)| self.choices.of_port[usize::from(hop.port)] = index);
            for (bit, &(lid, _)) in lids.iter().enumerate() {
                if let Some(&port) = old.get(lid).filter(|&&port| self.choices.has(next_hops, port)) {
                    entries[bit] = port;
                    kept |= 1 << bit;
                }
            }
        }
        for bit in bits(busy) {
            let routes = self.take_routes(at, bit);
            let index = match kept >> bit & 1u64 {
                0 => self.choices.best(bit, routes.into()),
                _ => self.choices.of_port[usize::from(self.staged.batch_of(at)[bit])],
            };
            self.choices.loads[usize::from(index)] += u64::from(routes);
            self.send(at, bit, routes, next_hops[usize::from(index)]);
        }
    }

    /// A short cut for a switch that carries one LID of the batch, as a fat tree's spines do.
    fn choose_one(&mut self, at: usize, next_hops: &[Channel], bit: usize) {
        let (routes, loads, carried) = (self.take_routes(at, bit), &self.loads[..], &self.carried[..]);
        let choices = next_hops.iter().map(|hop| (loads[hop.id as usize], carried[hop.to()]));
        self.send(at, bit, routes, next_hops[usize::from(cheapest(choices, bit, routes.into()))]);
    }

    /// A short cut for a fat tree's leaves: each next hop already carries one LID or none, and has about the load of
    /// the rest. Every LID is then best sent where it is carried. Returns false, having done nothing, in other cases.
    fn follow_others(&mut self, at: usize, next_hops: &[Channel], busy: u64) -> bool {
        let (loads, carried, inflow) = (&mut self.loads[..], &self.carried[..], &mut self.inflow[..]);
        let (mut least, mut most, mut once, mut again) = (u64::MAX, 0, 0, carried[at]);
        for hop in next_hops {
            let (load, lids) = (loads[hop.id as usize], carried[hop.to()] & busy);
            (least, most) = (least.min(load), most.max(load));
            again |= lids & (once | lids.wrapping_sub(1));
            once |= lids;
        }
        let routes = self.subnet.switches[at].hosts;
        if once != busy || again != 0 || most >= least + u64::from(routes) * MERGE_WORTH {
            return false;
        }
        let entries = self.staged.batch_of(at);
        for hop in next_hops {
            if let Some(bit) = bits(carried[hop.to()] & busy).next() {
                entries[bit] = hop.port;
                loads[hop.id as usize] += u64::from(routes);
                inflow[hop.to()][bit] += routes;
            }
        }
        true
    }

    /// The routes to one LID that start at a switch or have come to it.
    #[inline]
    fn take_routes(&mut self, at: usize, bit: usize) -> u32 {
        self.subnet.switches[at].hosts + std::mem::take(&mut self.inflow[at][bit])
    }

    #[inline]
    fn send(&mut self, at: usize, bit: usize, routes: u32, hop: Channel) {
        self.staged.batch_of(at)[bit] = hop.port;
        self.loads[hop.id as usize] += u64::from(routes);
        self.inflow[hop.to()][bit] += routes;
        self.carried[hop.to()] |= 1 << bit;
    }
}

/// One switch's next hops, during one batch.
struct Choices {
    count: usize,
    loads: [u64; 256],
    /// By next hop: a mask of the LIDs that its far switch already carries for other switches.
    carried: [u64; 256],
    /// No load is below this.
    floor: u64,
    /// The LIDs that exactly one next hop carries. `carrier` says which, by LID.
    carried_once: u64,
    carrier: [u8; BATCH],
    /// By port: the index of its next hop. Entries for other ports are stale.
    of_port: [u8; 256],
}

impl Choices {
    fn new() -> Self {
        let (loads, carried) = ([0; 256], [0; 256]);
        Self { count: 0, loads, carried, floor: 0, carried_once: 0, carrier: [0; BATCH], of_port: [0; 256] }
    }

    fn start(&mut self, next_hops: &[Channel], loads: &[u64], carried: &[u64], wanted: u64) {
        let (mut floor, mut once, mut again) = (u64::MAX, 0, 0);
        for (hop, index) in next_hops.iter().zip(0..u8::MAX) {
            let (load, lids) = (loads[hop.id as usize], carried[hop.to()] & wanted);
            (self.loads[usize::from(index)], self.carried[usize::from(index)]) = (load, lids);
            floor = floor.min(load);
            bits(lids & !once).for_each(|bit| self.carrier[bit] = index);
            again |= once & lids;
            once |= lids;
        }
        (self.count, self.floor, self.carried_once) = (next_hops.len(), floor, once & !again);
    }

    fn has(&self, next_hops: &[Channel], port: u8) -> bool {
        next_hops.get(usize::from(self.of_port[usize::from(port)])).is_some_and(|hop| hop.port == port)
    }

    /// The [`cheapest`] choice for `routes` to one LID.
    fn best(&self, bit: usize, routes: u64) -> u8 {
        // The usual case in a fat tree, where it saves looking at the others.
        let (carrier, limit) = (self.carrier[bit], self.floor + routes * MERGE_WORTH);
        if self.carried_once >> bit & 1 != 0 && self.loads[usize::from(carrier)] < limit {
            return carrier;
        }
        cheapest(self.loads[..self.count].iter().copied().zip(self.carried.iter().copied()), bit, routes)
    }
}

/// The index of the best next hop for `routes` to one LID. Each is given as its load, and the LIDs that its far switch
/// carries.
///
/// Joining other routes to the same LID is worth a little more load: routes that have merged
/// contend for nothing further on, since they could not all use the host's one link at once.
#[inline]
fn cheapest(choices: impl Iterator<Item = (u64, u64)>, bit: usize, routes: u64) -> u8 {
    let costs = choices.map(|(load, carried)| load + (!carried >> bit & 1) * routes * MERGE_WORTH);
    costs.zip(0..).map(|(cost, index)| cost << u8::BITS | index).min().unwrap_or(0) as u8
}

/// The positions of the ones, lowest first.
fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}
