//! The outputs among which adaptive routing may choose: those that leave a packet no further to go than the
//! table's own. They must not close a credit loop that the tables alone do not have.

use std::collections::{BTreeMap, HashMap};

use softib_topo::NodeId;

use super::Network;

/// A set of a switch's ports.
type Mask = [u64; 4];

pub(crate) struct Choices {
    /// By LID: where the row of the LID's switch starts in `group_of`.
    rows: Vec<u32>,
    /// By target switch, then by switch: an index into `groups`. Group 0 is empty, and leaves the choice to the table.
    group_of: Vec<u32>,
    /// By node: its position among the switches.
    columns: Vec<u32>,
    groups: Vec<Vec<u8>>,
}

/// How freely to choose.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Freedom {
    AnyAsShort,
    /// Only among the ports that the tables use for the LIDs of one switch.
    AsTheTablesDo,
}

impl Choices {
    /// `None` if no switch would have two outputs to choose from, or if the choices would add a credit loop.
    pub fn new(network: &Network) -> Option<Self> {
        let (free, has_loop) = Self::with(network, Freedom::AnyAsShort);
        let tables_loop = || {
            softib_route::survey(network.topology, network.tables, &softib_route::Silent)
                .credit_loop
                .is_some()
        };
        let (choices, adds_loop) = if !has_loop || tables_loop() {
            (free, false)
        } else {
            Self::with(network, Freedom::AsTheTablesDo)
        };
        (!adds_loop && choices.groups.iter().any(|ports| ports.len() > 1)).then_some(choices)
    }

    #[inline]
    pub fn at(&self, switch: u32, lid: u16) -> &[u8] {
        &self.groups[self.group_of
            [self.rows[usize::from(lid)] as usize + self.columns[switch as usize] as usize]
            as usize]
    }

    /// Works out the choices, and whether they close a credit loop.
    fn with(network: &Network, freedom: Freedom) -> (Self, bool) {
        let switches: Vec<_> = network.topology.switches().collect();
        let mut columns = vec![0; network.nodes.len()];
        switches.iter().zip(0..).for_each(|(switch, column)| columns[switch.index()] = column);
        let mut targets = BTreeMap::<u32, Vec<_>>::new();
        for adapter in &network.adapters {
            let output = network.outputs[adapter.output as usize];
            targets
                .entry(if output.leads_to_switch { output.far } else { u32::MAX })
                .or_default()
                .push(adapter);
        }
        targets.remove(&u32::MAX);

        let mut choices = Self {
            rows: vec![0; usize::from(network.tables.top().0) + 1],
            group_of: Vec::new(),
            columns,
            groups: vec![Vec::new()],
        };
        let mut numbers = HashMap::from([(Mask::default(), 0)]);
        // By lane and output: the ports of the next switch by which packets go on.
        let mut turns = vec![vec![Mask::default(); network.outputs.len()]; network.tables.vls().into()];
        for (&target, adapters) in &targets {
            let lids: Vec<_> = adapters.iter().map(|adapter| adapter.lid).collect();
            lids.iter().for_each(|&lid| choices.rows[usize::from(lid)] = choices.group_of.len() as u32);
            let masks = masks(network, target, &lids, targets.keys().copied(), freedom);
            let lanes = adapters.iter().fold(0u16, |lanes, adapter| lanes | 1 << adapter.lane);
            for switch in &switches {
                let mask = masks[switch.index()];
                choices.group_of.push(*numbers.entry(mask).or_insert_with(|| {
                    choices.groups.push(ports(mask).collect());
                    choices.groups.len() as u32 - 1
                }));
                for output in ports(mask)
                    .map(|port| network.nodes[switch.index()].first_output as usize + usize::from(port))
                {
                    let onward = masks[network.outputs[output].far as usize];
                    for (_, turns) in turns.iter_mut().enumerate().filter(|(lane, _)| lanes >> lane & 1 == 1)
                    {
                        turns[output].iter_mut().zip(onward).for_each(|(word, more)| *word |= more);
                    }
                }
            }
        }
        (choices, turns.iter().any(|turns| has_cycle(network, turns)))
    }
}

/// By node: the ports towards a target, for the switches that packets from the `sources` can come to.
fn masks(
    network: &Network,
    target: u32,
    lids: &[u16],
    sources: impl Iterator<Item = u32>,
    freedom: Freedom,
) -> Vec<Mask> {
    // By node: the hops left on the first LID's route, found backwards from the target.
    let (mut left, mut found) = (vec![u32::MAX; network.nodes.len()], vec![target]);
    left[target as usize] = 0;
    let mut next = 0;
    while let Some(&at) = found.get(next) {
        next += 1;
        for peer in network.topology.trunks(NodeId(at)).map(|(_, link)| link.peer) {
            if network.nodes[peer.node.index()].table[usize::from(lids[0])] == peer.port
                && left[peer.node.index()] == u32::MAX
            {
                left[peer.node.index()] = left[at as usize] + 1;
                found.push(peer.node.0);
            }
        }
    }

    let (mut masks, mut pending) = (vec![Mask::default(); network.nodes.len()], Vec::from_iter(sources));
    while let Some(at) = pending.pop() {
        if masks[at as usize] != Mask::default() {
            continue;
        }
        let is_allowed = |port| {
            freedom == Freedom::AnyAsShort
                || lids.iter().any(|&lid| network.nodes[at as usize].table[usize::from(lid)] == port)
        };
        for (port, link) in network.topology.trunks(NodeId(at)) {
            if left[link.peer.node.index()].checked_add(1) == Some(left[at as usize]) && is_allowed(port) {
                masks[at as usize][usize::from(port / 64)] |= 1 << (port % 64);
                pending.push(link.peer.node.0);
            }
        }
    }
    masks
}

fn ports(mask: Mask) -> impl Iterator<Item = u8> {
    let of_word = |(word, first): (u64, u8)| {
        let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(move |rest| first + rest.trailing_zeros() as u8)
    };
    mask.into_iter().zip([0, 64, 128, 192]).flat_map(of_word)
}

/// Peels off the outputs that nothing waits for. Any that are left are in a cycle, or behind one.
fn has_cycle(network: &Network, turns: &[Mask]) -> bool {
    let onward = |output: usize| {
        ports(turns[output]).map(move |port| {
            network.nodes[network.outputs[output].far as usize].first_output as usize + usize::from(port)
        })
    };
    let mut waiters = vec![0u32; turns.len()];
    (0..turns.len()).flat_map(onward).for_each(|next| waiters[next] += 1);
    let mut free: Vec<_> = (0..turns.len()).filter(|&output| waiters[output] == 0).collect();
    while let Some(output) = free.pop() {
        for next in onward(output) {
            waiters[next] -= 1;
            free.extend((waiters[next] == 0).then_some(next));
        }
    }
    waiters.iter().any(|&count| count > 0)
}
