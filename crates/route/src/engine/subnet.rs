//! A topology as engines see it: connected switches, each with the LIDs that leave the fabric there.

use std::ops::Range;

use softib_topo::{End, Hosts, NodeId, NodeKind, Topology};

/// The weight of the fastest channels where rates differ. It lets whole numbers stand for their ratios.
const MIXED_UNIT: u16 = 64;

pub(crate) struct Subnet {
    pub switches: Vec<Switch>,
    /// The switches that have hosts.
    pub sources: Vec<usize>,
    pub channel_count: usize,
    /// The number of turns. A turn is a pair of channels: one into a switch, and one out of it.
    pub turn_count: usize,
    /// Whether the cables between switches differ in rate.
    pub is_mixed: bool,
    /// The weight that the median host's cable would have as a channel.
    pub host_weight: f64,
    /// By channel: the number of the first turn into it.
    first_turns: Vec<u32>,
}

pub(crate) struct Switch {
    pub node: NodeId,
    /// The cables to other switches, in order of port.
    pub channels: Vec<Channel>,
    /// The switch's own port 0, and the adapters' ports on it.
    pub ends: Vec<EndPort>,
    pub hosts: u32,
}

/// One direction of a cable between two switches.
#[derive(Clone, Copy)]
pub(crate) struct Channel {
    /// Channels are numbered from 0 within the subnet, with no gaps.
    pub id: u32,
    pub to: u32,
    pub port: u8,
    /// The position of the opposite channel among the far switch's.
    pub back: u8,
    /// How long it takes to carry a byte, where the fastest takes [`Subnet::least_weight`].
    pub weight: u16,
}

pub(crate) struct EndPort {
    pub end: End,
    /// The switch's port that leads to it.
    pub exit: u8,
    pub lids: Range<u16>,
    /// Only hosts' traffic counts towards balance: switches and aggregation nodes send little.
    pub is_host: bool,
}

impl Subnet {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.switches.iter().map(|switch| switch.node)
    }

    /// In order of their ids.
    pub fn channels(&self) -> impl Iterator<Item = Channel> {
        self.switches.iter().flat_map(|switch| switch.channels.iter().copied())
    }

    pub fn least_weight(&self) -> u16 {
        if self.is_mixed { MIXED_UNIT } else { 1 }
    }

    pub fn host_lids(&self) -> usize {
        self.switches
            .iter()
            .flat_map(|switch| &switch.ends)
            .filter(|end| end.is_host)
            .map(|end| end.lids.len())
            .sum()
    }

    pub fn reverse(&self, channel: Channel) -> Channel {
        self.switches[channel.to()].channels[usize::from(channel.back)]
    }

    /// The turns into one channel are numbered from this, by the `back` of the channel that they come from.
    pub fn turns_into(&self, channel: Channel) -> u32 {
        self.first_turns[channel.id as usize]
    }

    pub fn turn(&self, from: Channel, into: Channel) -> usize {
        self.turns_into(into) as usize + usize::from(from.back)
    }

    /// The switches in order of distance from one, and by switch, that distance.
    pub fn spread_from(&self, start: usize) -> (Vec<usize>, Vec<u32>) {
        let (mut order, mut distances) = (vec![start], vec![u32::MAX; self.switches.len()]);
        distances[start] = 0;
        for next in 0..self.switches.len() {
            let at = order[next];
            for channel in &self.switches[at].channels {
                if distances[channel.to()] == u32::MAX {
                    distances[channel.to()] = distances[at] + 1;
                    order.push(channel.to());
                }
            }
        }
        (order, distances)
    }

    fn new(topology: &Topology, mut switches: Vec<Switch>) -> Self {
        let (mut first_turns, mut turn_count) = (Vec::new(), 0);
        for at in 0..switches.len() {
            let (node, count) = (switches[at].node, switches[at].channels.len());
            for slot in 0..count {
                let Channel { to, port, .. } = switches[at].channels[slot];
                let far = topology.port(End { node, port }).link.map_or(0, |link| link.peer.port);
                let back = switches[to as usize].channels.partition_point(|channel| channel.port < far);
                switches[at].channels[slot].back = back as u8;
                first_turns.push(turn_count as u32);
                turn_count += count;
            }
        }
        let sources = (0..switches.len()).filter(|&at| switches[at].hosts > 0).collect();
        let channel_count = first_turns.len();
        Self { switches, sources, channel_count, turn_count, is_mixed: false, host_weight: 1.0, first_turns }
            .weighed(topology)
    }

    fn weighed(mut self, topology: &Topology) -> Self {
        let gbps = |node, port| topology.port(End { node, port }).link.map(|link| link.rate.data_gbps());
        let of_switch =
            self.switches.iter().flat_map(|it| it.channels.iter().map(|channel| (it.node, channel)));
        let rates: Vec<_> = of_switch.filter_map(|(node, channel)| gbps(node, channel.port)).collect();
        let fastest = rates.iter().copied().fold(0.0, f64::max);
        self.is_mixed = rates.iter().any(|&rate| rate < fastest);
        if !self.is_mixed {
            return self;
        }
        let weight = |rate: f64| f64::from(MIXED_UNIT) * fastest / rate;
        let channels = self.switches.iter_mut().flat_map(|switch| &mut switch.channels);
        channels.zip(rates).for_each(|(channel, rate)| channel.weight = weight(rate).round() as u16);
        let hosts = self.switches.iter().flat_map(|switch| &switch.ends).filter(|end| end.is_host);
        let mut rates: Vec<_> = hosts.filter_map(|host| gbps(host.end.node, host.end.port)).collect();
        rates.sort_by(f64::total_cmp);
        self.host_weight = weight(rates.get(rates.len() / 2).copied().unwrap_or(fastest));
        self
    }
}

impl Switch {
    /// The slot of one of the switch's channels: its position in `channels`.
    pub fn slot_of(&self, channel: Channel) -> u8 {
        (channel.id - self.channels[0].id) as u8
    }
}

impl Channel {
    pub fn to(self) -> usize {
        self.to as usize
    }
}

/// The connected groups of switches. Within each, switches are in breadth-first order.
pub(crate) fn split(topology: &Topology) -> Vec<Subnet> {
    let is_host = Hosts::mark(topology);
    let end_port = |end: End, exit: u8| EndPort {
        end,
        exit,
        lids: topology.port(end).lids(),
        is_host: is_host[end.node.index()],
    };

    let mut index_of = vec![None; topology.nodes().len()];
    let mut subnets = Vec::new();
    for (first, node) in topology.nodes() {
        if node.kind != NodeKind::Switch || index_of[first.index()].is_some() {
            continue;
        }
        index_of[first.index()] = Some(0);
        let mut found = vec![first];
        let (mut switches, mut ids) = (Vec::new(), 0..);
        while let Some(&node) = found.get(switches.len()) {
            let (mut channels, mut ends) = (Vec::new(), vec![end_port(End { node, port: 0 }, 0)]);
            for (port, link) in topology.node(node).links().filter(|(_, link)| link.peer.node != node) {
                if topology.node(link.peer.node).kind == NodeKind::Adapter {
                    ends.push(end_port(link.peer, port));
                    continue;
                }
                let to = *index_of[link.peer.node.index()].get_or_insert_with(|| {
                    found.push(link.peer.node);
                    found.len() as u32 - 1
                });
                channels.extend(ids.next().map(|id| Channel { id, to, port, back: 0, weight: 1 }));
            }
            let hosts = ends.iter().filter(|end| end.is_host).count() as u32;
            switches.push(Switch { node, channels, ends, hosts });
        }
        subnets.push(Subnet::new(topology, switches));
    }
    subnets
}
