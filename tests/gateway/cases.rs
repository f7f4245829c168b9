//! The verbs cases, with their two ends on RoCE fabrics that gateways join.

use std::env;

use super::ethernet::{Relay, start_gateway};
use super::machines::agent_for;
use super::programs::{Crossing, End};
use crate::layers::cluster::Cluster;
use crate::support::account::Account;
use crate::support::runner;

/// Each is a case of `verbs/c` and its transport. These stand losses.
const RELIABLE: &str = "\
    send rc; send_with_immediate rc; write rc; write_with_immediate rc; read rc; inline_data rc; scattered_send rc; \
    unaligned_requests rc; scattered_write_and_read rc; empty_rdma_needs_no_key rc; fetch_and_add rc; \
    compare_and_swap rc; list_of_atomics rc; list_of_overlapping_writes rc; mixed_requests_complete_in_order rc; \
    fence_waits_for_a_read rc; solicited_only rc; srq_serves_several_qps rc";
const OTHERS: &str = "\
    send uc; write uc; write_with_immediate uc; send_with_immediate uc; scattered_send uc; \
    huge_messages rc; last_byte_lands_last rc; streams_in_both_directions rc; stale_rkey rc; outside_the_region rc; \
    region_lacks_the_right rc; qp_lacks_the_right rc; remote_fault_flushes_the_target rc; short_receive rc; \
    receive_posted_late rc; no_receive_is_ever_posted rc; reset_and_reuse rc; protected_buffers_still_work rc";

fn play(cases: &str, losses_per_thousand: u32) {
    let up = |number| {
        Cluster::up(
            Account::current(),
            &format!("--netns --link-layer ethernet --addresses 10.7.{number}.1/16"),
        )
    };
    let (relay, [near, far]) = (Relay::new(), [1, 2].map(up));
    let _gateways = [start_gateway(&near, &relay.options(0)), start_gateway(&far, &relay.options(1))];
    // A case starts its peer by `softib exec HOST --`.
    let launcher = agent_for(&far, 3, r#""$@""#);
    let path = format!("{}:{}", launcher.parent().unwrap().display(), env::var("PATH").unwrap());
    let (client, server) = (End::host(&near, "node1", "10.7.1.1"), End::host(&far, "node9", "10.7.2.9"));
    relay.lose_per_thousand(losses_per_thousand);
    for case in cases.split(';') {
        let line = format!("PATH={path} {} {case} two_hosts node1", runner::program());
        Crossing { client, server, fabric: &near }.carries(1, || near.sh("node1", &line));
    }
    assert_eq!(relay.take_counts()[0] != 0, losses_per_thousand != 0);
}

#[test]
fn they_pass() {
    play(&format!("{RELIABLE}; {OTHERS}"), 0);
}

#[test]
fn the_reliable_ones_pass_where_frames_are_lost() {
    play(RELIABLE, 10);
}
