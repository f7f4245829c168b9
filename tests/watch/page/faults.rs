//! What the page says of traffic and faults on a small fabric, and when it has no news.

use std::time::Duration;

use rustix::process::Signal;

use super::{BLUE, RED, VIOLET};
use crate::support::pair::Server;
use crate::support::printed::{assert_has, between};
use crate::support::{Fabric, holds_within, wait_until};
use crate::watch::browser::Browser;
use crate::watch::watcher::{MARKUP, Watcher, fabric_with_markup};

const SOUND: &str = "No fault found";
const LOSSY: &str = "node8 hca0 port 1 has counted errors";

#[test]
fn the_page_follows_traffic_and_faults_and_says_when_it_cannot() {
    let fabric = fabric_with_markup();
    let watcher = Watcher::start(&mut fabric.softib(&["watch", "--interval", "100ms"]));
    let mut browser = Browser::open(&watcher.address);
    browser.wait_for_text("summary", "16 hosts, 6 switches, 32 cables · live");
    a_replugged_idle_cable_leaves_no_finding(&mut browser, &fabric);
    the_rate_under_a_resting_pointer_follows_and_stays_in_the_history(&mut browser, &fabric);
    a_pulled_cable_turns_red_and_the_route_moves(&mut browser, &fabric);
    a_suspended_watch_shows_as_the_age_of_the_data(&mut browser, &fabric, &watcher);
    loss_saturation_and_a_missing_manager_are_told(&mut browser, &fabric);
    descriptions_stay_text(&mut browser, &fabric);
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
    a_stopped_fabric_is_told_as_that(&mut browser, &fabric, watcher);
}

#[test]
#[ignore = "make test-page"]
fn a_lossy_cable_is_still_told_a_minute_later() {
    let fabric = Fabric::up(&[]);
    let watcher = Watcher::of(&fabric);
    let mut browser = Browser::open(&watcher.address);
    browser.wait_for_text("findings", SOUND);
    lose_packets_for_a_moment(&mut browser, &fabric);
    browser.wait_for_text("findings", &format!("{LOSSY}, the last 1 min ago"));
    assert_has(&browser.text("events"), &[LOSSY]);
}

fn lose_packets_for_a_moment(browser: &mut Browser, fabric: &Fabric) {
    fabric.ask("link lose node8 20%");
    browser.wait_for_text("events", LOSSY);
    fabric.ask("link lose node8 0");
}

fn a_replugged_idle_cable_leaves_no_finding(browser: &mut Browser, fabric: &Fabric) {
    // With no manager to move the routes, the monitor's own polls are sure to be dropped.
    for line in ["manager down", "link down leaf1:7", "link down node2"] {
        fabric.ask(line);
    }
    wait_until("polls are dropped", || fabric.port("leaf1", 7).xmit_discards > 0);
    browser.wait_for_text("findings", "node2 hca0 port 1 is down");
    fabric.ask("restore");
    let is_sound = holds_within(Duration::from_secs(30), || browser.text("findings") == SOUND);
    assert!(is_sound, "{}", browser.text("findings"));
    assert!(!browser.text("events").contains("dropped"), "{}", browser.text("events"));
}

fn the_rate_under_a_resting_pointer_follows_and_stays_in_the_history(browser: &mut Browser, fabric: &Fabric) {
    let (own, other) = (("node9 hca0", 1), ("node10 hca0", 1));
    browser.enter("search", "NODE9");
    browser.wait_for_text("details", "Far end: leaf3 port 1");
    let point = browser.on_cable(own);
    let point = browser.in_window(&point);
    browser.point_at(&point);
    browser.wait_for_text("tip", "node9 hca0 port 1\nidle");
    assert!(!browser.shows(own, BLUE));

    let end = |host| fabric.on(host, &["ib_write_bw", "-F", "-D", "100"]);
    let server = Server::start(&mut end("node9"));
    let client = server.connect(&mut end("node1"));
    browser.wait_for_text("tip", "leaf3 port 1 sends");
    wait_until("load appears", || browser.shows(own, BLUE));
    assert!(!browser.shows(other, BLUE));
    drop((client, server));
    browser.wait_for_text("tip", "node9 hca0 port 1\nidle");
    wait_until("the load is gone", || !browser.shows(own, BLUE));

    let details = browser.text("details");
    assert!(between(&details, "peak ", "B/s").ends_with(['M', 'G']), "{details}");
    let top = |way| format!("document.querySelector('.rates .{way}').getBBox().y");
    assert_eq!(browser.evaluate(&format!("{} === 0 && {} > 30", top("in"), top("out"))), true);
}

fn a_pulled_cable_turns_red_and_the_route_moves(browser: &mut Browser, fabric: &Fabric) {
    browser.mark_route(fabric, ["node1", "node9"]);
    let port: u8 = between(&browser.text("route"), "leaf1:", " ").parse().unwrap();
    let (used, other) = (("leaf1", port), ("leaf2", 5));
    wait_until("the route is marked", || browser.shows(used, VIOLET));
    assert!(!browser.shows(used, RED));
    fabric.ask(&format!("link down leaf1:{port}"));
    wait_until("it is red", || browser.shows(used, RED));
    assert!(!browser.shows(other, RED));
    browser.wait_for_text("events", &format!("the link from leaf1 port {port} to "));
    wait_until("the route moves", || {
        let route = browser.text("route");
        route.contains("arrives") && !route.contains(&format!("leaf1:{port}"))
    });
    fabric.ask("restore");
    browser.wait_for_text("findings", SOUND);
}

fn a_suspended_watch_shows_as_the_age_of_the_data(browser: &mut Browser, fabric: &Fabric, watcher: &Watcher) {
    wait_until("the picture is bright", || !browser.is_dimmed());
    watcher.process.signal(Signal::STOP);
    fabric.ask("link down node3");
    // Well short of the 20 s after which a request fails, and long enough for a loaded machine.
    assert!(holds_within(Duration::from_secs(12), || browser.text("summary").contains("does not answer")));
    let age: u32 = between(&browser.text("summary"), "This was read ", " s ago").parse().unwrap();
    assert!(age >= 2 && browser.is_dimmed() && !browser.text("findings").contains(SOUND));
    watcher.process.signal(Signal::CONT);
    browser.wait_for_text("findings", "node3 hca0 port 1 is down");
    browser.wait_for_text("summary", "live");
    wait_until("it is bright again", || !browser.is_dimmed());
    fabric.ask("restore");
}

fn loss_saturation_and_a_missing_manager_are_told(browser: &mut Browser, fabric: &Fabric) {
    lose_packets_for_a_moment(browser, fabric);
    browser.press("events", LOSSY);
    browser.wait_for_text("details", "Far end: leaf2 port 4");
    assert_eq!(browser.evaluate("document.querySelector('.counts .errors').getBBox().height > 0"), true);

    fabric.ask("link counter node12 SymbolErrorCounter 65535");
    let saturated = "node12 hca0 port 1 has counters at or near their limit: symbol_errors; perfquery -x -R";
    browser.wait_for_text("findings", saturated);
    fabric.run("node12", &["perfquery", "-x", "-R"]).success();
    wait_until("the advice has worked", || !browser.text("findings").contains("node12"));

    fabric.ask("manager down");
    wait_until("it is first", || browser.text("findings").starts_with("no subnet manager is running"));
    assert_has(&browser.text("events"), &["the subnet manager on leaf1 has gone"]);
    fabric.ask("manager up");
}

fn descriptions_stay_text(browser: &mut Browser, fabric: &Fabric) {
    fabric.ask("link down leaf4:8");
    browser.enter("search", "onerror");
    browser.enter("to", MARKUP);
    ["findings", "events", "details", "route"].into_iter().for_each(|id| browser.wait_for_text(id, MARKUP));
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);

    let leaf2 = browser.on_node("leaf2");
    let leaf2 = browser.in_window(&leaf2);
    browser.click(&leaf2);
    browser.wait_for_text("details", "node5 hca0:1");
}

fn a_stopped_fabric_is_told_as_that(browser: &mut Browser, fabric: &Fabric, watcher: Watcher) {
    // The user is at a terminal, and the page asks for no state.
    browser.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })");
    fabric.ask("down");
    watcher.process.wait().success();
    browser.evaluate("delete document.hidden");
    wait_until("a request has failed", || {
        browser.text("summary");
        !browser.complaints.is_empty()
    });
    let summary = browser.text("summary");
    assert_eq!(between(&summary, "The fabric has stopped, at ", ". ").matches(':').count(), 2, "{summary}");
    assert!(browser.is_dimmed());
}
