//! A fabric whose adapters present RoCE. `tests/cm` has its rdma_cm cases and programs, under names that
//! hold `roce`, and `tests/pyverbs` has rdma-core's suite.

// These serve other tests too, which use the rest of them.
#[allow(dead_code)]
#[path = "../mpi/job.rs"]
mod job;
#[path = "../mpi/library.rs"]
mod library;
#[path = "../stock/pair.rs"]
mod pair;
#[path = "../stock/report.rs"]
mod report;
#[allow(dead_code)]
#[path = "../verbs/runner.rs"]
mod runner;
#[path = "../support/mod.rs"]
mod support;
#[allow(dead_code)]
#[path = "../stock/traffic.rs"]
mod traffic;

mod cases;
mod commands;
mod stock;

const ETHERNET: [&str; 2] = ["--link-layer", "ethernet"];

fn up() -> support::Fabric {
    support::Fabric::up(&ETHERNET)
}
