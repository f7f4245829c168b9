//! iSER between libiscsi and tgt, and fio's RDMA engine.

use std::fs;
use std::path::PathBuf;

use crate::layers::cluster::Cluster;
use crate::support::account::Account;
use crate::support::{Process, program, wait_until};

pub const TARGET: &str = "iqn.2026-01.org.example:disk";
const INITIATOR: &str = "iqn.2026-01.org.example:node1";

/// All but `Async` of the 10-byte commands, in which libiscsi 1.19 takes 1,000 descriptors from its pool of 512
/// before it polls once, and crashes.
fn suites(verb: &str) -> String {
    let tests = ["Simple", "BeyondEol", "ZeroBlocks", &format!("{verb}Protect"), "DpoFua"];
    let others = if verb == "Read" {
        &["6", "12", "16"][..]
    } else {
        &["12", "16", "Verify10", "Verify12", "Verify16"]
    };
    let tests = tests.iter().map(|test| format!("SCSI.{verb}10.{test}"));
    Vec::from_iter(tests.chain(others.iter().map(|suite| format!("SCSI.{verb}{suite}")))).join(",")
}

/// Starts tgtd on node9, with a disk of 8 MiB. Also returns the disk's file.
pub fn serve_iser_disk(cluster: &Cluster) -> (Process, PathBuf) {
    let disk = cluster.file("disk");
    cluster.sh("node9", &format!("truncate -s 8M {}", disk.display()));
    let [tgtd, tgtadm] = ["tgtd", "tgtadm"].map(|name| cluster.0.reach(&program(name)).display().to_string());
    let control = format!("env TGT_IPC_SOCKET={}", cluster.file("tgtd").display());
    // Its TCP portal is kept to loopback, and to a port that is free.
    let portal = "--iscsi portal=127.0.0.1:0";
    let target = cluster.listen(&format!("{control} {tgtd} -f --iser pool_sz_mb=64 {portal}"));
    let tgtadm = |line: &str| cluster.attempt("node9", &format!("{control} {tgtadm} --lld iser {line}"));
    wait_until("tgtd answers", || tgtadm("--op show --mode target").status.success());
    for line in [
        format!("--op new --mode target --tid 1 -T {TARGET}"),
        format!("--op new --mode logicalunit --tid 1 --lun 1 -b {}", disk.display()),
        "--op bind --mode target --tid 1 -I ALL".to_owned(),
        format!("--op bind --mode target --tid 1 --initiator-name {INITIATOR}"),
    ] {
        tgtadm(&line).success();
    }
    (target, disk)
}

#[test]
fn the_read_and_write_suites_pass_over_iser() {
    let cluster = Cluster::up(Account::ordinary(), "");
    let (target, disk) = serve_iser_disk(&cluster);
    // libiscsi 1.19 expects malloc to give zeros, which without the variable it does only for the first suite.
    for (verb, tests) in [("Write", 33), ("Read", 17)] {
        let line = format!(
            "MALLOC_PERTURB_=255 iscsi-test-cu -i {INITIATOR} -d -t {} iser://node9:3260/{TARGET}/1",
            suites(verb)
        );
        let shown =
            cluster.carries(if verb == "Write" { 64 << 20 } else { 100_000 }, || cluster.sh("node1", &line));
        let totals = shown.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let totals = Vec::from_iter(totals.filter(|words| words.first() == Some(&"tests")));
        let passed: u32 = totals.iter().map(|words| words[3].parse::<u32>().unwrap()).sum();
        assert!(passed == tests && totals.iter().all(|words| words[4] == "0"), "{shown}\n{target}");
    }
    // The suites write this byte to the first and the last 256 blocks.
    let bytes = fs::read(&disk).unwrap();
    let mut written = bytes[..256 * 512].iter().chain(&bytes[bytes.len() - 256 * 512..]);
    assert!(written.all(|byte| *byte == 0xa6) && bytes[1 << 20] == 0);
}

#[test]
fn fio_writes_reads_and_sends() {
    let cluster = Cluster::up(Account::current(), "");
    let line = format!(
        "{} --name=job --ioengine=rdma --port=9000 --size=4m --bs=64k --output-format=json",
        program("fio")
    );
    for verb in ["write", "read", "send"] {
        // fio asks for no retry where a receive is missing, so the server posts one for each message.
        let server = format!("{line} --rw=read --iodepth=64");
        let client = format!("{line} --rw=write --iodepth=4 --hostname=node9 --verb={verb}");
        let payload = if verb == "read" { 64 * 28 } else { 4 << 20 };
        let shown = cluster.carries(payload, || cluster.connect(&server, &client)).client.stdout;
        let report: serde_json::Value = serde_json::from_str(&shown[shown.find('{').unwrap()..]).unwrap();
        let job = &report["jobs"][0];
        assert!(job["error"] == 0 && job["write"]["io_bytes"] == 4 << 20, "{verb}: {report}");
    }
    let received = cluster.sh("node1", "cat /sys/class/infiniband/hca0/ports/1/counters/port_rcv_data");
    assert!(4 * received.trim().parse::<u64>().unwrap() >= 4 << 20, "the reads brought nothing back");
}
