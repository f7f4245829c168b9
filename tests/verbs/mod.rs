//! The verbs, tested end to end by C programs that use stock libibverbs.
//!
//! The cases are in `c/`, by topic, and `c/lib/case.h` says how they are written. The table below says
//! on which transports and in which placements each one runs, and makes a test of every combination,
//! such as `transfer::send::ud::one_process`.

mod models;

use crate::support::Fabric;
use crate::support::runner::Placement;
use rustix::process::{Pid, Signal, kill_process};

macro_rules! cases {
    ($($topic:ident { $($case:ident: $transports:tt $placements:tt;)* })*) => {
        const CASES: &[&str] = &[$($(stringify!($case),)*)*];
        $(mod $topic { $(mod $case { transports!($case $transports $placements); })* })*
    };
}

macro_rules! transports {
    ($case:ident [$($transport:ident)*] $placements:tt) => {
        $(mod $transport { placements!($case $transport $placements); })*
    };
}

/// Takes a list of [`Placement`]s, or the name of a common list.
macro_rules! placements {
    ($case:ident $transport:ident everywhere) => {
        placements!($case $transport [two_hosts copies_refused extended one_host one_process itself]);
    };
    ($case:ident $transport:ident main_ways) => {
        placements!($case $transport [two_hosts copies_refused one_process itself]);
    };
    ($case:ident $transport:ident two_qps) => {
        placements!($case $transport [two_hosts copies_refused one_process]);
    };
    ($case:ident $transport:ident two_processes) => {
        placements!($case $transport [two_hosts copies_refused]);
    };
    ($case:ident $transport:ident [$($placement:ident)*]) => {
        $(placement!($case $transport $placement);)*
    };
}

/// Whatever runs between two hosts runs as packets too, so that the two ways cannot drift apart.
macro_rules! placement {
    ($case:ident $transport:ident two_hosts) => {
        placement!(@test $case $transport two_hosts);
        placement!(@test $case $transport packets);
    };
    ($(@test)? $case:ident $transport:ident $placement:ident) => {
        #[test]
        fn $placement() {
            crate::support::runner::check(stringify!($case), stringify!($transport), crate::verbs::Placement::$placement);
        }
    };
}

cases! {
    transfer {
        send: [rc uc ud] everywhere;
        send_with_immediate: [rc uc ud] [two_hosts extended itself];
        write: [rc uc] everywhere;
        write_with_immediate: [rc uc] everywhere;
        read: [rc] everywhere;
        huge_messages: [rc] main_ways;
        every_path_mtu: [rc uc] [two_hosts];
        inline_data: [rc uc ud] [two_hosts extended itself];
        inline_write: [rc uc] [two_hosts copies_refused extended itself];
        scattered_send: [rc uc ud] [two_hosts copies_refused extended itself];
        unaligned_requests: [rc] [two_hosts];
        scattered_write_and_read: [rc] everywhere;
        empty_rdma_needs_no_key: [rc uc] [two_hosts extended];
        sends_complete_while_the_receiver_is_away: [rc ud] two_qps;
    }
    atomics {
        fetch_and_add: [rc] everywhere;
        compare_and_swap: [rc] everywhere;
        atomic_write: [rc] [extended];
        list_of_atomics: [rc] [two_hosts extended];
        atomics_from_many_processes: [rc] [solo solo_copies_refused];
        adders_killed_in_mid_update: [rc] [solo];
        atomic_with_a_short_buffer: [rc] [solo solo_extended];
    }
    queues {
        posted_lists: [rc uc ud] [two_hosts extended itself];
        list_of_overlapping_writes: [rc] everywhere;
        unsignalled_requests: [rc uc ud] [two_hosts extended];
        signal_all: [rc uc] [two_hosts extended];
        send_slots_are_freed_by_polling: [rc uc] [two_hosts extended];
        never_signalling_fills_the_send_queue: [rc] [solo];
        full_receive_queue: [rc ud] [solo];
        oversized_requests_are_refused: [rc ud] [solo solo_extended];
        list_stops_at_a_refused_request: [rc] [solo];
        opcodes_foreign_to_the_transport: [uc ud] [solo];
        one_cq_for_sends_and_receives: [rc ud] [solo];
        deepest_queue_fills_unattended: [rc ud] [two_hosts itself];
    }
    ordering {
        read_sees_an_earlier_send: [rc] main_ways;
        write_overwrites_an_earlier_send: [rc] main_ways;
        later_send_overwrites_an_earlier_one: [rc] two_qps;
        atomic_sees_an_earlier_send: [rc] two_qps;
        send_follows_an_earlier_write: [rc uc] two_qps;
        last_byte_lands_last: [rc] two_qps;
        mixed_requests_complete_in_order: [rc] everywhere;
        fence_waits_for_a_read: [rc] [two_hosts];
        streams_in_both_directions: [rc] [two_hosts copies_refused extended one_process];
    }
    datagrams {
        completion_names_the_sender: [ud] [two_hosts extended itself];
        grh_precedes_the_payload: [ud] main_ways;
        connected_with_a_grh: [rc uc] [two_hosts];
        reply_from_a_completion: [ud] [two_hosts];
        reply_from_a_completion_with_a_grh: [ud] [two_hosts];
        one_qp_reaches_many_hosts: [ud] [solo];
        many_hosts_reach_one_qp: [ud] [solo];
        wrong_qkey: [ud] [two_hosts one_process itself];
        datagram_longer_than_the_mtu: [ud] [solo];
        receive_without_room_for_the_grh: [ud] [two_hosts];
        address_handle_of_another_domain: [ud] [solo];
        ordinary_qp_asks_the_administrator: [] [];
    }
    protection {
        wrong_rkey: [rc] everywhere;
        own_rkey_in_place_of_the_peers: [rc] [two_hosts one_host];
        stale_rkey: [rc] main_ways;
        outside_the_region: [rc] main_ways;
        region_lacks_the_right: [rc] main_ways;
        qp_lacks_the_right: [rc] main_ways;
        responder_has_no_resources_for_reads: [rc] [two_hosts];
        region_of_another_domain: [rc] main_ways;
        misaligned_atomic: [rc] [two_hosts extended];
        path_mtus_differ: [rc] [two_hosts one_process];
        fault_in_the_middle_of_a_list: [rc] everywhere;
        remote_fault_flushes_the_target: [rc] [two_hosts one_process itself];
        unreliable_write_is_dropped: [uc] [two_hosts itself];
        bad_local_entry: [rc uc ud] [two_hosts one_process itself];
        write_with_immediate_and_wrong_rkey: [rc] [two_hosts one_process];
        answer_with_nowhere_to_land: [rc] [solo solo_copies_refused];
        bad_receive_entry: [rc uc ud] [two_hosts one_process];
        short_receive: [rc uc ud] main_ways;
        receive_whose_region_was_deregistered: [rc] [solo];
        message_longer_than_the_port_allows: [rc] [solo];
    }
    retries {
        receive_posted_late: [rc] main_ways;
        no_receive_is_ever_posted: [rc] [two_hosts one_process itself];
        unreliable_send_without_a_receive: [uc ud] [two_hosts itself];
        responder_becomes_ready_late: [rc] [two_hosts one_process];
        wrong_psn: [rc] [two_hosts one_process itself];
        unreliable_connection_ignores_the_psn: [uc] [two_hosts];
        unassigned_lid: [rc uc ud] [two_hosts one_process itself];
        lid_of_another_host: [rc ud] [two_hosts];
        responder_has_the_wrong_lid: [rc] [two_hosts];
        responder_is_connected_to_another_qp: [rc] [two_hosts];
        wrong_qp_number: [rc uc ud] [two_hosts one_process];
        wrong_gid: [rc ud] [two_hosts];
        transports_differ: [rc uc ud] [two_hosts];
        responder_in_the_wrong_state: [rc uc ud] [two_hosts one_process];
        responder_was_destroyed: [rc ud] [two_hosts one_process];
        waiting_for_ever_can_be_cancelled: [rc] [solo];
    }
    srq {
        srq_serves_several_qps: [rc ud] [two_hosts copies_refused extended one_process];
        srq_limit_event: [rc ud] [two_hosts one_process];
        srq_last_wqe_event: [rc] [solo];
        srq_limits: [rc] [solo];
        srq_in_another_domain: [rc] [solo];
        srq_with_many_senders: [rc] [solo solo_copies_refused];
        senders_killed_at_a_shared_cq: [rc] [solo];
        senders_killed_at_an_srq: [rc] [solo solo_copies_refused];
    }
    windows {
        type_1_window: [rc uc] [two_hosts itself];
        window_grants_what_its_region_does_not: [rc] [two_hosts];
        type_2_window: [rc] everywhere;
        send_with_invalidate: [rc] everywhere;
        send_cannot_invalidate_a_region: [rc] [two_hosts];
        type_2_window_belongs_to_one_qp: [rc] [two_hosts];
        bad_binds: [rc] [solo solo_extended];
        type_2_window_cannot_be_bound_twice: [rc] [solo];
        window_is_no_local_key: [rc] [solo];
    }
    memory {
        every_kind_of_memory: [rc] two_qps;
        regions_with_their_own_addresses: [rc] two_qps;
        optional_access_flags_are_accepted: [rc] [two_hosts];
        undumpable_processes: [rc] two_processes;
        read_only_memory: [rc] two_qps;
        bad_registrations: [rc] [solo solo_copies_refused];
        memory_unmapped_while_registered: [rc] two_qps;
        sends_resume_after_a_receive_buffer_is_unmapped: [rc] [solo];
        flush_after_a_receive_buffer_is_unmapped: [rc] [solo];
        nothing_lands_after_dereg_mr: [rc] two_qps;
        nothing_lands_after_destroy_qp: [rc] two_qps;
        nothing_lands_after_a_reset: [rc] [two_hosts];
        no_receive_lands_after_dereg_mr: [rc] [solo];
        nothing_lands_after_exec: [rc] [solo solo_copies_refused];
        null_region: [rc] [two_hosts copies_refused extended];
        null_region_is_only_local: [rc] [solo];
    }
    paging {
        paging_is_advertised: [rc] [solo];
        pages_come_and_go_under_a_region: [rc uc ud] two_qps;
        one_region_covers_every_address: [rc] two_qps;
        remote_page_that_cannot_be_used: [rc] two_qps;
        local_page_that_cannot_be_used: [rc] two_qps;
        receive_into_a_page_that_cannot_be_used: [rc] two_qps;
        prefetching: [rc] [solo];
    }
    changes {
        reregistration: [rc] [solo];
        reregistration_moves_what_a_child_lacks: [rc] [solo];
        a_qp_can_block_its_own_multicast: [ud] [solo];
        unassigned_gids: [rc] [solo];
    }
    extended {
        poll_to_the_end_of_a_batch: [rc] [solo];
        poll_part_of_a_batch_then_the_classic_way: [rc] [solo];
        aborted_batch_does_nothing: [rc] [solo];
        batch_with_a_bad_request_does_nothing: [rc] [solo];
        inline_list_that_is_too_long_in_total: [rc] [solo];
        classic_post_on_an_extended_qp: [rc ud] [solo];
    }
    completions {
        no_wakeup_is_lost: [rc ud] [two_hosts extended one_process];
        one_event_for_each_arming: [rc] two_qps;
        solicited_only: [rc uc ud] [two_hosts extended];
        errors_wake_a_sleeper: [rc] [two_hosts one_process];
        channel_works_with_epoll: [rc] [solo];
        half_polled_cq_wakes_its_owner: [rc] [solo solo_extended];
        full_channel_loses_no_event: [rc] [solo];
        destroy_cq_with_unread_events: [rc] [solo];
        destroy_qp_with_an_unread_event: [rc] [solo];
        destroy_qp_waits_for_the_acknowledgement: [rc] [two_hosts];
        resize_cq_keeps_its_completions: [rc] [two_hosts extended one_process];
        resize_cq_under_traffic: [rc] [two_hosts];
        resize_cq_below_its_contents: [rc] [solo];
        send_cq_overrun: [rc uc] [two_hosts one_process itself];
        receive_cq_overrun: [rc ud] [two_hosts one_process itself];
    }
    states {
        missing_and_surplus_attributes: [rc uc ud] [solo];
        only_legal_transitions: [rc uc ud] [solo];
        attribute_values_out_of_range: [rc] [solo];
        query_returns_what_was_set: [rc uc ud] [solo];
        psns_advance_by_packets: [rc] [solo];
        posting_too_early: [rc uc ud] [solo solo_extended];
        responder_works_in_rtr: [rc uc ud] [two_hosts];
        error_flushes_in_order: [rc uc ud] [solo solo_extended];
        drained_send_queue: [rc uc ud] [solo];
        send_queue_error_and_restart: [uc ud] [solo];
        reset_and_reuse: [rc uc ud] [two_hosts extended itself];
        destroy_qp_removes_its_completions: [rc] [solo];
    }
    objects {
        device_describes_itself: [rc] [solo];
        objects_in_use_cannot_be_destroyed: [rc] [solo];
        each_kind_of_object_holds_its_domain: [rc] [solo];
        sizes_at_the_limits: [rc] [solo];
        longest_scatter_list: [rc] [solo solo_extended];
        bad_address_handles: [ud] [solo];
        thousands_of_regions: [rc] [solo];
        unsupported_features: [ud] [solo];
        reopening_the_device_leaks_nothing: [rc] [solo];
        two_contexts_of_one_process: [rc] [solo solo_copies_refused];
    }
    limits {
        inline_data_depends_on_the_operations: [rc] [solo];
        send_queue_is_counted_in_blocks: [rc] [solo];
        granted_capacities: [rc] [solo];
        refusals_outside_a_search_are_failures: [rc] [solo];
        controlled_qkey_needs_a_capability: [ud] [solo];
        files_that_cannot_be_pinned: [rc] [solo];
        completions_lack_the_fields_that_mean_nothing: [rc] [solo solo_extended];
    }
    teardown {
        unacknowledged_completion_event: [rc] [solo];
        unacknowledged_qp_event: [rc] [solo];
        unacknowledged_srq_event: [rc] [solo];
        leaks_are_summed_up: [ud] [solo];
    }
    stops {
        stopped_target: [rc] two_processes;
        stopped_receiver: [rc] two_processes;
        stopped_receiver_whose_cq_has_grown: [rc] [two_hosts];
        target_stopped_at_any_moment: [rc] [solo solo_copies_refused];
        target_stopped_in_its_own_atomic: [rc] [solo];
        sender_stopped_at_any_moment: [rc] [solo];
        target_stopped_in_a_large_transfer: [rc] [solo solo_copies_refused];
    }
    streams {
        each_add_counts_once_though_the_target_stops: [rc] [solo solo_extended];
        reads_see_earlier_writes_though_the_target_stops: [rc] [solo solo_copies_refused];
        target_killed_in_a_stream: [rc] [solo];
        region_deregistered_in_a_stream: [rc] [two_hosts];
    }
    strays {
        stray_stores_in_each_writable_mapping: [rc] [solo];
        shared_memory_is_guarded: [rc] [two_hosts];
    }
    deaths {
        two_hundred_killed_peers: [rc] [solo solo_copies_refused];
        peers_killed_while_setting_up: [rc] [solo];
        peer_ends_while_a_send_waits: [rc] [solo];
        send_to_a_killed_peer: [rc ud] [solo];
        messages_outlive_their_sender: [rc] [solo solo_copies_refused];
    }
    guest {
        children_do_not_disturb_their_parent: [rc] two_processes;
        writes_reach_the_parent_and_not_the_child: [rc] two_processes;
        vfork_before_and_after_fork: [rc] [solo];
        dead_peer_with_a_living_child: [rc] [solo];
        threads_share_a_qp: [rc] [two_hosts extended itself];
        threads_share_a_context: [rc] [solo];
        objects_outlive_the_thread_that_made_them: [rc] two_processes;
        peer_whose_main_thread_has_ended: [rc] [solo solo_copies_refused];
        fork_among_busy_threads: [rc] [solo];
        signals_go_to_the_program: [rc] [solo];
        verbs_survive_frequent_signals: [rc] [solo];
        other_calls_pass_through: [rc] [solo];
        sysfs_is_seen_by_glob: [rc] [solo];
        pending_dlerror_survives_other_calls: [rc] [solo];
    }
    pinning {
        a_stale_rkey_reaches_the_old_pages: [rc] two_qps;
        a_stale_lkey_reaches_the_old_pages: [rc] two_qps;
        protected_buffers_still_work: [rc] two_qps;
        calls_that_keep_the_pages_leave_a_key_good: [rc] [two_hosts];
        a_stale_key_with_no_old_pages_fails: [rc] [two_hosts];
        old_pages_go_with_their_region: [rc] [two_hosts];
        old_pages_stay_out_of_the_programs_gaps: [rc] [solo];
        an_acknowledged_send_is_not_overtaken_by_another_qp: [rc] two_qps;
    }
    waiting {
        pollers_share_one_core: [rc] [two_hosts extended];
        idle_fabric_uses_no_cpu: [rc] [two_hosts];
    }
    ports {
        counters_follow_the_packets: [rc uc] [two_hosts];
        reads_count_in_the_other_direction: [rc] [two_hosts];
    }
    // These need another fabric, or end theirs, and have their tests below or in `models`.
    special {
        without_a_subnet_manager: [] [];
        daemon_is_stopped: [] [];
        small_sends_make_no_system_call: [] [];
        daemon_is_killed: [] [];
        every_port_reaches_every_port: [] [];
        lid_of_the_other_port: [] [];
        address_names_the_other_port: [] [];
        regions_count_against_the_lock_limit: [] [];
        queues_count_against_the_lock_limit: [] [];
        inherited_lock_limit: [] [];
        speed_beyond_ndr: [] [];
    }
}

#[test]
fn the_table_lists_every_case() {
    let listing =
        crate::support::run(&mut crate::support::command(crate::support::runner::program())).success().stdout;
    let unlisted: Vec<_> = listing.lines().filter(|case| !CASES.contains(case)).collect();
    assert!(unlisted.is_empty(), "never run: {unlisted:?}");
}

#[test]
fn nothing_is_delivered_without_a_subnet_manager() {
    let fabric = Fabric::up(&["--sm", "none"]);
    assert_eq!(fabric.status()["subnet_up"], false);
    for transport in ["rc", "uc", "ud"] {
        for placement in [Placement::two_hosts, Placement::one_process, Placement::itself] {
            crate::support::runner::check_on(&fabric, "without_a_subnet_manager", transport, placement);
        }
    }
    assert!(fabric.counters().iter().all(|port| port.rcv_bytes == 0));
}

/// A request that is held may have to wake the device's thread.
#[test]
fn small_sends_make_no_system_call_when_none_is_held() {
    let fabric = Fabric::up(&["--lenient"]);
    for transport in ["rc", "uc", "ud"] {
        for placement in [Placement::two_hosts, Placement::extended] {
            crate::support::runner::check_on(
                &fabric,
                "small_sends_make_no_system_call",
                transport,
                placement,
            );
        }
    }
}

#[test]
fn the_first_switch_counts_packets_for_an_unassigned_lid() {
    let fabric = Fabric::up(&[]);
    crate::support::runner::check_on(&fabric, "unassigned_lid", "ud", Placement::two_hosts);
    let dropping = fabric.counters().into_iter().filter(|port| port.rcv_switch_relay_errors != 0);
    let dropped: Vec<_> = dropping.map(|port| (port.node, port.rcv_switch_relay_errors)).collect();
    assert_eq!(dropped, [("leaf1".to_owned(), 2)]);
    assert_eq!(fabric.port("node9 hca0", 1).rcv_packets, 0);
}

#[test]
fn traffic_goes_on_while_the_daemon_is_stopped() {
    struct Resume(Pid);
    impl Drop for Resume {
        fn drop(&mut self) {
            let _ = kill_process(self.0, Signal::CONT);
        }
    }
    let fabric = Fabric::up(&[]);
    let _resume = Resume(fabric.daemon_pid());
    crate::support::runner::check_on(&fabric, "daemon_is_stopped", "rc", Placement::two_hosts);
}

#[test]
fn a_killed_daemon_is_fatal_and_the_next_up_clears_what_it_left() {
    let fabric = Fabric::up(&[]);
    crate::support::runner::play(&fabric, "daemon_is_killed", "rc", Placement::two_hosts);
    crate::support::run(&mut fabric.softib(&["up"])).success();
    crate::support::runner::check_on(&fabric, "send", "ud", Placement::two_hosts);
}

/// Twelve hosts, so that node9 exists.
const TWO_ADAPTERS_WITH_TWO_PORTS: &str = "fat-tree:hosts=12,rails=2,ports=2";

#[test]
fn every_port_of_a_host_carries_and_counts_its_own_traffic() {
    let fabric = Fabric::up(&[TWO_ADAPTERS_WITH_TWO_PORTS]);
    for transport in ["rc", "ud"] {
        crate::support::runner::play(
            &fabric,
            "every_port_reaches_every_port",
            transport,
            Placement::two_hosts,
        );
    }
    // Each port took part in four messages of 4 KiB on each transport.
    let own_share = 8 * 4096..9 * 4096;
    for (device, port) in [("hca0", 1), ("hca0", 2), ("hca1", 1), ("hca1", 2)] {
        let sender = fabric.port(&format!("node1 {device}"), port);
        let receiver = fabric.port(&format!("node9 {device}"), port);
        assert!(own_share.contains(&sender.xmit_bytes), "{sender:?}");
        assert!(own_share.contains(&receiver.rcv_bytes), "{receiver:?}");
    }
    crate::support::runner::play(&fabric, "every_port_reaches_every_port", "rc", Placement::one_process);
}

#[test]
fn a_qp_is_not_reached_through_its_adapters_other_port() {
    let fabric = Fabric::up(&[TWO_ADAPTERS_WITH_TWO_PORTS]);
    crate::support::runner::check_on(&fabric, "lid_of_the_other_port", "rc", Placement::two_hosts);
}
