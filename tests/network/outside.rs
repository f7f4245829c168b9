//! What is no business of the fabric's works as it does off a host. A network namespace stands for
//! the machine, and an address on its loopback interface for the world outside.

use std::process::Command;

use crate::network::puppet::{self, Puppet};
use crate::support::{SOFTIB, Sandbox, run};

pub const WORLD: &str = "198.51.100.1";

/// Runs `words` on a machine that has an `eth0`, and an `ib0` and `ib7` of its own.
pub fn on_a_machine(sandbox: &Sandbox, words: &[&str]) -> Command {
    let script = format!(
        "set -e; ip link set lo up; ip addr add {WORLD}/32 dev lo; ip addr add 2001:db8::1/128 dev lo nodad
         ip route add 224.0.0.0/4 dev lo
         ip link add eth0 type veth peer name ib0; ip link add eth1 type veth peer name ib7; exec \"$@\""
    );
    let mut command = sandbox.command("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", &script, "sh"]).args(words);
    command
}

/// Plays a scene off a host and on one, and compares what it notes.
fn is_the_same_on_a_host(scene: impl Fn(&mut Puppet) -> Vec<String>) {
    let (sandbox, puppet) = (Sandbox::new(), puppet::program());
    let play = |words: &[&str]| scene(&mut Puppet::start(&mut on_a_machine(&sandbox, words)));
    assert_eq!(play(&[SOFTIB, "run", "--", &puppet]), play(&[&puppet]));
}

/// Each family's socket and wildcard address, with a place to talk to.
const WAYS: [[&str; 3]; 5] = [
    ["4", "0.0.0.0", WORLD],
    ["4", "0.0.0.0", "127.0.0.1"],
    ["6", "::", WORLD],
    ["6", "::", "::1"],
    ["6only", "::", "2001:db8::1"],
];

#[test]
fn tcp_clients_reach_the_world_whatever_they_bound() {
    is_the_same_on_a_host(|program| {
        let mut seen = Vec::new();
        for ([kind, wildcard, to], port) in WAYS.into_iter().zip(5000..) {
            program.run(&format!("tcp l {kind}; bind l {to} {port}; listen l"));
            for own_port in [None, Some(0), Some(port + 100)] {
                program.run(&format!("tcp c {kind}; keepalive c; watch c"));
                own_port.inspect(|own| program.run(&format!("bind c {wildcard} {own}")));
                let (_, before) = program.address("local c");
                program.run(&format!("connect c {to} {port}"));
                let (peer, peer_port) = program.address("accept l s");
                assert!(own_port.is_none() || peer_port == before);
                program.run("send s; wait c; receive c");
                seen.extend([peer, program.address("local c").0, program.ask("options c")]);
            }
        }
        seen
    });
}

#[test]
fn udp_clients_reach_the_world_whatever_they_bound() {
    is_the_same_on_a_host(|program| {
        let mut seen = Vec::new();
        for ([kind, wildcard, to], port) in WAYS.into_iter().zip(5000..) {
            program.run(&format!("udp s {kind}; bind s {to} {port}"));
            for (own_port, verb) in
                [(0, "sendto"), (0, "connect"), (port + 100, "sendto"), (port + 200, "connect")]
            {
                program.run(&format!("udp c {kind}; keepalive c; bind c {wildcard} {own_port}; watch c"));
                let (_, own_port) = program.address("local c");
                program.run(&format!("{verb} c {to} {port}"));
                if verb == "connect" {
                    program.run("send c");
                }
                let (peer, peer_port) = program.address("receive s");
                assert_eq!(peer_port, own_port);
                program.run(&format!("sendto s {} {peer_port}; wait c", peer.replace("::ffff:", "")));
                seen.extend([
                    program.ask("receive c"),
                    program.address("local c").0,
                    program.ask("options c"),
                ]);
                // Within the machine, a host's server keeps the host's address.
                seen.extend((own_port != port + 100 || to != "127.0.0.1").then_some(peer));
            }
        }
        seen
    });
}

#[test]
fn multicast_reaches_a_socket_that_joins_before_or_after_it_binds() {
    is_the_same_on_a_host(|program| {
        let orders = ["bind s 0.0.0.0 5353; join s 239.1.2.3", "join s 239.1.2.3; bind s 0.0.0.0 5353"];
        let hear = |calls| {
            program.run(&format!("udp s 4; {calls}; udp c 4; sendto c 239.1.2.3 5353"));
            program.address("receive s").0
        };
        orders.map(hear).into()
    });
}

#[test]
fn a_socket_that_a_host_refused_can_try_the_world() {
    let sandbox = Sandbox::new();
    let mut program = Puppet::start(&mut on_a_machine(&sandbox, &[SOFTIB, "run", "--", &puppet::program()]));
    program.run(&format!("tcp l 4; bind l {WORLD} 80; listen l; tcp c 4"));
    assert_eq!(program.ask("connect c node2 80"), "ECONNREFUSED");
    program.run(&format!("connect c {WORLD} 80"));
    assert_eq!(program.address("accept l s").0, WORLD);
}

#[test]
fn the_machines_interfaces_are_not_listed_and_its_adapters_cannot_be_touched() {
    let script = format!(
        "{SOFTIB} run -- sh -c 'hostname -i; ip -brief link | cut -d \" \" -f 1; ls /sys/class/net
             ip -o link show eth0 | grep -c link/ether; ip -o link show ib0 | grep -c link/infiniband
             ip link show ib7 || ip link set ib0 up || ip link delete ib0 || echo refused'
         ip -o link show ib0 | grep -c 'state DOWN'"
    );
    let output = run(&mut on_a_machine(&Sandbox::new(), &["sh", "-c", &script])).success();
    assert_eq!(output.stdout, "127.77.0.1\nlo\nib0\nib0\nlo\n1\n1\nrefused\n1\n", "{output}");
}

#[test]
fn a_killed_fabrics_addresses_are_free_again() {
    let script = format!(
        "set -e; address() {{ {SOFTIB} run --on node3 -- hostname -i; }}
         {SOFTIB} up >&2; address
         pid=$({SOFTIB} status --json | sed -n 's/.*\"pid\": *\\([0-9]*\\).*/\\1/p'); kill -KILL $pid
         while grep -q softib/addresses /proc/net/unix; do sleep 0.01; done; address"
    );
    let output = run(&mut on_a_machine(&Sandbox::new(), &["sh", "-c", &script])).success();
    assert_eq!(output.stdout, "127.77.16.3\n127.77.0.3\n");
}
