//! Traffic files and htsim's connection matrices. What is read must run to its end.

#![no_main]

use std::sync::LazyLock;

use softib_fuzz::assert_printable;
use softib_route::{Engine, Silent, Tables};
use softib_sim::traffic::{self, Placement, Ranks};
use softib_sim::{Fabric, Model, Sampling, Workload};
use softib_topo::{Text, Topology};

/// More would take most of the time to simulate.
const MAX_SIMULATED_BYTES: u64 = 1 << 20;

static FABRIC: LazyLock<(Topology, Tables)> = LazyLock::new(|| {
    let mut topology = softib_topo::build("fat-tree:hosts=4,rails=2,radix=8").unwrap();
    topology.assign_lids();
    let tables = Engine::Auto.route(&topology).unwrap();
    (topology, tables)
});

fn run(workload: &Workload) {
    let fabric = Fabric { topology: &FABRIC.0, tables: &FABRIC.1, model: &Model::default() };
    match softib_sim::admit(fabric, workload) {
        Ok(()) if workload.bytes() <= MAX_SIMULATED_BYTES => {
            let summary = softib_sim::simulate(fabric, workload, Sampling::Off, &Silent).unwrap().summary();
            assert_eq!((summary.completed, summary.bytes_received), (summary.flows, workload.bytes()));
        }
        Ok(()) => {}
        Err(error) => assert_printable(error),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = Text::read(bytes.into(), traffic::LIMITS).unwrap();
    let _ = traffic::names_ranks(&text);
    // Half of the files have their hosts moved.
    let placement =
        Placement { hosts: (bytes.len() % 2 == 1).then(|| "all".to_owned()), ..Placement::default() };
    let ranks = Ranks::place(&FABRIC.0, &placement, 1).unwrap();
    traffic::read(&text, &ranks).map_or_else(assert_printable, |workload| run(&workload));
});
