//! Finds a grid's dimensions from its cabling alone, whatever ports were used.
//!
//! In a product of rings, lines and full meshes, two cables at a switch are in different dimensions
//! exactly when they are two sides of one square with no diagonal. A ring of four counts as two
//! dimensions of two.

use std::collections::HashMap;

use crate::engine::subnet::Subnet;

/// Why the switches are no grid.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) enum Flaw {
    OddSwitch { at: usize, neighbours: usize, usual: usize },
    OddCable(usize, usize),
}

pub(super) struct Dimension {
    pub size: usize,
    pub kind: Kind,
    /// By switch: its place. Neighbours in a line or a ring have consecutive places.
    pub places: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Line,
    Ring,
    FullMesh,
}

/// Each switch's neighbours, in order and without repeats.
struct Graph(Vec<Vec<usize>>);

pub(super) fn dimensions(subnet: &Subnet) -> Result<Vec<Dimension>, Flaw> {
    let neighbours = subnet.switches.iter().map(|switch| {
        let mut all: Vec<_> = switch.channels.iter().map(|channel| channel.to()).collect();
        all.sort_unstable();
        all.dedup();
        all
    });
    let graph = Graph(neighbours.collect());
    graph.factor().map_err(|(a, b)| graph.odd_switch().unwrap_or(Flaw::OddCable(a, b)))
}

impl Graph {
    fn joins(&self, a: usize, b: usize) -> bool {
        self.0[a].binary_search(&b).is_ok()
    }

    /// Whether the cables from `at` to `a` and to `b` are in one dimension.
    fn are_in_line(&self, at: usize, a: usize, b: usize) -> bool {
        let is_corner = |&&far: &&usize| far != at && self.joins(b, far) && !self.joins(at, far);
        a == b || self.joins(a, b) || self.0[a].iter().filter(is_corner).count() != 1
    }

    /// Splits the graph into its dimensions. The error is a cable that does not fit.
    fn factor(&self) -> Result<Vec<Dimension>, (usize, usize)> {
        let mut axes: Vec<(Kind, Vec<usize>)> = Vec::new();
        for &first in &self.0[0] {
            if !axes.iter().any(|(_, axis)| axis.contains(&first)) {
                axes.push(self.axis(first)?);
            }
        }
        let points = axes.iter().fold(1usize, |points, (_, axis)| points.saturating_mul(axis.len()));
        if points != self.0.len() {
            return Err((0, self.0[0][0]));
        }
        let dimension = |(kind, axis): (Kind, Vec<usize>)| Dimension {
            size: axis.len(),
            kind,
            places: self.nearest(&axis),
        };
        let dimensions: Vec<_> = axes.into_iter().map(dimension).collect();

        let mut points = HashMap::new();
        for (at, neighbours) in self.0.iter().enumerate() {
            let point: Vec<_> = dimensions.iter().map(|dimension| dimension.places[at]).collect();
            let degree: usize =
                dimensions.iter().map(|dimension| dimension.degree(dimension.places[at])).sum();
            let is_sound = points.insert(point, at).is_none() && degree == neighbours.len();
            let fits = |other: usize| {
                let mut differing = dimensions.iter().filter(|it| it.places[at] != it.places[other]);
                differing.next().is_some_and(|it| it.joins(it.places[at], it.places[other]))
                    && differing.next().is_none()
            };
            if let Some(&other) = neighbours.iter().find(|&&other| !is_sound || !fits(other)) {
                return Err((at, other));
            }
        }
        Ok(dimensions)
    }

    /// The switches in line with switch 0 and its neighbour `first`, in order.
    fn axis(&self, first: usize) -> Result<(Kind, Vec<usize>), (usize, usize)> {
        let mesh: Vec<_> =
            self.0[0].iter().copied().filter(|&other| other == first || self.joins(first, other)).collect();
        if mesh.len() > 1 {
            return Ok((Kind::FullMesh, [vec![0], mesh].concat()));
        }
        let mut axis = vec![first, 0];
        for _ in 0..2 {
            while let [.., before, at] = axis[..] {
                let mut ahead =
                    self.0[at].iter().filter(|&&next| next != before && self.are_in_line(at, before, next));
                match (ahead.next(), ahead.next()) {
                    (None, _) => break,
                    (Some(&next), None) if next == axis[0] => return Ok((Kind::Ring, axis)),
                    (Some(&next), None) if axis.len() < self.0.len() => axis.push(next),
                    (Some(&next), _) => return Err((at, next)),
                }
            }
            axis.reverse();
        }
        Ok((Kind::Line, axis))
    }

    /// By switch: the position of the nearest switch of an axis, which is its place in that dimension.
    fn nearest(&self, axis: &[usize]) -> Vec<usize> {
        let (mut places, mut found) = (vec![usize::MAX; self.0.len()], axis.to_vec());
        axis.iter().enumerate().for_each(|(place, &at)| places[at] = place);
        for next in 0..self.0.len() {
            let at = found[next];
            for &other in &self.0[at] {
                if places[other] == usize::MAX {
                    places[other] = places[at];
                    found.push(other);
                }
            }
        }
        places
    }

    /// A switch whose number of neighbours differs from that of most. It points to a missing or extra cable.
    fn odd_switch(&self) -> Option<Flaw> {
        let mut degrees: Vec<_> = self.0.iter().map(Vec::len).collect();
        degrees.sort_unstable();
        let usual = degrees[degrees.len() / 2];
        let alike = degrees.iter().filter(|&&degree| degree == usual).count();
        let at = self.0.iter().position(|neighbours| neighbours.len() != usual)?;
        (2 * alike > degrees.len()).then(|| Flaw::OddSwitch { at, neighbours: self.0[at].len(), usual })
    }
}

impl Dimension {
    fn joins(&self, a: usize, b: usize) -> bool {
        match self.kind {
            Kind::Line => a.abs_diff(b) == 1,
            Kind::Ring => a.abs_diff(b) == 1 || a.abs_diff(b) == self.size - 1,
            Kind::FullMesh => true,
        }
    }

    fn degree(&self, place: usize) -> usize {
        match self.kind {
            Kind::Line => usize::from(place > 0) + usize::from(place + 1 < self.size),
            Kind::Ring => 2,
            Kind::FullMesh => self.size - 1,
        }
    }
}
