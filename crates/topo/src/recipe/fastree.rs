//! FasTree: up to eight switches joined to each other, with no spines. Its wiring was never published,
//! so this is a reconstruction from its claims.

use softib_wire::Speed;

use super::RecipeError;
use super::builder::{Builder, too_many};
use super::options::Options;
use crate::Topology;

pub(super) const KEYS: &[&str] = &["hosts", "radix"];

const MOST_SWITCHES: usize = 8;

pub(super) fn build(options: &Options) -> Result<Topology, RecipeError> {
    let mut builder = Builder::new(options, Speed::Ddr, 12)?;
    let (radix, half) = (builder.radix, builder.radix / 2);
    let hosts = options.hosts()?.unwrap_or(MOST_SWITCHES * half);
    // Two switches need only a third of their ports between them.
    let count = match hosts {
        _ if hosts <= radix => 1,
        _ if hosts <= 2 * (2 * radix / 3) => 2,
        _ => hosts.div_ceil(half),
    };
    if count > MOST_SWITCHES {
        return Err(too_many(hosts, MOST_SWITCHES * half, &format!("a FasTree of radix {radix}")));
    }
    let switches = builder.switches("switch", 1, count);
    builder.attach_hosts(&switches, hosts);

    let spare = if count == 2 { radix - 2 * radix / 3 } else { half };
    let in_mesh = spare / (count - 1).max(1);
    // The bisection must be a quarter of the hosts. Where a full mesh falls short, opposite switches
    // go without a cable so that the other pairs have more.
    let is_thin = count == MOST_SWITCHES && 4 * (count / 2).pow(2) * in_mesh < hosts;
    for (a, &from) in switches.iter().enumerate() {
        for (b, &to) in switches.iter().enumerate().skip(a + 1) {
            let cables = match is_thin {
                true if a / 2 == b / 2 => 0,
                true => spare / (count - 2),
                false => in_mesh,
            };
            builder.join(from, to, cables);
        }
    }
    Ok(builder.finish())
}
