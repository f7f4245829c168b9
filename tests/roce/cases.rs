//! Plays the cases in `c/`, and those of the verbs that move data.

use crate::roce::up;
use crate::support::runner::{self, Placement};
use crate::support::{Fabric, compile};

const LINK_LOCAL: &str = "0";
const IPV4: &str = "1";

fn play(fabric: &Fabric, case: &str, transport: &str, placement: Placement, gid_index: &str) {
    let sources = ["roce/c", "verbs/c/transfer.c", "verbs/c/atomics.c", "support/c/lib", "management/c/lib"];
    let program = compile("roce", &sources, &["-libverbs", "-libumad", "-pthread"]);
    let mut command = runner::command(fabric, &program, case, transport, placement);
    command.env("TEST_GID_INDEX", gid_index);
    runner::judge(fabric, command, placement);
}

fn play_with_each_gid(fabric: &Fabric, case: &str, transports: &[&str]) {
    for transport in transports {
        for gid_index in [LINK_LOCAL, IPV4] {
            for placement in [Placement::two_hosts, Placement::one_host] {
                play(fabric, case, transport, placement, gid_index);
            }
        }
    }
}

#[test]
fn the_port_is_ethernet() {
    let fabric = up();
    play(&fabric, "port_is_ethernet", "rc", Placement::solo, IPV4);
    play(&fabric, "gids_are_the_interfaces_addresses", "rc", Placement::solo, IPV4);
}

#[test]
fn advice_on_an_ordinary_region_is_refused_as_by_soft_roce() {
    play(&up(), "advice_on_an_ordinary_region", "rc", Placement::solo, IPV4);
}

#[test]
fn a_gid_resolves_to_its_ports_mac_address() {
    play_with_each_gid(&up(), "neighbour_has_the_peers_mac", &["ud"]);
}

#[test]
fn sends_go_by_gid() {
    play_with_each_gid(&up(), "send_with_immediate", &["rc", "uc"]);
}

#[test]
fn one_sided_operations_go_by_gid() {
    for case in ["write_with_immediate", "read", "fetch_and_add"] {
        play(&up(), case, "rc", Placement::two_hosts, IPV4);
    }
}

#[test]
fn wrong_addresses_are_explained() {
    let fabric = up();
    play(&fabric, "wrong_addresses_are_refused", "rc", Placement::solo, IPV4);
    play(&fabric, "gid_of_another_host", "rc", Placement::two_hosts, IPV4);
    play(&fabric, "peer_expects_another_gid", "rc", Placement::two_hosts, IPV4);
}

#[test]
fn a_datagram_comes_with_its_ip_header() {
    play_with_each_gid(&up(), "ip_header_precedes_the_payload", &["ud"]);
}

#[test]
fn multicast_needs_no_join() {
    let fabric = up();
    play_with_each_gid(&fabric, "attaching_is_enough_for_multicast", &["ud"]);
    // Switches flood, so every other host has counted each of the 12 datagrams once.
    assert_eq!(fabric.port("node1 hca0", 1).xmit_packets, 12);
    for host in 2..=16 {
        assert_eq!(fabric.port(&format!("node{host} hca0"), 1).rcv_packets, 12, "node{host}");
    }
}

#[test]
fn general_mads_go_by_gid() {
    play_with_each_gid(&up(), "general_mads_go_by_gid", &["ud"]);
}

#[test]
fn on_infiniband_the_explanations_name_the_option() {
    play(&Fabric::up(&[]), "roce_habits_are_recognised", "rc", Placement::solo, LINK_LOCAL);
}
