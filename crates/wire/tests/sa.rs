//! The administration records: their layouts, and matching by component.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_wire::sa::*;
use softib_wire::{Rate, Speed, Width};

#[test]
fn rates_have_the_codes_that_verbs_use() {
    use {Speed::*, Width::*};
    for (width, speed, code) in [
        (X1, Sdr, 2),
        (X4, Fdr10, 7),
        (X4, Fdr, 12),
        (X2, Edr, 20),
        (X4, Edr, 16),
        (X4, Ndr, 21),
        (X12, Xdr, 24),
    ] {
        assert_eq!(rate_code(Rate { width, speed }), code);
    }
}

/// A pattern tells two records apart exactly if it names a component in which they differ.
fn check<R: Record + PartialEq + std::fmt::Debug>(bytes: &[u8; DATA_SIZE], bit: usize, mask: u64) {
    let record = R::decode(bytes).unwrap();
    let mut encoded = [0; DATA_SIZE];
    record.encode(&mut encoded);
    assert_eq!(R::decode(&encoded), Some(record));
    assert_eq!(R::decode(&bytes[..R::SIZE - 1]), None);

    let bit = bit % (8 * R::SIZE);
    encoded[bit / 8] ^= 0x80 >> (bit % 8);
    let other = R::decode(&encoded).unwrap();
    let mut end = 0;
    let component = R::COMPONENTS.iter().position(|width| {
        end += usize::from(width.unsigned_abs());
        bit < end
    });
    let is_named = component.is_some_and(|index| R::COMPONENTS[index] > 0 && mask >> index & 1 != 0);
    assert!(Pattern::new(&record, mask).matches(&record));
    assert_eq!(Pattern::new(&record, mask).matches(&other), other == record || !is_named);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn records_round_trip_and_match_by_component(bytes: [u8; DATA_SIZE], bit: usize, mask: u64) {
        macro_rules! check_each {
            ($($record:ty),*) => { $(check::<$record>(&bytes, bit, mask);)* };
        }
        check_each!(
            NodeRecord, PortInfoRecord, SlToVlRecord, SwitchInfoRecord, LinearForwardingRecord,
            MulticastForwardingRecord, SmInfoRecord, LinkRecord, GuidInfoRecord, PkeyTableRecord,
            VlArbitrationRecord, PathRecord, MultiPathRecord, McMemberRecord, ServiceRecord, InformInfo,
            InformInfoRecord, Report
        );
    }
}
