use softib_wire::mad::Status;
use softib_wire::smp::attribute::{MLNX_EXT_PORT_INFO, PORT_INFO};
use softib_wire::smp::{MlnxExtPortInfo, PortInfo};
use softib_wire::{PhysicalState, PortState, Rate, Speed, Width};

use crate::rig::*;

impl Rig {
    /// Resets the second link between the leaves, and gives its rate if both ends agree on one.
    fn retrained(&mut self) -> Option<String> {
        self.change_port(&[1], 3, |info| info.physical_state = PhysicalState::Polling as u8);
        let [near, far] = [LEAF1, LEAF2].map(|leaf| self.status(leaf, 3));
        assert_eq!((near.state, near.rate), (far.state, far.rate));
        (near.state == PortState::Init).then(|| near.rate.to_string())
    }
}

#[test]
fn every_rate_shows_in_port_info_and_survives_a_reset() {
    for (width, speed) in Width::ALL.into_iter().flat_map(|width| Speed::ALL.map(|speed| (width, speed))) {
        let mut rig = Rig::at_rate(Rate { width, speed });
        assert_eq!(rig.retrained().unwrap(), Rate { width, speed }.to_string());
        let [port0, port] = [0, 3].map(|port| PortInfo::parse(&rig.get(&[1], PORT_INFO, port).unwrap().data));
        let speed = if speed == Speed::Fdr10 { Speed::Qdr } else { speed };
        assert_eq!(port.rate(&port0), Some(Rate { width, speed }));
    }
}

#[test]
fn a_link_trains_to_the_best_that_both_ends_enable() {
    for (speed, [width, base, extended], expected) in [
        (Speed::Ndr, [1, 0, 0], "1xNDR"),
        (Speed::Ndr, [17, 0, 7], "2xHDR"),
        (Speed::Xdr, [0, 0, 2], "4xEDR"),
        (Speed::Edr, [0, 1, 0], "4xEDR"),
        (Speed::Edr, [0, 3, 30], "4xDDR"),
        (Speed::Fdr, [0, 0, 30], "4xFDR10"),
        (Speed::Fdr10, [0, 1, 0], "4xSDR"),
    ] {
        let cable = Rate { width: Width::X4, speed };
        let mut rig = Rig::at_rate(cable);
        let enable = |rig: &mut Rig, values: [u8; 3]| {
            let change = |info: &mut PortInfo| {
                [info.width_enabled, info.speed_enabled, info.speed_ext_enabled] = values
            };
            assert_eq!(rig.change_port(&[1, 2], 3, change), Status::OK);
        };
        enable(&mut rig, [width, base, extended]);
        assert_eq!(rig.status(LEAF2, 3).rate, cable);
        assert_eq!(rig.retrained().unwrap(), expected);
        enable(&mut rig, [255, 15, 31]);
        assert_eq!(rig.retrained().unwrap(), cable.to_string());
    }
}

#[test]
fn fdr10_can_be_turned_off_and_no_rate_beyond_the_cable_on() {
    let mut rig = Rig::new();
    let off = MlnxExtPortInfo { state_change_enable: 1, ..MlnxExtPortInfo::default() };
    assert_eq!(rig.set(&[1], MLNX_EXT_PORT_INFO, 3, off.emit()), Status::OK);
    assert_eq!(rig.retrained().unwrap(), "4xQDR");

    let mut rig = Rig::at_rate(Rate { width: Width::X4, speed: Speed::Ddr });
    let on = MlnxExtPortInfo { speed_enabled: MlnxExtPortInfo::FDR10, ..off };
    assert_eq!(rig.set(&[1], MLNX_EXT_PORT_INFO, 3, on.emit()), Status::INVALID_VALUE);
    assert_eq!(rig.change_port(&[1], 3, |info| info.speed_enabled = 7), Status::INVALID_VALUE);
    assert_eq!(rig.change_port(&[1], 3, |info| info.width_enabled = 8), Status::INVALID_VALUE);
}

#[test]
fn ends_with_nothing_in_common_stay_down() {
    let mut rig = Rig::active();
    rig.change_port(&[1], 3, |info| info.width_enabled = Width::X1.bit());
    rig.change_port(&[1, 2], 3, |info| info.width_enabled = Width::X4.bit());
    assert_eq!(rig.retrained(), None);
    let reason = "leaf1 port 3 is in state Down: the ends of its link enable no common width and speed";
    assert_eq!(rig.follow(flow(5)).unwrap_err(), reason);
}

#[test]
fn a_pulled_cable_stays_down_until_it_is_plugged_in() {
    let mut rig = Rig::active();
    for _ in 0..2 {
        rig.0.set_cable(rig.port(LEAF2, 3), false, at(0));
    }
    assert_eq!(rig.retrained(), None);
    assert_eq!(rig.follow(flow(5)).unwrap_err(), "leaf1 port 3 is in state Down: its cable is unplugged");
    rig.0.set_cable(rig.port(LEAF1, 3), true, at(0));
    for leaf in [LEAF1, LEAF2] {
        assert_eq!((rig.status(leaf, 3).state, rig.counters(leaf, 3).link_downed), (PortState::Init, 1));
    }
    rig.0.set_cable(rig.port(LEAF1, 4), true, at(0));
    assert_eq!(rig.status(LEAF1, 4).state, PortState::Down);
}
