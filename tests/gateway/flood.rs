//! A flood of requests from the Ethernet, which takes nothing back.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixDatagram;
use std::time::Instant;

use softib_gateway::{Ends, frame_batch};
use softib_sys::packet_socket::OFFLOAD_HEADER;
use softib_transport::batch::{self, Envelope};
use softib_wire::packet::{Body, Deth, Headers, Reth};
use softib_wire::roce::Station;
use softib_wire::transport::{GENERAL_QKEY, Qpn};
use softib_wire::{Gid, Pkey, PortId, cm};

use super::ethernet::start_gateway;
use crate::layers::cluster::Cluster;
use crate::support::account::Account;

const HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 9);
const FRAMES: u32 = 200_000;

/// An ARP request, a connection request, a datagram or a read, each from a new address.
fn frame(number: u32) -> Vec<u8> {
    let external = Ipv4Addr::from(Ipv4Addr::new(10, 1, 0, 0).to_bits() + number);
    let ends =
        Ends { macs: [[2; 6], Station(Ipv4Addr::new(10, 0, 0, 16)).mac()], addresses: [external, HOST] };
    let [local_gid, remote_gid] = ends.addresses.map(|address| Gid::from_ip(address.into()));
    let mut request = cm::Request { local_gid, remote_gid, mtu: 3, local_id: number, ..Default::default() };
    (request.service_id, request.local_qpn) =
        (0x106_0000 + 7174 + u64::from(number % 8 / 4), Qpn::new(number));
    request.private[..cm::IpHeader::SIZE].copy_from_slice(
        &cm::IpHeader { source: external.into(), source_port: 1, destination: HOST.into() }.emit(),
    );
    let mad = cm::Message { transaction: 0, modifier: 0, body: cm::Body::Request(request) }.emit();
    let datagram =
        |qpn| Headers::datagram(Pkey::DEFAULT, qpn, Deth { qkey: GENERAL_QKEY, source: Qpn::GENERAL });
    let read = Body::Read(Reth { length: 1 << 31, ..Reth::default() });
    let (headers, payload) = match number % 4 {
        0 => return Ends { macs: [[2; 6], [0xff; 6]], ..ends }.arp().split_off(OFFLOAD_HEADER),
        1 => (datagram(Qpn::GENERAL), &mad[..]),
        2 => (datagram(Qpn::new(number % 2000)), &mad[..]),
        _ => (Headers { is_reliable: true, body: read, ..datagram(Qpn::new(number % 2000)) }, &[][..]),
    };
    let (mut bytes, mut frame) = (Vec::new(), Vec::new());
    Envelope { port: PortId(0), external, traffic_class: 0, hop_limit: 64 }.begin(&mut bytes);
    batch::add(&mut bytes, 0, |out| headers.emit(payload.len(), out).copy_from_slice(payload));
    batch::end(&mut bytes);
    frame_batch(&mut bytes, ends, false, |head, body| frame = [&head[OFFLOAD_HEADER..], body].concat());
    frame
}

fn peak_mebibytes(pid: impl std::fmt::Display) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

#[test]
fn memory_stays_bounded_and_the_fabric_goes_on() {
    let cluster = Cluster::up(Account::current(), "--netns --addresses 10.0.0.0/8");
    let [own, peer] = ["own", "peer"].map(|name| cluster.file(name));
    let (socket, _deaf) = (UnixDatagram::unbound().unwrap(), UnixDatagram::bind(&peer).unwrap());
    let gateway = start_gateway(&cluster, &format!("--socket {} --peer {}", own.display(), peer.display()));
    // It takes one connection, and leaves the others in its backlog.
    let _server = cluster.listen("rping -s");
    let status: serde_json::Value = serde_json::from_str(&cluster.softib("status --json")).unwrap();
    let peaks = || [peak_mebibytes(gateway.pid().as_raw_nonzero()), peak_mebibytes(&status["pid"])];
    let (before, start) = (peaks(), Instant::now());
    (0..FRAMES).for_each(|number| _ = socket.send_to(&frame(number), &own).unwrap());
    cluster.ping("node1", "node9");
    // On a busy machine the flood may stay under the gateway's limit.
    let is_too_fast = f64::from(FRAMES / 4) > 4096.0 + 5000.0 * start.elapsed().as_secs_f64();
    let (after, log) = (peaks(), cluster.softib("log"));
    assert!(after[0] - before[0] < 24 && after[1] - before[1] < 24, "{before:?} MiB to {after:?}");
    assert!(!is_too_fast || log.contains("MADs are coming too fast"));
    for line in ["there is no such QP", "because nothing listens there"] {
        assert!(log.contains(line), "{line}");
    }
}
