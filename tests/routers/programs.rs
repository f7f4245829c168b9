//! Stock programs between subnets, under our managers and under OpenSM.

use std::collections::BTreeSet;

use super::site::{CHAIN, Site, TWO, TWO_ROUTERS};
use crate::support::job::Job;
use crate::support::library::Library;
use crate::support::opensm::OpenSm;
use crate::support::printed::{assert_has, field, fields};
use crate::support::report::perftest_rows;
use crate::support::wait_until;

const ENDS: [&str; 2] = ["node1", "node9"];

fn stock_programs_cross(site: &Site) {
    let lids = |host| {
        let nodes = site.run(host, &["saquery", "NR"]).success().stdout;
        BTreeSet::from_iter(fields(&nodes, "lid").into_iter().map(str::to_owned))
    };
    assert!(lids("node1") == lids("node9") && lids("node1").len() == 10);
    let [near, far] = ENDS.map(|host| site.gid(host));
    assert_ne!(near.segments()[..4], far.segments()[..4]);
    assert_has(&site.says("node9", "ibrouters"), &["Rt : ", "ports 2 \"router1\""]);

    let path =
        site.run("node1", &["saquery", "-p", "--sgid-to-dgid", &format!("{near}-{far}")]).success().stdout;
    assert_eq!([field(&path, "dgid"), field(&path, "hop_flow_raw")], [&far.to_string(), "0xFF"]);
    assert_has(&site.says("node1", &format!("smpquery nodedesc {}", field(&path, "dlid"))), &["router1"]);

    site.crosses("router1", 2 * Site::RPING_BYTES, || site.rping("node1", "node9"));
    site.crosses("router1", 2 * Site::RPING_BYTES, || site.rping("node10", "node3"));
    for program in ["ucmatose", "udaddy"] {
        let line = format!("{program} -C 50 -S 1000");
        let by_gid = [format!("{line} -f gid -b {near} -s {far}"), format!("{line} -f gid -b {far}")];
        for [client, server] in [by_gid, [format!("{line} -s node9"), line]] {
            let ends = site.crosses("router1", 2 * 50 * 1000, || site.connect(ENDS, [&client, &server]));
            assert_has(&ends.client.stdout, &["data transfers complete", "return status 0"]);
        }
    }
    for (program, size) in
        [("ib_send_lat -s 4096", 4096), ("ib_write_bw", 65536), ("ib_read_bw", 65536), ("ib_atomic_lat", 8)]
    {
        let line = format!("{program} -R -F -n 200");
        let ends =
            site.crosses("router1", 200 * size, || site.connect(ENDS, [&format!("{line} node9"), &line]));
        assert_eq!(perftest_rows(&ends.client.stdout)[0][..2], [size as f64, 200.0]);
    }

    let before = site.carried_by("router1");
    site.rping("node1", "node2");
    assert!(site.carried_by("router1")[0] - before[0] < Site::RPING_BYTES, "local traffic stays local");
}

#[test]
fn stock_programs_cross_under_our_managers() {
    let site = Site::up(&[TWO]);
    assert_eq!(site.lid("node1"), site.lid("node9"));
    assert_eq!(site.gid("node9").to_string(), "fec0::2:2:c900:9:1");
    stock_programs_cross(&site);
}

#[test]
fn stock_programs_cross_under_an_opensm_for_each_subnet() {
    let site = Site::under_opensm(&[TWO]);
    stock_programs_cross(&site);
    site.managers.iter().for_each(OpenSm::assert_no_errors);
}

#[test]
fn open_mpi_crosses_over_libfabric() {
    let site = Site::up(&[TWO]);
    let job = || Job::check(&site, Library::OpenMpi, "--mca pml cm --mca mtl ofi -host node1,node9");
    assert_eq!(site.crosses("router1", 8_000_000, job).placement, ENDS);
}

#[test]
fn two_routers_share_the_load() {
    let site = Site::up(&[TWO_ROUTERS]);
    let mut used = BTreeSet::new();
    for (client, server) in
        [("node1", "node9"), ("node2", "node10"), ("node3", "node11"), ("node4", "node12")]
    {
        let path = site.attempt(&format!("path {client} {server} --json")).json();
        assert_eq!(path["hops"][1]["kind"], "router");
        let router = path["hops"][1]["name"].as_str().unwrap();
        site.crosses(router, 2 * Site::RPING_BYTES, || site.rping(client, server));
        used.insert(router.to_owned());
    }
    assert_eq!(used.len(), 2);
}

/// Whichever router a pair prefers, one of these faults hits it, on each side.
fn new_connections_survive(site: &Site) {
    let routers_seen = |host| site.says(host, "saquery NR").matches("Router").count();
    for (fault, near, far, survivor) in [
        ("switch down router1", 1, 1, "router2"),
        ("link down router2", 1, 1, "router1"),
        ("link down router1:2", 2, 1, "router2"),
        ("link down router2:2", 2, 1, "router1"),
    ] {
        site.ask(fault);
        wait_until("the managers have seen it", || ENDS.map(routers_seen) == [near, far]);
        site.crosses(survivor, 2 * Site::RPING_BYTES, || site.rping("node1", "node9"));
        site.ask("restore");
        wait_until("both routers are back", || {
            ENDS.map(routers_seen) == [2, 2] && site.status()["subnet_up"] == true
        });
    }
}

#[test]
fn new_connections_survive_the_loss_of_a_router() {
    new_connections_survive(&Site::up(&[TWO_ROUTERS]));
}

#[test]
fn new_connections_survive_the_loss_of_a_router_under_opensm() {
    new_connections_survive(&Site::under_opensm(&[TWO_ROUTERS]));
}

#[test]
fn a_scans_routers_come_up_and_lead_through_a_third_subnet() {
    let site = Site::up(&[CHAIN]);
    let bytes = 2 * Site::RPING_BYTES;
    site.crosses("east", bytes, || site.crosses("west", bytes, || site.rping("node1", "node3")));
    let hops = site.attempt("path node3 node1 --json").json()["hops"].take();
    let names = Vec::from_iter(hops.as_array().unwrap().iter().map(|hop| hop["name"].as_str().unwrap()));
    assert_eq!(names, ["leaf3", "west", "leaf2", "east", "leaf1"]);
    // The administrator of the middle subnet cannot know which router leads where.
    site.crosses("east", bytes, || site.rping("node2", "node1"));
    site.crosses("west", bytes, || site.rping("node2", "node3"));
}

#[test]
fn one_router_joins_three_subnets_of_two_levels() {
    let site = Site::up(&["subnets:count=3,hosts=8,radix=8"]);
    for (client, server) in [("node1", "node17"), ("node18", "node9")] {
        site.crosses("router1", 2 * Site::RPING_BYTES, || site.rping(client, server));
    }
}

#[test]
fn a_cable_beyond_the_router_loses_packets_and_rc_mends_that() {
    let site = Site::up(&[TWO]);
    let line = "rping -V -C 200 -S 8192";
    let server = site.start_until("node9", &format!("{line} -s"), "rdma_cm listens");
    site.ask("link lose router1:2 0.3%");
    crate::support::pair::wait_for_both(server, site.start("node1", &format!("{line} -c -a node9")));
    let ports = site.attempt("counters --json").json()["ports"].take();
    let errors = ports.as_array().unwrap().iter().filter(|port| port["rcv_errors"] != 0);
    let nodes = BTreeSet::from_iter(errors.map(|port| port["node"].as_str().unwrap()));
    assert!(!nodes.is_empty() && nodes.is_subset(&["leaf2", "router1"].into()), "{nodes:?}");
}
