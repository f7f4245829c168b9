//! ThinTree: domains of leaves, with one spine between any two. Its wiring was never published, so
//! there are two reconstructions from its claims.
//!
//! In both, all of a domain's leaves are cabled alike, so a domain has full bisection inside it.

use softib_wire::Speed;

use super::RecipeError;
use super::builder::{Builder, runs, too_many};
use super::options::Options;
use crate::Topology;

pub(super) const KEYS: &[&str] = &["hosts", "wiring", "radix"];

const USUAL_HOSTS: usize = 1008;

/// Wiring B is the projective plane of order 4: this is one of its lines, and the others are shifts of it modulo 21.
const PLANE_LINE: [usize; 5] = [0, 1, 4, 14, 16];
const PLANE_POINTS: usize = 21;
const PLANE_RADIX: usize = 24;

/// A spine's domains, each with the cables that it has to each of their leaves.
type Spine = Vec<(usize, usize)>;

pub(super) fn build(options: &Options) -> Result<Topology, RecipeError> {
    let mut builder = Builder::new(options, Speed::Ddr, 4)?;
    let (radix, half) = (builder.radix, builder.radix / 2);
    let hosts = options.hosts()?.unwrap_or(USUAL_HOSTS.min(half * half * (half + 1)));
    let is_plane = options.choice("wiring", &["a", "b"])? == Some("b");
    if is_plane && radix != PLANE_RADIX {
        let cause = format!("wiring B is defined only for switches of {PLANE_RADIX} ports");
        return Err(RecipeError::Unbuildable {
            cause,
            remedy: format!("it would work with radix={PLANE_RADIX}"),
        });
    }
    let (domain_leaves, most_domains) = if is_plane { (4, PLANE_POINTS) } else { (half, half + 1) };
    let leaves = hosts.div_ceil(half);
    let domains = leaves.div_ceil(domain_leaves);
    if domains > most_domains {
        return Err(too_many(
            hosts,
            most_domains * domain_leaves * half,
            &format!("this ThinTree of radix {radix}"),
        ));
    }

    let mut spines = if is_plane { plane(domains) } else { pairs(domains, half) };
    // The uplinks that are left over go to spines of the domain's own.
    let room = radix / leaves.div_ceil(domains);
    for domain in (0..domains).filter(|_| leaves > 1) {
        let used: usize = spines.iter().flatten().filter(|it| it.0 == domain).map(|it| it.1).sum();
        let spare = half - used;
        spines
            .extend(super::builder::shares(spare, spare.div_ceil(room)).map(|cables| vec![(domain, cables)]));
    }

    builder.check_size(leaves + spines.len(), hosts)?;
    let leaves = builder.switches("leaf", 1, leaves);
    let switches = builder.switches("spine", 2, spines.len());
    builder.attach_hosts(&leaves, hosts);
    let domains = runs(&leaves, domains);
    for (switch, spine) in switches.into_iter().zip(spines) {
        for (domain, cables) in spine {
            domains[domain].iter().for_each(|&leaf| builder.join(leaf, switch, cables));
        }
    }
    Ok(builder.finish())
}

/// Wiring A: each pair of domains has spines of its own.
fn pairs(domains: usize, uplinks: usize) -> Vec<Spine> {
    let pairs = (0..domains).flat_map(|a| (a + 1..domains).map(move |b| vec![(a, 1), (b, 1)]));
    pairs.flat_map(|spine| std::iter::repeat_n(spine, uplinks / (domains - 1))).collect()
}

/// Wiring B: a spine for each line of the plane, with a second cable to the line's first domain.
fn plane(domains: usize) -> Vec<Spine> {
    let line = |first: usize| -> Spine {
        let points =
            PLANE_LINE.into_iter().map(|step| ((first + step) % PLANE_POINTS, if step == 0 { 2 } else { 1 }));
        points.filter(|&(domain, _)| domain < domains).collect()
    };
    (0..PLANE_POINTS).map(line).filter(|spine| spine.len() > 1).collect()
}
