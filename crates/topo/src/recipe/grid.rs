//! Switches at the points of a grid, each with hosts: the torus, the mesh, the hypercube and HyperX.
//! They differ in how the switches of one line are joined.

use softib_wire::Speed;

use super::RecipeError;
use super::builder::{Builder, too_many};
use super::options::Options;
use crate::Topology;
use crate::graph::MAX_LIDS;

pub(super) const KEYS: &[&str] = &["hosts", "dims", "hosts-per-switch", "cables", "radix"];

/// A grid with more dimensions would need more LIDs than a subnet has.
const MAX_DIMENSIONS: usize = 16;
const USUAL_HOSTS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Torus,
    Mesh,
    Hypercube,
    HyperX,
}

pub(super) fn build(kind: Kind, options: &Options) -> Result<Topology, RecipeError> {
    let mut builder = Builder::new(options, Speed::Edr, 2)?;
    let radix = builder.radix;
    let dims = match kind {
        Kind::Hypercube => options.number("dims", 1..=MAX_DIMENSIONS)?.map(|count| vec![2; count]),
        _ => options.sizes("dims", MAX_DIMENSIONS, MAX_LIDS)?,
    };
    let (hosts, per_switch) = (options.hosts()?, options.number("hosts-per-switch", 1..=radix)?);
    let cables = options.number("cables", 1..=radix)?;

    let is_chosen = dims.is_none();
    let (dims, hosts) = match dims {
        Some(dims) => (dims, hosts),
        None => {
            let hosts = hosts.unwrap_or(USUAL_HOSTS);
            // A third of the ports is what a three-level fat tree's leaves and spines give to hosts.
            let per_switch = per_switch.unwrap_or((radix / 3).max(1));
            (
                kind.smallest(
                    hosts.div_ceil(per_switch),
                    radix.saturating_sub(per_switch) / cables.unwrap_or(1),
                ),
                Some(hosts),
            )
        }
    };
    let count = dims.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    let hosts = hosts.unwrap_or(count.saturating_mul(per_switch.unwrap_or(1)));
    builder.check_size(count, hosts)?;
    if let Some(most) = per_switch.map(|each| each * count).filter(|&most| hosts > most) {
        return Err(too_many(hosts, most, &format!("{count} switches with that many each")));
    }
    let (host_ports, degree) = (hosts.div_ceil(count), kind.degree(&dims));
    let spare = if is_chosen { radix.saturating_sub(host_ports) / degree.max(1) } else { 1 };
    let cables = cables.unwrap_or(spare.clamp(1, host_ports));
    builder.check_ports(host_ports, degree * cables)?;

    let switches = builder.switches("switch", 1, count);
    builder.attach_hosts(&switches, hosts);
    let mut stride = count;
    for size in dims {
        stride /= size;
        for (at, &switch) in switches.iter().enumerate() {
            let place = at / stride % size;
            for other in kind.ahead(place, size) {
                builder.join(switch, switches[at - place * stride + other * stride], cables);
            }
        }
    }
    Ok(builder.finish())
}

impl Kind {
    /// The places in a line of switches that `place` is cabled to, such that each pair comes up once.
    fn ahead(self, place: usize, size: usize) -> std::ops::Range<usize> {
        match self {
            Kind::Torus if place + 1 == size && size > 1 => 0..1,
            Kind::HyperX => place + 1..size,
            _ => place + 1..size.min(place + 2),
        }
    }

    /// The most neighbours that a switch has. A ring of two has two cables.
    fn degree(self, dims: &[usize]) -> usize {
        let in_line = |&size: &usize| match self {
            Kind::Torus if size > 1 => 2,
            Kind::HyperX => size - 1,
            _ => (size - 1).min(2),
        };
        dims.iter().map(in_line).sum()
    }

    /// The most even grid of at least `switches`. HyperX takes the fewest dimensions that `ports` allow.
    fn smallest(self, switches: usize, ports: usize) -> Vec<usize> {
        let even = |dimensions: usize| {
            let mut dims = vec![1; dimensions];
            for turn in 0.. {
                if dims.iter().product::<usize>() >= switches {
                    break;
                }
                dims[turn % dimensions] += 1;
            }
            dims
        };
        match self {
            Kind::Torus | Kind::Mesh => even(3),
            Kind::Hypercube => even(MAX_DIMENSIONS),
            Kind::HyperX => (2..MAX_DIMENSIONS)
                .map(even)
                .find(|dims| self.degree(dims) <= ports)
                .unwrap_or_else(|| even(2)),
        }
    }
}
