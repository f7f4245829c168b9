use std::net::Ipv4Addr;

use rustix::io::Errno;
use softib_wire::roce::{RoceDriver, Station};
use softib_wire::{Lid, PhysicalState, PortState};

use crate::rig::*;

const SUBNET: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 0);

fn station(number: u32) -> Station {
    Station((SUBNET.to_bits() + number).into())
}

impl Rig {
    fn on_ethernet(mut self) -> Self {
        let ports = [NODE1, NODE2].map(|node| self.port(node, 1));
        self.0.present_ethernet((SUBNET, 256), station(1).0, ports.into_iter());
        self
    }
}

#[test]
fn a_port_is_down_until_it_is_active_and_shows_no_lid() {
    for (rig, state, physical) in [
        (Rig::routed(), PortState::Down, PhysicalState::Disabled),
        (Rig::active(), PortState::Active, PhysicalState::LinkUp),
    ] {
        let rig = rig.on_ethernet();
        let port = rig.0.view().presented(rig.port(NODE1, 1));
        assert_eq!((port.state, port.physical, port.lid), (state, physical, Lid(0)));
    }
}

#[test]
fn only_a_ports_own_gids_lead_to_its_lid() {
    let rig = Rig::active().on_ethernet();
    let lids = |number| station(number).gids().map(|gid| rig.0.view().carrier_lid(gid).0);
    assert_eq!([0, 1, 2, 3, 255].map(lids), [[0; 2], [1; 2], [4; 2], [0; 2], [0; 2]]);
}

#[test]
fn a_flood_takes_one_of_the_links_that_are_up() {
    let mut rig = Rig::active().on_ethernet();
    let flood = |rig: &mut Rig| {
        rig.0.clear_counters();
        rig.count(flow(0xc000));
        [(LEAF2, 2), (LEAF2, 3), (NODE2, 1), (NODE1, 1)]
            .map(|(node, port)| rig.counters(node, port).rcv_packets)
    };
    assert_eq!(flood(&mut rig), [TRAFFIC.packets, 0, TRAFFIC.packets, 0]);
    rig.change_port(&[1], 2, |info| info.physical_state = PhysicalState::Disabled as u8);
    assert_eq!(flood(&mut rig), [0, TRAFFIC.packets, TRAFFIC.packets, 0]);
}

#[test]
fn a_source_gid_must_be_of_the_destinations_ip_version() {
    let mut rig = Rig::active().on_ethernet();
    let (port, ipv4) = (rig.port(NODE1, 1), station(2).gids()[1]);
    let outcomes = |rig: &Rig| {
        [0, 1, 2, 3, 4, 8]
            .map(|index| rig.0.view().resolve_neighbour(port, index, ipv4).err().map(|why| why.errno()))
    };
    let (invalid, empty) = (Some(Errno::INVAL), Some(Errno::NODATA));
    assert_eq!(outcomes(&rig), [invalid, None, empty, empty, empty, invalid]);
    rig.0.set_roce_driver(port, RoceDriver::Mlx5);
    assert_eq!(outcomes(&rig), [invalid, invalid, None, None, empty, invalid]);
}
