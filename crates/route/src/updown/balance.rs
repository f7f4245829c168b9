//! Shares LIDs among next hops, by the number of host-to-host routes that each channel carries.

use super::paths::Paths;
use crate::Tables;
use crate::subnet::Subnet;

/// The LIDs of one switch that are routed together: one for each bit of a mask.
const BATCH: usize = u64::BITS as usize;
/// The extra load, in multiples of a switch's own routes to one LID, that it accepts to join other routes.
const MERGE_WORTH: u64 = 2;

pub(super) struct Balancer<'a> {
    subnet: &'a Subnet,
    /// By channel: the routes so far.
    loads: Vec<u64>,
    /// By switch and LID of the batch: the routes that come in from other switches.
    inflow: Vec<[u32; BATCH]>,
    /// By switch: the LIDs of the batch that have any inflow.
    carried: Vec<u64>,
    /// The LIDs so far, by which routes that carry no host's traffic take turns.
    turn: usize,
}

impl<'a> Balancer<'a> {
    pub fn new(subnet: &'a Subnet) -> Self {
        let count = subnet.switches.len();
        Self {
            subnet,
            loads: vec![0; subnet.channel_count],
            inflow: vec![[0; BATCH]; count],
            carried: vec![0; count],
            turn: 0,
        }
    }

    /// Fills in every switch's entries for the LIDs on `target`, at which `paths` must be aimed.
    pub fn route_to(&mut self, target: usize, paths: &Paths, tables: &mut Tables) {
        let switch = &self.subnet.switches[target];
        let mut lids = Vec::new();
        for end in &switch.ends {
            for lid in end.lids.clone().map(usize::from) {
                tables.of_mut(switch.node)[lid] = end.exit;
                lids.push((lid, end.is_host));
            }
        }
        for batch in lids.chunks(BATCH) {
            self.route_batch(batch, paths, tables);
            self.inflow[target].fill(0);
            self.carried.fill(0);
            self.turn += batch.len();
        }
    }

    fn route_batch(&mut self, lids: &[(usize, bool)], paths: &Paths, tables: &mut Tables) {
        let mut choices = Vec::new();
        for &at in paths.farthest_first() {
            let (switch, next_hops) = (&self.subnet.switches[at], paths.next_hops(at));
            let table = tables.of_mut(switch.node);
            choices.clear();
            for (bit, &(lid, is_host)) in lids.iter().enumerate() {
                let is_carried = self.carried[at] >> bit & 1 != 0;
                if !is_host || (switch.hosts == 0 && !is_carried) {
                    table[lid] = next_hops[(self.turn + bit) % next_hops.len()].port;
                    continue;
                }
                if choices.is_empty() {
                    choices.extend(next_hops.iter().map(|hop| Choice {
                        load: self.loads[hop.id as usize],
                        carried: self.carried[hop.to()],
                    }));
                }
                let routes = switch.hosts + std::mem::take(&mut self.inflow[at][bit]);
                let hop = next_hops[take_best(&mut choices, bit, routes.into())];
                table[lid] = hop.port;
                self.loads[hop.id as usize] += u64::from(routes);
                self.inflow[hop.to()][bit] += routes;
                self.carried[hop.to()] |= 1 << bit;
            }
        }
    }
}

/// One of a switch's next hops, during one batch.
struct Choice {
    load: u64,
    /// The LIDs that its far end carries for other switches.
    carried: u64,
}

/// Adds `routes` to the best choice for one LID, and returns its index.
///
/// Joining other routes to the same LID is worth a little more load: routes that have merged
/// contend for nothing further on, since they could not all use the host's one link at once.
fn take_best(choices: &mut [Choice], bit: usize, routes: u64) -> usize {
    let penalty = routes * MERGE_WORTH;
    let cost = |choice: &Choice| choice.load + if choice.carried >> bit & 1 == 0 { penalty } else { 0 };
    let best = choices.iter().zip(0..).map(|(choice, index)| cost(choice) << u8::BITS | index).min();
    let index = usize::from(best.unwrap_or(0) as u8);
    choices[index].load += routes;
    index
}
