//! Plays the cases in `c/`, which are written like those of the verbs.
//!
//! The table makes a test of each case in each of its ways, such as `cases::endings::timewait_ends::rc`.
//! A way is words joined by `_`, each of which changes the default: RC over IPv4, between node1 and node9,
//! under the built-in manager.

use rustix::process::Signal;

use crate::support::runner::{self, Placement};
use crate::support::subnet::{Manager, Setup, Subnet};
use crate::support::{self, Fabric};

macro_rules! cases {
    ($($topic:ident { $($(#[$mark:meta])? $case:ident: $ways:tt;)* })*) => {
        const CASES: &[&str] = &[$($(stringify!($case),)*)*];
        $(mod $topic { $(mod $case { ways!($case [$(#[$mark])?] $ways); })* })*
    };
}

macro_rules! ways {
    ($case:ident $marks:tt [$($way:ident)*]) => { $(ways!($case $marks $way);)* };
    ($case:ident [$(#[$mark:meta])?] $way:ident) => {
        #[test]
        $(#[$mark])?
        fn $way() {
            crate::cm::cases::check(stringify!($case), stringify!($way));
        }
    };
}

cases! {
    connecting {
        connect_and_send: [
            rc rc_ipv6 rc_gid rc_ib rc_gid_ib rc_local rc_ipv6_local rc_gid_local rc_threads rc_opensm rc_gid_opensm
        ];
        ends_agree_on_addresses: [rc rc_ipv6 rc_gid rc_roce rc_ipv6_roce];
        parameters_reach_the_qps: [rc];
        retry_counts_stop_at_seven: [rc];
        rights_follow_responder_resources: [rc];
        the_handshake_crosses_the_fabric: [rc];
        datagram_service_is_resolved: [ud ud_ipv6 ud_gid ud_ipoib ud_local ud_ipoib_opensm ud_roce ud_ipv6_roce];
        many_connections_at_once: [rc rc_threads];
        synchronous_endpoints: [rc ud rc_ib ud_ib rc_roce];
    }
    private_data {
        request_and_reply_carry_data: [rc rc_ipv6 rc_gid ud ud_gid];
        reject_carries_data: [rc ud rc_roce];
        too_much_data_is_refused: [rc rc_gid ud ud_gid];
    }
    refusals {
        request_waits_for_a_late_listener: [rc];
        no_listener: [rc rc_ipv6 rc_gid rc_local ud rc_roce];
        synchronous_connect_is_refused: [rc];
        unknown_ip_address: [rc rc_ipv6 rc_roce];
        unknown_gid: [rc rc_opensm];
        dropped_request_is_rejected: [rc ud];
        request_outlives_its_listener: [rc ud];
        requester_rejects_the_reply: [rc];
        stale_connection: [rc];
        full_backlog: [rc];
        requester_gives_up: [rc];
        #[ignore = "waits out the CM's timers; `make soak` runs it"]
        late_answer: [rc];
        #[ignore = "waits out the CM's timers; `make soak` runs it"]
        datagram_listener_never_answers: [ud];
    }
    endings {
        disconnect_from_either_end: [rc];
        disconnect_from_both_ends: [rc];
        timewait_ends: [rc];
        destroying_an_id_disconnects: [rc];
        closing_a_channel_disconnects: [rc];
        disconnect_waits_for_the_last_message: [rc];
        last_datagrams_arrive: [ud];
        listener_is_killed: [rc rc_roce];
        requester_is_killed: [rc];
        port_is_free_once_its_holder_is_dead: [rc];
    }
    binding {
        binding_picks_a_port_and_a_device: [rc rc_ipv6 rc_gid];
        ports_clash: [rc rc_ipv6 rc_gid ud];
        only_own_addresses_can_be_bound: [rc rc_ipv6 rc_gid];
        reuse_address: [rc];
        wildcard_listener: [rc rc_ipv6 rc_gid ud rc_roce];
        one_family_or_both: [rc];
        listener_of_another_family: [rc];
        hosts_listen_on_the_same_port: [rc_solo ud_solo];
        localhost_finds_the_only_listener: [rc_solo ud_solo rc_solo_roce ud_solo_roce];
        localhost_does_not_reach_a_specific_listener: [rc];
        listener_on_localhost: [rc_local rc_local_roce];
        requester_chooses_its_source: [rc rc_ipv6];
        addresses_select_ports: [rc_rails ud_rails];
    }
    options {
        ack_timeout_and_type_of_service: [rc rc_opensm rc_roce];
        default_ack_timeout: [rc];
        path_given_by_the_program: [rc rc_gid];
        bad_options: [rc ud];
        establish_with_own_qps: [rc];
        notify_establishes: [rc];
        ece_is_rejected: [rc];
    }
    channels {
        non_blocking_channel: [rc];
        edge_triggered_epoll: [rc];
        destroying_an_id_takes_its_events: [rc];
        destroy_lets_a_polling_thread_read_first: [rc];
        closing_lets_a_running_reader_come_back: [rc];
        closing_that_waits_for_a_reader_is_logged: [rc];
        several_blocked_readers: [rc];
        signals_interrupt_or_restart: [rc];
        blocked_reader_is_cancelled: [rc];
        channel_is_closed_under_a_reader: [rc];
        destroy_waits_for_acknowledgement: [rc];
        destroy_that_waits_for_long_is_explained: [rc];
        waiting_events_migrate_with_their_id: [rc];
        connection_migrates: [rc];
        connection_survives_a_child: [rc];
        child_opens_a_channel: [rc];
    }
    strict {
        disconnect_overtakes_an_unpolled_message: [rc_strict];
        destroy_gives_way_to_no_reader: [rc_strict];
        request_waits_for_no_listener: [rc_strict];
    }
    wrong_states {
        calls_before_a_connection: [rc ud];
        calls_during_a_connection: [rc];
        rejected_id_is_spent: [rc];
        unknown_port_space: [rc];
    }
    multicast {
        join_send_and_leave: [ud ud_ipv6 ud_gid ud_ipoib ud_ipv6_ipoib ud_local ud_opensm];
        send_only_member: [ud ud_opensm];
        ids_share_their_ports_membership: [ud];
        administrator_chooses_the_mgid: [ud];
        group_address_resolves: [ud ud_ipv6];
        join_of_a_unicast_gid_fails: [ud];
        dead_member_leaves: [ud];
    }
    outages {
        partition_forbids_the_path: [rc_limited rc_gid_limited rc_gid_limited_opensm];
        connection_in_a_partition: [rc_gid_limited_storage ud_gid_limited_storage];
        partition_that_the_host_is_not_in: [rc_storage];
        without_a_subnet_manager: [rc_unmanaged];
        manager_is_gone: [rc_gid_opensm_killed rc_gid_opensm_stopped];
        cable_is_pulled_and_put_back: [rc];
        membership_ends_with_the_link: [ud];
        #[ignore = "waits out the CM's timers; `make soak` runs it"]
        peer_is_cut_off: [rc];
        fabric_stops: [];
    }
    roce {
        route_is_made_locally: [rc_roce rc_ipv6_roce rc_local_roce];
        join_needs_no_administrator: [ud_roce];
        roce_has_only_ip_addresses: [ud_solo_roce];
    }
    churn {
        ten_thousand_connections: [rc];
        channels_come_and_go: [rc];
    }
}

/// node1 and node9 cannot reach each other, except in `storage`.
const PARTITIONS: &str = "
    Default=0x7fff, ipoib : ALL=limited, SELF=full ;
    storage=0x0042, ipoib : 0x0002c90000010001=full, 0x0002c90000090001=limited ;
";

fn program() -> String {
    support::compile("cm", &["cm/c", "cm/c/lib", "support/c/lib"], &["-lrdmacm", "-libverbs", "-pthread"])
}

fn check(case: &str, way: &str) {
    let (mut transport, mut placement, mut settings) = ("rc", Placement::two_hosts, vec![]);
    let (mut manager, mut setup, mut signal) = (Some(Manager::BuiltIn), Setup::default(), None);
    let mut options = [""; 2];
    for word in way.split('_') {
        match word {
            "rc" | "ud" => transport = word,
            "ipv6" => settings.push(("TEST_FAMILY", libc::AF_INET6)),
            "gid" => settings.push(("TEST_FAMILY", libc::AF_IB)),
            "ib" => settings.push(("TEST_PORT_SPACE", 0x13f)),
            "ipoib" => settings.push(("TEST_PORT_SPACE", 0x002)),
            "storage" => settings.push(("TEST_PKEY", 0x8042)),
            "local" => placement = Placement::one_host,
            "solo" => placement = Placement::solo,
            "threads" => placement = Placement::one_process,
            "opensm" => manager = Some(Manager::OpenSm),
            "unmanaged" => (manager, options) = (None, ["--sm", "none"]),
            "roce" => (manager, options) = (None, ["--link-layer", "ethernet"]),
            "strict" => (manager, options) = (None, ["--strict", "--seed=1"]),
            "killed" => signal = Some(Signal::KILL),
            "stopped" => signal = Some(Signal::STOP),
            "rails" => setup.fabric = Some("fat-tree:hosts=12,rails=2,ports=2"),
            "limited" => setup.partitions = Some(PARTITIONS),
            _ => panic!("no way has the word {word}"),
        }
    }
    let mut subnet = match manager {
        Some(manager) => Subnet::with(manager, setup),
        None => Subnet::start(&options),
    };
    if let Some(signal) = signal {
        settings.push(("TEST_SIGNAL", signal.as_raw()));
        subnet.opensm.as_ref().unwrap().process.signal(signal);
        // Dropping it waits for its end.
        subnet.opensm.take_if(|_| signal == Signal::KILL);
    }
    let mut command = runner::command(&subnet, &program(), case, transport, placement);
    command.envs(settings.iter().map(|(name, value)| (name, value.to_string())));
    runner::judge(&subnet, command, placement);
}

#[test]
fn a_blocked_program_learns_that_the_fabric_has_stopped() {
    for signal in [Signal::TERM, Signal::KILL] {
        let fabric = Fabric::up(&[]);
        let mut command = runner::command(&fabric, &program(), "fabric_stops", "rc", Placement::solo);
        command.env("TEST_SIGNAL", signal.as_raw().to_string());
        runner::finish(command);
    }
}

#[test]
fn the_table_lists_every_case() {
    let listing = support::run(&mut support::command(program())).success().stdout;
    let unlisted: Vec<_> = listing.lines().filter(|case| !CASES.contains(case)).collect();
    assert!(unlisted.is_empty(), "never run: {unlisted:?}");
}
