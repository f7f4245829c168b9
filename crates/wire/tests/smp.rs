//! Layouts against bytes at the offsets that the architecture gives, and round trips.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_wire::mad::{Header, Method, Status};
use softib_wire::smp::*;
use softib_wire::{Guid, Lid, Pkey, Rate, Speed, Width};

/// Zeroes, with runs of bytes at the given offsets.
fn bytes<const N: usize>(runs: &[(usize, &[u8])]) -> [u8; N] {
    let mut bytes = [0; N];
    for (offset, run) in runs {
        bytes[*offset..][..run.len()].copy_from_slice(run);
    }
    bytes
}

#[test]
fn directed_smp() {
    let path = DirectedPath::LOCAL.then(1).unwrap().then(17).unwrap();
    let mut smp = Smp::request(Method::GET_RESPONSE, attribute::PORT_INFO, 0x0102_0304).along(&path);
    (smp.returning, smp.status, smp.hop_pointer) = (true, Status::INVALID_VALUE, 3);
    (smp.transaction, smp.m_key, smp.dr_slid) = (0xaabb, 0xcc, Lid(0x0506));
    (smp.data[0], smp.return_path[1]) = (0xdd, 9);
    let expected = bytes(&[
        (0, &[1, 0x81, 1, 0x81, 0x80, 0x1c, 3, 2]),
        (14, &[0xaa, 0xbb, 0, 0x15, 0, 0, 1, 2, 3, 4]),
        (31, &[0xcc, 5, 6, 0xff, 0xff]),
        (64, &[0xdd]),
        (129, &[1, 17]),
        (193, &[9]),
    ]);
    assert_eq!(smp.emit(), expected);
    assert_eq!(Header::parse(&expected).status, Status(0x801c));
}

#[test]
fn a_path_holds_63_hops() {
    let longest = (0..63).try_fold(DirectedPath::LOCAL, |path, _| path.then(1)).unwrap();
    assert_eq!(longest.then(1), None);
}

#[test]
fn node_and_switch_attributes() {
    let info = NodeInfo::parse(&std::array::from_fn(|index| index as u8));
    assert_eq!((info.node_type, info.port_count, info.local_port), (2, 3, 36));
    assert_eq!((info.guid, info.port_guid), (Guid(0x0c0d_0e0f_1011_1213), Guid(0x1415_1617_1819_1a1b)));
    assert_eq!((info.partition_cap, info.device_id, info.vendor_id), (0x1c1d, 0x1e1f, 0x25_2627));

    let info = SwitchInfo {
        linear_fdb_cap: 0xc000,
        linear_fdb_top: Lid(0x1234),
        life_time: 18,
        port_state_change: true,
        enhanced_port0: true,
        ..SwitchInfo::default()
    };
    assert_eq!(info.emit(), bytes(&[(0, &[0xc0]), (6, &[0x12, 0x34]), (11, &[0x94]), (16, &[0x08])]));
}

#[test]
fn port_attributes() {
    let mut info = PortInfo {
        lid: Lid(0x0102),
        sm_lid: Lid(0x0304),
        state: 4,
        physical_state: 5,
        lmc: 3,
        neighbor_mtu: 5,
        mtu_cap: 4,
        subnet_timeout: 18,
        ..PortInfo::default()
    };
    let rate = Rate { width: Width::X4, speed: Speed::Xdr };
    info.set_rate(rate);
    info.advertise(rate);
    let expected = bytes(&[
        (16, &[1, 2, 3, 4, 0, 0, 0xc0, 0]),
        (29, &[0, 0, 2, 0x74, 0x50, 0x03, 0x47, 0x50]),
        (41, &[4]),
        (51, &[18]),
        (56, &[0x29, 0, 0, 0, 0x1c, 0x20, 0x8f, 0x0f]),
    ]);
    assert_eq!(info.emit(), expected);
    assert_eq!(MlnxExtPortInfo::parse(&bytes(&[(15, &[1])])).speed_active, MlnxExtPortInfo::FDR10);
    assert_eq!(PkeyBlock::parse(&bytes(&[(62, &[0x80, 1])])).keys[31], Pkey(0x8001));
}

#[test]
fn every_rate_is_read_back() {
    for (width, speed) in Width::ALL.into_iter().flat_map(|width| Speed::ALL.map(|speed| (width, speed))) {
        let (mut port, mut port0) = (PortInfo::default(), PortInfo::default());
        port.set_rate(Rate { width, speed });
        port0.advertise(Rate { width, speed });
        let speed = if speed == Speed::Fdr10 { Speed::Qdr } else { speed };
        assert_eq!(PortInfo::parse(&port.emit()).rate(&port0), Some(Rate { width, speed }));
    }
}

#[test]
fn a_long_description_is_cut_between_characters() {
    assert_eq!(NodeDescription::new(&format!("a{}", "é".repeat(40))).text(), format!("a{}", "é".repeat(31)));
    assert_eq!(NodeDescription::new(&"x".repeat(64)).text().len(), 64);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_survive_a_round_trip(mad in any::<[u8; 256]>(), data in any::<Data>()) {
        macro_rules! check {
            ($bytes:expr; $($layout:ty),*) => {$(
                let value = <$layout>::parse(&$bytes);
                prop_assert_eq!(<$layout>::parse(&value.emit()), value);
                let mut rewritten = $bytes;
                value.write(&mut rewritten);
                prop_assert_eq!(rewritten, $bytes);
            )*};
        }
        check!(mad; Header, Smp);
        check!(data; NodeInfo, SwitchInfo, PortInfo, MlnxExtPortInfo, PkeyBlock, LinearForwardingBlock);
    }
}
