//! Partitions, virtual lanes and keys, as the ports end up with them.

use softib_fabric::Flow;
use softib_sm::config::{Arbitration, Qos, read_partitions};
use softib_sm::{Config, Error};
use softib_wire::mad::Method;
use softib_wire::smp::{PortInfo, SlToVlTable, Smp, VlArbitrationBlock, attribute};
use softib_wire::{Pkey, Sl, Vl};

use crate::rig::{Rig, SECOND, flow, quiet, tree};

/// `text` has `HOST2` in place of the GUID of the second host's port.
pub fn partitioned(text: &str) -> Config {
    let rig = Rig::new(&tree());
    let text = text.replace("HOST2", &rig.status(rig.host(2)).guid.to_string());
    Config { partitions: Some(read_partitions(text.as_bytes()).unwrap().0), ..quiet() }
}

pub fn pkeys(rig: &Rig, host: usize) -> [u16; 4] {
    [0, 1, 2, 3].map(|index| rig.fabric.view().pkey(rig.host(host), index).unwrap().0)
}

#[test]
fn ports_get_their_partitions_and_switches_enforce_them() {
    let rig = Rig::up(&tree(), partitioned("Default=0x7fff: ALL=full; a=1: HOST2=full; b=2: ALL_CAS;"));
    assert_eq!((pkeys(&rig, 2), pkeys(&rig, 9)), ([0xffff, 0x8001, 2, 0], [0xffff, 2, 0, 0]));
    let passes = |from, to, pkey| {
        let flow = Flow { pkey: Pkey(pkey), ..flow(rig.lid(rig.host(to))) };
        rig.fabric.view().follow(rig.host(from), flow).is_ok()
    };
    assert!(passes(2, 9, 2) && !passes(2, 9, 0x8001) && !passes(9, 2, 0x8001));
}

#[test]
fn a_new_manager_leaves_each_key_at_its_index() {
    let mut rig = Rig::up(&tree(), partitioned("Default=0x7fff: ALL=full; a=1: ALL; b=2: ALL;"));
    rig.kill(0);
    rig.start(rig.host(1), partitioned("Default=0x7fff: ALL=full; b=2: ALL=full; c=3: HOST2;"));
    rig.settle();
    assert_eq!((pkeys(&rig, 2), pkeys(&rig, 9)), ([0xffff, 0, 0x8002, 3], [0xffff, 0, 0x8002, 0]));
}

#[test]
fn a_port_in_too_many_partitions_is_named() {
    let text: String = (1..=200).map(|key| format!("p{key}={key}: HOST2;\n")).collect();
    let mut rig = Rig::managed(&tree(), partitioned(&(text + "Default=0x7fff: ALL=full;")));
    rig.settle();
    assert!(
        matches!(&rig.problems()[0], Error::TooManyPkeys { place, wanted: 201, .. } if place.starts_with("node2 "))
    );
    rig.assert_up();
}

#[test]
fn vl_tables_are_folded_onto_the_lanes_that_a_link_runs() {
    let mut qos = Qos::default();
    qos.adapters.max_vls = 2;
    qos.switch_ports.sl_to_vl[3] = SlToVlTable::DROP;
    qos.switch_ports.high_limit = 6;
    qos.switch_ports.low_priority = vec![Arbitration { vl: Vl::new(5), weight: 64 }];
    let mut rig = Rig::up(&tree(), Config { qos: Some(qos), ..quiet() });
    let leaf = rig.port("leaf2", 0);
    for (port, vls, folded) in [(1, 2, 1), (5, 4, 5)] {
        let info = PortInfo::parse(&rig.get(leaf, attribute::PORT_INFO, port.into()));
        assert_eq!((info.operational_vls, info.vl_high_limit), (vls, 6));
        let table =
            SlToVlTable::parse(&rig.get(leaf, attribute::SL_TO_VL_TABLE, SlToVlTable::modifier(2, port)));
        assert_eq!((table.vl(Sl::new(3)).get(), table.vl(Sl::new(5)).get()), (15, folded));
        let low = VlArbitrationBlock::modifier(VlArbitrationBlock::LOW, port);
        let entries = VlArbitrationBlock::parse(&rig.get(leaf, attribute::VL_ARBITRATION_TABLE, low)).entries;
        assert_eq!((entries[0].vl.get(), entries[0].weight, entries[1].weight), (folded, 64, 0));
    }
    assert_eq!(
        SlToVlTable::parse(&rig.get(rig.host(5), attribute::SL_TO_VL_TABLE, 0)).vl(Sl::new(3)).get(),
        1
    );
}

#[test]
fn an_m_key_shuts_out_others_but_not_the_manager() {
    let mut rig = Rig::up(&tree(), Config { m_key: 0x1234, m_key_protection: Some(2), ..quiet() });
    for (target, attribute) in [(rig.host(9), attribute::NODE_INFO), (rig.seats[0].port, attribute::SM_INFO)]
    {
        let request = Smp::request(Method::GET, attribute, 0);
        assert!(rig.ask(rig.host(3), rig.lid(target), Smp { m_key: 0x1234, ..request }.emit()).is_some());
        assert_eq!(rig.ask(rig.host(3), rig.lid(target), request.emit()), None);
    }
    assert!(
        rig.problems()[0].to_string().ends_with("port 1 reports a management request with a wrong M_Key")
    );
    rig.set_cable(rig.port("leaf2", 5), false);
    rig.run_for(60 * SECOND);
    rig.assert_up();
    assert_eq!(rig.fabric.poll_timeout(), None);
}

#[test]
fn a_manager_without_the_m_key_sets_nothing() {
    for m_key_protection in [Some(0), Some(2)] {
        let mut rig = Rig::up(&tree(), Config { m_key: 0x1234, m_key_protection, ..quiet() });
        rig.kill(0);
        rig.forget();
        rig.start(rig.host(1), quiet());
        rig.run_for(60 * SECOND);
        let [problem] = &rig.problems()[..] else { panic!("{:?}", rig.problems()) };
        assert!(problem.to_string().contains("M_Key"));
        assert_eq!(rig.sets().count(), 0);
    }
}
