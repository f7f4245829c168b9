//! Managers against the fabric's agents, joined by MADs alone, on a virtual clock.

#[path = "../../../route/tests/graphs/mod.rs"]
mod graphs;

mod bring_up;
mod changes;
mod election;
mod faults;
mod groups;
mod policy;
mod rig;
