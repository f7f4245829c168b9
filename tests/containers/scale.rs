//! Large programs under every limit at once.

use crate::containers::container::{Container, STRICT};
use crate::support::{PortCounters, compile};

use crate::support::library;

/// Plays a case of `c/scale.c`, checks that the ports counted its payload, and returns the fabric's log.
fn play(case: &str) -> String {
    let program =
        compile("scale", &["containers/c/scale.c", "support/c/lib"], &["-libverbs", "-ldl", "-pthread"]);
    let script =
        format!("softib run -- sh -ec 'scale {case} rc solo node1; softib counters --json; softib log >&2'");
    let output = Container::with_every_limit().holding(program).script(&script);
    let (printed, counters) = output.stdout.split_at(output.stdout.find('{').unwrap());
    let payload: u64 =
        printed.lines().filter_map(|line| line.strip_prefix("payload ")?.parse::<u64>().ok()).sum();
    let adapters = PortCounters::all_in(counters).into_iter().filter(|port| !port.is_switch());
    let counted: u64 = adapters.map(|port| port.rcv_bytes).sum();
    assert!(payload > 0 && counted >= payload, "{counted} of {payload} bytes were counted: {output}");
    output.stderr
}

#[test]
fn a_registration_of_4_gib_touches_no_page() {
    play("huge_region");
}

#[test]
fn ten_thousand_qps_in_one_process_carry_data() {
    play("ten_thousand_qps");
}

#[test]
fn one_process_talks_to_two_hundred_and_more_are_refused_in_plain_words() {
    let log = play("crowd");
    assert!(log.contains("used up its 1024 descriptors") && log.contains("ulimit -Hn"), "{log}");
}

/// Open MPI itself does not bear colons in its temporary folder.
#[test]
fn sixteen_mpi_ranks_run_on_eight_hosts() {
    let hosts: Vec<_> = (1..=16).step_by(2).map(|number| format!("node{number}:2")).collect();
    let script =
        format!("softib run --require-traffic -- mpirun.openmpi -host {} check-OpenMpi", hosts.join(","));
    let output = Container::with(STRICT).holding(library::Library::OpenMpi.check()).script(&script);
    assert_eq!(output.stdout.matches(" passed, ").count(), 16, "{output}");
    assert!(output.stdout.contains("rank 15 of 16 on node15"), "{output}");
}
