//! IPoIB between subnets, which are one IP link.

use super::site::{Site, TWO, TWO_ROUTERS};

fn ping(site: &Site, options: &str) {
    let shown = site.says("node1", &format!("ping -n -c 3 -i 0.01 -w 30 -p c0ffee {options}"));
    assert!(!shown.contains("wrong data") && !shown.contains("DUP"), "{shown}");
}

#[test]
fn datagrams_and_rdma_cm_cross_and_broadcasts_do_not() {
    let site = Site::up(&[TWO, "--netns"]);
    site.crosses("router1", 6 * 2000, || ping(&site, "-s 2000 node9"));
    site.crosses("router1", 6 * 1000, || ping(&site, "-s 1000 fe80::202:c900:a:1%ib0"));
    site.crosses("router1", 2 * Site::RPING_BYTES, || site.rping("node1", "node9"));

    let (before, sent) = (site.carried_by("router1")[0], site.port("node1 hca0", 1).xmit_bytes);
    site.run(
        "node1",
        &["ping", "-n", "-b", "-c", "5", "-i", "0.01", "-W", "0.01", "-s", "2000", "10.77.0.255"],
    );
    assert!(
        site.port("node1 hca0", 1).xmit_bytes - sent > 5 * 2000
            && site.carried_by("router1")[0] - before < 2000
    );
}

#[test]
fn connected_mode_crosses_under_opensm() {
    let site = Site::under_opensm(&[TWO, "--netns", "--ipoib-mode", "connected"]);
    site.crosses("router1", 6 * 60_000, || ping(&site, "-s 60000 -M do node9"));
}

#[test]
fn datagrams_take_another_router_once_arp_has_asked_again() {
    let site = Site::up(&[TWO_ROUTERS, "--netns"]);
    let path = site.attempt("path node1 node9 --json").json();
    let router = path["hops"][1]["name"].as_str().unwrap();
    ping(&site, "node9");
    // After the first fault the answers come by the other router already, so the second changes nothing about them.
    for fault in [format!("link down {router}:2"), format!("switch down {router}")] {
        site.ask(&fault);
        site.says("node1", "ip neigh flush all");
        ping(&site, "node9");
    }
}
