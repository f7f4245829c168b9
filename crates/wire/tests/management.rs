//! The layouts of tables, notices, counters and congestion control, against bytes and in round trips.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_wire::mad::{AttributeId, ClassPortInfo, Method};
use softib_wire::smp::notice::{BadMKey, GidEvent, LocalChange};
use softib_wire::smp::*;
use softib_wire::{Gid, Guid, Lid, Sl, Vl, congestion, perf};

/// Each byte holds its own offset.
fn ramp<const N: usize>() -> [u8; N] {
    std::array::from_fn(|index| index as u8)
}

#[test]
fn tables() {
    let table = SlToVlTable::new(Sl::all().map(|sl| Vl::new(15 - sl.get())));
    assert_eq!(
        (table.emit()[0], table.emit()[7], table.vl(Sl::new(1)).get(), table.vl(Sl::new(15)).get()),
        (0xfe, 0x10, 14, 0)
    );
    assert_eq!(VlArbitrationBlock::parse(&ramp()).entries[9], VlWeight { vl: Vl::new(2), weight: 19 });
    assert_eq!(MulticastForwardingBlock::parse(&ramp()).masks[31], 0x3e3f);
    assert_eq!(MulticastForwardingBlock::modifier(0x1ff, 2), 0x2000_01ff);
    assert_eq!(GuidBlock::parse(&ramp()).guids[1], Guid(0x0809_0a0b_0c0d_0e0f));
    assert_eq!([1, 2, 3, 4, 5].map(data_vls), [1, 2, 4, 8, 15]);
}

#[test]
fn managers_and_notices() {
    let info = SmInfo::parse(&ramp());
    assert_eq!((info.activity_count, info.priority, info.state), (0x1011_1213, 1, 4));
    let notice = Notice::generic(Notice::URGENT, 2, 128, Lid(7), ramp());
    assert_eq!(notice.emit()[..12], [0x81, 0, 0, 2, 0, 128, 0, 7, 0, 0, 0, 1]);
    let change = LocalChange::parse(&ramp());
    assert_eq!((change.lid, change.capability_mask, change.change_flags), (Lid(0x203), 0x0607_0809, 0xa0b));
    let bad = BadMKey::parse(&ramp());
    assert_eq!((bad.method, bad.attribute, bad.hop_count), (Method(6), AttributeId(0x809), 23));
    assert_eq!(GidEvent::parse(&ramp()).gid, Gid::from_bytes(std::array::from_fn(|index| index as u8 + 6)));
}

#[test]
fn counters_and_congestion_control() {
    let basic = perf::PortCounters::parse(&ramp());
    assert_eq!((basic.link_downed, basic.vl15_dropped, basic.xmit_words), (7, 0x1617, 0x1819_1a1b));
    let wide = perf::PortCountersExtended::parse(&ramp());
    assert_eq!((wide.xmit_words >> 56, wide.link_downed >> 56), (8, 88));
    let switch = congestion::SwitchSetting::parse(&ramp());
    assert_eq!((switch.threshold, switch.packet_size, switch.marking_rate), (4, 69, 0x4a4b));
    let adapter = congestion::AdapterSetting::parse(&ramp());
    assert_eq!((adapter.control_map, adapter.sls[1].timer, adapter.sls[15].minimum), (0x203, 0xc0d, 128));
    assert_eq!(congestion::AdapterSetting::parse(&adapter.emit()), adapter);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_survive_a_round_trip(mad in any::<[u8; 256]>()) {
        macro_rules! check {
            ($($layout:ty),*) => {$(
                let bytes = *mad.first_chunk().unwrap();
                let value = <$layout>::parse(&bytes);
                prop_assert_eq!(<$layout>::parse(&value.emit()), value);
                let mut rewritten = bytes;
                value.write(&mut rewritten);
                prop_assert_eq!(rewritten, bytes);
            )*};
        }
        check!(ClassPortInfo, SmInfo, Notice, LocalChange, BadMKey, PortInfoExtended);
        check!(SlToVlTable, VlArbitrationBlock, MulticastForwardingBlock, GuidBlock);
        check!(perf::PerfMad, perf::PortCounters, perf::PortCountersExtended, perf::WordsByLane);
        check!(congestion::CongestionMad, congestion::SwitchSetting, congestion::SwitchPortBlock);
    }
}
