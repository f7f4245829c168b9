//! The turns in use on one VL. It refuses any that would close a cycle of channels.
//!
//! Channels have places in an order in which every turn goes forwards, so most turns are judged by one comparison. For
//! the rest it searches from both channels at once (Haeupler et al., 2012). If the searches meet there is a cycle, and
//! otherwise the channels that the shorter search found are moved past the other channel.

use crate::engine::subnet::{Channel, Subnet};

/// The gap between places when they are all renumbered.
const SPACING: i64 = 1 << 38;
const FARTHEST: i64 = 1 << 61;

#[derive(Clone)]
pub(super) struct Lane<'a> {
    subnet: &'a Subnet,
    /// By turn: how many trees take it. There are fewer than 2^16 LIDs.
    users: Vec<u16>,
    /// By turn: whether it was refused. It is then not tried again until [`retry_refused`](Self::retry_refused).
    is_refused: Vec<bool>,
    /// By channel: its place in the order. Two channels may share a place if no turn joins them.
    places: Vec<i64>,
    /// By channel: the `way` of the search that has found it, or 0.
    finders: Vec<i8>,
}

/// A search along turns, among the channels that are not beyond a limit.
struct Search {
    /// 1 is forwards and -1 backwards. The other fields are places multiplied by this.
    way: i8,
    limit: i64,
    /// The first place beyond the limit that a turn leads to.
    obstacle: i64,
    found: Vec<Channel>,
    expanded: usize,
}

impl<'a> Lane<'a> {
    pub fn new(subnet: &'a Subnet) -> Self {
        let (turns, channels) = (subnet.turn_count, subnet.channel_count);
        Self {
            subnet,
            users: vec![0; turns],
            is_refused: vec![false; turns],
            places: vec![0; channels],
            finders: vec![0; channels],
        }
    }

    pub fn is_in_use(&self, turn: usize) -> bool {
        self.users[turn] > 0
    }

    pub fn is_refused(&self, turn: usize) -> bool {
        self.is_refused[turn]
    }

    pub fn retry_refused(&mut self) {
        self.is_refused.fill(false);
    }

    /// Adds a user to the turn from one channel into the next, unless that would close a cycle.
    pub fn take(&mut self, from: Channel, into: Channel) -> bool {
        let turn = self.subnet.turn(from, into);
        let is_safe = self.place(from, 1) < self.place(into, 1) || self.reorder(from, into);
        self.users[turn] += u16::from(is_safe);
        self.is_refused[turn] = !is_safe;
        is_safe
    }

    pub fn release(&mut self, from: Channel, into: Channel) {
        self.users[self.subnet.turn(from, into)] -= 1;
    }

    fn place(&self, channel: Channel, way: i8) -> i64 {
        self.places[channel.id as usize] * i64::from(way)
    }

    /// Puts `from` before `into`, unless turns lead from `into` to `from`.
    fn reorder(&mut self, from: Channel, into: Channel) -> bool {
        let mut searches = [(1, into, from), (-1, from, into)].map(|(way, start, end)| {
            self.finders[start.id as usize] = way;
            let limit = self.place(end, way);
            Search { way, limit, obstacle: limit + SPACING, found: vec![start], expanded: 0 }
        });
        let finished = loop {
            if let Some(index) = searches.iter().position(|search| search.expanded == search.found.len()) {
                break Some(index);
            } else if !self
                .expand(&mut searches[usize::from(searches[1].found.len() < searches[0].found.len())])
            {
                break None;
            }
        };
        searches
            .iter()
            .flat_map(|search| &search.found)
            .for_each(|channel| self.finders[channel.id as usize] = 0);
        let Some(Search { way, limit, obstacle, found, .. }) = finished.map(|index| &mut searches[index])
        else {
            return false;
        };

        let step = (*obstacle - *limit) / (found.len() as i64 + 1);
        if step == 0 || limit.abs() > FARTHEST {
            self.renumber();
            return self.place(from, 1) < self.place(into, 1) || self.reorder(from, into);
        }
        found.sort_unstable_by_key(|&channel| self.place(channel, *way));
        for (channel, rank) in found.iter().zip(1..) {
            self.places[channel.id as usize] = (*limit + rank * step) * i64::from(*way);
        }
        true
    }

    /// Follows the turns of a search's next channel. Returns false if it meets the other search.
    fn expand(&mut self, search: &mut Search) -> bool {
        let (subnet, channel) = (self.subnet, search.found[search.expanded]);
        search.expanded += 1;
        let at = if search.way > 0 { channel.to() } else { subnet.reverse(channel).to() };
        for (slot, &outward) in subnet.switches[at].channels.iter().enumerate() {
            let turn = if search.way > 0 {
                subnet.turn(channel, outward)
            } else {
                subnet.turns_into(channel) as usize + slot
            };
            if self.users[turn] == 0 {
                continue;
            }
            let next = if search.way > 0 { outward } else { subnet.reverse(outward) };
            match (self.finders[next.id as usize], self.place(next, search.way)) {
                (0, place) if place > search.limit => search.obstacle = search.obstacle.min(place),
                (0, _) => {
                    self.finders[next.id as usize] = search.way;
                    search.found.push(next);
                }
                (finder, _) if finder != search.way => return false,
                _ => {}
            }
        }
        true
    }

    fn renumber(&mut self) {
        let mut order: Vec<_> = (0..self.places.len()).collect();
        order.sort_by_key(|&channel| self.places[channel]);
        order.into_iter().zip(0..).for_each(|(channel, rank)| self.places[channel] = rank * SPACING);
    }
}
