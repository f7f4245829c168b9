//! What a router does to a packet, and what the log says of those that cannot cross.

use rustix::process::Signal;
use tempfile::TempDir;

use super::site::{CHAIN, Site, TWO};
use crate::support::opensm::OpenSm;
use crate::support::pair::Server;
use crate::support::printed::{assert_has, between};
use crate::support::{Process, Sandbox, command, compile, run, wait_until};

#[track_caller]
fn wait_for_log(site: &Site, phrase: &str) {
    wait_until(&format!("the log has {phrase:?}"), || site.log().contains(phrase));
}

#[test]
fn each_router_rewrites_the_lrh_and_lowers_the_hop_limit() {
    let (site, program) = (Site::up(&[CHAIN]), compile("datagram", &["routers/datagram.c"], &["-libverbs"]));
    let (program, gid) = (&program[..], site.gid("node3").to_string());
    let receiver = site.spawn("node3", &[program]);
    receiver.wait_for_stdout("\n");
    let (qpn, router) =
        (between(&receiver.stdout(), "QP ", "\n").to_owned(), site.next_lid("node1", "node3"));
    let send =
        |rest: &[&str]| site.run("node1", &[&[program, &qpn, &router.to_string()], rest].concat()).success();

    for (address, why) in [
        (&[][..], "leads to east port 1, and a router forwards only packets with a GRH"),
        (&[&gid[..], "1"], "east forwards no packet that comes with a hop limit of 1"),
        (&[&gid[..], "2"], "west forwards no packet that comes with a hop limit of 1"),
        (&["fec0::9:0:0:0:1", "9"], "east has no route to GID fec0:0:0:9::1"),
    ] {
        send(address);
        wait_for_log(&site, why);
    }
    assert!(
        !receiver.has_ended() && site.port("west", 1).xmit_discards + site.port("east", 1).xmit_discards > 0
    );

    send(&[&gid, "3"]);
    let last = site.next_lid("node3", "node1");
    let expected = format!("hello from {} by LID {last} with hop limit 1\n", site.gid("node1"));
    assert_has(&receiver.wait().success().stdout, &[&expected]);
}

#[test]
fn a_capture_has_each_packet_once_in_each_subnet() {
    let (site, folder) = (Site::up(&[TWO]), TempDir::new().unwrap());
    let file = folder.path().join("it.pcap");
    let [client, router, server] = [site.lid("node2"), site.next_lid("node2", "node11"), site.lid("node11")];
    let capture = Process::capture(site.softib(&["capture", "-o"]).arg(&file));
    site.rping("node2", "node11");
    capture.signal(Signal::INT);
    capture.wait().success();

    let first_two = |filter: &str| {
        let mut tshark = command("tshark");
        tshark.args(["-n", "-T", "fields", "-Y", filter, "-r"]).arg(&file);
        let fields = ["lrh.slid", "lrh.dlid", "grh.hoplmt"].map(|field| format!("-einfiniband.{field}"));
        Vec::from_iter(run(tshark.args(fields)).success().stdout.lines().take(2).map(str::to_owned))
    };
    let legs = |from, to| [format!("{from}\t{router}\t255"), format!("{router}\t{to}\t254")];
    assert_eq!(first_two("infiniband.cm.req.prim_locallid == 0xffff"), legs(client, server));
    assert_eq!(first_two("infiniband.cm.rep"), legs(server, client));
    // The client's first send, and its acknowledgement.
    assert_eq!(first_two("infiniband.bth.opcode == 4"), legs(client, server));
    assert_eq!(first_two("infiniband.bth.opcode == 17"), legs(server, client));
    assert!(first_two("_ws.malformed").is_empty());
}

#[test]
fn a_program_that_swaps_lids_is_told_how_to_cross() {
    let site = Site::up(&[TWO]);
    let router = site.next_lid("node1", "node10").to_string();
    for (gid, why) in [(&[][..], "but QP "), (&["-g", "0"], "whose GID is ")] {
        let line = [&["ibv_rc_pingpong"], gid].concat();
        let server = Server::start(&mut site.on("node10", &line));
        assert!(!server.connect(&mut site.on("node1", &line)).wait().status.success());
        let log = site.log();
        let advice = format!("different subnets, so the address needs a router's LID ({router}), is_global");
        assert!(log.lines().any(|line| line.contains(why) && line.contains(&advice)), "{log}");
    }

    let line = ["ib_write_bw", "-F", "-n", "100", "-x", "0", "--dlid", &router];
    site.crosses("router1", 100 * 65536, || {
        Server::start(&mut site.hastened("node10", &line)).serve(&mut site.hastened("node1", &line))
    });
}

#[test]
fn the_log_says_why_there_is_no_path() {
    let fails_with = |site: &Site, why| {
        assert!(!site.run("node1", &["rping", "-c", "-C", "1", "-a", "node9"]).status.success());
        wait_for_log(site, why);
    };
    let site = Site::up(&[TWO]);
    site.ask("link down router1:2");
    let client = site.spawn("node1", &["rping", "-c", "-C", "1", "-a", "node9"]);
    wait_for_log(&site, "no routers with Active ports lead to its subnet");
    drop(client);
    site.ask("switch down router1");
    wait_until("the manager has seen it", || !site.says("node1", "saquery NR").contains("Router"));
    fails_with(&site, "no router has an Active port in the subnet of node1");
    assert_has(&site.attempt("path node1 node9").stdout, &["does not reach", "no router has an Active port"]);

    let site = Site::up(&[TWO, "--sm", "none"]);
    let start = |host, arguments: &[&str]| {
        let manager = OpenSm::start(&site, host, "", arguments);
        manager.wait_for("SUBNET UP");
        manager
    };
    let (_near, far) = (start("node8", &["--subnet_prefix", "0xfec0000000000001"]), start("node16", &[]));
    fails_with(&site, "has the link-local prefix, which no router forwards");
    drop(far);
    let _far = start("node16", &["--subnet_prefix", "0xfec0000000000002"]);
    fails_with(&site, "OpenSM needs --prefix_routes_file");
}

#[test]
fn multicast_stays_in_its_subnet() {
    let site = Site::up(&[TWO]);
    let line = |host| format!("mckey -m 239.1.1.1 -b {host} -C 20 -S 1000");
    let [near, far] = ["node2", "node10"].map(|host| site.start_until(host, &line(host), "joined"));
    site.start("node1", &format!("{} -s", line("node1"))).wait().success();
    assert_has(&near.wait().success().stdout, &["data transfers complete"]);
    assert!(site.port("node2 hca0", 1).rcv_bytes > 20 * 1000 && site.port("node10 hca0", 1).rcv_bytes < 2000);
    assert!(!far.has_ended() && site.carried_by("router1") == [0, 0], "{far}");
}

#[test]
fn roce_is_refused() {
    let output = run(&mut Sandbox::new().softib(&["up", TWO, "--link-layer", "ethernet"]));
    assert!(
        !output.status.success() && output.stderr.contains("routers forward only InfiniBand"),
        "{output}"
    );
}
