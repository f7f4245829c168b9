//! Virtual machines' adapters, with a guest that does what Linux's driver would.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use softib_control::command::PrepareHost;
use softib_control::device::{Attach, ListMembers};
use softib_control::faults::{Fault, LinkChange, Power};
use softib_control::guest::{Arrival, GuestPorts, SendMad};
use softib_control::opening::{OpenGuestDevice, OpenUmad};
use softib_control::{Call, Connection, Error, receive_reply, send_request};
use softib_fabric::{FabricView, NodeId};
use softib_topo::{End, Node, NodeKind, Topology};
use softib_wire::mad::{AttributeId, Class, Header, MAD_SIZE, Mad, Method, Status};
use softib_wire::smp::{DirectedPath, NodeDescription, NodeInfo, PortInfo, Smp, attribute, capability};
use softib_wire::transport::{GENERAL_QKEY, Qpn};
use softib_wire::{Gid, Guid, Lid, Pkey, PortState, Rate, Sl, Speed, Width};

use crate::rig::{self, Rig, link, ms};

fn hold(rig: &mut Rig, host: &str) -> Result<GuestPorts, Error> {
    let directory = rig.directory().to_owned();
    rig.serve(|| GuestPorts::open(&directory, host, 0))
}

/// A guest whose port is Active.
fn boot(rig: &mut Rig, host: &str) -> GuestPorts {
    let mut guest = hold(rig, host).unwrap();
    rig.serve(|| guest.open_port(1)).unwrap();
    assert_eq!(drive(rig, &mut guest), PortState::Active);
    guest
}

/// Answers the manager's Sets for a while, and returns the port's state.
fn drive(rig: &mut Rig, guest: &mut GuestPorts) -> PortState {
    for _ in 0..100 {
        rig.advance(ms(5));
        while let Some(arrival) = guest.next_mad().unwrap() {
            if Header::parse(&arrival.mad.0).method == Method::SET {
                answer(rig, guest, &arrival);
            }
        }
    }
    PortState::from_code(own_port(rig, guest).state).unwrap()
}

fn answer(rig: &mut Rig, guest: &mut GuestPorts, Arrival { from, mad, .. }: &Arrival) {
    let response = rig.serve(|| guest.process_mad(1, Some(from.lid), &mad.0)).unwrap().unwrap();
    let mut smp = Smp::parse(&response);
    assert_eq!(Header::parse(&response).status, Status::OK, "Linux watches only Sets whose status is 0");
    if smp.class == Class::SUBNET_DIRECTED {
        assert_eq!(smp.hop_pointer, smp.hop_count);
        smp.returning = true;
    }
    guest.send_mad(packet(Qpn::SUBNET, from.lid, smp.emit())).unwrap();
}

fn packet(qpn: Qpn, dlid: Lid, mad: Mad) -> SendMad {
    SendMad {
        port: 1,
        source_qpn: qpn,
        dest_qpn: qpn,
        dlid,
        path_bits: 0,
        sl: Sl::ZERO,
        dgid: None,
        pkey: Pkey::DEFAULT,
        qkey: GENERAL_QKEY,
        mad: mad.into(),
    }
}

/// Sends a MAD, and returns what comes to `receiver`.
fn exchange(rig: &mut Rig, sender: &GuestPorts, packet: SendMad, receiver: &GuestPorts) -> Option<Arrival> {
    sender.send_mad(packet).unwrap();
    rig.settle();
    receiver.next_mad().unwrap()
}

fn own_port(rig: &mut Rig, guest: &mut GuestPorts) -> PortInfo {
    let request = Smp::request(Method::GET, attribute::PORT_INFO, 1).emit();
    PortInfo::parse(&Smp::parse(&rig.serve(|| guest.process_mad(1, None, &request)).unwrap().unwrap()).data)
}

fn query(rig: &mut Rig, guest: &GuestPorts, lid: Lid, attribute: AttributeId) -> Smp {
    let request = packet(Qpn::SUBNET, lid, Smp::request(Method::GET, attribute, 0).emit());
    Smp::parse(&exchange(rig, guest, request, guest).unwrap().mad.0)
}

fn general(class: u8, version: u8, method: Method, attribute: u16) -> Mad {
    let mut mad = [0; MAD_SIZE];
    mad[..4].copy_from_slice(&[1, class, version, method.0]);
    mad[16..18].copy_from_slice(&attribute.to_be_bytes());
    mad
}

fn back_to_back() -> Topology {
    let mut topology = Topology::default();
    let [a, b] = [1, 2].map(|number| {
        let node = Node::new(NodeKind::Adapter, Guid(number << 8), 1, format!("node{number} hca0"));
        End { node: topology.add(node), port: 1 }
    });
    topology.connect(a, b, Rate { width: Width::X4, speed: Speed::Fdr }).unwrap();
    topology
}

fn refusal<C: Call>(rig: &mut Rig, on: &Connection, call: C) -> String {
    send_request(on.as_fd(), call, &[]).unwrap();
    rig.settle();
    receive_reply::<C>(on.as_fd()).err().expect("the call is refused").to_string()
}

#[test]
fn a_port_is_down_until_its_driver_opens_it_and_follows_its_cable() {
    let mut rig = Rig::new();
    let mut guest = hold(&mut rig, "node1").unwrap();
    let closed = own_port(&mut rig, &mut guest);
    assert_eq!(drive(&mut rig, &mut guest), PortState::Down);
    rig.serve(|| guest.open_port(1)).unwrap();
    rig.advance(ms(100));
    assert_eq!(guest.next_mad().unwrap(), None, "Linux cannot answer yet");
    assert_eq!(drive(&mut rig, &mut guest), PortState::Active);
    assert_eq!(own_port(&mut rig, &mut guest).lid, closed.lid);

    rig.apply(link("node1", LinkChange::Down));
    assert_eq!(drive(&mut rig, &mut guest), PortState::Down);
    rig.apply(link("node1", LinkChange::Up));
    assert_eq!(drive(&mut rig, &mut guest), PortState::Active);
    assert!(matches!(&rig.failures()[..], [pulled] if pulled.contains("went down")));

    rig.apply(Fault::Host("node1".to_owned(), Power::Down));
    assert_eq!(guest.next_mad().unwrap_err().to_string(), "its host has lost power");
    assert!(hold(&mut rig, "node1").unwrap_err().to_string().contains("node1 is down"));
}

#[test]
fn a_directed_route_has_the_hop_pointers_of_the_cable() {
    let mut rig = Rig::new();
    let guest = boot(&mut rig, "node1");
    let path = DirectedPath::LOCAL.then(1).unwrap();
    let request = Smp { hop_pointer: 1, ..Smp::request(Method::GET, attribute::NODE_INFO, 0).along(&path) };
    let arrival =
        exchange(&mut rig, &guest, packet(Qpn::SUBNET, Lid::PERMISSIVE, request.emit()), &guest).unwrap();
    let response = Smp::parse(&arrival.mad.0);
    assert_eq!((response.returning, response.hop_pointer, arrival.from.lid), (true, 1, Lid::PERMISSIVE));
    assert_eq!(NodeInfo::parse(&response.data).node_type, NodeInfo::SWITCH);
}

#[test]
fn a_connection_request_goes_to_the_guest_and_the_daemon_does_not_answer() {
    let mut rig = Rig::new();
    let (mut one, mut other) = (boot(&mut rig, "node1"), boot(&mut rig, "node8"));
    let (from, to) = (own_port(&mut rig, &mut one).lid, own_port(&mut rig, &mut other).lid);
    let request = packet(Qpn::GENERAL, to, general(7, 2, Method::SEND, 0x10));
    let arrival = exchange(&mut rig, &one, request.clone(), &other).unwrap();
    assert_eq!((arrival.dest_qpn, arrival.from.lid, &arrival.mad), (Qpn::GENERAL, from, &request.mad));
    assert_eq!(one.next_mad().unwrap(), None);

    assert_eq!(exchange(&mut rig, &one, SendMad { qkey: 1, ..request.clone() }, &other), None);
    assert_eq!(exchange(&mut rig, &one, SendMad { port: 0, ..request }, &other), None);
    assert!(
        matches!(&rig.failures()[..], [qkey, port] if qkey.contains("Q_Key") && port.contains("no port 0"))
    );
}

#[test]
fn a_guest_that_reads_nothing_is_sent_a_bounded_number_of_mads() {
    let mut rig = Rig::new();
    let (one, mut other) = (boot(&mut rig, "node1"), boot(&mut rig, "node8"));
    let request = packet(Qpn::GENERAL, own_port(&mut rig, &mut other).lid, general(9, 1, Method::GET, 1));
    rig.serve(|| (0..20_000).for_each(|_| one.send_mad(request.clone()).unwrap()));
    let unread = std::iter::from_fn(|| {
        rig.settle();
        other.next_mad().unwrap()
    });
    assert!((4096..10_000).contains(&unread.count()));
}

#[test]
fn what_a_guest_has_set_shows_on_the_fabric_until_it_leaves() {
    let mut rig = Rig::new();
    let (mut guest, observer) = (boot(&mut rig, "node1"), boot(&mut rig, "node8"));
    let before = own_port(&mut rig, &mut guest);
    let look = |rig: &mut Rig| {
        let info = PortInfo::parse(&query(rig, &observer, before.lid, attribute::PORT_INFO).data);
        (
            info.state,
            info.capability_mask,
            query(rig, &observer, before.lid, attribute::NODE_DESCRIPTION).data,
        )
    };
    let plain = look(&mut rig);
    let mask = capability::DEVICE_MANAGEMENT | capability::MULTICAST_FDB_TOP;
    rig.serve(|| guest.set_capabilities(1, mask, false).and(guest.set_description(b"target"))).unwrap();
    let mask = before.capability_mask | capability::DEVICE_MANAGEMENT;
    assert_eq!(look(&mut rig), (PortState::Active as u8, mask, NodeDescription::new("target").emit()));

    drop(guest);
    rig.advance(Duration::from_secs(1));
    assert_eq!(look(&mut rig), plain);
    rig::open(&mut rig, "node1");
    assert_eq!(rig.failures(), [""; 0]);
}

#[test]
fn a_host_has_either_programs_or_a_guest() {
    let mut rig = Rig::new();
    let device = rig::open(&mut rig, "node1");
    assert!(
        hold(&mut rig, "node1").unwrap_err().to_string().contains("a program has a device open there [test")
    );
    drop(device);
    let _guest = hold(&mut rig, "node1").unwrap();
    assert!(hold(&mut rig, "node1").unwrap_err().to_string().contains("a virtual machine already"));
    assert!(hold(&mut rig, "node99").is_err());

    let (commands, umad, host) = (rig.commands(), rig.connect(), "node1".to_owned());
    assert!(refusal(&mut rig, &commands, PrepareHost(host.clone())).contains("node1 is a virtual machine"));
    let open = OpenUmad { host, port: 0, program: "test".to_owned() };
    assert!(refusal(&mut rig, &umad, open).contains("node1 is a virtual machine"));
    let open = OpenGuestDevice { host: "node2".to_owned(), device: 0 };
    assert!(refusal(&mut rig, &umad, open).contains("does not hold the adapter"));
}

#[test]
fn a_guests_client_is_in_the_view_and_its_qp_numbers_are_its_own() {
    let mut rig = Rig::new();
    let (guest, plain) = (hold(&mut rig, "node1").unwrap(), rig::open(&mut rig, "node2"));
    let (client, null) = (rig.connect(), File::open("/dev/null").unwrap());
    let open = OpenGuestDevice { host: "node1".to_owned(), device: 0 };
    let (identity, files) = rig.call_with(&client, open, &[null.as_fd(), null.as_fd()]);
    let (view, node) = (FabricView::open(&files[0]).unwrap(), NodeId(guest.adapter.node));
    assert_eq!((view.guest(node), view.guest(NodeId(plain.identity.node))), (Some(identity.client), None));

    let (qpn, mlid, mgid) =
        (Qpn::new(0x209), Lid(0xc001), Gid { prefix: 0xff12 << 48, guid: guest.adapter.guid });
    rig.call(&client, Attach { qpn, mlid: Lid(0), mgid, is_attached: true });
    rig.call(&plain.connection, Attach { qpn, mlid, mgid, is_attached: true });
    assert_eq!(rig.call(&client, ListMembers { mlid, mgid }).len(), 2);

    let epoch = view.epoch();
    drop((guest, client));
    let members = rig.call(&plain.connection, ListMembers { mlid, mgid });
    assert!(matches!(&members[..], [member] if member.node == plain.identity.node));
    assert!(view.guest(node).is_none() && view.epoch() > epoch);
}

#[test]
fn a_manager_shares_its_port_with_a_guest_where_there_is_no_switch() {
    let mut rig = Rig::with_topology(back_to_back());
    let mut guests = ["node1", "node2"].map(|host| hold(&mut rig, host).unwrap());
    guests.iter_mut().for_each(|guest| rig.serve(|| guest.open_port(1)).unwrap());
    for guest in guests.iter_mut().rev() {
        assert_eq!(drive(&mut rig, guest), PortState::Active);
        let request = general(Class::SUBNET_ADMINISTRATION.0, 2, Method::GET, AttributeId::CLASS_PORT_INFO.0);
        let request = packet(Qpn::GENERAL, own_port(&mut rig, guest).sm_lid, request);
        let response = Header::parse(&exchange(&mut rig, guest, request, guest).unwrap().mad.0);
        assert_eq!((response.method, response.status), (Method::GET_RESPONSE, Status::OK));
    }
}

#[test]
fn random_mads_from_a_guest_leave_the_daemon_running() {
    let mut rig = Rig::new();
    let (mut guest, mut rng) = (boot(&mut rig, "node1"), fastrand::Rng::with_seed(1));
    rig.serve(|| {
        for _ in 0..5000 {
            let class = rng.choice([1, 0x81, 3, 4, 7, 0x21]).unwrap();
            let mut mad = general(class, rng.u8(1..3), Method(rng.u8(1..8)), rng.u16(0..0x40));
            mad[32..36].fill(0xff);
            (0..rng.usize(..40)).for_each(|_| mad[rng.usize(4..MAD_SIZE)] = rng.u8(..) >> rng.u8(..8));
            let dlid = Lid(if rng.bool() { rng.u16(..20) } else { rng.u16(0xfffe..) });
            guest.send_mad(packet(Qpn::new((class & 0x7f != 1).into()), dlid, mad)).unwrap();
            guest.process_mad(1, rng.bool().then_some(dlid), &mad).unwrap();
        }
    });
    assert!(rig.serve(|| guest.open_port(2)).unwrap_err().to_string().contains("no port 2"));
}
