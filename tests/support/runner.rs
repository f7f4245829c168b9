//! Plays one C case on a fabric of its own, then checks the log and the counters against what it printed.

use std::process::Command;

use crate::support::{self, Fabric, Output, PortCounters};

/// Where the two ends of a case are, and what they have to put up with.
#[derive(Clone, Copy)]
pub struct Placement {
    /// The C program's name for it.
    argument: &'static str,
    copies_refused: bool,
    as_packets: bool,
    /// Whether the traffic goes from node1 to node9, on another leaf.
    crosses_the_spine: bool,
}

#[allow(non_upper_case_globals, reason = "these also name the tests")]
impl Placement {
    pub const two_hosts: Self = Self { crosses_the_spine: true, ..Self::named("two_hosts") };
    /// Two hosts, where `process_vm_writev` and `process_vm_readv` fail.
    pub const copies_refused: Self = Self { copies_refused: true, ..Self::two_hosts };
    /// Two hosts, on a path that takes requests packet by packet.
    pub const packets: Self = Self { as_packets: true, ..Self::two_hosts };
    /// Two hosts, through `ibv_wr_*` and `ibv_start_poll`.
    pub const extended: Self = Self { argument: "extended", ..Self::two_hosts };
    pub const one_host: Self = Self::named("one_host");
    pub const one_process: Self = Self::named("one_process");
    pub const itself: Self = Self::named("itself");
    /// For cases that make their own arrangements.
    pub const solo: Self = Self::named("solo");
    pub const solo_copies_refused: Self = Self { copies_refused: true, ..Self::solo };
    pub const solo_extended: Self = Self::named("solo_extended");

    const fn named(argument: &'static str) -> Self {
        Self { argument, copies_refused: false, as_packets: false, crosses_the_spine: false }
    }
}

/// The executable that holds every case.
pub fn program() -> String {
    support::compile("verbs", &["verbs/c", "support/c/lib"], &["-libverbs", "-ldl", "-pthread"])
}

/// Plays a case on the default fabric.
pub fn check(case: &str, transport: &str, placement: Placement) {
    check_on(&Fabric::up(&[]), case, transport, placement);
}

pub fn check_on(fabric: &Fabric, case: &str, transport: &str, placement: Placement) {
    if placement.as_packets {
        // The cable counts as lossy, and loses one packet in four billion.
        fabric.ask("link lose node9 0.0000000001");
    }
    judge(fabric, command(fabric, &program(), case, transport, placement), placement);
}

/// Runs a case to a successful end, and checks nothing else about the fabric.
pub fn play(fabric: &Fabric, case: &str, transport: &str, placement: Placement) -> Output {
    finish(command(fabric, &program(), case, transport, placement))
}

/// A case of any program that is built on `c/lib/case.h`.
pub fn command(fabric: &Fabric, program: &str, case: &str, transport: &str, placement: Placement) -> Command {
    let mut command = fabric.on("node1", &[]);
    if placement.copies_refused {
        command.arg(support::refuse_vm_copy());
    }
    command.args([program, case, transport, placement.argument, "node1"]);
    command.env("TEST_DAEMON_PID", fabric.daemon_pid().as_raw_nonzero().to_string());
    command
}

pub fn judge(fabric: &Fabric, case: Command, placement: Placement) {
    let log_before = fabric.log();
    let counters_before = fabric.counters();
    let output = finish(case);
    if printed(&output, "hazard ").next().is_some() {
        fabric.allow_hazards();
    }
    check_log(&output, fabric.log().strip_prefix(&log_before).expect("the log only grows"));
    check_counters(&output, &counters_before, &fabric.counters(), placement);
}

pub fn finish(mut case: Command) -> Output {
    let output = support::run(&mut case).success();
    assert!(output.stderr.is_empty(), "the library must not print in its host program: {output}");
    output
}

fn printed<'a>(output: &'a Output, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    output.stdout.lines().filter_map(move |line| line.strip_prefix(prefix))
}

/// Every failure must be explained, and a case without failures must have none in the log.
fn check_log(output: &Output, log: &str) {
    let entries = |kind| log.lines().filter(move |line| line.split_whitespace().nth(1) == Some(kind));
    for (prefix, kind) in [("explained ", "failure"), ("logged ", "event"), ("hazard ", "hazard")] {
        let has_all = |line: &str, phrases: &str| phrases.split('|').all(|phrase| mentions(line, phrase));
        let is_missing = |phrases: &&str| !entries(kind).any(|line| has_all(line, phrases));
        let missing: Vec<_> = printed(output, prefix).filter(is_missing).collect();
        assert!(missing.is_empty(), "no {kind} in the log has {missing:#?}");
    }
    if printed(output, "explained ").next().is_none() {
        // On a loaded machine any request may wait long enough to be remarked on.
        let failures: Vec<_> = entries("failure").filter(|line| !line.contains("is still waiting")).collect();
        assert!(failures.is_empty(), "nothing failed, but the log says {failures:#?}");
    }
}

/// Like `contains`, except that "QP 0x12" is not found in "QP 0x123".
fn mentions(line: &str, phrase: &str) -> bool {
    let ends_in_a_number =
        phrase.rsplit(' ').next().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let ends_there = |at: usize| !line[at + phrase.len()..].starts_with(|c: char| c.is_ascii_hexdigit());
    line.match_indices(phrase).any(|(at, _)| !ends_in_a_number || ends_there(at))
}

/// The payload that the case saw arrive must have been counted on its way.
fn check_counters(output: &Output, before: &[PortCounters], after: &[PortCounters], placement: Placement) {
    let payload: u64 = printed(output, "payload ").map(|bytes| bytes.parse::<u64>().unwrap()).sum();
    let check = |what: &str, copies: u64, selected: &dyn Fn(&PortCounters) -> bool| {
        for bytes in [|port: &PortCounters| port.xmit_bytes, |port: &PortCounters| port.rcv_bytes] {
            let total =
                |ports: &[PortCounters]| ports.iter().filter(|port| selected(port)).map(bytes).sum::<u64>();
            let counted = total(after) - total(before);
            assert!(counted >= copies * payload, "{what} counted {counted} bytes for {payload}: {after:#?}");
        }
    };
    check("the adapters", 1, &|port| !port.is_switch());
    if placement.crosses_the_spine {
        check("two leaves and a spine", 3, &|port| port.is_switch());
    }
}
