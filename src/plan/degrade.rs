//! `--degrade`, which `check` and `sim` share.

use anyhow::{Context, Result, anyhow, ensure};
use softib_topo::{End, Hosts, Names, NodeId, Topology};
use softib_wire::Rate;

use crate::faults::width_and_speed;

pub const HELP: &str = "Slow down the cable at NODE:PORT, or all of a switch's or host's, to a width, a speed or both, \
                        as in leaf1:5=1xSDR. Repeat it for more";

/// Slows the cables that each `END=RATE` names. Those of a node that are as slow already stay as they are.
pub fn apply(topology: &mut Topology, words: &[String]) -> Result<()> {
    for word in words {
        let rates = slowed(topology, word).with_context(|| format!("--degrade {}", word.escape_debug()))?;
        rates.into_iter().for_each(|(end, rate)| topology.set_rate(end, rate));
    }
    Ok(())
}

fn slowed(topology: &Topology, word: &str) -> Result<Vec<(End, Rate)>> {
    let (name, rate) = word.rsplit_once('=').context("give END=RATE, as in leaf1:5=1xSDR")?;
    let (width, speed) = width_and_speed(rate).map_err(|advice| anyhow!(advice))?;
    let (names, is_host) = (Names::of(topology), Hosts::mark(topology));
    // An aggregation node is inside its switch, and has no cable.
    let has_cable =
        |node: NodeId| topology.is_switch(node) || topology.is_router(node) || is_host[node.index()];
    let links =
        names.find(name)?.ends(topology).into_iter().filter_map(|end| Some((end, topology.port(end).link?)));
    let links: Vec<_> = links.filter(|(_, link)| has_cable(link.peer.node)).collect();
    let (first, link) = links.first().context("there is no cable there")?;
    let slower = links.iter().filter_map(|&(end, link)| {
        let rate = Rate { width: width.unwrap_or(link.rate.width), speed: speed.unwrap_or(link.rate.speed) };
        (rate.data_gbps() < link.rate.data_gbps()).then_some((end, rate))
    });
    let slower: Vec<_> = slower.collect();
    ensure!(!slower.is_empty(), "{} runs at {}; give a lower rate", names.port(*first), link.rate);
    Ok(slower)
}
