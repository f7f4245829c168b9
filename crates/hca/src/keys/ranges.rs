//! Finds the regions at an address, among as many as a device can have.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::verbs::MrHandle;

/// Ranges may overlap. They are grouped by the logarithm of their length, so that a search of each group need start
/// only a little before the address.
#[derive(Default)]
pub struct RangeIndex(BTreeMap<u32, BTreeMap<(u64, MrHandle), u64>>);

fn group_of(range: &Range<u64>) -> u32 {
    (range.end - range.start).max(1).ilog2()
}

impl RangeIndex {
    pub fn insert(&mut self, range: Range<u64>, region: MrHandle) {
        self.0.entry(group_of(&range)).or_default().insert((range.start, region), range.end);
    }

    pub fn remove(&mut self, range: &Range<u64>, region: MrHandle) {
        self.0.entry(group_of(range)).and_modify(|group| _ = group.remove(&(range.start, region)));
    }

    pub fn overlapping(&self, wanted: &Range<u64>) -> impl Iterator<Item = (Range<u64>, MrHandle)> {
        let (start, end) = (wanted.start, wanted.end.max(wanted.start));
        let near = self.0.iter().flat_map(move |(log, group)| {
            group.range((start.saturating_sub(2u64.saturating_pow(log + 1)), MrHandle(0))..(end, MrHandle(0)))
        });
        near.map(|(&(first, region), &end)| (first..end, region)).filter(move |(range, _)| range.end > start)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_finds_what_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut any_range = || {
            let (start, longest) = (random.u64(..1 << 16), 1 << random.u32(1..16));
            start..start + random.u64(1..longest)
        };
        let (mut index, mut all) =
            (RangeIndex::default(), Vec::from_iter((0..400).map(|n| (any_range(), MrHandle(n)))));
        all.iter().for_each(|(range, region)| index.insert(range.clone(), *region));
        all.drain(200..).for_each(|(range, region)| index.remove(&range, region));
        for wanted in std::iter::repeat_with(any_range).take(400) {
            let plain = all.iter().filter(|(range, _)| range.start < wanted.end && wanted.start < range.end);
            assert_eq!(
                BTreeSet::from_iter(index.overlapping(&wanted).map(|(_, region)| region)),
                BTreeSet::from_iter(plain.map(|(_, region)| *region))
            );
        }
    }
}
