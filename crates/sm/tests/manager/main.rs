//! Managers against the fabric's agents, joined by MADs alone, on a virtual clock.

// The engines' tests use the rest of it.
#[allow(dead_code)]
#[path = "../../../route/tests/route/graphs/mod.rs"]
mod graphs;

mod bring_up;
mod changes;
mod dry_run;
mod election;
mod faults;
mod groups;
mod hardware;
mod mistakes;
mod policy;
mod qos_policy;
mod rig;
mod roots;
mod takeover;
