//! TCP between hosts.

use crate::network::puppet::Puppet;
use crate::network::two_rails;
use crate::support::Fabric;
use crate::support::pair::free_port;

/// The server's socket and address; the client's socket and destination; then the two ends as the
/// server is to see them, its own first; and the client's own address.
pub const CONNECTIONS: [[&str; 7]; 15] = [
    ["4", "0.0.0.0", "4", "node2", "node2", "node1", "node1"],
    ["4", "0.0.0.0", "4", "node2-ib1", "node2-ib1", "node1", "node1"],
    ["4", "0.0.0.0", "4", "127.0.0.1", "127.0.0.1", "127.0.0.1", "127.0.0.1"],
    ["4", "0.0.0.0", "6", "::ffff:node2", "node2", "node1", "::ffff:node1"],
    ["4", "node2", "4", "node2", "node2", "node1", "node1"],
    ["4", "node2-ib1", "4", "node2-ib1", "node2-ib1", "node1", "node1"],
    ["4", "127.0.0.1", "4", "127.0.0.1", "127.0.0.1", "127.0.0.1", "127.0.0.1"],
    ["6", "::", "4", "node2", "::ffff:node2", "::ffff:node1", "node1"],
    ["6", "::", "4", "127.0.0.1", "::ffff:127.0.0.1", "::ffff:127.0.0.1", "127.0.0.1"],
    ["6", "::", "6", "::1", "::1", "::1", "::1"],
    ["6", "::", "6", "[node2%ib0]", "[node2%ib0]", "[node1%ib0]", "[node1%ib0]"],
    ["6only", "::", "6only", "[node2%ib0]", "[node2%ib0]", "[node1%ib0]", "[node1%ib0]"],
    ["6only", "::", "6", "::1", "::1", "::1", "::1"],
    ["6only", "::", "6", "[node2-ib1%ib1]", "[node2-ib1%ib1]", "[node1-ib1%ib1]", "[node1-ib1%ib1]"],
    ["6", "[node2-ib1%ib1]", "6", "[node2-ib1%ib0]", "[node2-ib1%ib1]", "[node1%ib1]", "[node1%ib0]"],
];

fn serve(fabric: &Fabric, host: &str, port: u16) -> Puppet {
    let mut server = Puppet::on(fabric, host);
    server.run(&format!("tcp l 4; bind l 0.0.0.0 {port}; listen l"));
    server
}

/// Fails unless the client's connection to an address arrives at that server.
#[track_caller]
fn reaches(client: &mut Puppet, address: &str, port: u16, server: &mut Puppet) {
    client.run(&format!("tcp c 4; connect c {address} {port}; send c"));
    assert_eq!(server.address("accept l s"), client.address("local c"));
    server.run("receive s");
    client.run("close c");
}

#[test]
fn both_ends_see_the_addresses_that_real_hosts_would() {
    let fabric = two_rails();
    let (mut client, mut server) = (Puppet::on(&fabric, "node1"), Puppet::on(&fabric, "node2"));
    for row @ [kind, bound, client_kind, to, own, peer, clients_own] in CONNECTIONS {
        println!("{row:?}");
        let port = free_port();
        server.run(&format!("tcp l {kind}; bind l {bound} {port}; listen l"));
        assert_eq!(server.address("local l"), (bound.into(), port));
        client.run(&format!("tcp c {client_kind}; connect c {} {port}; send c", to.replace("::ffff:", "")));
        let (address, client_port) = client.address("local c");
        assert_eq!((&*address, client.address("peer c")), (clients_own, (to.into(), port)));
        assert_eq!(server.address("accept l s"), (peer.into(), client_port));
        assert_eq!(server.address("peer s"), (peer.into(), client_port));
        assert_eq!(server.address("local s"), (own.into(), port));
        server.run("receive s; send s");
        client.run("receive c");
    }
}

#[test]
fn a_server_answers_only_where_it_is_bound() {
    let fabric = two_rails();
    let (mut client, mut server) = (Puppet::on(&fabric, "node1"), Puppet::on(&fabric, "node2"));
    for [kind, bound, client_kind, to] in [
        ["4", "0.0.0.0", "4", "node3"],
        ["4", "0.0.0.0", "6", "::1"],
        ["4", "0.0.0.0", "6", "[node2%ib0]"],
        ["4", "node2", "4", "127.0.0.1"],
        ["4", "node2", "4", "node2-ib1"],
        ["4", "127.0.0.1", "4", "node2"],
        ["6only", "::", "4", "node2"],
        ["6only", "::", "4", "127.0.0.1"],
    ] {
        let port = free_port();
        // What an earlier wildcard socket left must count for nothing.
        server.run(&format!("tcp l 6; bind l :: {port}; tcp l {kind}; bind l {bound} {port}; listen l"));
        client.run(&format!("tcp c {client_kind}"));
        assert_eq!(client.ask(&format!("connect c {to} {port}")), "ECONNREFUSED", "{to} with {bound}");
    }
}

#[test]
fn binds_and_connects_fail_as_on_a_cluster() {
    let (fabric, port) = (two_rails(), free_port());
    let mut host = serve(&fabric, "node2", port);
    let subnet = fabric.run("node2", &["hostname", "-i"]).success().stdout;
    let nobody = format!("{}.200", subnet.rsplit_once('.').unwrap().0);
    for (kind, call, error) in [
        ("4", "bind s node1 0".to_owned(), "EADDRNOTAVAIL"),
        ("4", format!("bind s {nobody} 0"), "EADDRNOTAVAIL"),
        ("6", "bind s [node1%ib0] 0".to_owned(), "EADDRNOTAVAIL"),
        ("6", "bind s [node2%ib1] 0".to_owned(), "EADDRNOTAVAIL"),
        ("6", "bind s [node2] 0".to_owned(), "EINVAL"),
        ("6", "connect s [node1] 1".to_owned(), "EINVAL"),
        ("4", format!("connect s {nobody} 1"), "EHOSTUNREACH"),
        ("4", format!("bind s 0.0.0.0 {port}"), "EADDRINUSE"),
        ("6", format!("bind s :: {port}"), "EADDRINUSE"),
        ("4", format!("bind s node2-ib1 {port}"), "EADDRINUSE"),
        ("4", format!("bind s 127.0.0.1 {port}"), "EADDRINUSE"),
        ("6only", format!("bind s :: {port}"), "ok"),
        ("4", "device s ib1".to_owned(), "ok"),
        ("4", "device s ib2".to_owned(), "ENODEV"),
    ] {
        host.run(&format!("tcp s {kind}"));
        assert_eq!(host.ask(&call), error, "{call}");
    }
    assert!(fabric.log().contains(&format!("bind to {nobody} failed with EADDRNOTAVAIL")));
    host.run("tcp s 6only; bind s :: 0");
    assert_eq!(host.ask("options s"), "keepalive 0 reuse 0 only 1");
}

#[test]
fn two_hosts_listen_on_one_port_and_localhost_prefers_the_callers_own() {
    let (fabric, port) = (two_rails(), free_port());
    let [mut second, mut third] = ["node2", "node3"].map(|host| serve(&fabric, host, port));
    let mut client = Puppet::on(&fabric, "node1");
    reaches(&mut client, "node2", port, &mut second);
    reaches(&mut client, "node3-ib1", port, &mut third);
    reaches(&mut Puppet::on(&fabric, "node3"), "localhost", port, &mut third);

    client.run("tcp c 4");
    assert_eq!(client.ask(&format!("connect c 127.0.0.1 {port}")), "ECONNREFUSED");
    assert!(fabric.log().contains("2 hosts listen on that port, among them node2 and node3"));

    // A socket outlives the process that bound it, and a killed server stops counting at once.
    third.run("respawn");
    drop(second);
    assert_eq!(third.address("local l"), ("0.0.0.0".into(), port));
    client.run(&format!("connect c 127.0.0.1 {port}"));
    assert_eq!(third.address("accept l s"), client.address("local c"));
}

#[test]
fn a_port_that_the_kernel_chooses_is_the_hosts_own() {
    let fabric = two_rails();
    let (mut client, mut server) = (Puppet::on(&fabric, "node1"), Puppet::on(&fabric, "node2"));
    for calls in ["tcp l 4; listen l", "tcp l 4; bind l 0.0.0.0 0; listen l"] {
        server.run(calls);
        let (address, port) = server.address("local l");
        assert_eq!(address, "0.0.0.0");
        reaches(&mut client, "node2-ib1", port, &mut server);
        client.run("tcp c 4");
        assert_eq!(client.ask(&format!("connect c node3 {port}")), "ECONNREFUSED");
    }
}

#[test]
fn a_client_that_binds_first_keeps_its_address_and_port() {
    let (fabric, port) = (two_rails(), free_port());
    let (mut client, mut server) = (Puppet::on(&fabric, "node1"), serve(&fabric, "node2", port));
    for (bound, own_port, to, seen) in [
        ("0.0.0.0", 0, "127.0.0.1", "127.0.0.1"),
        ("0.0.0.0", free_port(), "node2-ib1", "node1"),
        ("node1-ib1", 0, "node2", "node1-ib1"),
        ("node1-ib1", free_port(), "node2-ib1", "node1-ib1"),
    ] {
        client.run(&format!("tcp c 4; bind c {bound} {own_port}"));
        let (_, own_port) = client.address("local c");
        client.run(&format!("connect c {to} {port}"));
        assert_eq!(server.address("accept l s"), (seen.into(), own_port));
        assert_eq!(client.address("peer c"), (to.into(), port));
    }
}

#[test]
fn fabrics_side_by_side_use_one_port_without_meeting() {
    let (fabrics, port) = ([two_rails(), two_rails()], free_port());
    let mut servers = fabrics.each_ref().map(|fabric| serve(fabric, "node2", port));
    for (fabric, server) in fabrics.iter().zip(&mut servers) {
        reaches(&mut Puppet::on(fabric, "node1"), "node2", port, server);
        reaches(&mut Puppet::on(fabric, "node1"), "127.0.0.1", port, server);
    }
}

#[test]
fn fabrics_side_by_side_each_have_a_port_of_the_loopback_address() {
    let fabrics = [two_rails(), two_rails()];
    for (kind, localhost) in [("4", "127.0.0.1"), ("6", "::1"), ("6only", "::1")] {
        let port = free_port();
        let mut servers = fabrics.each_ref().map(|fabric| Puppet::on(fabric, "node2"));
        for (fabric, server) in fabrics.iter().zip(&mut servers) {
            let mut client = Puppet::on(fabric, "node1");
            client.run(&format!("tcp c {kind}"));
            assert_eq!(client.ask(&format!("connect c {localhost} {port}")), "ECONNREFUSED");
            server.run(&format!("tcp l {kind}; bind l {localhost} {port}; listen l; tcp s {kind}"));
            assert_eq!(server.ask(&format!("bind s {localhost} {port}")), "EADDRINUSE");
            client.run(&format!("tcp c {kind}; connect c {localhost} {port}"));
            assert_eq!(server.address("accept l s"), client.address("local c"));
            for end in [server.address("local l"), server.address("local s"), client.address("peer c")] {
                assert_eq!(end, (localhost.into(), port));
            }
        }
        // The first is the machine's.
        let outsider = std::net::TcpStream::connect((localhost, port)).unwrap();
        assert_eq!(servers[0].address("accept l s").1, outsider.local_addr().unwrap().port());
    }
}
