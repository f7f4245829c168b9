//! The kernel's storage and socket protocols, between guests on different leaves.

use std::fs;

use serde_json::Value;

use super::guest::{Guest, setting};
use crate::layers::cluster::Cluster;
use crate::layers::storage::{TARGET, serve_iser_disk};
use crate::support::account::Account;
use crate::support::{PortCounters, wait_until};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vm/scripts");
const MEBIBYTES: u64 = 8;

/// Calls a function of `protocols.sh`.
#[track_caller]
pub fn call(guest: &Guest, line: &str) -> String {
    guest.sh(&format!("{SCRIPTS}/protocols.sh {line}")).trim().to_owned()
}

/// Writes to a disk or a file and reads it back. Returns the checksum of what was written.
#[track_caller]
pub fn write_and_compare(client: &Guest, place: &str) -> String {
    call(client, &format!("write_and_compare {place} {MEBIBYTES}"))
}

/// The same from node1 to node9.
#[track_caller]
fn write_across(cluster: &Cluster, client: &Guest, place: &str) -> String {
    cluster.carries(MEBIBYTES << 20, || write_and_compare(client, place))
}

pub fn checksum_of(file: &str) -> String {
    format!("head -c {MEBIBYTES}M {file} | cksum")
}

/// The client's `place` must be the server's `file`.
#[track_caller]
fn check_transfer(cluster: &Cluster, [client, server]: &[Guest; 2], place: &str, file: &str) {
    assert_eq!(write_across(cluster, client, place), server.sh(&checksum_of(file)).trim());
}

/// As [`check_transfer`], while a cable of the route is pulled. The new route comes late enough to be missed.
#[track_caller]
fn check_transfer_across_a_pull(cluster: &Cluster, guests: &[Guest; 2], place: &str, file: &str) {
    let route: Value = serde_json::from_str(&cluster.softib("path node1 node9 --json")).unwrap();
    let (leaf, port) = (route["hops"][0]["name"].as_str().unwrap(), &route["hops"][0]["out_port"]);
    let sent = || {
        let ports = PortCounters::all_in(&cluster.softib("counters --json"));
        ports.iter().find(|own| own.node == leaf && *port == own.port).unwrap().xmit_bytes
    };
    let (scenario, before) = (cluster.file("pull"), sent());
    let steps = format!("at 2MiB manager down\nlink down {leaf}:{port}\nafter 300ms manager up\n");
    fs::write(&scenario, steps).unwrap();
    cluster.softib(&format!("scenario --background {}", scenario.display()));
    check_transfer(cluster, guests, place, file);
    let share = sent() - before;
    assert!((1 << 20..4 << 20).contains(&share), "the cable carried {share} bytes before it was pulled");
    cluster.softib("restore");
}

#[test]
#[ignore = "boots guests"]
fn disks_work_over_srp_iser_and_nvme() {
    let cluster = Cluster::up(Account::current(), "");
    let guests = Guest::boot_all(&cluster.0.sandbox, ["node1", "node9"]);
    let [client, server] = &guests;

    let ibsrpdm = setting("SOFTIB_OVERLAY").join("usr/sbin/ibsrpdm");
    let list_targets = || cluster.sh("node5", ibsrpdm.to_str().unwrap());
    assert_eq!(list_targets(), "");
    client.spawn(&format!("{SCRIPTS}/protocols.sh srp_watch"));
    wait_until("srp_daemon subscribes to traps", || {
        cluster.sh("node5", "saquery IIR").contains("trap_num................144")
    });
    // srp_daemon tries a login only once, so the target joins the fabric when it is ready for that.
    cluster.softib("link down node9");
    call(server, &format!("srp_target {}", client.sh("ibstat -p").trim()));
    cluster.softib("link up node9");
    let target = format!("fe80000000000000{}", server.sh("ibstat -p").trim().trim_start_matches("0x"));
    wait_until("ibsrpdm lists the target", || list_targets().contains(&target));
    check_transfer(&cluster, &guests, &call(client, "srp_disk"), "/run/srp");

    call(server, &format!("iser_target {TARGET}"));
    check_transfer(&cluster, &guests, &call(client, &format!("iser_login node9 {TARGET}")), "/run/iser");

    call(server, "nvme_target");
    let disk = call(client, "nvme_login node9");
    check_transfer(&cluster, &guests, &disk, "/run/nvme");
    check_transfer_across_a_pull(&cluster, &guests, &disk, "/run/nvme");

    // The administrator forgets a killed guest's target, and its groups.
    let is_member = || cluster.sh("node5", "saquery --smkey 1 MCMR").contains("fe80::2:c900:9:1\n");
    assert!(is_member());
    server.kill_qemu();
    wait_until("it has left its groups", || !is_member());
    assert_eq!(list_targets(), "");
}

#[test]
#[ignore = "boots guests"]
fn nfs_and_rds_work() {
    let cluster = Cluster::up(Account::current(), "");
    let guests = Guest::boot_all(&cluster.0.sandbox, ["node1", "node9"]);
    let [client, server] = &guests;

    call(server, "nfs_server");
    for version in ["3", "4.2"] {
        let options = call(client, &format!("nfs_mount node9 {version}"));
        assert!(
            options.contains(&format!("vers={version},")) && options.contains(",proto=rdma"),
            "{options}"
        );
        let (place, file) = (format!("/run/nfs{version}/{version}"), format!("/run/export/{version}"));
        check_transfer(&cluster, &guests, &place, &file);
    }
    check_transfer_across_a_pull(&cluster, &guests, "/run/nfs4.2/pulled", "/run/export/pulled");

    let rds = format!("modprobe rds_rdma; /usr/bin/python3 -IS {SCRIPTS}/rds.py");
    let echo = server.spawn(&format!("{rds} echo node9"));
    echo.wait_for_stdout("bound");
    let asked = cluster.carries(1_000_000, || client.sh(&format!("{rds} ask node1 node9")));
    assert_eq!(echo.wait().success().stdout, asked);
}

#[test]
#[ignore = "boots a guest"]
fn a_guest_uses_the_iser_disk_of_tgtd_on_a_plain_host() {
    let cluster = Cluster::up(Account::current(), "--netns");
    let guest = Guest::start(&cluster.0.sandbox, "node1", &[]);
    let (_target, file) = serve_iser_disk(&cluster);
    let guest = guest.ready();
    let written = write_across(&cluster, &guest, &call(&guest, &format!("iser_login node9 {TARGET}")));
    assert_eq!(written, cluster.sh("node9", &checksum_of(file.to_str().unwrap())).trim());
    call(&guest, &format!("iser_logout node9 {TARGET}"));
}
