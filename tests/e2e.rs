//! The end-to-end tests. They are one executable, so that it is built once and no core idles between suites.
//! Choose a suite by its name, as in `cargo test --test e2e -- roce::`.

mod abi;
mod administrator;
mod channels;
mod cli;
mod cm;
mod containers;
mod faults;
mod files;
mod gateway;
mod hazards;
mod ibsim;
mod layers;
mod management;
mod manual;
mod mpi;
mod network;
mod plan;
mod python;
mod pyverbs;
mod roce;
mod routers;
mod runners;
mod signals;
mod sim;
mod stock;
mod support;
mod sysfs;
mod tools;
mod verbs;
mod vm;
mod watch;
