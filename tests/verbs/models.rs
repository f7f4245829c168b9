//! Which fabrics have an adapter's limits and answers, and the cases of `c/limits.c` that need a fabric of their own.

use crate::support::runner::{self, Placement};
use crate::support::{Fabric, Sandbox, run};

/// The cases that know both models, with their transports.
const OF_BOTH_MODELS: [(&str, &str); 8] = [
    ("inline_data_depends_on_the_operations", "rc"),
    ("send_queue_is_counted_in_blocks", "rc"),
    ("granted_capacities", "rc"),
    ("oversized_requests_are_refused", "rc"),
    ("sizes_at_the_limits", "rc"),
    ("controlled_qkey_needs_a_capability", "ud"),
    ("files_that_cannot_be_pinned", "rc"),
    (COMPLETIONS, "rc"),
];
const TWO_PORTS: &str = "fat-tree:hosts=4,ports=2";
const COMPLETIONS: &str = "completions_lack_the_fields_that_mean_nothing";

/// `expectation` is a variable that tells the case what kind of fabric it is on.
fn check_expecting(
    expectation: &str,
    fabric: &Fabric,
    (case, transport): (&str, &str),
    placement: Placement,
) {
    let mut command = runner::command(fabric, &runner::program(), case, transport, placement);
    command.env(expectation, "1");
    runner::judge(fabric, command, placement);
}

#[test]
fn a_lenient_fabric_narrows_nothing() {
    let fabric = Fabric::up(&[TWO_PORTS, "--lenient"]);
    for case in OF_BOTH_MODELS.into_iter().chain([("address_names_the_other_port", "rc")]) {
        check_expecting("TEST_LENIENT", &fabric, case, Placement::solo);
    }
    check_expecting("TEST_LENIENT", &fabric, (COMPLETIONS, "rc"), Placement::solo_extended);
}

#[test]
fn an_ordinary_qp_exchanges_mads_with_a_qp1() {
    let fabric = Fabric::up(&["--lenient"]);
    check_expecting("TEST_LENIENT", &fabric, ("ordinary_qp_asks_the_administrator", "ud"), Placement::solo);
}

#[test]
fn an_ethernet_port_is_lenient() {
    let fabric = Fabric::up(&["--link-layer", "ethernet"]);
    for case in OF_BOTH_MODELS {
        check_expecting("TEST_LENIENT", &fabric, case, Placement::solo);
    }
}

#[test]
fn an_ethernet_port_named_mlx5_is_not() {
    let fabric = Fabric::up(&["--link-layer", "ethernet", "--device-name", "mlx5_0"]);
    let mut command =
        runner::command(&fabric, &runner::program(), "granted_capacities", "rc", Placement::solo);
    command.env("TEST_DEVICE", "mlx5_0");
    runner::judge(&fabric, command, Placement::solo);
}

#[test]
fn a_strict_fabric_spoils_unwritten_fields() {
    let fabric = Fabric::up(&["--strict"]);
    for placement in [Placement::solo, Placement::solo_extended] {
        check_expecting("TEST_STRICT", &fabric, (COMPLETIONS, "rc"), placement);
    }
}

#[test]
fn an_address_must_name_its_qps_port() {
    let fabric = Fabric::up(&[TWO_PORTS]);
    runner::check_on(&fabric, "address_names_the_other_port", "rc", Placement::solo);
}

#[test]
fn a_lock_limit_holds_even_for_root_on_a_lenient_fabric() {
    for mode in [&[][..], &["--lenient"]] {
        let fabric = Fabric::up(&[&["--memlock", "3M"], mode].concat());
        for case in ["regions_count_against_the_lock_limit", "queues_count_against_the_lock_limit"] {
            runner::check_on(&fabric, case, "rc", Placement::solo);
        }
    }
}

#[test]
fn an_inherited_lock_limit_is_read_at_each_call() {
    let fabric = Fabric::up(&["--memlock", "inherit"]);
    runner::check_on(&fabric, "inherited_lock_limit", "rc", Placement::solo);
}

#[test]
fn hosts_own_drivers_have_no_lock_limit_and_leak_nothing() {
    let words =
        ["run", "--netns", "--memlock", "4K", "--log", "-", "--", "ping", "-c", "1", "-w", "30", "node2"];
    let output = run(&mut Sandbox::new().softib(&words)).success();
    assert!(!output.to_string().contains("never destroyed"), "{output}");
}

#[test]
fn xdr_is_reported_as_xdr() {
    let fabric = Fabric::up(&["fat-tree:hosts=4,rate=xdr"]);
    runner::check_on(&fabric, "speed_beyond_ndr", "rc", Placement::solo);
}

#[test]
fn libfabrics_search_for_limits_is_no_failure() {
    let fabric = Fabric::up(&[]);
    run(&mut fabric.on("node1", &["fi_info", "-p", "verbs"])).success();
    let log = fabric.log();
    assert!(log.contains("in a search for a limit") && !log.contains("failure"), "{log}");
}

#[test]
fn a_tidy_program_draws_no_summary_of_leaks() {
    let fabric = Fabric::up(&[]);
    runner::check_on(&fabric, "send", "ud", Placement::two_hosts);
    assert!(!fabric.log().contains("never destroyed"), "{}", fabric.log());
}
