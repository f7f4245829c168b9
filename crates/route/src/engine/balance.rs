//! Shares LIDs among next hops, by the number of host-to-host routes that each channel carries.

use super::staged::Staged;
use super::subnet::{Channel, EndPort, Subnet};
use super::{Job, NextHops};
use crate::Tables;

/// The LIDs of one switch that are routed together: one for each bit of a mask.
const BATCH: usize = u64::BITS as usize;
/// The extra load, in multiples of a switch's own routes to one LID, that it accepts to join other routes.
const MERGE_WORTH: u64 = 2;

pub(super) fn fill(job: &Job, rule: &mut impl NextHops, tables: &mut Tables) {
    let (mut balancer, targets) = (Balancer::new(job.subnet, &job.old), siblings_together(job.subnet));
    for (done, &target) in targets.iter().enumerate() {
        job.progress.at("routing", done, targets.len());
        rule.aim_at(target);
        balancer.route_to(target, rule, tables);
    }
    balancer.staged.flush(job.subnet, tables);
}

/// The switches, with those that share a neighbour side by side. Consecutive LIDs take turns on
/// the links, so this spreads the hosts of one pod over all the links into it.
fn siblings_together(subnet: &Subnet) -> Vec<usize> {
    let mut targets: Vec<usize> = (0..subnet.switches.len()).collect();
    targets.sort_by_cached_key(|&target| {
        subnet.switches[target].channels.iter().map(|channel| channel.to).min()
    });
    targets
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
    choices: Choices,
    staged: Staged,
}

impl<'a> Balancer<'a> {
    fn new(subnet: &'a Subnet, old: &'a [&'a [u8]]) -> Self {
        let count = subnet.switches.len();
        Self {
            subnet,
            old,
            loads: vec![0; subnet.channel_count],
            inflow: vec![[0; BATCH]; count],
            carried: vec![0; count],
            turn: 0,
            choices: Choices::new(),
            staged: Staged::new(count),
        }
    }

    /// Fills in every switch's entries for the LIDs on `target`, at which `paths` must be aimed.
    /// Some reach `tables` only when the staged ones are flushed.
    fn route_to(&mut self, target: usize, paths: &impl NextHops, tables: &mut Tables) {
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
        let of_hosts = lids.iter().rev().fold(0, |mask, (_, end)| mask << 1 | u64::from(end.is_host));
        for &at in paths.farthest_first() {
            let (switch, next_hops) = (&self.subnet.switches[at], paths.next_hops(at));
            let (entries, old) = (self.staged.batch_of(at), self.old[at]);
            let busy = if switch.hosts > 0 { of_hosts } else { self.carried[at] };
            if let [only] = next_hops {
                entries.fill(only.port);
            } else {
                let mut turn = self.turn % next_hops.len();
                for entry in &mut *entries {
                    *entry = next_hops[turn].port;
                    turn = if turn + 1 == next_hops.len() { 0 } else { turn + 1 };
                }
            }
            if busy == 0 && old.is_empty() {
                continue;
            }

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
                let entry = &mut entries[bit];
                let routes = switch.hosts + std::mem::take(&mut self.inflow[at][bit]);
                let index = match kept >> bit & 1u64 {
                    0 => self.choices.best(bit, routes.into()),
                    _ => self.choices.of_port[usize::from(*entry)],
                };
                let hop = next_hops[usize::from(index)];
                *entry = hop.port;
                self.choices.loads[usize::from(index)] += u64::from(routes);
                self.loads[hop.id as usize] += u64::from(routes);
                self.inflow[hop.to()][bit] += routes;
                self.carried[hop.to()] |= 1 << bit;
            }
        }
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

    /// The best choice for `routes` to one LID.
    ///
    /// Joining other routes to the same LID is worth a little more load: routes that have merged
    /// contend for nothing further on, since they could not all use the host's one link at once.
    fn best(&self, bit: usize, routes: u64) -> u8 {
        let penalty = routes * MERGE_WORTH;
        // The usual case in a fat tree, where it saves looking at the others.
        let carrier = self.carrier[bit];
        if self.carried_once >> bit & 1 != 0 && self.loads[usize::from(carrier)] < self.floor + penalty {
            return carrier;
        }
        let choices = self.loads[..self.count].iter().zip(&self.carried);
        let costs = choices.map(|(load, carried)| load + if carried >> bit & 1 == 0 { penalty } else { 0 });
        costs.zip(0..).map(|(cost, index)| cost << u8::BITS | index).min().unwrap_or(0) as u8
    }
}

/// The positions of the ones, lowest first.
fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}
