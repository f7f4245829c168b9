//! `--degrade`, and fabrics whose links differ in rate.

use crate::support::desk::{Desk, kinds, number};
use crate::support::printed::assert_has;
use crate::support::shared;

fn all_to_all(desk: &Desk, words: &str) -> f64 {
    number(&desk.run(&format!("softib sim {words} --traffic alltoall --json")).success().json()["bus_gbps"])
}

#[test]
fn check_shows_what_a_slow_cable_costs() {
    let desk = Desk::new();
    let text = desk.run("softib check --degrade leaf1:5=1xSDR").code(1).stdout;
    assert_has(&text, &["\nChanged\n", "disable leaf1 port 5", "Oversubscription: 1.32:1", " 0 break"]);
    let report = desk.run("softib check --degrade spine1=qdr --without leaf2:8 --json").code(1).json();
    assert!(number(&report["comparison"]["ebb_change"]) < -0.1, "{report}");
    assert_eq!(report["rates"]["4xQDR"], 8);
}

#[test]
fn sim_routes_round_a_slow_cable_unless_tables_are_given() {
    let desk = Desk::new();
    desk.run("softib route -o tables").success();
    let [slow, cut, given] =
        ["--degrade leaf1:5=1xSDR", "--without leaf1:5", "--degrade leaf1:5=1xSDR --tables tables"]
            .map(|words| all_to_all(&desk, &format!("{words} --size 64K")));
    assert!(slow >= 0.98 * cut && given < cut / 10.0, "{slow} {cut} {given}");
}

#[test]
fn degrade_says_what_is_wrong_with_its_value() {
    for (value, cause) in [
        ("leaf1:5", "give END=RATE"),
        ("leaf1:5=fast", "give a width such as 1x"),
        ("leaf1:5=NDR", "leaf1 port 5 runs at 4xEDR; give a lower rate"),
        ("leaf9=1x", "no host, switch or adapter is named `leaf9`"),
    ] {
        for command in ["check", "sim"] {
            assert_has(
                &Desk::new().run(&format!("softib {command} --degrade {value}")).code(2).stderr,
                &[cause],
            );
        }
    }
}

#[test]
fn the_shared_cases_of_rates() {
    let Some(shared) = shared::folder() else { return };
    let desk = Desk::new();
    desk.link("cases", &shared.join("cases/fabrics"));
    let check = |name: &str| desk.run(&format!("softib check cases/{name}.txt --json")).json();
    let ebb = |name| number(&check(name)["routes"]["ebb"]);
    assert!(ebb("one-uplink-1xSDR") < ebb("ok"));
    assert!(all_to_all(&desk, "cases/one-uplink-1xSDR.txt").round() >= 173.0);
    assert!(ebb("hdr100-hosts") > ebb("hdr-hosts-edr-uplinks"));
    assert_eq!(kinds(&check("all-uplinks-1xSDR")), ["slow_uplinks"]);
}
