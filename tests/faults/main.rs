//! Faults on a running fabric, what programs make of them, and captures.

#[allow(dead_code)]
#[path = "../mpi/job.rs"]
mod job;
#[path = "../mpi/library.rs"]
mod library;
#[allow(dead_code)]
#[path = "../management/opensm.rs"]
mod opensm;
#[path = "../stock/pair.rs"]
mod pair;
#[allow(dead_code)]
#[path = "../verbs/runner.rs"]
mod runner;
#[path = "../support/mod.rs"]
mod support;

mod captures;
mod commands;
mod helpers;
mod loss;
mod outages;
mod soak;
