//! Partitions: which ports hold which P_Keys, and the multicast groups that exist from the start.

use std::collections::{BTreeMap, HashMap};

use softib_sa::GroupDefinition;
use softib_wire::transport::IPOIB_QKEY;
use softib_wire::{Gid, Guid, Lid, Mtu, Pkey, Sl};

pub(super) const DEFAULT_PARTITION: u16 = 0x7fff;

/// A subnet's partitions, and the rules for who is in them. The default partition is always there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partitions {
    /// By P_Key, without its membership bit.
    partitions: BTreeMap<u16, Partition>,
    /// The last rule about each subject in each partition.
    rules: HashMap<Subject, BTreeMap<u16, Rule>>,
    pub(super) rule_count: usize,
    pub(super) lines: Lines,
    /// Whether a port may hold a partition's full and limited keys at once. If not, it has the full one.
    pub allow_both: bool,
}

/// Where a file first has each thing, for messages. The same partitions on other lines are still equal.
#[derive(Clone, Debug, Default, Eq)]
pub(super) struct Lines {
    pub partitions: HashMap<u16, usize>,
    pub groups: HashMap<Gid, usize>,
    /// By a port's GUID and a partition's key.
    pub ports: HashMap<(Guid, u16), usize>,
}

impl PartialEq for Lines {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// One partition, with its multicast groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// The name as the user wrote it, which may hold anything.
    pub name: String,
    /// The P_Key, with the membership bit set.
    pub pkey: Pkey,
    /// The SL of the partition's path records.
    pub sl: Sl,
    pub groups: Vec<Group>,
}

/// A multicast group that exists even while it has no member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    /// The MGID, which also gives the group's scope.
    pub mgid: Gid,
    /// The P_Key, with the membership bit set.
    pub pkey: Pkey,
    pub qkey: u32,
    pub mtu: Mtu,
    /// The rate, as path records encode it: 3 is 10 Gb/s.
    pub rate: u8,
    pub sl: Sl,
    pub traffic_class: u8,
    pub flow_label: u32,
}

/// Which of a partition's two P_Keys a port holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Limited,
    Full,
    Both,
}

/// A port that has a LID, as rules see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EndPort {
    pub guid: Guid,
    pub kind: PortKind,
    /// Whether this manager runs on it.
    pub is_manager: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PortKind {
    Adapter,
    Switch,
    Router,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    All,
    Kind(PortKind),
    Manager,
    Port(Guid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rule {
    /// The rule's position in the file. Of two rules about one port, the later holds.
    sequence: usize,
    membership: Membership,
    at_index_0: bool,
}

impl Partitions {
    /// What holds before the first line of a file: everyone can reach the manager, and no one else.
    pub(super) fn closed() -> Self {
        let mut partitions = Self {
            partitions: BTreeMap::new(),
            rules: HashMap::new(),
            rule_count: 0,
            lines: Lines::default(),
            allow_both: false,
        };
        partitions.define(DEFAULT_PARTITION, "Default");
        partitions.admit(DEFAULT_PARTITION, Subject::All, Membership::Limited, false);
        partitions
    }

    /// The partition with this key, which keeps the first name that it was given.
    pub(super) fn define(&mut self, key: u16, name: &str) -> &mut Partition {
        let new = || Partition {
            name: name.to_owned(),
            pkey: Pkey(key).as_full(),
            sl: Sl::ZERO,
            groups: Vec::new(),
        };
        self.partitions.entry(key).or_insert_with(new)
    }

    pub(super) fn admit(&mut self, key: u16, subject: Subject, membership: Membership, at_index_0: bool) {
        self.rule_count += 1;
        let rule = Rule { sequence: self.rule_count, membership, at_index_0 };
        self.rules.entry(subject).or_default().insert(key, rule);
    }

    /// Sets the SL of each partition and its groups to 0. A group that was given another SL of its own keeps it.
    pub(super) fn clear_sls(&mut self) {
        for partition in self.partitions.values_mut() {
            let sl = std::mem::take(&mut partition.sl);
            partition.groups.iter_mut().filter(|group| group.sl == sl).for_each(|group| group.sl = Sl::ZERO);
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Partition> {
        self.partitions.values()
    }

    /// The partition that a key names, whatever its membership bit.
    pub fn get(&self, pkey: Pkey) -> Option<&Partition> {
        self.partitions.get(&pkey.as_limited().0)
    }

    /// The ports that the file names by GUID, each with a partition and a line.
    pub(super) fn named_ports(&self) -> impl Iterator<Item = (Guid, &Partition, usize)> {
        self.lines.ports.iter().map(|(&(guid, key), &line)| (guid, &self.partitions[&key], line))
    }

    pub(super) fn names_manager(&self, key: u16) -> bool {
        self.rules.get(&Subject::Manager).is_some_and(|rules| rules.contains_key(&key))
    }

    /// What no line defines counts as on the first.
    pub(super) fn line_of(&self, key: u16) -> usize {
        self.lines.partitions.get(&key).copied().unwrap_or(1)
    }

    pub(super) fn line_of_group(&self, mgid: Gid) -> usize {
        self.lines.groups.get(&mgid).copied().unwrap_or(1)
    }

    /// The groups of all partitions. No two have the same MGID.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.iter().flat_map(|partition| &partition.groups)
    }

    /// A port's P_Key table. The key that a rule puts at index 0 is first, then the default
    /// partition's, then the rest in order. The manager is a full member of the default partition
    /// whatever the rules say, or no one could reach the administrator.
    pub fn pkeys_of(&self, port: EndPort) -> Vec<Pkey> {
        let subjects = [Subject::All, Subject::Kind(port.kind), Subject::Port(port.guid)];
        let subjects = subjects.into_iter().chain(port.is_manager.then_some(Subject::Manager));
        let mut rules: Vec<_> = subjects.filter_map(|subject| self.rules.get(&subject)).flatten().collect();
        rules.sort_unstable_by_key(|&(&key, rule)| (key != DEFAULT_PARTITION, key, !rule.sequence));
        rules.dedup_by_key(|(key, _)| **key);
        let asks_to_be_first = (0..rules.len()).filter(|&index| rules[index].1.at_index_0);
        if let Some(first) = asks_to_be_first.max_by_key(|&index| rules[index].1.sequence) {
            rules[..=first].rotate_right(1);
        }

        let mut pkeys = Vec::with_capacity(rules.len());
        for (&key, rule) in rules {
            let is_full =
                rule.membership != Membership::Limited || (port.is_manager && key == DEFAULT_PARTITION);
            pkeys.push(if is_full { Pkey(key).as_full() } else { Pkey(key) });
            if rule.membership == Membership::Both && self.allow_both {
                pkeys.push(Pkey(key));
            }
        }
        pkeys
    }
}

impl Default for Partitions {
    /// Everyone is a full member of the default partition, which has IPoIB's broadcast group.
    fn default() -> Self {
        let mut partitions = Self::closed();
        partitions.admit(DEFAULT_PARTITION, Subject::All, Membership::Full, false);
        partitions.define(DEFAULT_PARTITION, "").groups.push(Group::broadcast(Pkey::DEFAULT));
        partitions
    }
}

impl Group {
    /// A partition's IPv4 broadcast group (RFC 4391, section 4), which every port is fast enough to join.
    pub(crate) fn broadcast(pkey: Pkey) -> Self {
        Self {
            mgid: Gid::of_ip_group(Gid::IPOIB, pkey, std::net::Ipv4Addr::BROADCAST.into()),
            pkey,
            qkey: IPOIB_QKEY,
            mtu: Mtu::B2048,
            rate: 3,
            sl: Sl::ZERO,
            traffic_class: 0,
            flow_label: 0,
        }
    }

    pub(crate) fn definition(&self) -> GroupDefinition {
        let &Group { mgid, pkey, qkey, mtu, rate, sl, traffic_class, flow_label } = self;
        GroupDefinition {
            mgid,
            mlid: Lid(0),
            pkey,
            qkey,
            mtu: mtu as u8,
            rate,
            sl,
            traffic_class,
            flow_label,
        }
    }
}
