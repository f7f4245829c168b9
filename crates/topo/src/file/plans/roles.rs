//! Tells switches from adapters, in a plan that does not say.

use super::PlannedNode;
use crate::End;
use crate::file::line::Role;
use crate::hosts::is_known_device;

/// The most ports of an adapter that its name gives away, and of one whose name does not.
const NAMED_ADAPTER_PORTS: u8 = 4;
const ADAPTER_PORTS: u8 = 2;
const SWITCH_WORDS: [&str; 8] = ["mf", "sw", "ibsw", "switch", "leaf", "spine", "quantum", "infiniscale"];
const ADAPTER_WORDS: [&str; 4] = ["connectx", "infinihost", "bluefield", "aggregation"];

/// Each node's role. `ports` has each node's highest port, and `cables` have their ends in the plan's order.
pub(super) fn find(nodes: &[PlannedNode], ports: &[u8], cables: &[[End; 2]]) -> Vec<Role> {
    let mut roles: Vec<_> = nodes
        .iter()
        .zip(ports)
        .map(|(node, &ports)| node.role.or_else(|| by_name(&node.name, ports)))
        .collect();
    let both_ways = || cables.iter().flat_map(|[a, b]| [(0, a, b), (1, b, a)]);
    let both_ways = || both_ways().map(|(side, near, far)| (side, near.node.index(), far.node.index()));

    // A node that has only port 1 is an adapter, unless it is cabled to a known one.
    for (_, near, far) in both_ways() {
        if ports[near] == 1 && roles[near].is_none() && (roles[far] != Some(Role::Adapter) || ports[far] > 1)
        {
            roles[near] = Some(Role::Adapter).filter(|_| ports[far] > 1 || roles[far] == Some(Role::Switch));
        }
    }
    // Most plans keep their adapters in one column, and hosts are seldom cabled to each other.
    let is_adapter = |node: usize| roles[node] == Some(Role::Adapter);
    let has_adapters = [0, 1].map(|side| cables.iter().any(|ends| is_adapter(ends[side].node.index())));
    let mut is_switch = vec![false; nodes.len()];
    for (side, near, far) in both_ways() {
        is_switch[near] |= is_adapter(far) || (has_adapters[1 - side] && !has_adapters[side]);
    }
    let guess = |is_switch| if is_switch { Role::Switch } else { Role::Adapter };
    roles.iter().zip(is_switch).map(|(role, is_switch)| role.unwrap_or(guess(is_switch))).collect()
}

fn by_name(name: &str, ports: u8) -> Option<Role> {
    let has = |known: &[&str]| {
        let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| known.iter().any(|known| known.eq_ignore_ascii_case(word)))
    };
    let names_adapter = name.split_whitespace().skip(1).any(is_known_device) || has(&ADAPTER_WORDS);
    if names_adapter && ports <= NAMED_ADAPTER_PORTS {
        Some(Role::Adapter)
    } else if has(&["router"]) {
        Some(Role::Router)
    } else {
        (ports > ADAPTER_PORTS || has(&SWITCH_WORDS)).then_some(Role::Switch)
    }
}
