//! P_Keys and Q_Keys decide who may talk, and each refusal is counted.

use crate::management::programs::{Probe, assert_delivered, assert_lost, case};
use crate::support::printed::{count, fields, number, sorted};
use crate::support::run;
use crate::support::subnet::{Manager, Setup, Subnet};

under_either_manager!(
    limited_members_reach_only_full_ones,
    switches_keep_a_partition_in,
    a_wrong_q_key_is_counted
);

/// node1 is a full member of `storage`, and node5 and node9 are limited ones.
const PARTITIONS: &str = "
    Default=0x7fff, ipoib : ALL=full ;
    storage=0x0042 : 0x0002c90000010001=full, 0x0002c90000050001=limited, 0x0002c90000090001 ;
";
const FULL: u64 = 0x8042;
const LIMITED: u64 = 0x0042;

fn partitioned(manager: Manager, config: &str) -> Subnet {
    Subnet::with(manager, Setup { config, partitions: Some(PARTITIONS), ..Setup::default() })
}

fn keys(from: u64, to: u64) -> String {
    format!("FROM_PKEY={from} TO_PKEY={to}")
}

/// The P_Key and Q_Key violations of a host's port, on which verbs and PortInfo must agree.
#[track_caller]
fn violations(subnet: &Subnet, host: &str) -> [u64; 2] {
    let verbs = run(&mut case(subnet, host, "violations", "rc", "")).success().stdout;
    let info = subnet.tool(&format!("smpquery portinfo {} 1", subnet.lid(host)));
    let counted = ["PkeyViolations", "QkeyViolations"].map(|name| count(&info, name));
    assert_eq!(["P_Key", "Q_Key"].map(|name| count(&verbs, name)), counted, "ibv_query_port on {host}");
    counted
}

fn limited_members_reach_only_full_ones(manager: Manager) {
    // The switches let everything through, so that it is the adapters that judge.
    let subnet = partitioned(manager, "part_enforce off");
    for (host, expected) in
        [("node1", &[FULL, 0xffff][..]), ("node9", &[LIMITED, 0xffff]), ("node2", &[0xffff])]
    {
        let table = subnet.tool(&format!("smpquery pkeys {}", subnet.lid(host)));
        let entries = table.split_whitespace().filter(|word| word.starts_with("0x")).map(number);
        assert_eq!(sorted(entries.filter(|&pkey| pkey != 0)), expected, "{host}");
    }

    assert_delivered(&subnet, ["node1", "node9"], &keys(FULL, LIMITED));
    assert_delivered(&subnet, ["node5", "node1"], &keys(LIMITED, FULL));
    assert_delivered(&subnet, ["node5", "node9"], &keys(0xffff, 0xffff));
    assert_eq!(violations(&subnet, "node9"), [0, 0]);

    assert!(!Probe::send(&subnet, "ud", ["node5", "node9"], &keys(LIMITED, LIMITED)).is_delivered());
    assert_eq!(violations(&subnet, "node9"), [1, 0]);
    assert_lost(&subnet, ["node5", "node9"], &keys(LIMITED, LIMITED));
    assert!(violations(&subnet, "node9")[0] >= 3);

    assert_lost(&subnet, ["node1", "node2"], &keys(FULL, 0xffff));
    assert!(violations(&subnet, "node2")[0] >= 2);
    // Both ports are in both partitions, but a QP is in one.
    assert_lost(&subnet, ["node1", "node5"], &keys(0xffff, LIMITED));
    assert_eq!(violations(&subnet, "node1"), [0, 0]);
}

fn switches_keep_a_partition_in(manager: Manager) {
    let subnet = partitioned(manager, "");
    let cabling = subnet.discover();
    assert_delivered(&subnet, ["node1", "node9"], &keys(FULL, LIMITED));
    assert_lost(&subnet, ["node5", "node9"], &keys(LIMITED, LIMITED));

    assert_lost(&subnet, ["node1", "node13"], &keys(FULL, 0xffff));
    let (leaf, port) = cabling.socket_of("node13");
    let counters = subnet.tool(&format!("perfquery {} {port}", leaf.lid()));
    assert!(count(&counters, "PortXmitConstraintErrors") >= 2, "{counters}");
    assert_eq!(violations(&subnet, "node13"), [0, 0]);

    let paths = |from: &str, to: &str| {
        let (from, to) = (subnet.lid(from), subnet.lid(to));
        let query = format!("saquery PR --slid {from} --dlid {to} --pkey {FULL}");
        fields(&subnet.attempt_on("node1", &query).stdout, "dlid").len()
    };
    assert_eq!([paths("node1", "node9"), paths("node5", "node9"), paths("node1", "node13")], [1, 0, 0]);
}

fn a_wrong_q_key_is_counted(manager: Manager) {
    let subnet = Subnet::up(manager);
    assert!(Probe::send(&subnet, "ud", ["node1", "node9"], "QKEY=7").arrival.is_none());
    assert_eq!([violations(&subnet, "node9"), violations(&subnet, "node1")], [[0, 1], [0, 0]]);
}
