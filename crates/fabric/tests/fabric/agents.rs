use softib_wire::mad::{AttributeId, Method, Status};
use softib_wire::smp::attribute::*;
use softib_wire::smp::{GuidBlock, MlnxExtPortInfo, NodeDescription, NodeInfo, PkeyBlock, Smp, SwitchInfo};
use softib_wire::{Guid, Lid, PhysicalState, Pkey, PortState};

use crate::rig::*;

fn description(response: Option<Smp>) -> Option<String> {
    response.map(|smp| NodeDescription::parse(&smp.data).text())
}

#[test]
fn a_directed_route_needs_no_tables_and_records_the_way_back() {
    let mut rig = Rig::new();
    let response = rig.get(&[1, 3, 1], NODE_INFO, 0).unwrap();
    assert_eq!((response.method, response.returning, response.hop_pointer), (Method::GET_RESPONSE, true, 0));
    assert_eq!(response.return_path[..5], [0, 1, 3, 1, 0]);
    let info = NodeInfo::parse(&response.data);
    assert_eq!((info.node_type, info.guid, info.port_guid), (NodeInfo::ADAPTER, Guid(0x400), Guid(0x401)));
    let extended = MlnxExtPortInfo::parse(&rig.get(&[1], MLNX_EXT_PORT_INFO, 2).unwrap().data);
    assert_eq!(extended.speed_active, MlnxExtPortInfo::FDR10);
}

#[test]
fn what_cannot_be_delivered_is_dropped() {
    let mut rig = Rig::new();
    for path in [&[2][..], &[1, 4], &[1, 5], &[1, 0], &[1, 2, 1, 1]] {
        assert_eq!(rig.get(path, NODE_INFO, 0), None, "{path:?}");
    }
    let good = directed(&[1], Method::GET, NODE_INFO, 0);
    for bad in
        [Smp { hop_count: 64, ..good }, Smp { hop_pointer: 1, ..good }, Smp { returning: true, ..good }]
    {
        assert_eq!(rig.send(Lid::PERMISSIVE, bad), None);
    }
}

#[test]
fn lid_routed_smps_need_tables_both_ways_but_no_active_ports() {
    let request = Smp::request(Method::GET, NODE_DESCRIPTION, 0);
    assert_eq!(Rig::new().send(Lid(4), request), None);
    let mut rig = Rig::routed();
    assert_eq!(description(rig.send(Lid(4), request)).unwrap(), "node2 hca0");
    rig.load(&[1, 2], &[255, 255, 2, 0, 1, 1]);
    assert_eq!(rig.send(Lid(4), request), None);
}

#[test]
fn routes_may_combine_lids_and_directions() {
    let mut rig = Rig::routed();
    let request = directed(&[1], Method::GET, NODE_DESCRIPTION, 0);
    assert_eq!(description(rig.send(Lid(3), Smp { dr_slid: Lid(1), ..request })).unwrap(), "node2 hca0");
    assert_eq!(description(rig.send(Lid::PERMISSIVE, Smp { dr_dlid: Lid(3), ..request })).unwrap(), "leaf2");
    assert_eq!(rig.send(Lid(4), Smp { dr_slid: Lid(1), ..request }), None);
}

#[test]
fn what_is_unsupported_or_invalid_gets_its_status() {
    let mut rig = Rig::active();
    let get = |path, attribute, modifier| directed(path, Method::GET, attribute, modifier);
    let too_high = SwitchInfo { linear_fdb_top: Lid(0xc000), ..SwitchInfo::default() }.emit();
    for (request, status) in [
        (Smp { class_version: 2, ..get(&[], NODE_INFO, 0) }, Status::BAD_VERSION),
        (Smp { method: Method(0x12), ..get(&[], NODE_INFO, 0) }, Status::UNSUPPORTED_METHOD),
        (Smp { method: Method::SET, ..get(&[], NODE_INFO, 0) }, Status::UNSUPPORTED_ATTRIBUTE),
        (get(&[], AttributeId(0x77), 0), Status::UNSUPPORTED_ATTRIBUTE),
        (get(&[], SWITCH_INFO, 0), Status::UNSUPPORTED_ATTRIBUTE),
        (get(&[], LINEAR_FORWARDING_TABLE, 0), Status::UNSUPPORTED_ATTRIBUTE),
        (get(&[], MULTICAST_FORWARDING_TABLE, 0), Status::UNSUPPORTED_ATTRIBUTE),
        (get(&[1], MULTICAST_FORWARDING_TABLE, 127), Status::OK),
        (get(&[1], MULTICAST_FORWARDING_TABLE, 128), Status::INVALID_VALUE),
        (get(&[1], MULTICAST_FORWARDING_TABLE, 1 << 28), Status::INVALID_VALUE),
        (get(&[1], SL_TO_VL_TABLE, 0x0404), Status::OK),
        (get(&[1], SL_TO_VL_TABLE, 0x0504), Status::INVALID_VALUE),
        (get(&[1], SL_TO_VL_TABLE, 0x0405), Status::INVALID_VALUE),
        (get(&[1], SL_TO_VL_TABLE, 0x3_0000), Status::INVALID_VALUE),
        (get(&[1], VL_ARBITRATION_TABLE, 0x2_0001), Status::INVALID_VALUE),
        (get(&[1], PORT_INFO_EXTENDED, 4), Status::OK),
        (get(&[1], PORT_INFO_EXTENDED, 5), Status::INVALID_VALUE),
        (get(&[], GUID_INFO, 1), Status::INVALID_VALUE),
        (get(&[1], PKEY_TABLE, 5 << 16), Status::INVALID_VALUE),
        (get(&[1], LINEAR_FORWARDING_TABLE, 767), Status::OK),
        (get(&[1], LINEAR_FORWARDING_TABLE, 768), Status::INVALID_VALUE),
        (get(&[1], PORT_INFO, 0x8000_0004), Status::OK),
        (get(&[1], PORT_INFO, 5), Status::INVALID_VALUE),
        (get(&[1], PORT_INFO, 0x101), Status::INVALID_VALUE),
        (get(&[1], PKEY_TABLE, 1), Status::INVALID_VALUE),
        (Smp { method: Method::SET, data: too_high, ..get(&[1], SWITCH_INFO, 0) }, Status::INVALID_VALUE),
    ] {
        assert_eq!(rig.send(Lid(4), request).unwrap().status, status, "{request:?}");
    }
}

#[test]
fn ports_change_state_only_as_the_architecture_allows() {
    use PortState::*;
    for from in [Init, Armed, Active] {
        for to in [Down, Init, Armed, Active] {
            let mut rig = Rig::new();
            for step in [Armed, Active].into_iter().filter(|&step| step <= from) {
                rig.change_port(&[], 1, |info| info.state = step as u8);
            }
            let expected = match (from, to) {
                (_, Down) => (Status::OK, Init),
                (Init, Armed) | (Armed, Active) => (Status::OK, to),
                _ => (Status::INVALID_VALUE, from),
            };
            let status = rig.change_port(&[], 1, |info| info.state = to as u8);
            assert_eq!((status, rig.0.view().port(rig.port(NODE1, 1)).state), expected, "{from:?} to {to:?}");
        }
    }
    assert_eq!(Rig::new().change_port(&[1], 4, |info| info.state = Armed as u8), Status::INVALID_VALUE);
}

#[test]
fn disabling_a_port_takes_both_ends_down() {
    use PhysicalState::*;
    let mut rig = Rig::active();
    let ends = |rig: &Rig| {
        [LEAF1, LEAF2].map(|leaf| rig.0.view().port(rig.port(leaf, 3))).map(|end| (end.state, end.physical))
    };
    rig.change_port(&[1], 3, |info| info.physical_state = Disabled as u8);
    assert_eq!(ends(&rig), [(PortState::Down, Disabled), (PortState::Down, Polling)]);
    assert_eq!(rig.get(&[1, 3], NODE_INFO, 0), None);
    rig.change_port(&[1, 2], 3, |info| info.physical_state = Polling as u8);
    assert_eq!(ends(&rig), [(PortState::Down, Disabled), (PortState::Down, Polling)]);
    rig.change_port(&[1], 3, |info| info.physical_state = Polling as u8);
    assert_eq!(ends(&rig), [(PortState::Init, LinkUp); 2]);
}

#[test]
fn pkeys_can_be_set() {
    let mut rig = Rig::new();
    let epoch = rig.0.view().epoch();
    assert_eq!(rig.set(&[], PKEY_TABLE, 0, PkeyBlock { keys: [Pkey(0x8001); 32] }.emit()), Status::OK);
    assert_eq!(rig.0.view().pkey(rig.port(NODE1, 1), 31), Some(Pkey(0x8001)));
    assert_eq!(rig.0.view().pkey(rig.port(NODE1, 2), 0), Some(Pkey::DEFAULT));
    assert!(rig.0.view().epoch() > epoch);
}

#[test]
fn a_ports_guid_is_read_only() {
    let mut rig = Rig::new();
    assert_eq!(rig.set(&[], GUID_INFO, 0, [7; 64]), Status::OK);
    let block = GuidBlock::parse(&rig.get(&[], GUID_INFO, 0).unwrap().data);
    assert_eq!(block.guids[..2], [Guid(0x101), Guid(0)]);
}

#[test]
fn a_long_description_is_cut_between_characters() {
    let mut rig = Rig(fabric(&[&format!("a{}", "é".repeat(40))], &[]));
    assert_eq!(description(rig.get(&[], NODE_DESCRIPTION, 0)).unwrap(), format!("a{}", "é".repeat(31)));
}
