//! Traps, and the M_Key. The manager is on the first node.

use softib_fabric::Packet;
use softib_wire::Lid;
use softib_wire::mad::Method;
use softib_wire::smp::attribute::{NODE_INFO, NOTICE, PORT_INFO};
use softib_wire::smp::notice::{BadMKey, LinkStateChange, LocalChange, trap};
use softib_wire::smp::{Notice, PortInfo, Smp, capability};

use crate::rig::*;

const KEY: u64 = 0x1234;
const TO_NODE2: &[u8] = &[1, 2, 1];

impl Rig {
    fn managed() -> Self {
        let mut rig = Self::active();
        for path in [&[1][..], &[1, 2], TO_NODE2] {
            rig.change_port(path, 0, |info| (info.sm_lid, info.subnet_timeout) = (Lid(1), 18));
        }
        rig
    }

    fn traps(&mut self) -> Vec<(Lid, Smp)> {
        let traps = self.arrivals().into_iter().map(|(port, packet)| {
            let smp = Smp::parse(&packet.mad);
            assert_eq!((port, smp.method, smp.attribute), (self.port(NODE1, 1), Method::TRAP, NOTICE));
            (packet.slid, smp)
        });
        let mut traps: Vec<_> = traps.collect();
        traps.sort_by_key(|(lid, _)| *lid);
        traps
    }

    fn repress(&mut self, (lid, trap): (Lid, Smp)) {
        let mad = Smp { method: Method::TRAP_REPRESS, ..trap }.emit();
        self.0.send(self.port(NODE1, 1), Packet::smp(Lid(1), lid, mad), at(0));
    }

    fn protect_node2(&mut self, bits: u8, lease: u16) {
        self.change_port(TO_NODE2, 0, |info| {
            (info.m_key, info.m_key_protect_bits, info.m_key_lease_period) = (KEY, bits, lease);
        });
    }

    fn node2_info(&mut self, m_key: u64) -> Option<PortInfo> {
        let request = Smp { m_key, ..directed(TO_NODE2, Method::GET, PORT_INFO, 0) };
        self.send(Lid::PERMISSIVE, request).map(|response| PortInfo::parse(&response.data))
    }
}

#[test]
fn both_switches_report_a_pulled_cable_until_repressed() {
    let mut rig = Rig::managed();
    assert_eq!(rig.0.poll_timeout(), None);
    rig.0.set_cable(rig.port(LEAF1, 3), false, at(0));
    let traps = rig.traps();
    let told = |(_, smp): &(Lid, Smp)| {
        let notice = Notice::parse(&smp.data);
        (notice.trap_number, notice.issuer_lid, LinkStateChange::parse(&notice.details).switch_lid)
    };
    assert_eq!(traps.iter().map(told).collect::<Vec<_>>(), [2, 3].map(|lid| (128, Lid(lid), Lid(lid))));

    rig.repress(traps[0]);
    rig.0.handle_timeout(at(1000));
    assert_eq!(rig.traps(), []);
    rig.0.handle_timeout(at(1100));
    assert_eq!(rig.traps(), [traps[1]]);
    assert!((at(3200)..at(3300)).contains(&rig.0.poll_timeout().unwrap()));
    rig.repress(traps[1]);
    assert_eq!((rig.0.poll_timeout(), rig.arrivals()), (None, vec![]));
}

#[test]
fn a_late_repress_does_not_silence_newer_news() {
    let mut rig = Rig::managed();
    rig.0.set_cable(rig.port(NODE2, 1), false, at(0));
    let [old] = rig.traps().try_into().unwrap();
    rig.0.set_cable(rig.port(NODE2, 1), true, at(0));
    let [new] = rig.traps().try_into().unwrap();
    rig.repress(old);
    assert!(rig.0.poll_timeout().is_some());
    rig.repress(new);
    assert_eq!(rig.0.poll_timeout(), None);
}

#[test]
fn a_new_manager_is_announced_once_to_the_master_if_there_is_one() {
    let mut rig = Rig::active();
    rig.0.set_is_sm(rig.port(NODE2, 1), true, at(0));
    assert_ne!(rig.status(NODE2, 1).capability_mask & capability::IS_SM, 0);
    assert_eq!((rig.traps(), rig.0.poll_timeout()), (vec![], None));

    let mut rig = Rig::managed();
    rig.0.set_is_sm(rig.port(NODE2, 1), true, at(0));
    rig.0.set_is_sm(rig.port(NODE2, 1), true, at(0));
    let [(_, smp)] = rig.traps().try_into().unwrap();
    let notice = Notice::parse(&smp.data);
    let change = LocalChange::parse(&notice.details);
    assert_eq!((notice.trap_number, change.lid), (trap::LOCAL_CHANGE, Lid(4)));
    assert_eq!(change.capability_mask, rig.status(NODE2, 1).capability_mask);
}

#[test]
fn the_protect_bits_decide_what_a_stranger_may_read() {
    for (bits, shown, violations) in [(0, Some(KEY), 1), (1, Some(0), 1), (2, None, 2), (3, None, 2)] {
        let mut rig = Rig::active();
        rig.protect_node2(bits, 0);
        assert_eq!(rig.node2_info(0).map(|info| info.m_key), shown);
        let data = PortInfo { lid: Lid(9), ..rig.node2_info(KEY).unwrap().unchanged() }.emit();
        let set = Smp { data, ..directed(TO_NODE2, Method::SET, PORT_INFO, 0) };
        assert_eq!(rig.send(Lid::PERMISSIVE, set), None);
        let info = rig.node2_info(KEY).unwrap();
        assert_eq!((info.m_key, info.lid, info.m_key_violations), (KEY, Lid(4), violations));
        assert_eq!(rig.0.poll_timeout(), None);
    }
}

#[test]
fn a_lease_runs_from_a_violation_unless_the_keys_owner_returns() {
    let mut rig = Rig::active();
    rig.protect_node2(2, 5);
    assert_eq!((rig.node2_info(0), rig.0.poll_timeout()), (None, Some(at(5000))));
    rig.node2_info(KEY);
    assert_eq!(rig.0.poll_timeout(), None);
    rig.node2_info(0);
    rig.0.handle_timeout(at(5000));
    assert_eq!(rig.node2_info(0).map(|info| (info.m_key, info.m_key_protect_bits)), Some((KEY, 0)));
}

#[test]
fn wrong_keys_raise_one_trap_that_only_the_key_represses() {
    let mut rig = Rig::managed();
    rig.protect_node2(2, 0);
    let stranger = Smp { m_key: 7, ..directed(TO_NODE2, Method::GET, NODE_INFO, 0) }.emit();
    for _ in 0..3 {
        rig.0.send(rig.port(NODE1, 1), Packet::smp(Lid(1), Lid::PERMISSIVE, stranger), at(0));
    }
    let [(lid, smp)] = rig.traps().try_into().unwrap();
    let notice = Notice::parse(&smp.data);
    let details = BadMKey::parse(&notice.details);
    assert_eq!((notice.trap_number, details.m_key, details.attribute), (trap::BAD_M_KEY, 7, NODE_INFO));
    assert_eq!((details.hop_count, &details.return_path[..4]), (3, &[0, 1, 2, 1][..]));
    rig.repress((lid, smp));
    assert!(rig.0.poll_timeout().is_some());
    rig.repress((lid, Smp { m_key: KEY, ..smp }));
    assert_eq!(rig.0.poll_timeout(), None);
}
