//! Multicast joins. A port joins a group once, for all of its host's members, and leaves with the last.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use rustix::io::Errno;
use softib_verbs::{Address, GlobalRoute, VerbError};
use softib_wire::mad::Method;
use softib_wire::sa::{JoinState, McMemberRecord};
use softib_wire::transport::{IPOIB_QKEY, Qpn};
use softib_wire::{Gid, Lid, PortId};

use super::{Answer, ChannelId, Handle, Output, PortSpace, Purpose, QpType, RdmaCm, State, Table, port_of};
use crate::{Datagrams, Event, EventKind, Network, Port, SocketAddress};

/// The Q_Key of the UDP port space.
const UDP_QKEY: u32 = 0x0123_4567;
const QUERY_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) type GroupId = u32;

#[derive(Default)]
pub(super) struct Groups {
    all: HashMap<GroupId, Group>,
    by_mgid: HashMap<(PortId, Gid), GroupId>,
    memberships: Table<Membership>,
    last: GroupId,
}

struct Group {
    /// The port, as it was when the first member came.
    port: Port,
    /// The record that is asked for or, once it has a multicast LID, the record that was granted.
    record: McMemberRecord,
    is_ipoib: bool,
    has_settings: bool,
    held: JoinState,
    /// The join states from before the port bounced or got a new manager. They serve no new member, and are left first.
    forgotten: JoinState,
    /// There is one query at a time, so that a join and a leave cannot cross.
    step: Option<Step>,
    /// The group's next query waits for the port to be Active.
    is_held_up: bool,
    members: Vec<u32>,
}

#[derive(Clone, Copy)]
enum Step {
    /// A new group copies its settings from its partition's broadcast group.
    ReadBroadcast,
    Join(JoinState),
    Leave,
}

struct Membership {
    owner: Handle,
    tag: u64,
    state: JoinState,
    /// `None` after an error.
    group: Option<GroupId>,
    is_announced: bool,
    events_read: u32,
}

impl Groups {
    pub fn count_event(&mut self, membership: u32) {
        self.memberships[membership].events_read += 1;
    }

    /// The code of the MTU of a membership's group.
    pub fn mtu_of(&self, membership: u32) -> Option<u8> {
        Some(self.all.get(&self.memberships.get(membership)?.group?)?.record.mtu)
    }

    fn get(&mut self, id: GroupId) -> &mut Group {
        self.all.get_mut(&id).expect("a group outlives its members and its query")
    }

    fn find_or_add(&mut self, port: Port, record: McMemberRecord, is_ipoib: bool) -> GroupId {
        self.by_mgid.get(&(port.id, record.mgid)).copied().unwrap_or_else(|| {
            self.last = self.last.wrapping_add(1);
            let (held, members) = (JoinState::NONE, Vec::new());
            self.all.insert(
                self.last,
                Group {
                    port,
                    record,
                    is_ipoib,
                    has_settings: false,
                    held,
                    forgotten: held,
                    step: None,
                    is_held_up: false,
                    members,
                },
            );
            self.index(self.last);
            self.last
        })
    }

    /// Each join with no MGID asks the subnet administrator for a new group.
    fn index(&mut self, id: GroupId) {
        let Group { port, record, .. } = self.all[&id];
        if record.mgid != Gid::default() {
            self.by_mgid.insert((port.id, record.mgid), id);
        }
    }
}

impl RdmaCm {
    /// Returns the membership's number.
    pub fn join(
        &mut self,
        network: &impl Network,
        owner: Handle,
        tag: u64,
        address: SocketAddress,
        state: JoinState,
    ) -> Result<u32, VerbError> {
        let id = self.id(owner);
        let (own, space) = (id.attachment()?, id.space);
        id.expect(&[State::Bound, State::AddressResolved])?;
        if id.qp_type != QpType::Ud {
            return Err(VerbError::invalid("only a UD id can join a multicast group"));
        }
        let port = port_of(network, &own);
        port.check_join(&address)?;
        let membership = Membership { owner, tag, state, group: None, is_announced: false, events_read: 0 };
        let number = self.groups.memberships.insert(membership, "multicast memberships")?;
        let record = McMemberRecord {
            mgid: port.mgid(&address, space, own.pkey),
            port_gid: own.gid,
            qkey: self.qkey(owner),
            pkey: own.pkey,
            ..port.group_defaults()
        };
        let group = self.groups.find_or_add(port, record, space == PortSpace::Ipoib);
        self.groups.get(group).members.push(number);
        self.groups.memberships[number].group = Some(group);
        self.id_mut(owner).memberships.push(number);
        self.reconcile(network, group);
        Ok(number)
    }

    /// Returns how many events the program has read for the membership.
    pub fn leave_multicast(
        &mut self,
        network: &impl Network,
        channel: ChannelId,
        number: u32,
    ) -> Result<u32, VerbError> {
        let missing = || VerbError::new(Errno::NOENT, "the membership does not exist");
        self.find(channel, self.groups.memberships.get(number).ok_or_else(missing)?.owner.0)?;
        Ok(self.leave(network, number))
    }

    pub(super) fn leave(&mut self, network: &impl Network, number: u32) -> u32 {
        let Membership { owner, group, events_read, .. } = self.groups.memberships.remove(number);
        self.take_events(owner, |queued| queued.membership() == Some(number));
        self.id_mut(owner).memberships.retain(|other| *other != number);
        if let Some(group) = group {
            self.groups.get(group).members.retain(|other| *other != number);
            self.reconcile(network, group);
        }
        events_read
    }

    /// A datagram id's Q_Key, which is fixed from its first use.
    pub(super) fn qkey(&mut self, handle: Handle) -> u32 {
        let id = self.id_mut(handle);
        *id.qkey.get_or_insert(if id.space == PortSpace::Ipoib { IPOIB_QKEY } else { UDP_QKEY })
    }

    pub(super) fn set_qkey(&mut self, handle: Handle, qkey: u32) -> Result<(), VerbError> {
        match *self.id_mut(handle).qkey.get_or_insert(qkey) {
            own if own == qkey => Ok(()),
            own => {
                Err(VerbError::invalid(format!("the Q_Key is {qkey:#x}, and the id already has {own:#x}")))
            }
        }
    }

    /// Announces the joins that have been granted, and sends the next query toward the states that the members want.
    fn reconcile(&mut self, network: &impl Network, id: GroupId) {
        let Group { port, held, step, ref members, .. } = self.groups.all[&id];
        let mut wanted = 0;
        for number in members.clone() {
            let Membership { state, is_announced, .. } = self.groups.memberships[number];
            if !is_announced && state.0 & port.join_states(held, state).0 != 0 {
                self.announce(id, number);
            }
            wanted |= self.groups.memberships[number].group.map_or(0, |_| state.0);
        }
        let now = network.port(port.id).unwrap_or(port);
        let is_held_up = !now.can_change_joins();
        self.groups.get(id).is_held_up = is_held_up;
        if step.is_some() || is_held_up {
            return;
        }
        let held = port.join_states(held, JoinState(wanted));
        let group = self.groups.get(id);
        let mut record = group.record;
        let (step, method, mask) = match (wanted & !held.0, held.0 & !wanted) {
            _ if group.forgotten != JoinState::NONE => {
                // One state at a time, since a leave is refused whole if any was never granted.
                record.join_state = JoinState(1 << group.forgotten.0.trailing_zeros());
                group.forgotten.0 &= !record.join_state.0;
                (Step::Leave, Method::DELETE, McMemberRecord::TO_JOIN)
            }
            (0, 0) if wanted != 0 => return,
            (0, 0) => {
                self.groups.by_mgid.remove(&(self.groups.all[&id].port.id, record.mgid));
                return drop(self.groups.all.remove(&id));
            }
            (0, surplus) => {
                (record.join_state, group.held) = (JoinState(surplus), JoinState(wanted));
                (Step::Leave, Method::DELETE, McMemberRecord::TO_JOIN)
            }
            _ if !group.has_settings => {
                record = McMemberRecord {
                    mgid: Gid::of_ip_group(Gid::IPOIB, record.pkey, Ipv4Addr::BROADCAST.into()),
                    ..Default::default()
                };
                (Step::ReadBroadcast, Method::GET, McMemberRecord::MGID)
            }
            (lacking, _) => {
                // One state at a time, as subnet administrators may refuse them mixed.
                record.join_state = JoinState(1 << lacking.trailing_zeros());
                let exact = McMemberRecord::MTU | McMemberRecord::RATE | McMemberRecord::HOP_LIMIT;
                (
                    Step::Join(record.join_state),
                    Method::SET,
                    McMemberRecord::TO_CREATE | if group.is_ipoib { exact } else { 0 },
                )
            }
        };
        group.step = Some(step);
        self.query(network, &now, (method, record, mask), QUERY_TIMEOUT, Purpose::Group(id));
    }

    pub(super) fn finish_group_query(
        &mut self,
        network: &impl Network,
        id: GroupId,
        answer: Answer<McMemberRecord>,
    ) {
        let group = self.groups.get(id);
        match (group.step.take(), answer) {
            (Some(Step::ReadBroadcast), answer) => {
                let McMemberRecord { mgid, port_gid, qkey, pkey, .. } = group.record;
                group.has_settings = true;
                if let Ok(broadcast) = answer {
                    let qkey = if group.is_ipoib { broadcast.qkey } else { qkey };
                    group.record = McMemberRecord { mgid, port_gid, qkey, pkey, mlid: Lid(0), ..broadcast };
                }
            }
            (Some(Step::Join(state)), Ok(record)) => {
                // The answer may name another MGID than was asked for.
                let asked = (group.port.id, group.record.mgid);
                group.record = McMemberRecord { port_gid: group.record.port_gid, ..record };
                group.held.0 |= state.0;
                self.groups.by_mgid.remove(&asked);
                self.groups.index(id);
            }
            (Some(Step::Join(state)), Err((errno, why))) => {
                for number in group.members.clone() {
                    if self.groups.memberships[number].state == state {
                        self.fail_membership(id, number, errno, &why);
                    }
                }
            }
            (Some(Step::Leave) | None, _) => {}
        }
        self.reconcile(network, id);
    }

    pub(super) fn follow_groups_ports(&mut self, network: &impl Network) {
        self.drop_forgotten_groups(network);
        let held_up = self.groups.all.iter().filter(|(_, group)| group.is_held_up).map(|(id, _)| *id);
        for id in Vec::from_iter(held_up) {
            self.reconcile(network, id);
        }
    }

    fn drop_forgotten_groups(&mut self, network: &impl Network) {
        let changes = self.groups.all.iter().filter_map(|(id, group)| {
            let now = network.port(group.port.id)?;
            now.has_lost_joins_since(&group.port).then_some((*id, now))
        });
        for (id, port) in changes.collect::<Vec<_>>() {
            let group = self.groups.get(id);
            (group.port, group.has_settings) = (port, false);
            group.forgotten.0 |= std::mem::replace(&mut group.held, JoinState::NONE).0;
            // A join that is on its way may be granted by a manager that has since forgotten it.
            if let Some(Step::Join(state)) = group.step {
                (group.forgotten.0, group.step) = (group.forgotten.0 | state.0, Some(Step::Leave));
            }
            for number in group.members.clone() {
                self.fail_membership(
                    id,
                    number,
                    Errno::NETRESET,
                    "the port went down or has a new subnet manager; join again",
                );
            }
            self.reconcile(network, id);
        }
    }

    fn announce(&mut self, id: GroupId, number: u32) {
        let Group { port, record, .. } = self.groups.all[&id];
        let Membership { owner, tag, .. } = self.groups.memberships[number];
        // A driver takes whichever Q_Key the group has.
        if self.id(owner).job.is_none()
            && let Err(error) = self.set_qkey(owner, record.qkey)
        {
            return self.fail_membership(id, number, error.errno(), &error.to_string());
        }
        self.groups.memberships[number].is_announced = true;
        self.outputs.push_back(Output::Note(
            self.id(owner).channel,
            format!("rdma_cm joined multicast group {}", record.mgid),
        ));
        let McMemberRecord { mgid: dgid, flow_label, hop_limit, traffic_class, .. } = record;
        let sgid_index = port.gid_index_like(dgid);
        let address = Address {
            port: port.number,
            dlid: record.mlid,
            sl: record.sl,
            source_path_bits: 0,
            static_rate: record.rate,
            global: Some(GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class }),
        };
        let datagrams = Some(Datagrams { qpn: Qpn::MULTICAST, qkey: record.qkey, address });
        self.queue(owner, Event { tag, handle: number, datagrams, ..Event::new(EventKind::MulticastJoin) });
    }

    fn fail_membership(&mut self, id: GroupId, number: u32, errno: Errno, why: &str) {
        let group = self.groups.get(id);
        group.members.retain(|other| *other != number);
        let text = format!("the join of multicast group {} gave MULTICAST_ERROR: {why}", group.record.mgid);
        let membership = &mut self.groups.memberships[number];
        membership.group = None;
        let (owner, tag) = (membership.owner, membership.tag);
        self.explain(owner, text);
        self.queue(owner, Event { tag, handle: number, ..Event::failure(EventKind::MulticastError, errno) });
    }
}
