//! The table of multicast groups. The driver keeps it as a hash table, and writes whole entries, so attachments are
//! found by comparing what the table says with what it said before.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use softib_wire::Gid;
use softib_wire::transport::Qpn;

use crate::abi::command::{GROUP_HEADER_SIZE, GROUP_SIZE, GroupHeader, GroupMember, Profile};
use crate::error::{Result, check_limit};

/// Linux asks for half as many.
const LOG_MAX_ENTRIES: u8 = 14;

#[derive(Default)]
pub struct Groups {
    /// Those that have members.
    entries: BTreeMap<u32, Box<[u8; GROUP_SIZE]>>,
    memberships: HashMap<Qpn, Membership>,
}

#[derive(Default, PartialEq, Eq)]
pub struct Membership {
    pub mgids: HashSet<Gid>,
    pub blocks_loopback: bool,
}

pub fn hash(profile: &Profile, mgid: &[u8; 16]) -> u32 {
    crc32fast::hash(mgid) % (1 << profile.log_group_hashes.min(LOG_MAX_ENTRIES))
}

fn split(entry: &[u8; GROUP_SIZE]) -> (GroupHeader, impl Iterator<Item = GroupMember>) {
    let header = entry.first_chunk().map(GroupHeader::parse).unwrap_or_default();
    (
        header,
        entry[GROUP_HEADER_SIZE..].as_chunks().0.iter().take(header.members as usize).map(GroupMember::parse),
    )
}

impl Groups {
    pub fn read(&self, index: u32) -> [u8; GROUP_SIZE] {
        self.entries.get(&index).map_or([0; _], |entry| **entry)
    }

    /// Returns the QPs whose membership has changed.
    pub fn write(&mut self, profile: &Profile, index: u32, entry: [u8; GROUP_SIZE]) -> Result<BTreeSet<Qpn>> {
        check_limit("its index", index.into(), (1 << profile.log_groups.min(LOG_MAX_ENTRIES)) - 1)?;
        match split(&entry).0.members {
            0 => self.entries.remove(&index),
            _ => self.entries.insert(index, Box::new(entry)),
        };
        let after = self.find_memberships(1 << profile.log_group_hashes.min(LOG_MAX_ENTRIES));
        let before = std::mem::replace(&mut self.memberships, after);
        let all = before.keys().chain(self.memberships.keys()).copied();
        Ok(all.filter(|qpn| before.get(qpn) != self.memberships.get(qpn)).collect())
    }

    /// The first `hashes` entries begin chains. The driver does not clear one that it takes out of a chain.
    fn find_memberships(&self, hashes: u32) -> HashMap<Qpn, Membership> {
        let (mut memberships, mut seen) = (HashMap::<Qpn, Membership>::new(), HashSet::new());
        for (&head, _) in self.entries.range(..hashes) {
            let mut next = Some(head);
            while let Some(entry) =
                next.filter(|index| seen.insert(*index)).and_then(|it| self.entries.get(&it))
            {
                let (header, members) = split(entry);
                for member in members {
                    let membership = memberships.entry(member.qpn).or_default();
                    membership.mgids.insert(header.mgid);
                    membership.blocks_loopback |= member.blocks_loopback;
                }
                next = Some(header.next).filter(|next| *next != 0);
            }
        }
        memberships
    }

    pub fn membership(&self, qpn: Qpn) -> Option<&Membership> {
        self.memberships.get(&qpn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(next: u32, group: u8, qpn: u32) -> [u8; GROUP_SIZE] {
        let header = GroupHeader { next, members: 1, mgid: Gid::from_bytes([group; 16]) }.emit();
        let mut entry = [0; GROUP_SIZE];
        entry[..36].copy_from_slice(&[&header[..], &qpn.to_be_bytes()].concat());
        entry
    }

    #[test]
    fn only_entries_in_a_chain_count_and_a_loop_ends() {
        let profile = Profile { log_group_hashes: 2, log_groups: 3, ..Profile::default() };
        let mut groups = Groups::default();
        let mut write = |index, entry| Vec::from_iter(groups.write(&profile, index, entry).unwrap());
        assert_eq!(write(5, entry(5, 0xf2, 20)), []);
        assert_eq!(write(1, entry(5, 0xf1, 10)), [10, 20].map(Qpn::new));
        assert_eq!(write(1, entry(0, 0xf1, 10)), [Qpn::new(20)]);
        assert!(groups.membership(Qpn::new(20)).is_none() && groups.membership(Qpn::new(10)).is_some());
    }
}
