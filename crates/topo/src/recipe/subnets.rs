//! Subnets of one shape, and routers that each have port N in subnet N.

use softib_wire::Speed;

use super::RecipeError;
use super::builder::{Builder, runs};
use super::options::Options;
use crate::Topology;
use crate::graph::MAX_NODE_PORTS;

pub(super) const KEYS: &[&str] = &["count", "hosts", "routers", "radix"];

const MAX_ROUTERS: usize = 64;

pub(super) fn build(options: &Options) -> Result<Topology, RecipeError> {
    let mut builder = Builder::new(options, Speed::Edr, 2)?;
    let count = options.number("count", 2..=MAX_NODE_PORTS.into())?.unwrap_or(2);
    let hosts = options.hosts()?.unwrap_or(8);
    let routers = options.number("routers", 1..=MAX_ROUTERS)?.unwrap_or(1);

    let (radix, half, ends) = (builder.radix, builder.radix / 2, hosts + routers);
    let leaves = if ends <= radix { 1 } else { ends.div_ceil(half) };
    // Each leaf has this many cables to each spine: as many as fit, so that the spines are few.
    let cables = (1..=half).rev().find(|&cables| half.is_multiple_of(cables) && cables * leaves <= radix);
    let cables = cables.ok_or_else(|| RecipeError::Unbuildable {
        cause: format!(
            "a subnet needs {ends} ports for hosts and routers, and two levels of radix {radix} have {}",
            radix * half
        ),
        remedy: "use fewer hosts or a larger radix".to_owned(),
    })?;
    let spines = if leaves == 1 { 0 } else { half / cables };

    builder.check_size(count * (leaves + spines), count * ends)?;
    let leaves = builder.switches("leaf", 1, count * leaves);
    let spines = builder.switches("spine", 2, count * spines);
    let leaves = runs(&leaves, count);
    leaves.iter().for_each(|leaves| builder.attach_hosts(leaves, hosts));
    for router in 0..routers {
        // The last leaves have the fewest hosts.
        let sides = leaves.iter().map(|leaves| leaves[leaves.len() - 1 - router % leaves.len()]);
        builder.attach_router(router + 1, &Vec::from_iter(sides));
    }
    for (leaves, spines) in leaves.into_iter().zip(runs(&spines, count)) {
        for &leaf in leaves {
            spines.iter().for_each(|&spine| builder.join(leaf, spine, cables));
        }
    }
    Ok(builder.finish())
}
