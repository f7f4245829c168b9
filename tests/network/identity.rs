//! What stock programs and libc say of a host's name and interfaces.

use std::collections::HashSet;
use std::fs;
use std::net::Ipv6Addr;

use serde_json::Value;

use crate::network::two_rails;
use crate::support::pair::{free_port, wait_for_both};
use crate::support::{Fabric, Process, compile, run, wait_until};

fn interface(fabric: &Fabric, host: &str, name: &str) -> Value {
    fabric.run(host, &["ip", "-j", "addr", "show", name]).success().json()[0].take()
}

/// An interface's IPv4 and link-local addresses.
fn addresses(fabric: &Fabric, host: &str, name: &str) -> [String; 2] {
    let interface = interface(fabric, host, name);
    [0, 1].map(|nth| interface["addr_info"][nth]["local"].as_str().unwrap().to_owned())
}

#[test]
fn each_host_has_its_own_name_and_ids() {
    const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
    let fabric = two_rails();
    let names = "hostname; hostname -f; uname -n; cat /proc/sys/kernel/hostname /etc/hostname";
    assert_eq!(fabric.says("NODE3", names), ["node3"; 5].join(" "));

    let ids = |host| fabric.says(host, &format!("cat {BOOT_ID}; hostid"));
    assert_eq!(ids("node1"), ids("node1"));
    let all = [ids("node1"), ids("node2"), fs::read_to_string(BOOT_ID).unwrap()].join(" ");
    assert_eq!(all.split_whitespace().collect::<HashSet<_>>().len(), 5, "{all}");
    assert_eq!(all.split(' ').next().unwrap().split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
}

#[test]
fn names_and_addresses_agree_everywhere() {
    let fabric = two_rails();
    let ([first, _], [second, link_local]) =
        (addresses(&fabric, "node2", "ib0"), addresses(&fabric, "node2", "ib1"));
    assert!(first.starts_with("127.") && first.ends_with(".2"), "{first}");
    assert_eq!(fabric.says("node2", "hostname -i; hostname -I"), format!("{first} {first} {second}"));
    assert_eq!(
        fabric.says("node1", &format!("getent hosts Node2 {second}")),
        format!("{first} node2 node2-ib0 {second} node2-ib1")
    );
    let python =
        "import socket as s; print(s.getfqdn(), s.gethostbyname('node2'), *dict(s.if_nameindex()).values())";
    assert_eq!(
        fabric.run("node1", &["python3", "-c", python]).success().stdout,
        format!("node1 {first} lo ib0 ib1\n")
    );
    let own = fabric.says("node1", "hostname -i");
    let route = fabric.says("node1", &format!("ip route get {second}"));
    assert!(route.starts_with(&format!("{second} dev ib0 src {own}")), "{route}");

    let lookups = compile("lookups", &["network/c/lookups.c"], &[]);
    fabric.run("node2", &[&lookups, &second, &link_local]).success();
}

#[test]
fn an_interface_is_made_from_its_port() {
    let fabric = two_rails();
    let gid: Ipv6Addr =
        fabric.says("node2", "cat /sys/class/infiniband/hca1/ports/1/gids/0").parse().unwrap();
    let [_, link_local] = addresses(&fabric, "node2", "ib1");
    assert_eq!(link_local.parse(), Ok(Ipv6Addr::from(gid.to_bits() | 2 << 56)));

    let shown = interface(&fabric, "node2", "ib1");
    let address = shown["address"].as_str().unwrap();
    assert!(address.replace(':', "").ends_with(&format!("{:032x}", gid.to_bits())) && address.len() == 59);
    let files = "ls /sys/class/net /sys/class/infiniband/hca1/device/net | grep -v /; cd /sys/class/net/ib1
                 cat address ifindex type /sys/class/net/lo/type
                 grep -ch ib1 /proc/net/dev /proc/net/route /proc/net/if_inet6";
    assert_eq!(
        fabric.says("node2", files),
        format!("ib1 ib0 ib1 lo {address} {} 32 772 1 1 1", shown["ifindex"])
    );
}

#[test]
fn a_hosts_name_leads_to_a_port_that_has_a_cable() {
    // Only the second of elm's two ports has one.
    let fabric = Fabric::up(&[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/management/cluster.txt")]);
    let ([dead, _], [live, _]) = (addresses(&fabric, "elm", "ib0"), addresses(&fabric, "elm", "ib1"));
    let script =
        "hostname -I; getent hosts elm elm-ib0; cd /sys/class/net; cat ib0/carrier ib1/carrier ib1/dev_port";
    assert_eq!(fabric.says("elm", script), format!("{live} {live} elm elm-ib1 {dead} elm-ib0 0 1 1"));
}

#[test]
fn the_carrier_follows_the_port() {
    let fabric = Fabric::up(&["--sm", "none"]);
    let state = || {
        let shown = interface(&fabric, "node2", "ib0");
        format!(
            "{} {}",
            shown["flags"],
            fabric.says("node2", "cat /sys/class/net/ib0/carrier /sys/class/net/ib0/operstate")
        )
    };
    assert_eq!(state(), r#"["NO-CARRIER","BROADCAST","MULTICAST","UP"] 0 down"#);
    run(&mut fabric.on("node1", &["softib", "sm", "--once"])).success();
    wait_until("the interface is up", || state() == r#"["BROADCAST","MULTICAST","UP","LOWER_UP"] 1 up"#);
}

/// rsockets' library comes first, and carries TCP over the fabric between our names and addresses.
#[test]
fn rsockets_library_works_in_front_of_ours() {
    let (fabric, port) = (two_rails(), free_port().to_string());
    let library = format!("/usr/lib/{}-linux-gnu/rsocket/librspreload.so", std::env::consts::ARCH);
    let start = |host, words: &[&str]| Process::spawn(fabric.on(host, words).env("LD_PRELOAD", &library));
    let words =
        ["rstream", "-T", "sockets", "-T", "verify", "-S", "4096", "-C", "10", "-I", "1", "-p", &port];
    let server = start("node2", &words);
    server.wait_while_alive("the server listens", || fabric.log().contains("rdma_cm listens"));
    wait_for_both(server, start("node1", &[&words[..], &["-s", "node2"]].concat()));
    assert!(fabric.port("node1 hca0", 1).xmit_bytes > 10 * 4096);
}
