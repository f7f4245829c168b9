//! Finding one's way on fabrics that are too large for every name to show.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{RED, VIOLET};
use crate::support::printed::between;
use crate::support::{Fabric, shared, wait_until};
use crate::watch::browser::Browser;
use crate::watch::watcher::{Watcher, fabric_with_descriptions};

const DEFAULT_DESCRIPTION: &str = "MT4129 ConnectX7   Mellanox Technologies";

#[test]
#[ignore = "make test-page"]
fn hosts_of_several_adapters_and_nameless_ones_are_found() {
    let nameless = ["node20 hca0", "node40 hca1", "node60 hca2"].map(|name| (name, DEFAULT_DESCRIPTION));
    let fabric =
        fabric_with_descriptions("rail-optimised:hosts=64,rails=4,hosts-per-leaf=16,radix=32", &nameless);
    let watcher = Watcher::of(&fabric);
    let mut browser = Browser::open(&watcher.address);
    browser.wait_for_text("summary", "24 switches");
    a_host_shows_all_its_adapters(&mut browser, "node16", 4);
    a_route_comes_into_view(&mut browser, &fabric, ["node16", "node64/hca3"]);
    a_pulled_cable_passes_no_other_host(&mut browser, &fabric, "node16/hca0", "node16 hca0");
    let route = browser.mark_route(&fabric, ["node16", "node64"]);
    assert_eq!(route[0], "node16 hca1", "the first adapter is down");
    browser.enter("to", "node64/hca9");
    browser.wait_for_text("route", "no host, switch or adapter is named");
    a_finding_leads_to_both_ends(&mut browser, &fabric);
    a_lost_switch_comes_first(&mut browser, &fabric, ["leaf7", "leaf7"], 16 + 16);
    fabric.ask("host down node50");
    browser.wait_for_text("findings", "no adapter of node50 can be reached\nnode50 hca");
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
    a_choice_outlasts_the_page_and_the_server(&mut browser, &fabric, watcher);
}

#[test]
#[ignore = "make test-page"]
fn the_page_is_usable_on_real_clusters() {
    let Some((dgx, selene)) = shared::cluster("dgx-ndr-2025.txt").zip(shared::cluster(shared::SELENE)) else {
        return;
    };
    let fabric = Fabric::up(&[&dgx]);
    let watcher = Watcher::of(&fabric);
    let mut browser = Browser::open(&watcher.address);
    browser.wait_for_text("summary", "40 switches");
    wait_until("every switch is named", || {
        browser.names().iter().filter(|it| it.contains("-IB")).count() == 40
    });
    assert_eq!(nameless_rows(&mut browser).len(), 69);
    a_host_shows_all_its_adapters(&mut browser, "a05-p1-dgx-01-c04", 3);
    a_route_comes_into_view(&mut browser, &fabric, ["a05-p1-dgx-01-c04", "b08-p1-dgx-08-c18"]);

    let fabric = Fabric::up(&[&selene]);
    let next = Watcher::of(&fabric);
    browser.go_to(&next.address);
    browser.wait_for_text("summary", "666 switches, 12,852 cables");
    drop(watcher);
    a_host_shows_all_its_adapters(&mut browser, "luna-0246", 8);
    a_route_comes_into_view(&mut browser, &fabric, ["luna-0246", "luna-0560/mlx5_9"]);
    a_pulled_cable_passes_no_other_host(&mut browser, &fabric, "luna-0256/mlx5_0", "luna-0256 mlx5_0");
    a_lost_switch_comes_first(&mut browser, &fabric, ["LG13-02", "MF0;LG13-02:MQM8700/U1"], 41);
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
}

fn a_host_shows_all_its_adapters(browser: &mut Browser, host: &str, adapters: usize) {
    browser.enter("search", host);
    browser.wait_for_text("details", &format!("Host, {adapters} adapters"));
    assert_eq!(browser.evaluate("document.querySelectorAll('.ports tr').length"), 1 + adapters);
    let count =
        |names: Vec<String>| names.iter().filter(|name| name.starts_with(&format!("{host}/"))).count();
    wait_until("each adapter is named", || count(browser.names()) == adapters);

    let name = browser.in_picture(&format!("fabric.nodes[fabric.hosts.get({host:?})[0]].name"));
    browser.enter("search", name.as_str().unwrap());
    let neighbours_are_named = format!(
        "fabric.links[fabric.links[node({name})][0].far]
            .every(({{ far }}) => fabric.nodes[far].kind !== 'adapter' || picture.labels.has(far))"
    );
    wait_until("its neighbours are named", || browser.in_picture(&neighbours_are_named) == true);
}

fn a_route_comes_into_view(browser: &mut Browser, fabric: &Fabric, ends: [&str; 2]) {
    let nodes = browser.mark_route(fabric, ends);
    browser.wait_for_names(&Vec::from_iter(nodes.iter().map(String::as_str)));
    wait_until("its last cable is marked", || browser.shows((nodes.last().unwrap(), 1), VIOLET));
}

/// The adapter must stand low in its column.
fn a_pulled_cable_passes_no_other_host(browser: &mut Browser, fabric: &Fabric, device: &str, name: &str) {
    browser.enter("search", device);
    browser.wait_for_text("details", &format!("{name} port 1"));
    fabric.ask(&format!("link down {device}"));
    browser.wait_for_text("findings", &format!("{name} port 1 is down"));
    for view in ["picture.view", "{ zoom: 1, start: 0 }"] {
        browser.in_picture(&format!("(picture.show({view}), picture.draw())"));
        let own = browser.on_node(name);
        wait_until("it is red", || browser.has_colour(&own, 1, RED) && browser.shows((name, 1), RED));
        let [x, y] = [&own[0], &own[1]];
        let above = browser.in_picture(&format!(
            "[...picture.layout.places.values()].filter(({{ x, y, gutter }}) => gutter && x === {x} && y < {y})
                .map(({{ x, y }}) => [x, y])"
        ));
        let above = above.as_array().unwrap();
        assert!(above.len() > 7 && above.iter().all(|it| !browser.has_colour(it, 4, RED)), "{above:?}");
    }
}

fn a_finding_leads_to_both_ends(browser: &mut Browser, fabric: &Fabric) {
    fabric.ask("link degrade leaf1:31");
    browser.wait_for_text("findings", "runs at 1x");
    let far = between(&browser.text("findings"), "leaf1 port 31 to ", " runs at").to_owned();
    browser.press("findings", "runs at 1x");
    browser.wait_for_text("details", &format!("Far end: {far}"));
    assert!(browser.text("chosen").starts_with("leaf1 port 31"));
    let in_view = "document.querySelector('.card').getBoundingClientRect().bottom <= innerHeight";
    assert_eq!(browser.evaluate(in_view), true);
    browser.wait_for_names(&["leaf1", far.split(' ').next().unwrap()]);
}

fn a_lost_switch_comes_first(
    browser: &mut Browser,
    fabric: &Fabric,
    [switch, name]: [&str; 2],
    effects: u64,
) {
    let faults = "document.querySelectorAll('.finding').length";
    let before = browser.evaluate(faults).as_u64().unwrap();
    fabric.ask(&format!("switch down {switch}"));
    wait_until("it is first", || browser.text("findings").starts_with(&format!("{name} cannot be reached")));
    assert_eq!(browser.evaluate(faults), before + 1, "{}", browser.text("findings"));
    browser.press("findings", " more");
    let listed = "document.querySelectorAll('.finding:first-child li:not(.toggle)').length";
    wait_until("its effects are under it", || browser.evaluate(listed) == effects);
}

/// Searches for the adapters with the default description, and returns their GUIDs, which must all differ.
fn nameless_rows(browser: &mut Browser) -> Vec<String> {
    browser.type_in("search", "mt4129 connectx7 mellanox");
    let rows = browser.text("matches");
    let guids = Vec::from_iter(
        rows.lines().filter(|row| row.contains('(')).map(|row| between(row, "(", ")").to_owned()),
    );
    assert_eq!(BTreeSet::from_iter(&guids).len(), guids.len(), "{rows}");
    assert!(guids.iter().all(|guid| guid.starts_with("0x")), "{rows}");
    guids
}

fn a_choice_outlasts_the_page_and_the_server(browser: &mut Browser, fabric: &Fabric, watcher: Watcher) {
    fabric.ask("restore");
    browser.enter("search", "node33/hca1");
    let route = browser.mark_route(fabric, ["node2", "node3"]);
    browser.reload();
    browser.wait_for_text("details", "node33 hca1 port 1");
    browser.wait_for_text("route", &route[0]);

    let guids = nameless_rows(browser);
    assert_eq!(guids.len(), 3);
    let position = format!("fabric.byGuid.get({:?})", guids[2]);
    let (before, address) = (browser.in_picture(&position), watcher.address.clone());
    drop(watcher);
    browser.wait_for_text("summary", "softib watch does not answer");
    // The next process does not find this host, and so numbers the nodes differently.
    fabric.ask("host down node1");
    let _watcher = Watcher::at(&mut fabric.softib(&["watch"]), &address);
    wait_until("the nodes have moved", || ![&before, &Value::Null].contains(&&browser.in_picture(&position)));
    browser.press("matches", &guids[2]);
    wait_until("it is chosen", || browser.text("chosen").contains(&guids[2]));
    browser.wait_for_text("summary", "live");
}
