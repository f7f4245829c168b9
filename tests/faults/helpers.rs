//! Command lines on a fabric, and our own programs.

use std::process::Command;

use serde_json::Value;

use crate::support::runner::{self, Placement};
use crate::support::{Fabric, compile};

/// The switch and port by which packets leave at each hop.
#[track_caller]
pub fn exits(fabric: &Fabric, from: &str, to: &str) -> Vec<(String, u64)> {
    let path = fabric.attempt(&format!("path {from} {to} --json")).success().json();
    let exit = |hop: &Value| (hop["name"].as_str().unwrap().to_owned(), hop["out_port"].as_u64().unwrap());
    path["hops"].as_array().unwrap().iter().map(exit).collect()
}

pub fn program() -> String {
    compile("faults", &["faults/c", "support/c/lib"], &["-libverbs", "-ldl", "-pthread"])
}

/// One of the cases in `c/`, from node1 to node9.
pub fn case(fabric: &Fabric, name: &str, transport: &str) -> Command {
    runner::command(fabric, &program(), name, transport, Placement::extended)
}

pub fn checked_traffic(fabric: &Fabric, [from, to]: [&str; 2]) -> Command {
    let mut command = fabric.on(from, &[&program(), "checked_traffic", "rc", "solo", from]);
    command.env("TEST_PEER", to);
    command
}
