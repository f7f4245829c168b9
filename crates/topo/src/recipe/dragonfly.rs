//! Dragonfly+ (Shpiner et al., 2017): groups that are two-level fat trees, whose spines join every
//! group to every other.

use softib_wire::Speed;

use super::RecipeError;
use super::builder::{Builder, runs, too_many};
use super::options::Options;
use crate::Topology;

pub(super) const KEYS: &[&str] = &["hosts", "groups", "radix"];

pub(super) fn build(options: &Options) -> Result<Topology, RecipeError> {
    let mut builder = Builder::new(options, Speed::Edr, 4)?;
    let (radix, half) = (builder.radix, builder.radix / 2);
    let full_group = half * half;
    let groups = options.number("groups", 2..=full_group + 1)?;
    let hosts = options.hosts()?.unwrap_or(groups.unwrap_or(3) * full_group);
    let groups = groups.unwrap_or(hosts.div_ceil(full_group).clamp(2, full_group + 1));
    if hosts > groups * full_group {
        return Err(too_many(hosts, groups * full_group, &format!("{groups} groups of radix {radix}")));
    }

    let leaves_per_group = hosts.div_ceil(groups * half);
    // Where groups are small, a spine takes several cables from each leaf and fewer spines are needed.
    let is_enough = |cables: usize| (half / cables) * cables * leaves_per_group >= groups - 1;
    let fits = |&cables: &usize| {
        half.is_multiple_of(cables) && cables * leaves_per_group <= half && 2 * cables <= half
    };
    let cables = (1..=half).rev().find(|cables| fits(cables) && is_enough(*cables)).unwrap_or(1);
    let spines_per_group = half / cables;

    builder.check_size(groups * (leaves_per_group + spines_per_group), hosts)?;
    let leaves = builder.switches("leaf", 1, groups * leaves_per_group);
    let spines = builder.switches("spine", 2, groups * spines_per_group);
    builder.attach_hosts(&leaves, hosts);
    let spines = runs(&spines, groups);
    for (leaves, spines) in runs(&leaves, groups).into_iter().zip(&spines) {
        for &leaf in leaves {
            spines.iter().for_each(|&spine| builder.join(leaf, spine, cables));
        }
    }

    // Each group deals its cables to its spines in turn, so those to one other group are spread.
    let global_ports = (cables * leaves_per_group).max((groups - 1).div_ceil(spines_per_group));
    let per_spine = global_ports / (groups - 1);
    let between = if per_spine > 0 {
        per_spine * spines_per_group
    } else {
        global_ports * spines_per_group / (groups - 1)
    };
    let spine = |group: usize, other: usize, cable: usize| {
        let distance = (other + groups - group - 1) % groups;
        spines[group][(distance * between + cable) % spines_per_group]
    };
    for a in 0..groups {
        for b in a + 1..groups {
            (0..between).for_each(|cable| builder.join(spine(a, b, cable), spine(b, a, cable), 1));
        }
    }
    Ok(builder.finish())
}
