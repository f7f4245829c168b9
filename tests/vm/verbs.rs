//! Verbs programs in guests: the stock ones, a static one, this project's own cases, and rdma-core's suite.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::guest::Guest;
use super::peers::Peer;
use crate::layers::cluster::Cluster;
use crate::pyverbs::{self, Port, Suite};
use crate::support::account::Account;
use crate::support::pair::free_port;
use crate::support::report::perftest_rows;
use crate::support::{Fabric, compile, runner, wait_until};

const ROUNDS: u64 = 50;
const SIZE: u64 = 4096;
const PINGPONGS: [&str; 5] =
    ["ibv_rc_pingpong", "ibv_rc_pingpong -e -g 0", "ibv_uc_pingpong", "ibv_ud_pingpong", "ibv_srq_pingpong"];
const PERFTESTS: [&str; 9] = [
    "ib_send_bw",
    "ib_send_bw -c UD -m 4096",
    "ib_send_lat",
    "ib_write_bw -c UC",
    "ib_write_lat",
    "ib_read_bw -q 2",
    "ib_read_lat",
    "ib_atomic_bw",
    "ib_atomic_lat",
];

/// Runs a program that meets its peer by TCP, and checks that `payload` bytes cross a spine. Returns what the client
/// prints.
#[track_caller]
fn exchange([client, server]: [Peer<'_>; 2], line: &str, payload: u64) -> String {
    let (port, spines) = (free_port(), || client.cluster.counted()[2]);
    let (line, before) = (format!("{line} -p {port}"), spines());
    let shown = std::thread::scope(|scope| {
        let serving = scope.spawn(|| server.sh(&line));
        let listens = || !server.sh(&format!("ss -Hltn sport = :{port}")).is_empty();
        wait_until("the server listens", || serving.is_finished() || listens());
        [client.sh(&format!("{line} {}", server.host)), serving.join().unwrap()]
    });
    // With `-c` the pingpongs report wrong data, yet exit with 0.
    assert!(!shown.concat().contains("invalid data"), "{line}: {shown:?}");
    assert!(spines() - before >= payload, "{line}: {shown:?}");
    shown[0].clone()
}

#[test]
#[ignore = "boots guests"]
fn the_pingpongs_and_perftest_pass_between_guests_and_plain_hosts() {
    let cluster = &Cluster::up(Account::current(), "--netns --ipoib-mode connected");
    // `ibv_srq_pingpong` ends with its last sends unpolled.
    cluster.0.sandbox.allow_hazard("unsent-requests");
    let guests = Guest::boot_all(&cluster.0.sandbox, ["node1", "node5"]);
    let [one, other, plain] = [("node1", Some(&guests[0])), ("node5", Some(&guests[1])), ("node9", None)]
        .map(|(host, guest)| Peer { cluster, host, guest });
    assert_eq!(one.sh("cat /sys/class/net/ib0/{mode,mtu}"), "connected\n65520\n");
    for pair in [[one, other], [other, plain], [plain, one]] {
        for program in PINGPONGS {
            exchange(pair, &format!("{program} -c -n {ROUNDS} -s {SIZE}"), 2 * ROUNDS * SIZE);
        }
        for program in PERFTESTS {
            let (size, option) = if program.contains("atomic") { (8, "") } else { (SIZE, "-s 4096") };
            let shown = exchange(pair, &format!("{program} -F -n {ROUNDS} {option}"), ROUNDS * size);
            assert!(matches!(&perftest_rows(&shown)[..], [row] if row[0] == size as f64), "{shown}");
        }
    }
}

/// Each is a case of `verbs/c`, its transport, and where its two ends are.
const CASES: &str = "\
    send rc one_host; send uc one_process; send ud one_host; send_with_immediate ud one_host; \
    write_with_immediate rc one_host; inline_data rc one_host; scattered_write_and_read rc one_host; \
    huge_messages rc one_host; compare_and_swap rc one_host; fetch_and_add rc itself; \
    unsignalled_requests rc one_host; deepest_queue_fills_unattended rc itself; \
    mixed_requests_complete_in_order rc one_host; grh_precedes_the_payload ud one_host; wrong_qkey ud one_host; \
    address_handle_of_another_domain ud solo; stale_rkey rc one_host; outside_the_region rc one_host; \
    region_lacks_the_right rc one_host; qp_lacks_the_right rc one_host; region_of_another_domain rc one_host; \
    remote_fault_flushes_the_target rc one_host; short_receive rc one_host; bad_local_entry uc one_host; \
    message_longer_than_the_port_allows rc solo; receive_posted_late rc one_host; \
    no_receive_is_ever_posted rc one_host; wrong_psn rc one_host; srq_serves_several_qps rc one_host; \
    srq_limit_event rc one_host; srq_last_wqe_event rc solo; reregistration rc solo; \
    a_qp_can_block_its_own_multicast ud solo; solicited_only rc one_host; resize_cq_under_traffic rc one_host; \
    send_cq_overrun rc one_host; receive_cq_overrun ud one_host; query_returns_what_was_set rc solo; \
    error_flushes_in_order rc solo; drained_send_queue rc solo; send_queue_error_and_restart ud solo; \
    reset_and_reuse rc one_host";

#[test]
#[ignore = "boots a guest"]
fn a_static_program_and_the_verbs_cases_pass_in_a_guest() {
    let fabric = Fabric::up(&[]);
    let guest = Guest::boot(&fabric, "node1");
    let libraries =
        ["-static", "-DRDMA_STATIC_PROVIDERS=mlx4", "-lmlx4", "-libverbs", "-lnl-route-3", "-lnl-3"];
    let alone = compile("static_write", &["vm/static_write.c"], &libraries);
    let before = fabric.port("node1 hca0", 1).xmit_bytes;
    assert_eq!(guest.sh(&format!("! ldd {alone} >&2; {alone}")), "65536 bytes arrived through mlx4_0\n");
    assert!(fabric.port("node1 hca0", 1).xmit_bytes - before >= 65_536);

    // A case starts its peer by `softib exec HOST --`, and here every host is the guest.
    let launcher = guest.folder().join("softib");
    fs::write(&launcher, "#!/bin/sh\nshift 3\nexec \"$@\"\n").unwrap();
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755)).unwrap();
    let environment = format!("TEST_DEVICE=mlx4_0 PATH={}:$PATH", guest.folder().display());
    for case in CASES.split(';') {
        guest.sh(&format!("{environment} {} {case} node1", runner::program()));
    }
    let counters = "/sys/class/infiniband/mlx4_0/hw_counters";
    assert_eq!(guest.sh(&format!("sleep 0.1; cat {counters}/num_cqovf")), "2\n");
}

/// What a ConnectX-3 and its provider lack besides. `docs/guests.md` gives the reasons.
const CONNECTX_3: Port = Port {
    link_layer: "infiniband",
    skips: &["_roce", "MWTest.", "test_odp.", "test_qpex.", "test_query_gid_ex_bad_flow"],
    least_passes: 74,
};

#[test]
#[ignore = "boots a guest"]
fn rdma_cores_suite_passes_in_a_guest() {
    let (fabric, suite) = (Fabric::up(&[]), Suite::unpack());
    let guest = Guest::boot(&fabric, "node1");
    let line = format!(
        "cd {}; {} {}",
        suite.folder.path().display(),
        pyverbs::PYTHON,
        suite.words("mlx4_0").join(" ")
    );
    let output = guest.spawn(&line).wait_within(Duration::from_secs(900)).success();
    pyverbs::check_traffic(&fabric, &output);
    pyverbs::judge(&CONNECTX_3, &pyverbs::parse_report(&output.stderr), &output);
}
