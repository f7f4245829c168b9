//! The administrator inside the manager: multicast trees, and reports of ports that come and go.

use softib_fabric::PortId;
use softib_sm::Config;
use softib_wire::mad::{Mad, Method, Status};
use softib_wire::sa::{InformInfo, JoinState, McMemberRecord, Record, SaHeader};
use softib_wire::smp::notice::{GidEvent, trap};
use softib_wire::smp::{Notice, attribute};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid};

use crate::rig::{Rig, SECOND, flow, quiet, tree};

const BROADCAST: Gid = Gid { prefix: 0xff12_401b_ffff_0000, guid: Guid(0xffff_ffff) };
const MLID: Lid = Lid(0xc000);

fn administer(rig: &mut Rig, host: usize, request: Mad) -> Option<Status> {
    let port = rig.host(host);
    let response = rig.ask(port, rig.status(port).sm_lid, request)?;
    Some(SaHeader::split(&response).unwrap().0.status)
}

fn membership(rig: &mut Rig, host: usize, method: Method, join_state: JoinState) -> Option<Status> {
    let port_gid = Gid { prefix: Gid::DEFAULT_PREFIX, guid: rig.status(rig.host(host)).guid };
    let record = McMemberRecord { mgid: BROADCAST, port_gid, join_state, ..McMemberRecord::default() };
    let header = SaHeader::request(method, McMemberRecord::ATTRIBUTE, McMemberRecord::TO_JOIN);
    administer(rig, host, header.with(&record))
}

fn joined(config: Config, hosts: &[usize]) -> Rig {
    let mut rig = Rig::up(&tree(), config);
    for &host in hosts {
        assert_eq!(membership(&mut rig, host, Method::SET, JoinState::FULL), Some(Status::OK));
    }
    rig
}

#[track_caller]
fn assert_copies(rig: &Rig, from: usize, hosts: &[usize]) {
    let routes = rig.fabric.view().multicast(rig.host(from), flow(MLID));
    let mut reached: Vec<PortId> = routes.iter().map(|route| route.to).collect();
    reached.sort();
    assert_eq!(reached, Vec::from_iter(hosts.iter().map(|&host| rig.host(host))));
}

#[test]
fn a_send_reaches_exactly_the_members_that_receive() {
    let mut rig = joined(quiet(), &[1, 2, 9]);
    assert_copies(&rig, 1, &[2, 9]);
    assert_eq!(membership(&mut rig, 16, Method::SET, JoinState::SEND_ONLY), Some(Status::OK));
    assert_copies(&rig, 16, &[1, 2, 9]);
    assert_copies(&rig, 9, &[1, 2]);
    rig.forget();
    assert_eq!(membership(&mut rig, 2, Method::DELETE, JoinState::FULL), Some(Status::OK));
    assert_copies(&rig, 9, &[1]);
    assert_eq!((rig.sent.len(), rig.seats[0].manager.poll_timeout()), (1, None));
}

#[test]
fn a_join_is_answered_only_once_its_tree_is_loaded() {
    let mut rig = joined(quiet(), &[1]);
    let until = rig.now + SECOND / 2;
    rig.tap_outgoing(move |_, smp, now| {
        smp.attribute != attribute::MULTICAST_FORWARDING_TABLE || now > until
    });
    assert_eq!(membership(&mut rig, 9, Method::SET, JoinState::FULL), None);
    rig.settle();
    assert_eq!(rig.inbox.len(), 1);
    assert_copies(&rig, 1, &[9]);
}

#[test]
fn trees_follow_cables_and_lose_the_members_that_leave() {
    let mut rig = joined(quiet(), &[1, 6, 9]);
    for number in [5, 6, 7] {
        rig.set_cable(rig.port("leaf3", number), false);
        assert_copies(&rig, 1, &[6, 9]);
    }
    rig.set_cable(rig.host(6), false);
    rig.set_cable(rig.host(6), true);
    assert_copies(&rig, 1, &[9]);
}

#[test]
fn a_new_master_has_only_the_members_that_join_again() {
    let mut rig = joined(quiet(), &[1, 6, 9]);
    rig.start(rig.host(16), Config { priority: 1, ..quiet() });
    rig.run_for(SECOND);
    for host in [1, 9] {
        assert_eq!(membership(&mut rig, host, Method::SET, JoinState::FULL), Some(Status::OK));
    }
    assert_copies(&rig, 1, &[9]);
    assert_copies(&rig, 6, &[]);
}

#[test]
fn subscribers_hear_of_ports_that_leave_and_return() {
    let mut rig = Rig::up(&tree(), quiet());
    for trap in [trap::GID_IN_SERVICE, trap::GID_OUT_OF_SERVICE] {
        let inform = InformInfo { qpn: Qpn::new(1), ..InformInfo::for_trap(trap) };
        let request = SaHeader::request(Method::SET, InformInfo::ATTRIBUTE, 0).with(&inform);
        assert_eq!(administer(&mut rig, 2, request), Some(Status::OK));
    }
    for (plugged, trap) in [(false, trap::GID_OUT_OF_SERVICE), (true, trap::GID_IN_SERVICE)] {
        rig.forget();
        rig.set_cable(rig.host(9), plugged);
        let [(to, packet)] = &rig.inbox[..] else { panic!("{} reports", rig.inbox.len()) };
        let notice = Notice::parse(SaHeader::split(&packet.mad).unwrap().1.first_chunk().unwrap());
        assert_eq!((*to, notice.trap_number), (rig.host(2), trap));
        assert_eq!(GidEvent::parse(&notice.details).gid.guid, rig.status(rig.host(9)).guid);
    }
}
