//! IPoIB's broadcast groups, for a manager that was given no partitions.
//!
//! A port's tables do not show a group's MTU, rate, Q_Key or SL. Only the master's administrator knows them,
//! so a manager asks it while it still can.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use softib_sa::GroupDefinition;
use softib_wire::mad::{Method, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::sa::{McMemberRecord, Record, SaHeader};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid, Pkey, Sl};

use crate::config::Group;
use crate::pkeys::partition;

const REFRESH: Duration = Duration::from_secs(60);
/// The wait before an unanswered query is sent again. It grows fourfold each time, since a wrong SA_Key fills the
/// master's log.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_DOUBLINGS: u32 = 16;
/// The bits of an MGID's prefix that hold its scope.
const SCOPE: u64 = 0xf << 48;

#[derive(Default)]
pub(crate) struct KnownGroups {
    /// The broadcast groups, by partition and scope.
    broadcast: BTreeMap<(u16, u64), McMemberRecord>,
    /// The highest MLID of any group.
    top: Lid,
    /// An untrusted query gets every group of this port's partitions. A trusted one gets those of all
    /// partitions, but from OpenSM only if they have members.
    queries: [Query; 2],
}

#[derive(Default)]
struct Query {
    transaction: Option<u32>,
    misses: u32,
    due: Option<Instant>,
}

impl KnownGroups {
    /// The queries that are due, for the administrator at `lid`.
    pub fn ask(
        &mut self,
        lid: Lid,
        sa_key: u64,
        mut next_transaction: impl FnMut() -> u32,
        now: Instant,
    ) -> Vec<Message> {
        let mut messages = Vec::new();
        for (query, sm_key) in self.queries.iter_mut().zip([0, sa_key]) {
            if query.due.is_some_and(|due| now < due) {
                continue;
            }
            let transaction = *query.transaction.insert(next_transaction());
            query.due = Some(now + FIRST_RETRY * (1 << (2 * query.misses).min(MAX_DOUBLINGS)));
            query.misses += 1;
            let blank = SaHeader::request(Method::GET_TABLE, McMemberRecord::ATTRIBUTE, 0);
            let header = SaHeader { transaction: transaction.into(), sm_key, ..blank };
            let peer = Peer { lid, qpn: Qpn::GENERAL, ..Peer::default() };
            messages.push(Message { peer, bytes: header.with(&McMemberRecord::default()).to_vec() });
        }
        messages
    }

    /// Makes the queries due, as they are when another manager becomes the master.
    pub fn expire(&mut self) {
        self.queries.iter_mut().for_each(|query| (query.due, query.misses) = (None, 0));
    }

    /// Takes the answer to a query, and ignores any other message.
    pub fn handle_message(&mut self, message: &Message, now: Instant) {
        let Some((header, data)) = SaHeader::split(&message.bytes) else { return };
        let is_table = (header.method, header.attribute, header.status)
            == (Method::GET_TABLE_RESPONSE, McMemberRecord::ATTRIBUTE, Status::OK);
        let is_open = |query: &&mut Query| is_table && query.transaction == Some(header.transaction as u32);
        let Some(query) = self.queries.iter_mut().find(is_open) else { return };
        *query = Query { transaction: None, misses: 0, due: Some(now + REFRESH) };
        for record in header.records::<McMemberRecord>(data) {
            self.top = self.top.max(record.mlid);
            let unscoped = |mgid: Gid| Gid { prefix: mgid.prefix & !SCOPE, ..mgid };
            if unscoped(record.mgid) == unscoped(Group::broadcast(record.pkey.as_full()).mgid) {
                self.broadcast.insert((partition(record.pkey), record.mgid.prefix & SCOPE), record);
            }
        }
    }

    /// The groups that the last master had in these partitions, with their MLIDs. Then one with OpenSM's defaults
    /// for each other partition, since it may have had a group that the master did not show.
    pub fn definitions(&self, partitions: &BTreeSet<u16>) -> Vec<GroupDefinition> {
        let known = partitions.iter().flat_map(|&key| self.of(key)).map(|record| {
            let &McMemberRecord { mgid, mlid, pkey, qkey, mtu, rate, sl, traffic_class, flow_label, .. } =
                record;
            GroupDefinition { mgid, mlid, pkey, qkey, mtu, rate, sl, traffic_class, flow_label }
        });
        // The default partition's comes first, as its group has the first MLID on most subnets.
        let others = partitions.iter().rev().filter(|&&key| self.of(key).next().is_none());
        // Clients that join their own groups again ask for the MLIDs that they had, so those stay free.
        let guessed = others.zip(1..).map(|(&key, offset)| GroupDefinition {
            mlid: Lid(self.top.0.saturating_add(offset)),
            ..Group::broadcast(Pkey(key).as_full()).definition()
        });
        known.chain(guessed).collect()
    }

    /// OpenSM gives a partition's paths the SL of its broadcast group.
    pub fn sl_of(&self, pkey: Pkey) -> Sl {
        self.of(partition(pkey)).next().map_or(Sl::ZERO, |record| record.sl)
    }

    fn of(&self, partition: u16) -> impl Iterator<Item = &McMemberRecord> {
        self.broadcast.range((partition, 0)..=(partition, SCOPE)).map(|(_, record)| record)
    }
}
