use softib_wire::congestion::attribute::*;
use softib_wire::congestion::*;
use softib_wire::mad::{AttributeId, Method, Status};

use crate::rig::*;

const LEAF: u16 = 2;
const HOST: u16 = 4;

impl Rig {
    fn command(&mut self, lid: u16, request: CongestionMad) -> Option<CongestionMad> {
        self.exchange(general(1, lid, request.emit())).map(|packet| CongestionMad::parse(&packet.mad))
    }

    fn configure(&mut self, lid: u16, attribute: AttributeId, block: u32, data: Data) -> Option<Status> {
        Some(self.command(lid, CongestionMad::request(Method::SET, attribute, block, data))?.status)
    }

    fn query(&mut self, lid: u16, attribute: AttributeId, block: u32) -> Option<CongestionMad> {
        self.command(lid, CongestionMad::request(Method::GET, attribute, block, [0; _]))
    }
}

#[test]
fn a_switch_keeps_the_settings_that_are_marked_valid() {
    let mut rig = Rig::active();
    let first = SwitchSetting { control_map: 0x1f, threshold: 9, marking_rate: 4, ..Default::default() };
    let second = SwitchSetting { control_map: 0x10, threshold: 1, marking_rate: 8, ..first };
    for setting in [first, second] {
        assert_eq!(rig.configure(LEAF, SWITCH_SETTING, 0, setting.emit()), Some(Status::OK));
    }
    let kept = SwitchSetting::parse(&rig.query(LEAF, SWITCH_SETTING, 0).unwrap().data);
    assert_eq!(kept, SwitchSetting { threshold: 9, ..second });

    let port = SwitchPortSetting { is_valid: true, threshold: 5, ..Default::default() };
    let mut block = SwitchPortBlock { ports: [port; _] };
    block.ports[1].is_valid = false;
    rig.configure(LEAF, SWITCH_PORT_SETTING, 0, block.emit());
    let kept = SwitchPortBlock::parse(&rig.query(LEAF, SWITCH_PORT_SETTING, 0).unwrap().data);
    assert_eq!(kept.ports.map(|port| port.threshold)[..6], [5, 0, 5, 5, 5, 0]);
}

#[test]
fn an_adapter_keeps_its_settings_and_its_table() {
    let mut rig = Rig::active();
    let sl = SlSetting { timer: 150, increase: 1, ..Default::default() };
    rig.configure(
        HOST,
        ADAPTER_SETTING,
        0,
        AdapterSetting { port_control: 1, control_map: 5, sls: [sl; 16] }.emit(),
    );
    let kept = AdapterSetting::parse(&rig.query(HOST, ADAPTER_SETTING, 0).unwrap().data);
    assert_eq!((kept.port_control, &kept.sls.map(|sl| sl.timer)[..4]), (1, &[150, 0, 150, 0][..]));

    rig.configure(HOST, CONTROL_TABLE, 1, ControlTableBlock { limit: 127, entries: [0x4005; 64] }.emit());
    let blocks =
        [0, 1].map(|block| ControlTableBlock::parse(&rig.query(HOST, CONTROL_TABLE, block).unwrap().data));
    assert_eq!(blocks.map(|block| (block.limit, block.entries[63])), [(127, 0), (127, 0x4005)]);
}

#[test]
fn each_kind_of_node_has_its_own_attributes_and_log() {
    let mut rig = Rig::active();
    assert_eq!([LEAF, HOST].map(|lid| rig.query(lid, LOG, 0).unwrap().log[0]), [1, 2]);
    for (lid, attribute, block, status) in [
        (HOST, SWITCH_SETTING, 0, Status::UNSUPPORTED_ATTRIBUTE),
        (LEAF, CONTROL_TABLE, 0, Status::UNSUPPORTED_ATTRIBUTE),
        (LEAF, TIMESTAMP, 0, Status::UNSUPPORTED_ATTRIBUTE),
        (LEAF, SWITCH_PORT_SETTING, 1, Status::INVALID_VALUE),
        (HOST, CONTROL_TABLE, 4, Status::INVALID_VALUE),
    ] {
        assert_eq!(rig.configure(lid, attribute, block, [0; _]), Some(status));
    }
}

#[test]
fn the_key_guards_sets_and_with_the_protect_bit_gets_until_its_lease_ends() {
    let mut rig = Rig::active();
    let key = KeyInfo { cc_key: 77, protect: true, lease_period: 3, violations: 0 };
    assert_eq!(rig.configure(HOST, KEY_INFO, 0, key.emit()), Some(Status::OK));
    let with_key = CongestionMad { cc_key: 77, ..CongestionMad::request(Method::GET, KEY_INFO, 0, [0; _]) };
    assert_eq!(KeyInfo::parse(&rig.command(HOST, with_key).unwrap().data), key);
    assert_eq!(rig.query(HOST, INFO, 0), None);
    rig.0.handle_timeout(at(3000));
    assert_eq!(rig.configure(HOST, KEY_INFO, 0, [0; _]), None);
    let shown = KeyInfo::parse(&rig.query(HOST, KEY_INFO, 0).unwrap().data);
    assert_eq!(shown, KeyInfo { protect: false, violations: 2, ..key });
}
