//! `dor`: a route finishes each dimension of a grid before it starts the next.
//!
//! That leaves only the rings to deadlock. Each is cut at one place, where routes may start and end but
//! not pass, so one VL is enough.
//!
//! No recipe is needed: the dimensions are found from the graph's cycles of four cables, whose opposite sides lie in the
//! same dimension.

mod cuts;
mod shape;

use std::ops::Range;

use softib_wire::Vl;

use super::subnet::{Channel, Subnet};
use super::{Job, NextHops};
use crate::Tables;
use cuts::Cuts;
pub(super) use shape::Flaw;
use shape::{Dimension, Kind};

struct Grid<'a> {
    subnet: &'a Subnet,
    dimensions: Vec<Dimension>,
    /// By VL: where its rings are cut.
    cuts: Vec<Cuts>,
    /// By switch: the VL of the routes to it.
    lanes: Vec<u8>,
    farthest_first: Vec<usize>,
    channels: Vec<Channel>,
    next_hops_of: Vec<Range<usize>>,
}

pub(super) fn fits(subnet: &Subnet) -> bool {
    shape::dimensions(subnet).is_ok()
}

pub(super) fn fill(job: &Job, vls: u8, tables: &mut Tables) -> Result<(), Flaw> {
    let (subnet, count) = (job.subnet, job.subnet.switches.len());
    let dimensions = shape::dimensions(subnet)?;
    let (cuts, lanes) = cuts::choose(&dimensions, count, vls);
    for (switch, &lane) in subnet.switches.iter().zip(&lanes) {
        switch
            .ends
            .iter()
            .flat_map(|end| end.lids.clone())
            .for_each(|lid| tables.set_lane(lid, Vl::new(lane)));
    }
    let mut grid = Grid {
        subnet,
        dimensions,
        cuts,
        lanes,
        farthest_first: Vec::new(),
        channels: Vec::new(),
        next_hops_of: vec![0..0; count],
    };

    // Multicast follows the routes to the switch opposite the first VL's cuts. Where it turns back into an earlier
    // dimension it is at that switch's place, and no route that leaves the place comes back to it.
    let is_root = |&at: &usize| grid.dimensions.iter().all(|it| it.places[at] == it.size / 2);
    let root = (0..count).find(is_root).unwrap_or(0);
    grid.aim_at(root);
    let top_down = std::iter::once(&root).chain(grid.farthest_first.iter().rev());
    tables.set_order(top_down.map(|&at| subnet.switches[at].node));
    grid.farthest_first
        .iter()
        .for_each(|&at| tables.set_stem(subnet.switches[at].node, grid.next_hops(at)[0].port));

    job.share(&mut grid, tables);
    Ok(())
}

impl Dimension {
    /// The hops between two places, on a route that does not pass through the cut.
    fn distance(&self, from: usize, to: usize, cut: usize) -> usize {
        match self.kind {
            Kind::FullMesh => usize::from(from != to),
            Kind::Line => from.abs_diff(to),
            Kind::Ring => match [from, to].map(|place| (place + self.size - cut) % self.size) {
                [0, other] | [other, 0] => other.min(self.size - other),
                [from, to] => from.abs_diff(to),
            },
        }
    }
}

impl NextHops for Grid<'_> {
    fn aim_at(&mut self, target: usize) {
        let dimensions = || self.dimensions.iter().zip(&self.cuts[usize::from(self.lanes[target])]);
        self.channels.clear();
        self.farthest_first.clear();
        for (at, switch) in self.subnet.switches.iter().enumerate() {
            let Some((dimension, &cut)) = dimensions().find(|(it, _)| it.places[at] != it.places[target])
            else {
                continue;
            };
            let (goal, start) = (dimension.places[target], self.channels.len());
            let left = dimension.distance(dimension.places[at], goal, cut);
            self.channels.extend(switch.channels.iter().filter(|channel| {
                let place = dimension.places[channel.to()];
                let is_cut = dimension.kind == Kind::Ring && place == cut && goal != cut;
                !is_cut && dimension.distance(place, goal, cut) + 1 == left
            }));
            self.next_hops_of[at] = start..self.channels.len();
            self.farthest_first.push(at);
        }
        let distance = |at: usize| {
            dimensions().map(|(it, &cut)| it.distance(it.places[at], it.places[target], cut)).sum::<usize>()
        };
        self.farthest_first.sort_by_cached_key(|&at| std::cmp::Reverse(distance(at)));
    }

    fn farthest_first(&self) -> &[usize] {
        &self.farthest_first
    }

    fn next_hops(&self, switch: usize) -> &[Channel] {
        &self.channels[self.next_hops_of[switch].clone()]
    }
}
