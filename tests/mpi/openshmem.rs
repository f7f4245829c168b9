//! Open MPI's OpenSHMEM. It finds a program's static data in the memory map, so it notices our mappings.

use crate::support::job::{Job, confine};
use crate::support::{Fabric, compile_with, program};

fn passes(runs: usize, options: &[&str]) {
    let (fabric, check) = (Fabric::up(options), compile_with("oshcc", "openshmem", &["mpi/openshmem"], &[]));
    let words = [&program("oshrun"), "-H", "node1,node9", &check];
    for _ in 0..runs {
        Job::run(&fabric, confine(&mut fabric.on("node1", &words))).assert_crossed(&["node1", "node9"]);
    }
}

#[test]
fn puts_and_atomics_reach_static_data() {
    passes(6, &[]);
    passes(1, &["--strict"]);
}

#[test]
#[ignore = "slow; `make soak` runs it"]
fn fifty_runs_pass() {
    passes(50, &[]);
}
