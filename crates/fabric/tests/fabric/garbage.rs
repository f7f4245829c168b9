//! Random and truncated MADs, to every agent.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use softib_fabric::{Packet, PortId};
use softib_wire::Lid;
use softib_wire::congestion::CongestionMad;
use softib_wire::mad::{AttributeId, Class, Header, Mad, Method, Status};
use softib_wire::smp::attribute::*;
use softib_wire::smp::{PortInfo, Smp};

use crate::rig::*;

const PATHS: [&[u8]; 4] = [&[], &[1], &[1, 2], &[1, 2, 1]];

impl Rig {
    /// Every setting that the agents show, the epoch, and the counts that a reset would clear.
    fn settings(&mut self) -> (Vec<Option<Vec<u8>>>, u64, Vec<u64>) {
        let mut values = Vec::new();
        for (lid, path) in (1..).zip(PATHS) {
            for (attribute, port) in (0x10..=0x1b).chain([0xff90]).flat_map(|id| (0..4).map(move |n| (id, n)))
            {
                for modifier in [port, port << 16, 1 << 8 | port, 1 << 16 | port, 3 << 16 | port] {
                    values
                        .push(self.get(path, AttributeId(attribute), modifier).map(|smp| smp.data.to_vec()));
                }
            }
            for attribute in [0x12, 0x14, 0x15, 0x16, 0x17] {
                let request = CongestionMad::request(Method::GET, AttributeId(attribute), 0, [0; _]).emit();
                values.push(self.exchange(general(1, lid, request)).map(|packet| packet.mad.to_vec()));
            }
        }
        let ports = (0..self.0.view().port_count() as u32).map(PortId);
        let cleared = ports.map(|port| self.0.totals(port).rcv_words - self.0.counters(port).rcv_words);
        (values, self.0.view().epoch(), cleared.collect())
    }
}

/// Random bytes under a header that often gets them to an agent, cut short as umad pads a short write.
fn packet() -> impl Strategy<Value = Packet> {
    let class = select(vec![(0x01, 1), (0x81, 1), (0x04, 1), (0x21, 2), (0x21, 1), (0x32, 1)]);
    let method = prop_oneof![6 => Just(2), 2 => Just(1), 1 => Just(7), 1 => any::<u8>()];
    let attribute = prop_oneof![8 => 0x10..0x1eu16, 2 => 0..0x40u16, 1 => Just(0xff90), 1 => any::<u16>()];
    let modifier = prop_oneof![0..5u32, any::<u32>().prop_map(|bits| bits & 0x3_0303), any::<u32>()];
    let length = prop_oneof![3 => Just(256), 1 => 0..256usize];
    let route = (0..7u16, select(PATHS.to_vec()), 0..4u8);
    (any::<Mad>(), class, method, attribute, modifier, length, route).prop_map(
        |(mut mad, (class, class_version), method, attribute, modifier, length, (dlid, path, wildness))| {
            let (class, method, attribute) = (Class(class), Method(method), AttributeId(attribute));
            let random = Smp::parse(&mad);
            Header {
                base_version: 1,
                class,
                class_version,
                method,
                attribute,
                modifier,
                ..Header::parse(&mad)
            }
            .write(&mut mad);
            if class == Class::SUBNET_DIRECTED {
                let mut smp = Smp { data: random.data, ..directed(path, method, attribute, modifier) };
                if wildness == 0 {
                    let lid = |lid: Lid| if lid.0 < 0x8000 { Lid::PERMISSIVE } else { Lid(lid.0 % 6) };
                    (smp.returning, smp.hop_pointer) = (random.returning, random.hop_pointer % 5);
                    (smp.dr_slid, smp.dr_dlid) = (lid(random.dr_slid), lid(random.dr_dlid));
                    smp.return_path = random.return_path.map(|port| port % 4);
                }
                smp.write(&mut mad);
            } else if class == Class::PERFORMANCE && wildness != 0 {
                mad[65] %= 6;
            }
            mad[length..].fill(0);
            match class.is_subnet_management() {
                true => Packet::smp(Lid(1), Lid(dlid), mad),
                false => general(1, dlid, mad),
            }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_refused_mad_changes_no_setting(packet in packet()) {
        let mut rig = Rig::active();
        let (request, before) = (Header::parse(&packet.mad), rig.settings());
        rig.0.send(rig.port(NODE1, 1), packet, at(0));
        let arrivals = rig.arrivals();
        prop_assert!(arrivals.len() <= 1);
        if let Some((_, arrival)) = arrivals.first() {
            let seen = Header::parse(&arrival.mad);
            prop_assert_eq!((seen.transaction, seen.attribute), (request.transaction, request.attribute));
            let is_accepted_set = request.method == Method::SET && seen.status.0 & 0x7fff == 0;
            prop_assert!(is_accepted_set || rig.settings() == before);
        } else if request.method != Method::SET {
            // A Set may be obeyed and still lose its response, by changing the way back.
            prop_assert!(rig.settings() == before);
        }
    }

    #[test]
    fn a_refused_set_of_nearly_valid_data_changes_nothing(
        path in select(PATHS.to_vec()),
        attribute in select(vec![PORT_INFO, PORT_INFO, PORT_INFO, SWITCH_INFO, MLNX_EXT_PORT_INFO]),
        modifier in 0..4u32,
        damage in any::<[(u8, u8); 4]>(),
    ) {
        let mut rig = Rig::active();
        let (epoch, before) = (rig.0.view().epoch(), rig.get(path, attribute, modifier).unwrap().data);
        let mut data = if attribute == PORT_INFO { PortInfo::parse(&before).unchanged().emit() } else { before };
        damage.iter().for_each(|&(index, byte)| data[usize::from(index % 64)] = byte);
        let response = rig.send(Lid::PERMISSIVE, Smp { data, ..directed(path, Method::SET, attribute, modifier) });
        if let Some(refusal) = response.filter(|response| response.status != Status::OK) {
            prop_assert_eq!((refusal.data, rig.0.view().epoch()), (before, epoch));
            prop_assert_eq!(rig.get(path, attribute, modifier).unwrap().data, before);
        }
    }

    #[test]
    fn no_series_of_mads_upsets_the_fabric(packets in vec((0..14u32, packet(), any::<bool>()), 0..30)) {
        let mut rig = Rig::active();
        for path in PATHS {
            rig.change_port(path, 0, |info| info.sm_lid = Lid(1));
        }
        for (second, (from, packet, plugged)) in (0..).zip(packets) {
            let (from, now) = (PortId(from), at(1000 * second));
            rig.0.count_flow(from, flow(packet.dlid.0), TRAFFIC);
            rig.0.count_flow(from, flow(0xc000 + packet.dlid.0), TRAFFIC);
            rig.0.send(from, packet, now);
            rig.0.set_cable(rig.port(LEAF1, 3), plugged, now);
            rig.0.handle_timeout(now);
            prop_assert!(rig.0.poll_timeout().is_none_or(|deadline| deadline > now));
        }
    }
}
