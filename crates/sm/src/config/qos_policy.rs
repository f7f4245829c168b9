//! A QoS policy: rules that give each path a level, by its ports and by what its query asks for.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use softib_sa::{QosLevel, QosQuery};
use softib_wire::{Guid, Pkey};

use super::{EndPort, Partitions, PortKind};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QosPolicy {
    pub(super) groups: Vec<PortGroup>,
    pub(super) levels: Vec<QosLevel>,
    /// The first that matches holds.
    pub(super) rules: Vec<MatchRule>,
    /// The level of a path that no rule matches.
    pub(super) default_level: usize,
}

/// A port is in a group if any of these names it. Entries keep their lines, for messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct PortGroup {
    pub guids: Ranges,
    /// The GUIDs that were written singly.
    pub single_guids: Vec<(Guid, usize)>,
    /// A NodeDescription, and a port's number.
    pub names: BTreeMap<(String, u8), usize>,
    pub partitions: Vec<(String, usize)>,
    pub pkeys: Ranges,
    pub kinds: Vec<PortKind>,
    pub has_manager: bool,
}

/// A path must meet each criterion that is not empty. Groups and the level are positions in the policy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct MatchRule {
    pub sources: Vec<usize>,
    pub destinations: Vec<usize>,
    pub qos_classes: Ranges,
    pub service_ids: Ranges,
    pub pkeys: Ranges,
    pub level: usize,
}

/// A set of numbers, as disjoint ranges: the last of each, by its first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Ranges(BTreeMap<u64, u64>);

/// One end of a path, as port groups see it.
pub(crate) struct PathEnd<'a> {
    pub port: EndPort,
    /// Its node's description, and its number there.
    pub name: (String, u8),
    pub pkeys: &'a [Pkey],
}

impl QosPolicy {
    pub(crate) fn level(
        &self,
        query: &QosQuery,
        [source, destination]: &[PathEnd; 2],
        partitions: Option<&Partitions>,
    ) -> &QosLevel {
        let is_in = |groups: &[usize], end| {
            groups.is_empty() || groups.iter().any(|&group| self.groups[group].contains(end, partitions))
        };
        let is_among = |ranges: &Ranges, asked: Option<u64>| {
            ranges.0.is_empty() || asked.is_some_and(|number| ranges.contains(number))
        };
        let rule = self.rules.iter().find(|rule| {
            is_among(&rule.qos_classes, query.qos_class.map(u64::from))
                && is_among(&rule.service_ids, query.service_id)
                && is_among(&rule.pkeys, query.pkey.map(|pkey| pkey.as_limited().0.into()))
                && is_in(&rule.sources, source)
                && is_in(&rule.destinations, destination)
        });
        &self.levels[rule.map_or(self.default_level, |rule| rule.level)]
    }
}

impl PortGroup {
    fn contains(&self, end: &PathEnd, partitions: Option<&Partitions>) -> bool {
        let is_listed = |pkey: Pkey| {
            let name = partitions.and_then(|all| all.get(pkey)).map(|partition| partition.name.as_str());
            let name = name.or((pkey.as_full() == Pkey::DEFAULT).then_some("Default"));
            self.pkeys.contains(pkey.0.into()) || self.partitions.iter().any(|it| Some(&*it.0) == name)
        };
        self.guids.contains(end.port.guid.0)
            || self.kinds.contains(&end.port.kind)
            || (self.has_manager && end.port.is_manager)
            || self.names.contains_key(&end.name)
            || end.pkeys.iter().map(|pkey| pkey.as_limited()).any(|pkey| pkey.0 != 0 && is_listed(pkey))
    }
}

impl Ranges {
    pub fn contains(&self, number: u64) -> bool {
        self.0.range(..=number).next_back().is_some_and(|(_, &last)| number <= last)
    }
}

impl Extend<RangeInclusive<u64>> for Ranges {
    fn extend<I: IntoIterator<Item = RangeInclusive<u64>>>(&mut self, ranges: I) {
        for (mut first, mut last) in ranges.into_iter().map(RangeInclusive::into_inner) {
            while let Some((&start, &end)) = self.0.range(..=last).next_back().filter(|it| *it.1 >= first) {
                self.0.remove(&start);
                (first, last) = (first.min(start), last.max(end));
            }
            self.0.insert(first, last);
        }
    }
}
