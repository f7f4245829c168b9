//! Captures, as Wireshark's tshark reads them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::faults::helpers::{case, checked_traffic};
use crate::support::pair::Server;
use crate::support::{Fabric, Process, Sandbox, command, run};

const FIELDS: [&str; 19] = [
    "_ws.malformed",
    "_ws.col.Info",
    "frame.len",
    "infiniband.lrh.slid",
    "infiniband.lrh.dlid",
    "infiniband.lrh.pktlen",
    "infiniband.bth.opcode",
    "infiniband.bth.psn",
    "infiniband.bth.padcnt",
    "infiniband.aeth.syndrome",
    "infiniband.reth.dmalen",
    "infiniband.immdt",
    "infiniband.atomiceth.swapdt",
    "infiniband.atomiceth.cmpdt",
    "infiniband.atomicacketh.origremdt",
    "ip.checksum.status",
    "udp.dstport",
    "data.data",
    "frame.time_delta",
];

struct Packet(Vec<String>);

impl Packet {
    fn text(&self, ending: &str) -> &str {
        &self.0[FIELDS.iter().position(|field| field.ends_with(ending)).unwrap()]
    }

    fn number(&self, ending: &str) -> Option<u64> {
        self.text(ending).parse().ok()
    }
}

/// Fails the test if any packet is malformed.
fn decode(file: &Path, options: &[&str]) -> Vec<Packet> {
    let mut tshark = command("tshark");
    tshark
        .args(["-n", "-o", "ip.check_checksum:TRUE", "-T", "fields", "-E", "occurrence=f", "-r"])
        .arg(file)
        .args(options);
    let output = run(tshark.args(FIELDS.iter().flat_map(|field| ["-e", field]))).success();
    let packets = Vec::from_iter(
        output.stdout.lines().map(|line| Packet(line.split('\t').map(str::to_owned).collect())),
    );
    for packet in &packets {
        assert!(packet.text("malformed").is_empty() && packet.number("opcode").is_some(), "{:?}", packet.0);
        if let Some(words) = packet.number("pktlen") {
            assert_eq!(packet.number("frame.len"), Some(4 * words + 2), "{:?}", packet.0);
        }
    }
    packets
}

fn start(fabric: &Fabric, file: &Path, options: &[&str]) -> Process {
    Process::capture(fabric.softib(&["capture", "-o"]).arg(file).args(options))
}

fn capture(fabric: &Fabric, options: &[&str], tshark: &[&str], work: impl FnOnce()) -> Vec<Packet> {
    let folder = TempDir::new().unwrap();
    let capture = start(fabric, &folder.path().join("it.pcap"), options);
    work();
    capture.signal(Signal::INT);
    let (output, packets) = (capture.wait().success(), decode(&folder.path().join("it.pcap"), tshark));
    assert!(output.stderr.ends_with("and lost 0\n") && !packets.is_empty(), "{output}");
    packets
}

#[test]
fn bring_up_and_a_connection_are_decoded() {
    let folder = TempDir::new().unwrap();
    let script = "softib exec node9 -- rping -s -C 2 & until softib log | grep -q listens; do sleep 0.05; done; \
                  rping -c -a node9 -C 2 && wait";
    let (sandbox, file) = (Sandbox::new(), folder.path().join("all.pcap"));
    run(sandbox.softib(&["run", "--capture"]).arg(&file).args(["--", "sh", "-c", script])).success();
    let mut story = decode(&file, &[]).into_iter();
    for step in [
        "SubnGet(NodeInfo)",
        "SubnGetResp(PortInfo)",
        "SubnSet(LinearForwardingTable)",
        "SubnSet(PortInfo)",
        "SubnAdmGetResp(PathRecord)",
        "CM: ConnectRequest",
        "CM: ConnectReply",
        "CM: ReadyToUse",
        "RC Send Only",
        "RC RDMA Read Request",
        "CM: DisconnectRequest",
    ] {
        assert!(story.any(|packet| packet.text("Info").contains(step)), "no {step} in its place");
    }
}

#[test]
fn every_opcode_is_decoded_with_its_headers() {
    for link_layer in ["infiniband", "ethernet"] {
        let fabric = Fabric::up(&["--link-layer", link_layer]);
        let packets = capture(&fabric, &[], &[], || {
            for transport in ["rc", "uc", "ud"] {
                run(&mut case(&fabric, "every_opcode", transport)).success();
            }
        });
        let all = |field| BTreeSet::from_iter(packets.iter().filter_map(|packet| packet.number(field)));
        let opcodes = (0..=0x14).chain([0x16, 0x17, 0x1d]).chain(0x20..=0x2b).chain([0x64, 0x65]);
        assert_eq!(all("opcode"), opcodes.collect());
        assert_eq!(all("syndrome"), [0x1f, 0x21, 0x62].into());
        assert_eq!(all("dmalen"), [64, 65, 2500].into());
        assert_eq!(
            [all("swapdt"), all("cmpdt"), all("origremdt")],
            [[5, 9].into(), [0, 5].into(), [0, 5].into()]
        );
        assert!(packets.iter().all(|packet| ["", "01020304"].contains(&packet.text("immdt"))));
        let counted = ["node1 hca0", "node9 hca0"].map(|node| fabric.port(node, 1));
        assert_eq!(packets.len() as u64, counted[0].xmit_packets + counted[1].xmit_packets);
        match link_layer {
            "ethernet" => assert_eq!([all("dstport"), all("checksum.status")], [[4791].into(), [1].into()]),
            _ => assert_eq!(
                4 * packets.iter().filter_map(|it| it.number("pktlen")).sum::<u64>(),
                counted[0].xmit_bytes + counted[1].xmit_bytes
            ),
        }

        // The second RC send, of 2,500 bytes, with its acknowledgement.
        let send = &packets[2..6];
        assert_eq!(Vec::from_iter(send.iter().filter_map(|it| it.number("opcode"))), [0, 1, 2, 0x11]);
        let first = packets[0].number("psn").unwrap();
        assert_eq!(
            Vec::from_iter(send.iter().filter_map(|it| it.number("psn"))),
            [1, 2, 3, 3].map(|n| (first + n) & 0xff_ffff)
        );
        let payloads = Vec::from_iter(send[..3].iter().map(|packet| packet.text("data.data")));
        assert_eq!(payloads, [1024, 1024, 452].map(|length| "78".repeat(length)));
        assert_eq!(packets[0].number("padcnt"), Some(3));
    }
}

#[test]
fn a_loss_shows_as_a_nak_and_a_repeat_and_other_hosts_are_left_out() {
    let fabric = Fabric::up(&[]);
    fabric.ask("link lose node9 5%");
    // tshark's guess at RPC over RDMA reads past the end of any send of up to 12 bytes.
    let packets =
        capture(&fabric, &["--host", "node1"], &["--disable-heuristic", "rpcrdma_infiniband"], || {
            for hosts in [["node1", "node9"], ["node2", "node10"]] {
                run(checked_traffic(&fabric, hosts).env("TEST_BATCHES", "3")).success();
            }
        });
    assert!(packets.iter().all(|packet| [packet.number("slid"), packet.number("dlid")].contains(&Some(1))));
    let naks = Vec::from_iter((0..packets.len()).filter(|at| packets[*at].number("syndrome") == Some(0x60)));
    let is_sent_again = |at: &usize| {
        let mut later_requests = packets[at + 1..].iter().filter(|packet| packet.number("slid") == Some(1));
        later_requests.any(|packet| packet.number("psn") == packets[*at].number("psn"))
    };
    assert!(!naks.is_empty() && naks.iter().all(is_sent_again));
}

#[test]
fn a_stalled_reader_holds_nobody_up_and_the_loss_is_counted() {
    let (fabric, folder) = (Fabric::up(&[]), TempDir::new().unwrap());
    let pipe = folder.path().join("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let _reader = File::options().read(true).write(true).open(&pipe).unwrap();
    let capture = start(&fabric, &pipe, &[]);
    let end = |host| fabric.on(host, &["ib_write_bw", "-F", "-s", "1048576", "-n", "140", "-m", "4096"]);
    Server::start(&mut end("node9")).serve(&mut end("node1"));
    capture.signal(Signal::TERM);
    let output = capture.wait().success();
    let counts = output.stderr.lines().nth(1).unwrap().replace(',', "");
    let counted: u64 = counts.split(' ').filter_map(|word| word.parse::<u64>().ok()).sum();
    assert!(counted == 140 * 257 && output.stderr.contains("could not keep up"), "{output}");
}

#[test]
fn a_refused_capture_leaves_the_file_alone_and_a_limit_ends_one() {
    let (fabric, folder) = (Fabric::up(&[]), TempDir::new().unwrap());
    let file = folder.path().join("it.pcap");
    fs::write(&file, "earlier").unwrap();
    let output = fabric.attempt(&format!("capture -o {} --host node99", file.display())).code(2);
    assert!(output.stderr.contains("no host named") && fs::read(&file).unwrap() == b"earlier", "{output}");

    let capture = start(&fabric, &file, &["--count", "3", "--snap-length", "100"]);
    fabric.ask("link down node3");
    capture.wait().success();
    assert_eq!(fs::read(&file).unwrap().len(), 24 + 3 * (16 + 16 + 100));
}
