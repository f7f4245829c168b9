//! ping and iperf3 over IPoIB and EoIB, as tshark and the ports' counters see them.

use std::path::Path;

use rustix::process::Signal;

use crate::layers::cluster::Cluster;
use crate::support::account::Account;
use crate::support::{Process, command, compile, program, run, wait_until};

/// How many packets of a capture match a display filter.
#[track_caller]
pub fn matches(file: &Path, filters: &[&str]) -> Vec<u64> {
    let statistics = format!("io,stat,0,{}", filters.join(","));
    let shown = run(command("tshark").args(["-n", "-q", "-z", &statistics, "-r"]).arg(file)).success();
    let row = shown.stdout.lines().find(|line| line.contains("<>")).unwrap_or_else(|| panic!("{shown}"));
    let counts = row.split('|').skip(2).step_by(2).filter_map(|cell| cell.trim().parse().ok());
    Vec::from_iter(counts)
}

/// `decoded` are display filters that some packet must match.
fn carries_ip(account: Account, options: &str, interface: &str, decoded: &[&str]) {
    let cluster = Cluster::partitioned(account, &format!("--netns {options}"));
    let (file, name) = (cluster.file("ip.pcap"), |host: &str| format!("{host}-{interface}"));
    let capture = Process::capture(cluster.0.softib(&["capture", "-o"]).arg(&file));
    for target in [name("node9"), cluster.link_local("node9", interface)] {
        for size in [56, 8000] {
            cluster.carries(3 * size, || cluster.ping("node1", &format!("-s {size} {target}")));
        }
    }
    capture.signal(Signal::INT);
    capture.wait().success();
    let filters =
        [&["_ws.malformed", "icmp.type==0", "icmpv6.type==129", "icmpv6.type==136"], decoded].concat();
    let counts = matches(&file, &filters);
    assert!(counts.len() == filters.len() && counts[0] == 0 && counts[1] >= 6, "{filters:?}: {counts:?}");
    assert!(!counts[1..].contains(&0), "{filters:?}: {counts:?}");

    let iperf3 = cluster.0.reach(&program("iperf3")).display().to_string();
    let client = format!("{iperf3} -J -n 16M -c {}", name("node9"));
    let report =
        cluster.carries(4 << 20, || cluster.meet(5201, &format!("{iperf3} -s -1"), &client)).client.json();
    assert!(report["end"]["sum_received"]["bytes"].as_u64().unwrap() >= 4 << 20, "{report}");

    cluster.softib("link down node9");
    cluster.cannot_ping("node1", &name("node9"));
    assert!(cluster.sh("node9", &format!("ip link show {interface}")).contains("NO-CARRIER"));
    cluster.softib("link up node9");
    cluster.ping("node1", &format!("-s 8000 {}", name("node9")));

    cluster.ping("node2", &name("node9"));
    cluster.ping("node3", &name("node9"));
    cluster.cannot_ping("node2", &name("node3"));
    cluster.ping("node1", "-s 4064 -M do node9-ib0.8005");
    cluster.attempt("node2", "ip link show ib0.8005").code(1);
    // Taking an address in the partition's subnet is of no help to an outsider.
    cluster.sh("node2", "ip addr add 10.128.5.2/24 dev ib0");
    cluster.cannot_ping("node2", "10.128.5.9");
}

macro_rules! for_each_user {
    ($($name:ident($($argument:expr),*);)*) => {
        $(mod $name {
            use super::*;

            #[test]
            fn as_the_current_user() {
                carries_ip(Account::current(), $($argument),*);
            }

            #[test]
            fn as_an_ordinary_user() {
                carries_ip(Account::ordinary(), $($argument),*);
            }
        })*
    };
}

for_each_user! {
    datagram_mode("", "ib0", &["arp.hw.size==20", "icmpv6.opt.length==3", "icmp and infiniband.bth.opcode==100"]);
    connected_mode("--ipoib-mode connected", "ib0", &["infiniband.cm.req", "icmp and infiniband.bth.opcode==4"]);
    eoib("", "eoib0", &["arp.hw.size==6", "icmp and eth and infiniband.bth.opcode==100"]);
}

#[test]
fn the_mode_file_switches_a_running_interface() {
    let cluster = Cluster::up(Account::ordinary(), "--netns");
    let set = |host, mode: &str, mtu| {
        cluster.sh(host, &format!("echo {mode} > /sys/class/net/ib0/mode"));
        wait_until("the MTU follows", || cluster.sh(host, "cat /sys/class/net/ib0/mtu").trim() == mtu);
    };
    set("node1", "connected", "65520");
    // A neighbour in datagram mode takes no long packet, and the host is told so.
    let refused = cluster.attempt("node1", "ping -n -c 1 -W 5 -s 8000 -M do node9");
    assert!(refused.stdout.contains("mtu = 2044"), "{refused}");
    cluster.ping("node1", "-s 8000 node9");
    set("node9", "connected", "65520");
    assert!(cluster.sh("node9", "ip link show ib0").contains("link/infiniband 80:"));
    cluster.sh("node1", "ip route flush cache || :");
    cluster.ping("node9", "-s 60000 -M do node1");
    set("node9", "datagram", "2044");
    cluster.ping("node9", "-s 8000 node1");
    cluster.sh("node9", "echo other > /sys/class/net/ib0/mode");
    wait_until("it is put right", || cluster.sh("node9", "cat /sys/class/net/ib0/mode") == "datagram\n");
    assert!(cluster.softib("log").contains("ib0 keeps its mode"));
    assert!(!cluster.attempt("node9", "echo 0x8005 > /sys/class/net/ib0/create_child").status.success());
}

#[test]
fn a_frame_that_is_too_long_for_eoib_is_explained() {
    let cluster = Cluster::up(Account::current(), "--netns");
    cluster.ping("node1", "node9-eoib0");
    cluster.sh("node1", "ip link set eoib0 mtu 9000");
    cluster.cannot_ping("node1", "-s 3000 node9-eoib0");
    wait_until("it is logged", || cluster.softib("log").contains("set its MTU to 2026 or less"));
}

#[test]
fn a_host_that_starts_disturbs_no_other() {
    let cluster = Cluster::up(Account::current(), "--netns");
    cluster.sh("node9", "true");
    ["node1", "node2"].into_iter().for_each(|host| drop(cluster.sh(host, "sleep 0.1")));
    let frames = "cat /sys/class/net/ib0/statistics/rx_packets /sys/class/net/eoib0/statistics/rx_packets";
    assert_eq!(cluster.sh("node9", frames), "0\n0\n");
}

#[test]
fn a_group_reaches_its_members_alone() {
    let cluster = Cluster::up(Account::current(), "--netns");
    let datagrams = compile("datagrams", &["layers/c/datagrams.c"], &["-static"]);
    let received = || {
        let counter = "/sys/class/infiniband/hca0/ports/1/counters/port_rcv_data";
        4 * cluster.sh("node13", &format!("cat {counter}")).trim().parse::<u64>().unwrap()
    };
    for (group, mgid) in [("239.1.2.3", "ff12:401b:ffff::f01:203"), ("ff15::77", "ff12:601b:ffff::77")] {
        let receivers =
            ["node5", "node9"].map(|host| cluster.spawn(host, &format!("{datagrams} receive {group}")));
        receivers.iter().for_each(|receiver| receiver.wait_for_stdout("ready"));
        wait_until("the group is made", || cluster.sh("node1", "saquery -g").contains(mgid));
        let before = received();
        wait_until("both have had one", || {
            cluster.sh("node1", &format!("{datagrams} send {group}"));
            receivers.iter().all(Process::has_ended)
        });
        receivers
            .into_iter()
            .for_each(|receiver| assert!(receiver.wait().success().stdout.contains("from node1")));
        assert!(received() - before < 1000, "a host outside the group got its datagram");
    }
}

#[test]
fn a_static_program_reaches_another_host_by_name() {
    let cluster = Cluster::up(Account::ordinary(), "--netns");
    let datagrams = cluster.0.reach(&compile("datagrams", &["layers/c/datagrams.c"], &["-static"]));
    let on = |host, verb| cluster.0.softib(&["exec", host, "--", datagrams.to_str().unwrap(), verb, "node9"]);
    let receiver = Process::spawn(&mut on("node9", "receive"));
    receiver.wait_for_stdout("ready");
    cluster.carries(1000, || {
        run(&mut on("node1", "send")).success();
        assert!(receiver.wait().success().stdout.contains("from node1"));
    });
}

#[test]
fn vlans_are_apart_and_stations_are_learned() {
    let cluster = Cluster::up(Account::ordinary(), "--netns --vlan 7,8");
    let file = cluster.file("vlan.pcap");
    let capture = Process::capture(
        cluster.0.softib(&["capture", "--host", "node13", "--host", "node9", "-o"]).arg(&file),
    );
    let on_7 = cluster.ping("node1", "-s 1472 -M do node9-eoib0.7");
    // A station behind a bridge has an address that no host was given.
    let bridge = "ip link add br0 address 02:00:00:00:00:77 up type bridge; ip link set eoib0.8 master br0
                  ip addr add 192.0.2.9/24 dev br0";
    cluster.sh("node9", bridge);
    // Linux would otherwise answer for an address on any of its interfaces.
    for host in ["node2", "node9"] {
        cluster.sh(host, "echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore");
    }
    cluster.sh("node1", "ip addr add 192.0.2.1/24 dev eoib0.7");
    cluster.sh("node2", "ip addr add 192.0.2.2/24 dev eoib0.8");
    let on_8 = cluster.ping("node2", "192.0.2.9");
    cluster.cannot_ping("node1", "192.0.2.9");
    cluster.cannot_ping("node1", "192.0.2.2");
    capture.signal(Signal::INT);
    capture.wait().success();
    let filters =
        ["icmp and vlan.id==7", "icmp and vlan.id==8", "icmp and infiniband.grh", "arp and infiniband.grh"];
    let counts = matches(&file, &filters);
    assert!(counts[..3] == [2 * on_7, 2 * on_8, 0] && counts[3] > 0, "{filters:?}: {counts:?}");
}
