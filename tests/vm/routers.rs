//! A guest's kernel across a router, as client and as server.

use super::guest::Guest;
use crate::routers::site::{Site, TWO, TWO_ROUTERS};
use crate::support::printed::assert_has;
use crate::support::wait_until;

/// Each line runs as a server on node9 with its client in the guest, and then the other way round.
fn both_ways(site: &Site, guest: &Guest, router: &str) {
    let [near, far] =
        [guest.sh("cat /sys/class/infiniband/*/ports/1/gids/0").trim().parse().unwrap(), site.gid("node9")];
    let lines = |own, other, host| {
        let ucmatose = "ucmatose -f gid -P ib -C 50 -S 1000";
        [
            (
                "rping -V -C 10 -S 8192 -s -a 0.0.0.0".to_owned(),
                format!("rping -V -C 10 -S 8192 -c -a {host}"),
                2 * 81_920,
            ),
            (format!("{ucmatose} -b {other}"), format!("{ucmatose} -b {own} -s {other}"), 2 * 50_000),
            ("ib_write_bw -R -F -n 50".to_owned(), format!("ib_write_bw -R -F -n 50 {host}"), 50 * 65_536),
        ]
    };
    for (server, client, bytes) in lines(near, far, "node9") {
        site.crosses(router, bytes, || {
            let server = site.start_until("node9", &server, "rdma_cm listens");
            guest.sh(&client);
            server.wait().success();
        });
    }
    for (server, client, bytes) in lines(far, near, "node1") {
        site.crosses(router, bytes, || {
            // `rdma` leaves out the ids of AF_IB.
            let is_listening = match server.contains("-f gid") {
                true => "grep -q ucma_ /proc/[0-9]*/wchan",
                false => "rdma resource show cm_id | grep LISTEN",
            };
            let server = guest.spawn(&server);
            wait_until("the guest listens", || guest.run(is_listening).status.success());
            site.start("node9", &client).wait().success();
            server.wait().success();
        });
    }
    assert_has(&guest.sh("ping -n -c 3 -i 0.05 -w 30 -s 2000 node9"), &["3 received"]);
}

#[test]
#[ignore = "boots a guest"]
fn a_guest_crosses_under_our_managers_and_outlives_a_router() {
    let site = Site::up(&[TWO_ROUTERS, "--netns"]);
    let path = site.attempt("path node1 node9 --json").json();
    let first = path["hops"][1]["name"].as_str().unwrap();
    // A guest's ARP does not start a host's interfaces.
    site.says("node9", "true");
    let guest = Guest::boot(&site, "node1");
    both_ways(&site, &guest, first);

    site.ask(&format!("switch down {first}"));
    wait_until("the manager has seen it", || site.says("node2", "saquery NR").matches("Router").count() == 1);
    site.crosses(if first == "router1" { "router2" } else { "router1" }, 2 * 81_920, || {
        let server = site.start_until("node9", "rping -V -C 10 -S 8192 -s", "rdma_cm listens");
        guest.sh("rping -V -C 10 -S 8192 -c -a node9");
        server.wait().success();
    });
}

#[test]
#[ignore = "boots a guest"]
fn a_guest_crosses_under_opensm() {
    let site = Site::under_opensm(&[TWO, "--netns"]);
    site.says("node9", "true");
    both_ways(&site, &Guest::boot(&site, "node1"), "router1");
}
