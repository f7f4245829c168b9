//! Multicast groups, their members, and the changes that the manager has yet to route.

mod definition;
mod membership;
pub(crate) mod mgid;
mod query;

use std::collections::{BTreeMap, BTreeSet};

use softib_wire::message::Message;
use softib_wire::sa::{JoinState, McMemberRecord};
use softib_wire::smp::MulticastForwardingBlock;
use softib_wire::smp::notice::trap;
use softib_wire::{Gid, Guid, Lid, Pkey};

use crate::view::View;
pub use definition::{GroupDefinition, GroupError};

/// The most answers that wait for one group's tree: one for each port that a subnet can have.
const MAX_WAITING: usize = Lid::MAX_UNICAST.0 as usize;

/// All the members that an MLID now has. With none, the MLID is to be cleared from the switches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupChange {
    pub mlid: Lid,
    pub members: Vec<Member>,
}

/// A port that has joined a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub port: Guid,
    pub join_state: JoinState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    /// The group's record. It has no port GID, and has the join state of whoever created the group.
    pub record: McMemberRecord,
    members: BTreeMap<Guid, Membership>,
    /// How many members are full members. The group is deleted when none is left.
    full_members: usize,
    /// Whether the configuration defines the group, which then stays when its last member leaves.
    is_predefined: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Membership {
    state: JoinState,
    by_proxy: bool,
}

impl Group {
    pub fn has_member(&self, port: Guid) -> bool {
        self.members.contains_key(&port)
    }
}

/// A group came or went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupEvent {
    pub trap_number: u16,
    pub mgid: Gid,
    pub pkey: Pkey,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Groups {
    groups: BTreeMap<Lid, Group>,
    mlids: BTreeMap<[u8; 16], Lid>,
    /// How many MLIDs have been handed out in order from the first. Those in `freed` have come back.
    issued: u16,
    freed: BTreeSet<Lid>,
    /// How many MGIDs the administrator has made up.
    assigned: u32,
    /// The MLIDs whose change the manager has not taken, each with the answers that wait for it.
    changed: BTreeMap<Lid, Vec<Message>>,
    /// The MLIDs whose change the manager has taken and not yet loaded, each with the answers that wait for it.
    loading: BTreeMap<Lid, Vec<Message>>,
    pub events: Vec<GroupEvent>,
}

impl Groups {
    pub fn by_mlid(&self, mlid: Lid) -> Option<&Group> {
        self.groups.get(&mlid)
    }

    pub fn by_mgid(&self, mgid: Gid) -> Option<&Group> {
        self.groups.get(self.mlids.get(&mgid.to_bytes())?)
    }

    pub fn top(&self) -> Option<Lid> {
        self.groups.keys().next_back().copied()
    }

    pub fn all(&self) -> impl Iterator<Item = GroupChange> {
        self.groups.keys().map(|&mlid| self.members(mlid))
    }

    pub fn poll_change(&mut self) -> Option<GroupChange> {
        let (mlid, answers) = self.changed.pop_first()?;
        self.loading.entry(mlid).or_default().extend(answers);
        Some(self.members(mlid))
    }

    /// The answers that waited for this tree.
    pub fn loaded(&mut self, mlid: Lid) -> Vec<Message> {
        self.loading.remove(&mlid).unwrap_or_default()
    }

    /// Keeps an answer until the switches have the group's present tree, or gives it back if they do.
    pub fn hold(&mut self, mlid: Lid, answer: Message) -> Option<Message> {
        match self.changed.get_mut(&mlid).or(self.loading.get_mut(&mlid)) {
            Some(waiting) if waiting.len() < MAX_WAITING => waiting.push(answer),
            _ => return Some(answer),
        }
        None
    }

    pub fn remove_port(&mut self, port: Guid) {
        let joined = self.groups.iter().filter(|(_, group)| group.has_member(port));
        for mlid in joined.map(|(&mlid, _)| mlid).collect::<Vec<_>>() {
            self.set_membership(mlid, port, Membership::default());
        }
    }

    fn members(&self, mlid: Lid) -> GroupChange {
        let members = self.by_mlid(mlid).into_iter().flat_map(|group| &group.members);
        let members = members.map(|(&port, membership)| Member { port, join_state: membership.state });
        GroupChange { mlid, members: members.collect() }
    }

    /// Adds a group with no members, unless the switches have no room. The group gets the MLID in its record if that is
    /// free, so that clients that join again after a change of manager keep theirs.
    fn create(&mut self, view: View, record: McMemberRecord, is_predefined: bool) -> Option<Lid> {
        let first = MulticastForwardingBlock::FIRST_LID.0;
        let capacity = view.subnet.multicast_capacity();
        let fits = |mlid: &Lid| mlid.is_multicast() && mlid.0 - first < capacity;
        let is_free = |mlid: &Lid| !self.groups.contains_key(mlid);
        let unissued = (first + self.issued..=u16::MAX).map(Lid);
        let lowest = || self.freed.iter().copied().chain(unissued).find(is_free).filter(fits);
        let mlid = match Some(record.mlid).filter(fits).filter(is_free) {
            Some(asked) => asked,
            None => lowest().inspect(|lowest| self.issued = self.issued.max(lowest.0 - first + 1))?,
        };
        self.freed.remove(&mlid);
        self.mlids.insert(record.mgid.to_bytes(), mlid);
        let record = McMemberRecord { mlid, ..record };
        self.groups.insert(mlid, Group { record, members: BTreeMap::new(), full_members: 0, is_predefined });
        self.events.push(GroupEvent {
            trap_number: trap::GROUP_CREATED,
            mgid: record.mgid,
            pkey: record.pkey,
        });
        Some(mlid)
    }

    /// Sets a port's membership. A port with no join state leaves, and a group that is not predefined is deleted when
    /// its last full member does.
    fn set_membership(&mut self, mlid: Lid, port: Guid, new: Membership) {
        let Some(group) = self.groups.get_mut(&mlid) else { return };
        let old = match new.state {
            JoinState::NONE => group.members.remove(&port),
            _ => group.members.insert(port, new),
        };
        let old = old.unwrap_or_default();
        if old.state != new.state {
            self.changed.entry(mlid).or_default();
        }
        group.full_members += usize::from(new.state.is_full());
        group.full_members -= usize::from(old.state.is_full());
        if group.full_members == 0 && !group.is_predefined {
            let McMemberRecord { mgid, pkey, .. } = group.record;
            self.groups.remove(&mlid);
            self.mlids.remove(&mgid.to_bytes());
            if mlid.0 - MulticastForwardingBlock::FIRST_LID.0 < self.issued {
                self.freed.insert(mlid);
            }
            self.events.push(GroupEvent { trap_number: trap::GROUP_DELETED, mgid, pkey });
        }
    }
}
