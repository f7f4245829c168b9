//! Host and device names, from the descriptions that clusters have.

use std::collections::HashSet;

use proptest::prelude::*;
use softib_topo::{Hosts, Node, NodeKind, Topology, build};
use softib_wire::Guid;

fn adapters<'a>(described: impl IntoIterator<Item = (u64, &'a str)>) -> Topology {
    let mut topology = Topology::default();
    for (guid, description) in described {
        topology.add(Node::new(NodeKind::Adapter, Guid(guid), 1, description.to_owned()));
    }
    topology
}

/// Each host as `name: device device`. The adapters' GUIDs count from 1.
fn names(descriptions: &[&str]) -> Vec<String> {
    let hosts = Hosts::of(&adapters((1..).zip(descriptions.iter().copied())));
    let lines = hosts.iter().map(|host| {
        host.devices.iter().fold(format!("{}:", host.name), |line, device| line + " " + &device.name)
    });
    lines.collect()
}

#[test]
fn one_description_gives_a_host_and_a_device() {
    for (description, expected) in [
        ("luna-0195 mlx5_0", "luna-0195: mlx5_0"),
        ("  cache-02   mlx5_1 ", "cache-02: mlx5_1"),
        ("beta HCA-1", "beta: HCA-1"),
        ("beta HCA-1 (in slot 4)", "beta: HCA-1"),
        ("RMD7010 ibp11s0f0", "RMD7010: ibp11s0f0"),
        ("gpu_7.example.org storage_a", "gpu_7.example.org: storage_a"),
        ("nvidia mlx5_0", "nvidia: mlx5_0"),
        ("ib01 mlx5_0", "ib01: mlx5_0"),
        ("TD-WSS01", "TD-WSS01: hca0"),
        ("Hca1", "Hca1: hca0"),
        ("ib-01", "ib-01: hca0"),
        ("Storage A", "Storage-A: hca0"),
        ("rack #2 'gamma' mlx5_0", "rack-2-gamma: mlx5_0"),
        ("../../etc mlx5_0", "etc: mlx5_0"),
        ("-rf $(date) mlx5_0", "rf-date: mlx5_0"),
        ("a mlx5_0/../b", "a-mlx5_0-b: hca0"),
        ("192.0.2.1 mlx5_0", "host-192.0.2.1: mlx5_0"),
        (" HCA-1", "host-0000000000000001: HCA-1"),
        ("localhost HCA-1", "host-0000000000000001: HCA-1"),
        ("localhost.localdomain mlx4_0", "host-0000000000000001: mlx4_0"),
        ("'localhost' mlx4_0", "host-0000000000000001: mlx4_0"),
        ("MT4129 ConnectX7   Mellanox Technologies", "host-0000000000000001: hca0"),
        ("MT4129 ConnectX7", "host-0000000000000001: hca0"),
        ("..", "host-0000000000000001: hca0"),
        ("", "host-0000000000000001: hca0"),
    ] {
        assert_eq!(names(&[description]), [expected], "{description}");
    }
}

#[test]
fn hosts_and_devices_come_in_natural_order() {
    assert_eq!(
        names(&["", "n10 mlx5_10", "zeta", "N10 mlx5_2", "n2 mlx5_0"]),
        ["n2: mlx5_0", "n10: mlx5_2 mlx5_10", "zeta: hca0", "host-0000000000000001: hca0"]
    );
}

#[test]
fn repeated_descriptions_take_names_from_guids() {
    assert_eq!(
        names(&["ubuntu mlx5_0", "ubuntu mlx5_0 ", "ubuntu mlx5_1"]),
        ["ubuntu: mlx5_1", "host-0000000000000001: mlx5_0", "host-0000000000000002: mlx5_0"]
    );
}

#[test]
fn a_real_name_is_never_taken_by_a_derived_one() {
    assert_eq!(
        names(&["a/b mlx5_0", "a/b mlx5_1", "a-b mlx5_0", "host-0000000000000001"]),
        ["a-b: mlx5_0", "host-0000000000000001: hca0", "host-0000000000000001-2: mlx5_0 mlx5_1"]
    );
}

#[test]
fn switches_routers_and_aggregation_nodes_are_not_hosts() {
    let mut topology = adapters([(1, "Mellanox Technologies Aggregation Node")]);
    let node = |kind, guid| Node::new(kind, Guid(guid), 1, format!("name{guid}"));
    topology.add(Node { vendor_id: 0x2c9, device_id: 0xcf09, ..node(NodeKind::Adapter, 2) });
    topology.add(node(NodeKind::Switch, 3));
    topology.add_router(node(NodeKind::Adapter, 4));
    assert!(Hosts::of(&topology).is_empty());
}

#[test]
fn an_unknown_host_gets_suggestions() {
    let hosts = Hosts::of(&build("fat-tree").unwrap());
    assert_eq!(hosts.find("NODE10").unwrap(), (9, hosts.get(9).unwrap()));
    assert_eq!(
        hosts.find("ndoe9").unwrap_err().to_string(),
        "the fabric has no host named `ndoe9` (did you mean node9?); its hosts are node1, node2, node3 and \
         13 more, which `softib hosts` lists"
    );
    assert_eq!(hosts.find("node7.example.org").unwrap_err().near, ["node7"]);
    assert!(hosts.find("gateway").unwrap_err().near.is_empty());
}

fn is_safe(name: &str) -> bool {
    name.len() < 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

proptest! {
    #![proptest_config(crate::common::seeded(500))]

    #[test]
    fn names_are_safe_unique_and_free_of_order(
        descriptions in proptest::collection::vec(
            "([aAb1 ./_-]{0,4}|\\PC{0,9}|[a.]{60,70}|localhost)( mlx5_[01]| HCA-1| [a-b_/;\\x00]{1,70})?",
            0..24,
        ),
    ) {
        let described: Vec<_> = (1..).zip(descriptions.iter().map(String::as_str)).collect();
        let summary = |topology: &Topology| -> Vec<_> {
            let hosts = Hosts::of(topology);
            let devices = hosts.iter().flat_map(|host| host.devices.iter().map(move |device| (host, device)));
            devices.map(|(host, it)| (host.name.clone(), it.name.clone(), topology.node(it.node).guid)).collect()
        };
        let topology = adapters(described.iter().copied());
        let devices = summary(&topology);
        prop_assert_eq!(&devices, &summary(&adapters(described.iter().rev().copied())));

        let distinct: HashSet<_> = devices.iter().map(|(a, b, _)| format!("{a} {b}").to_lowercase()).collect();
        prop_assert_eq!(distinct.len(), descriptions.len());
        prop_assert!(devices.iter().all(|(host, device, _)| is_safe(host) && is_safe(device)));
        let hosts = Hosts::of(&topology);
        for (index, host) in hosts.iter().enumerate() {
            prop_assert!(host.name.split('.').all(|label| is_safe(label) && !label.ends_with('-')));
            prop_assert_eq!(hosts.find(&host.name).unwrap().0, index);
        }
    }
}
