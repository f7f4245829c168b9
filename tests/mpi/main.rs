//! Stock MPI libraries and their launchers on a fabric, judged by their results and by the ports' counters.
//!
//! The tests under `conda::` are ignored unless asked for, as `make test-conda` does.

#[path = "../support/mod.rs"]
mod support;

#[path = "../stock/account.rs"]
mod account;
#[allow(dead_code)]
#[path = "../management/opensm.rs"]
mod opensm;

mod conda;
mod job;
mod launchers;
mod library;
mod recording;
mod remote_shell;
mod results;
mod settings;
