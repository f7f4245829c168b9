//! UDP between hosts.

use crate::network::puppet::Puppet;
use crate::network::tcp::CONNECTIONS;
use crate::network::two_rails;
use crate::support::pair::free_port;

/// Has a server answer each client at the address that it sees, and checks what both are told.
fn exchange(is_connected: bool) {
    let fabric = two_rails();
    let (mut client, mut server) = (Puppet::on(&fabric, "node1"), Puppet::on(&fabric, "node2"));
    for row @ [kind, bound, client_kind, to, _, peer, _] in CONNECTIONS {
        println!("{row:?}");
        let (port, target) = (free_port(), to.replace("::ffff:", ""));
        server.run(&format!("udp s {kind}; bind s {bound} {port}"));
        client.run(&format!("udp c {client_kind}"));
        match is_connected {
            true => client.run(&format!("connect c {target} {port}; send c")),
            false => client.run(&format!("sendto c {target} {port}")),
        }
        let (_, client_port) = client.address("local c");
        let (seen, seen_port) = server.address("receive s");
        // A wildcard socket cannot tell by which interface a datagram came.
        let without_scope = |address: &str| address.split('%').next().unwrap().to_owned();
        assert_eq!((without_scope(&seen), seen_port), (without_scope(peer), client_port));
        server.run(&format!("sendto s {} {client_port}", seen.replace("::ffff:node", "node")));
        let (from, from_port) = client.address("receive c");
        // As on Linux, a wildcard socket answers from whichever address leads to the client.
        let is_other_rail = !is_connected && !bound.contains("node") && to.contains("-ib1");
        assert!(from_port == port && (from == to || is_other_rail && from.contains("node2")), "{from}");
        assert_eq!(server.address("local s"), (bound.into(), port));
    }
}

#[test]
fn a_datagram_is_answered_at_the_address_that_it_came_from() {
    exchange(false);
}

#[test]
fn a_connected_socket_hears_its_answer() {
    exchange(true);
}

#[test]
fn two_hosts_receive_on_one_port() {
    let (fabric, port) = (two_rails(), free_port());
    let [mut second, mut third] = ["node2", "node3"].map(|host| Puppet::on(&fabric, host));
    for host in [&mut second, &mut third] {
        host.run(&format!("udp s 4; bind s 0.0.0.0 {port}"));
    }
    second.run(&format!("sendto s node3 {port}"));
    third.run(&format!("sendto s node2-ib1 {port}"));
    assert_eq!(second.address("receive s"), ("node3".into(), port));
    assert_eq!(third.address("receive s"), ("node2".into(), port));
}
