//! The next hops towards one switch that an order allows.

use std::collections::HashMap;
use std::ops::Range;

use crate::engine::NextHops;
use crate::engine::subnet::{Channel, Subnet};

const FAR: u32 = u32::MAX - 1;
const SEVERAL: u32 = u32::MAX;

/// Any choice among the next hops gives routes that never go up after going down.
#[derive(Clone)]
pub(super) struct Paths {
    top_down: Vec<usize>,
    switches: Vec<Switch>,
    /// Every switch's channels. After them come the current target's next hops, for each switch whose next hops are not
    /// simply all of its upward channels.
    channels: Vec<Channel>,
    channel_count: usize,
    /// By position in `channels`: the position of the opposite channel.
    opposites: Vec<u32>,
    /// By switch: the hops to the target, going down all the way.
    descent: Vec<u32>,
    /// By switch: the position of the channel by which that descent starts, or `SEVERAL`.
    first_steps: Vec<u32>,
    distance: Vec<u32>,
    /// A table cannot tell where a packet came from, so a switch that is entered from above must
    /// send all of the target's packets down.
    must_descend: Vec<bool>,
    /// By family: the shortest ways up to the current target, once they are worked out.
    ascents: Vec<Option<Ascent>>,
    /// The next hops of the `ascents`, as positions among a switch's upward channels.
    slots: Vec<u8>,
    next_hops_of: Vec<Range<usize>>,
    farthest_first: Vec<usize>,
}

#[derive(Clone)]
struct Switch {
    up: Range<usize>,
    down: Range<usize>,
    /// Switches with the same neighbours above, such as the leaves of a pod, are a family. Their
    /// ways up are worked out once, so a fat tree costs steps by the switch and not by the cable.
    family: usize,
    has_hosts: bool,
}

/// The shortest ways to the target that start upwards.
#[derive(Clone)]
struct Ascent {
    distance: u32,
    slots: Range<usize>,
}

impl Paths {
    /// Every switch in `top_down` but the first must come after one of its neighbours.
    pub fn new(subnet: &Subnet, top_down: Vec<usize>) -> Self {
        let count = top_down.len();
        let mut position = vec![0; count];
        for (index, &switch) in top_down.iter().enumerate() {
            position[switch] = index;
        }
        let (mut channels, mut families) = (Vec::<Channel>::new(), HashMap::new());
        let switches = subnet.switches.iter().zip(&position).map(|(switch, &own)| {
            let [up, down] = [true, false].map(|is_up| {
                let start = channels.len();
                channels
                    .extend(switch.channels.iter().filter(|channel| (position[channel.to()] < own) == is_up));
                start..channels.len()
            });
            let above: Vec<u32> = channels[up.clone()].iter().map(|channel| channel.to).collect();
            let new_family = families.len();
            Switch {
                up,
                down,
                family: *families.entry(above).or_insert(new_family),
                has_hosts: switch.hosts > 0,
            }
        });
        let (switches, mut positions) = (switches.collect(), vec![0; subnet.channel_count]);
        channels.iter().zip(0..).for_each(|(channel, position)| positions[channel.id as usize] = position);
        Self {
            top_down,
            switches,
            opposites: channels
                .iter()
                .map(|&channel| positions[subnet.reverse(channel).id as usize])
                .collect(),
            first_steps: vec![SEVERAL; count],
            channels,
            channel_count: subnet.channel_count,
            descent: vec![FAR; count],
            distance: vec![FAR; count],
            must_descend: vec![false; count],
            ascents: vec![None; families.len()],
            slots: Vec::new(),
            next_hops_of: vec![0..0; count],
            farthest_first: Vec::new(),
        }
    }

    /// Finds a switch's next hops. Those of all switches above it must be known.
    fn find_next_hops(&mut self, at: usize) {
        let ascent =
            if self.must_descend[at] { Ascent { distance: FAR, slots: 0..0 } } else { self.ascent(at) };
        let switch = &self.switches[at];
        let distance = ascent.distance.min(self.descent[at]);
        self.distance[at] = distance;
        // Going down forces the switches below to go down too. That is worth it only for hosts' traffic, or a shorter
        // way.
        let descends = self.descent[at] == distance && (ascent.distance > distance || switch.has_hosts);
        if !descends && ascent.slots.len() == switch.up.len() {
            self.next_hops_of[at] = switch.up.clone();
            return;
        }

        let start = self.channels.len();
        if ascent.distance == distance {
            for &slot in &self.slots[ascent.slots] {
                self.channels.push(self.channels[switch.up.start + usize::from(slot)]);
            }
        }
        if descends && let Some(&only) = self.channels.get(self.first_steps[at] as usize) {
            self.must_descend[only.to()] = true;
            self.channels.push(only);
        } else if descends {
            let mut rest = switch.down.clone();
            let is_nearer = |channel: &Channel| self.descent[channel.to()] + 1 == distance;
            while let Some(skipped) = self.channels[rest.clone()].iter().position(is_nearer) {
                let channel = self.channels[rest.start + skipped];
                self.must_descend[channel.to()] = true;
                self.channels.push(channel);
                rest.start += skipped + 1;
            }
        }
        self.next_hops_of[at] = start..self.channels.len();
    }

    fn ascent(&mut self, at: usize) -> Ascent {
        let switch = &self.switches[at];
        let work_out = || {
            let distances = self.channels[switch.up.clone()].iter().map(|up| self.distance[up.to()] + 1);
            let distance = distances.clone().min().unwrap_or(FAR);
            let start = self.slots.len();
            self.slots.extend(distances.zip(0..).filter(|&(hops, _)| hops == distance).map(|(_, slot)| slot));
            Ascent { distance, slots: start..self.slots.len() }
        };
        self.ascents[switch.family].get_or_insert_with(work_out).clone()
    }

    /// A counting sort, since there are few distances. Switches side by side mostly have the same.
    fn sort_by_distance(&mut self) {
        let farthest = self.distance.iter().copied().max().unwrap_or(0);
        let bucket = |distance: u32| (farthest - distance) as usize;
        let mut starts = vec![0; bucket(0) + 2];
        let runs = || self.distance.chunk_by(u32::eq);
        runs().for_each(|run| starts[bucket(run[0]) + 1] += run.len());
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        self.farthest_first.resize(self.distance.len(), 0);
        let mut first = 0;
        for run in runs() {
            let start = &mut starts[bucket(run[0])];
            let places = self.farthest_first[*start..][..run.len()].iter_mut();
            places.zip(first..).for_each(|(place, switch)| *place = switch);
            (*start, first) = (*start + run.len(), first + run.len());
        }
        // The last is the target.
        self.farthest_first.pop();
    }
}

impl NextHops for Paths {
    fn aim_at(&mut self, target: usize) {
        self.descent.fill(FAR);
        (self.descent[target], self.first_steps[target]) = (0, SEVERAL);
        for &switch in self.top_down.iter().rev() {
            let hops = self.descent[switch] + 1;
            if hops < FAR {
                let up = self.switches[switch].up.clone();
                for (channel, &down) in self.channels[up.clone()].iter().zip(&self.opposites[up]) {
                    let descent = &mut self.descent[channel.to()];
                    if hops <= *descent {
                        self.first_steps[channel.to()] = if hops < *descent { down } else { SEVERAL };
                        *descent = hops;
                    }
                }
            }
        }

        self.must_descend.fill(false);
        self.ascents.fill(None);
        self.slots.clear();
        self.channels.truncate(self.channel_count);
        for index in 0..self.top_down.len() {
            self.find_next_hops(self.top_down[index]);
        }
        self.sort_by_distance();
    }

    fn farthest_first(&self) -> &[usize] {
        &self.farthest_first
    }

    #[inline]
    fn next_hops(&self, switch: usize) -> &[Channel] {
        &self.channels[self.next_hops_of[switch].clone()]
    }
}
