//! Agents that are as demanding as real switches, made by spoiling the wire.

use std::cell::Cell;
use std::rc::Rc;

use softib_sm::Config;
use softib_wire::mad::{Method, Status};
use softib_wire::smp::{PortInfo, Smp, attribute};
use softib_wire::{Lid, Mtu};

use crate::rig::{Rig, SECOND, quiet, tree};

fn has_flag(smp: &Smp) -> bool {
    smp.modifier & PortInfo::KNOWS_EXTENDED_SPEEDS != 0
}

#[test]
fn by_default_no_smp_overflows_a_small_vl15_buffer() {
    const BUFFER: u32 = 4;
    let mut rig = Rig::managed(&softib_topo::build("fat-tree:hosts=72,radix=36").unwrap(), Config::default());
    let held = Rc::new(Cell::new(0));
    let freed = held.clone();
    rig.tap_outgoing(move |_, smp, _| {
        let is_request = [Method::GET, Method::SET].contains(&smp.method);
        let is_dropped = is_request && held.get() == BUFFER;
        held.set(held.get() + u32::from(is_request && !is_dropped));
        !is_dropped
    });
    rig.tap_incoming(move |_, smp, _| {
        freed.set(freed.get() - u32::from(smp.method == Method::GET_RESPONSE));
        true
    });
    rig.settle();
    assert_eq!((rig.problems(), rig.outcomes()[0].retries), (vec![], 0));
    rig.assert_up();
}

#[test]
fn speeds_are_found_where_agents_hide_them_from_older_managers() {
    let mut rig = Rig::managed(&tree(), Config::default());
    rig.tap_incoming(|_, smp, _| {
        if smp.attribute == attribute::PORT_INFO && !has_flag(smp) {
            let info = PortInfo::parse(&smp.data);
            smp.data =
                PortInfo { speed_ext_active: 0, speed_ext_supported: 0, speed_ext_enabled: 0, ..info }.emit();
        }
        true
    });
    rig.run_for(30 * SECOND);
    assert_eq!(rig.problems(), []);
    assert_eq!(rig.seats[0].manager.topology(), Rig::up(&tree(), quiet()).seats[0].manager.topology());
    assert!(rig.sets().filter(|smp| smp.attribute == attribute::PORT_INFO).all(has_flag));
}

#[test]
fn agents_with_no_extended_speeds_are_not_told_of_them() {
    let mut rig = Rig::managed(&softib_topo::build("fat-tree:hosts=16,radix=8,rate=qdr").unwrap(), quiet());
    rig.tap_incoming(|_, smp, _| {
        if smp.attribute == attribute::PORT_INFO && has_flag(smp) {
            smp.status = Status::INVALID_VALUE;
        }
        true
    });
    rig.settle();
    assert_eq!(rig.problems(), []);
    rig.assert_up();
}

#[test]
fn an_enhanced_port_0_gets_the_mtu_that_it_is_capable_of() {
    let mut rig = Rig::managed(&tree(), quiet());
    rig.tap_incoming(|_, smp, _| {
        let info = PortInfo::parse(&smp.data);
        if smp.attribute == attribute::PORT_INFO && info.sm_lid == Lid(0) {
            smp.data = PortInfo { neighbor_mtu: Mtu::B256 as u8, ..info }.emit();
        }
        true
    });
    rig.settle();
    let info = PortInfo::parse(&rig.get(rig.port("spine1", 0), attribute::PORT_INFO, 0));
    assert_eq!(info.neighbor_mtu, Mtu::B4096 as u8);
}
