//! `softib gateway` itself: what it refuses, where it sends, and how it ends.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use rustix::process::Signal;

use super::ethernet::start_gateway;
use crate::layers::cluster::Cluster;
use crate::support::account::Account;
use crate::support::{Fabric, run};

fn options(cluster: &Cluster) -> String {
    format!("--socket {} --peer {}", cluster.file("own").display(), cluster.file("peer").display())
}

#[test]
fn what_cannot_work_is_refused_with_the_reason_and_no_file_is_lost() {
    let plain = Fabric::up(&[]).attempt("gateway --socket own --peer peer").code(2);
    assert!(plain.stderr.contains("started with --netns"), "{plain}");

    let cluster = Cluster::up(Account::current(), "--netns");
    let (own, notes) = (options(&cluster), cluster.file("notes"));
    fs::write(&notes, "mine").unwrap();
    let _gateway = start_gateway(&cluster, &own);
    let other = format!("--socket {} --peer peer", cluster.file("other").display());
    for (options, reason) in [
        ("", "--socket <PATH>|--interface <NAME>"),
        ("--socket own", "--peer <PATH>"),
        ("--socket same --peer same", "the same path"),
        ("--interface none0", "cannot find the interface none0"),
        ("--interface lo", "lo is no Ethernet interface"),
        (&format!("--socket {} --peer peer", notes.display()), "cannot bind"),
        (&own, "cannot bind"),
        (&other, "has a gateway already, on node16"),
        (&format!("{other} --host node99"), "no host named"),
    ] {
        let output = run(cluster.0.softib(&["gateway"]).args(options.split_whitespace())).code(2);
        assert!(output.stderr.contains(reason), "{output}");
    }
    assert!(
        fs::read(notes).unwrap() == b"mine"
            && cluster.file("own").exists()
            && !cluster.file("other").exists()
    );
}

#[test]
fn an_ordinary_users_gateway_sends_only_what_is_for_a_spare_address() {
    let cluster = Cluster::up(Account::ordinary(), "--netns");
    let peer = UnixDatagram::bind(cluster.file("peer")).unwrap();
    run(crate::support::command("chmod").arg("666").arg(cluster.file("peer"))).success();
    peer.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    let gateway = start_gateway(&cluster, &format!("{} --host node3", options(&cluster)));
    assert!(gateway.stderr().contains("on node3. Its peers take addresses from 10.77.0.17 to 10.77.0.254"));
    cluster.ping("node1", "node3");
    cluster.ping("node3", "node9-eoib0");
    cluster.attempt("node1", "ping -c 1 -W 0.1 -b 10.77.0.255");
    let mut frame = [0; 100];
    assert!(peer.recv(&mut frame).is_err(), "{frame:x?}");

    cluster.cannot_ping("node1", "10.77.0.200");
    assert_eq!(peer.recv(&mut frame).unwrap(), 42);
    assert_eq!((&frame[12..14], &frame[38..42]), (&[8, 6][..], &[10, 77, 0, 200][..]));
    gateway.signal(Signal::TERM);
    gateway.wait().success();
    assert!(!cluster.file("own").exists() && !cluster.sh("node3", "ip route").contains("gateway0"));
}

#[test]
fn it_ends_with_its_host_or_its_fabric_and_follows_one_that_was_killed() {
    let cluster = Cluster::up(Account::current(), "--netns");
    let start = || start_gateway(&cluster, &options(&cluster));
    let killed = start();
    killed.signal(Signal::KILL);
    killed.wait();
    let gateway = start();
    cluster.softib("host down node16");
    assert!(gateway.wait().code(2).stderr.contains("its host has lost power"));
    cluster.softib("host up node16");
    let gateway = start();
    cluster.softib("down");
    gateway.wait().success();
}
