//! Recipes, such as `fat-tree:hosts=16,radix=8`.

#![no_main]

use softib_fuzz::{assert_printable, check_topology};
use softib_topo::{MAX_LIDS, MAX_PORTS};

/// Writing a larger fabric out would take most of the time.
const MAX_CHECKED_NODES: usize = 60;

libfuzzer_sys::fuzz_target!(|recipe: &str| {
    let _ = softib_topo::is_recipe(recipe);
    match softib_topo::build(recipe) {
        Ok(topology) if topology.nodes().len() <= MAX_CHECKED_NODES => check_topology(&topology),
        Ok(topology) => {
            let ports = topology.nodes().map(|(_, node)| usize::from(node.port_count()));
            assert!(topology.end_ports().count() <= MAX_LIDS && ports.sum::<usize>() <= MAX_PORTS);
        }
        Err(error) => assert_printable(error),
    }
});
