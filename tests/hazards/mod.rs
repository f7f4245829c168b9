//! Planted bugs, which softib must catch, and their corrected twins, which it must leave alone.
//!
//! The programs are in `c/`, by family, and `c/corpus.h` says how they are written. Each runs between two
//! hosts at every size. The table makes two tests of a bug, such as `sources::source_refilled::is_caught`
//! and `sources::source_refilled::corrected`.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::support::printed::{assert_has, between, number};
use crate::support::runner::{self, Placement};
use crate::support::{self, Fabric, Output, Sandbox};

const SIZES: [u32; 3] = [64, 64 << 10, 8 << 20];
const SEEDS: RangeInclusive<u32> = 1..=3;

/// How a bug must show itself.
#[derive(Clone, Copy)]
enum Symptom {
    /// A hazard of one of these kinds, by default as well as under `--strict`.
    Hazard(&'static [&'static str]),
    /// Under `--strict`, the program fails with this in its message, or draws any hazard.
    Failure(&'static str),
}

const CHANGED_SOURCE: Symptom = Symptom::Hazard(&["changed-source"]);
/// The source's pages may go back to the kernel, which also leaves its key stale.
const VANISHED_SOURCE: Symptom = Symptom::Hazard(&["changed-source", "stale-key"]);
const UNFENCED: Symptom = Symptom::Hazard(&["unfenced"]);
const UNSENT_REQUESTS: Symptom = Symptom::Hazard(&["unsent-requests"]);
const STALE_KEY: Symptom = Symptom::Hazard(&["stale-key"]);
const TOO_MANY_READS: Symptom = Symptom::Hazard(&["too-many-reads"]);
const WRONG_BYTES: Symptom = Symptom::Failure(": byte ");
const REJECTED: Symptom = Symptom::Failure("got RDMA_CM_EVENT_REJECTED");
const NEVER_ARRIVES: Symptom = Symptom::Failure("timed out waiting for a completion");
const NEVER_WOKEN: Symptom = Symptom::Failure("never woken");

macro_rules! bugs {
    ($($family:ident { $($bug:ident: $symptom:expr;)* })*) => {
        const BUGS: &[&str] = &[$($(stringify!($bug),)*)*];
        $(mod $family { $(mod $bug {
            use crate::hazards::*;

            #[test]
            fn is_caught() {
                assert_caught(stringify!($bug), $symptom);
            }

            #[test]
            fn corrected() {
                assert_left_alone(concat!(stringify!($bug), "_corrected"));
            }
        })* })*
    };
}

macro_rules! correct_programs {
    ($($case:ident)*) => {
        const CORRECT_PROGRAMS: &[&str] = &[$(stringify!($case),)*];
        mod correct { $(
            #[test]
            fn $case() {
                crate::hazards::assert_left_alone(stringify!($case));
            }
        )* }
    };
}

bugs! {
    sources {
        source_refilled: CHANGED_SOURCE;
        uc_source_refilled: CHANGED_SOURCE;
        datagram_source_refilled: CHANGED_SOURCE;
        extended_source_refilled: CHANGED_SOURCE;
        middle_byte_changed: CHANGED_SOURCE;
        last_byte_changed: CHANGED_SOURCE;
        gather_entry_changed: CHANGED_SOURCE;
        source_changed_by_another_thread: CHANGED_SOURCE;
        earlier_completion_trusted: CHANGED_SOURCE;
        unsignalled_source_refilled: CHANGED_SOURCE;
        one_empty_poll_trusted: CHANGED_SOURCE;
        unrelated_receive_trusted: CHANGED_SOURCE;
        ring_wraps_too_soon: CHANGED_SOURCE;
        other_qps_completion_trusted: CHANGED_SOURCE;
    }
    lifetimes {
        source_freed: VANISHED_SOURCE;
        source_reallocated: VANISHED_SOURCE;
        source_unmapped: VANISHED_SOURCE;
        source_deregistered: CHANGED_SOURCE;
        stack_frame_left: CHANGED_SOURCE;
    }
    fences {
        read_forwarded_by_send: UNFENCED;
        read_forwarded_by_write: UNFENCED;
        read_forwarded_inline: UNFENCED;
        atomic_forwarded_by_send: UNFENCED;
        overwritten_while_read: UNFENCED;
        added_to_while_read: UNFENCED;
        released_while_read: WRONG_BYTES;
    }
    results {
        read_result_used_early: WRONG_BYTES;
        wrong_read_signalled: WRONG_BYTES;
        atomic_result_used_early: Symptom::Failure("*ticket is");
        opcode_read_after_an_error: Symptom::Failure("receives_returned is");
        byte_len_of_a_send_read: Symptom::Failure("bytes_sent is");
    }
    order {
        notice_on_another_qp: WRONG_BYTES;
        flag_on_another_qp: WRONG_BYTES;
        read_back_on_another_qp: WRONG_BYTES;
    }
    connections {
        connects_before_the_listener: REJECTED;
        connects_before_the_second_listener: REJECTED;
        qp_destroyed_early: UNSENT_REQUESTS;
        qp_destroyed_after_one_completion: UNSENT_REQUESTS;
        disconnected_and_never_polled: UNSENT_REQUESTS;
        process_ends_early: UNSENT_REQUESTS;
        qp_moved_to_error_early: NEVER_ARRIVES;
        qp_destroyed_after_an_unsignalled_send: NEVER_ARRIVES;
    }
    keys {
        source_remapped: STALE_KEY;
        source_moved_by_mremap: STALE_KEY;
        source_pages_dropped: STALE_KEY;
        source_partly_remapped: STALE_KEY;
        write_target_mapped_over: STALE_KEY;
        write_target_pages_dropped: STALE_KEY;
        read_target_remapped: STALE_KEY;
        read_buffer_remapped: STALE_KEY;
        atomic_target_pages_dropped: STALE_KEY;
        posted_receive_remapped: STALE_KEY;
        cached_key_survives_free: STALE_KEY;
    }
    depths {
        reads_beyond_the_peers_depth: TOO_MANY_READS;
        atomics_beyond_the_peers_depth: TOO_MANY_READS;
        read_window_off_by_one: TOO_MANY_READS;
    }
    wakeups {
        sender_does_not_poll_after_arming: NEVER_WOKEN;
        receiver_does_not_poll_after_arming: NEVER_WOKEN;
        one_poll_for_each_event: NEVER_WOKEN;
    }
}

correct_programs! {
    reuse_after_an_answer_by_send
    reuse_after_an_answer_by_write
    inline_source_reused_at_once
    two_regions_at_one_iova
    last_write_repeated_with_a_flag
    source_read_in_flight
    neighbours_of_a_source_changed
    one_source_on_two_qps
    read_forwarded_behind_a_fence
    write_then_read_into_its_source
    key_survives_free_of_kept_pages
    on_demand_region_remapped
    rest_of_a_partly_unmapped_region
    write_lands_with_no_poll
}

/// The executable that holds every case.
fn program() -> String {
    program_at("-O2")
}

fn program_at(optimisation: &str) -> String {
    let sources = ["hazards/c", "cm/c/lib", "support/c/lib"];
    let flags = [optimisation, "-lrdmacm", "-libverbs", "-pthread"];
    support::compile(&format!("hazards{optimisation}"), &sources, &flags)
}

/// Plays a case under `softib run`, with `--strict` if there is a seed.
fn play(program: &str, case: &str, size: u32, seed: Option<u32>) -> Output {
    let sandbox = Sandbox::new();
    let mut command = sandbox.softib(&["run"]);
    if let Some(seed) = seed {
        command.args(["--strict", "--seed", &seed.to_string()]);
    }
    command.args(["--", program, case, "rc", "two_hosts", "node1"]);
    support::run(command.env("TEST_SIZE", size.to_string()))
}

fn hazards_in(log: &str) -> impl Iterator<Item = &str> {
    log.lines().filter(|line| matches!(line.split_whitespace().nth(1), Some("hazard" | "hazard:")))
}

fn hazards(output: &Output) -> impl Iterator<Item = &str> {
    hazards_in(&output.stdout).chain(hazards_in(&output.stderr))
}

#[track_caller]
fn first_hazard(output: &Output) -> &str {
    let Some(hazard) = hazards(output).next() else { panic!("no hazard: {output}") };
    hazard
}

impl Symptom {
    fn shows_in(self, output: &Output) -> bool {
        match self {
            Self::Hazard(kinds) => {
                hazards(output).any(|line| kinds.iter().any(|kind| line.contains(&format!("[{kind}]"))))
            }
            Self::Failure(message) => output.stderr.contains(message) || hazards(output).next().is_some(),
        }
    }
}

fn assert_caught(bug: &str, symptom: Symptom) {
    for size in SIZES {
        let mut misses = String::new();
        let mut runs = SEEDS.map(|seed| play(&program(), bug, size, Some(seed)));
        let caught = runs.find(|output| {
            misses += &format!("{output}\n");
            symptom.shows_in(output)
        });
        caught.unwrap_or_else(|| panic!("--strict missed it at {size} bytes:\n{misses}")).code(1);

        if let Symptom::Hazard(_) = symptom {
            let output = play(&program(), bug, size, None);
            assert!(symptom.shows_in(&output), "not reported by default at {size} bytes: {output}");
        }
    }
}

/// The case passes, its payload is counted on the way, and the log has no hazard.
fn assert_left_alone(case: &str) {
    for options in [&[][..], &["--strict", "--seed", "1"]] {
        let fabric = Fabric::up(options);
        for size in SIZES {
            println!("{size} bytes, with {options:?}");
            let mut command = runner::command(&fabric, &program(), case, "rc", Placement::two_hosts);
            command.env("TEST_SIZE", size.to_string());
            runner::judge(&fabric, command, Placement::two_hosts);
        }
    }
}

/// The number that follows `wr_id`.
#[track_caller]
fn wr_id(hazard: &str) -> u64 {
    let mut words =
        hazard.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let Some(id) = words.find(|word| *word == "wr_id").and_then(|_| words.next()) else {
        panic!("no wr_id in {hazard:?}")
    };
    number(id)
}

#[test]
fn a_hazard_names_the_request_and_the_line_that_posted_it() {
    for optimisation in ["-O0", "-O2"] {
        let output = play(&program_at(optimisation), "middle_byte_changed", SIZES[0], None);
        let hazard = first_hazard(&output);
        assert_has(hazard, &Vec::from_iter(between(&output.stdout, "posting ", "\n").split('|')));
        assert_eq!(wr_id(hazard), 4711, "{hazard}");
    }
}

#[test]
fn a_stale_key_in_a_receive_names_the_receive() {
    let output = play(&program(), "posted_receive_remapped", SIZES[0], None);
    assert_has(
        between(first_hazard(&output), "used lkey ", ", whose"),
        &["of the receive (wr_id ", " QP 0x"],
    );
}

#[test]
fn the_same_seed_gives_the_same_hazard() {
    // Times and addresses differ from run to run.
    let essence = |hazard: &str| (wr_id(hazard), hazard.rsplit('[').nth(1).map(str::to_owned));
    for bug in ["ring_wraps_too_soon", "overwritten_while_read", "atomics_beyond_the_peers_depth"] {
        let mut any_hazard = false;
        for seed in SEEDS {
            let [first, again] = [(); 2].map(|()| play(&program(), bug, SIZES[1], Some(seed)));
            let [found, found_again] = [&first, &again].map(|output| hazards(output).next().map(essence));
            assert_eq!(found, found_again, "{first}\n{again}");
            any_hazard |= found.is_some();
        }
        assert!(any_hazard, "{bug} drew no hazard");
    }
}

#[test]
fn the_readmes_bug_is_found_unless_the_fabric_is_lenient() {
    let example = support::compile("reused-buffer", &["../examples/reused-buffer.c"], &["-libverbs"]);
    let run = |option| support::run(&mut Sandbox::new().softib(&["run", option, "--", &example]));
    let (strict, lenient) = (run("--strict").code(1), run("--lenient").success());
    let readme = include_str!("../../README.md");
    assert_has(
        first_hazard(&strict),
        &["(wr_id 7)", between(readme, "posted at ", ". "), "[changed-source]"],
    );
    assert_eq!(
        [strict.stdout, lenient.stdout],
        ["second", "first"].map(|it| format!("sent \"first\", received \"{it}\"\n"))
    );
    assert_eq!(lenient.stderr, "");
}

#[test]
fn every_case_is_in_a_table() {
    let listed = support::run(&mut support::command(program())).success().stdout;
    let twins = BUGS.iter().map(|bug| format!("{bug}_corrected"));
    let tabled = BUGS.iter().chain(CORRECT_PROGRAMS).map(|case| case.to_string()).chain(twins);
    assert_eq!(BTreeSet::from_iter(listed.lines().map(str::to_owned)), BTreeSet::from_iter(tabled));
}
