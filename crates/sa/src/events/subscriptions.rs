//! InformInfo subscriptions, and which of them a notice matches.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use softib_topo::End;
use softib_wire::message::Peer;
use softib_wire::sa::{InformInfo, InformInfoRecord, Report, status};
use softib_wire::smp::notice::trap;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Pkey};

use crate::reply::{self, Answer, Table};
use crate::request::Request;
use crate::view::View;

const MAX_PER_PORT: usize = 256;
/// The traps that reveal keys: the three bad-key traps of end ports, and the bad P_Key trap of switches.
const SECURITY_TRAPS: RangeInclusive<u16> = trap::BAD_M_KEY..=trap::BAD_PKEY_AT_SWITCH;

/// What a notice is about, which decides who may hear of it.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Port(End),
    Partition(Pkey),
    /// A port whose partitions are no longer known.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Subscription {
    info: InformInfo,
    number: u16,
    peer: Peer,
    is_trusted: bool,
}

impl Subscription {
    fn wants(&self, Report { notice, issuer }: &Report) -> bool {
        let info = &self.info;
        let is_from_issuer = match issuer_lids(info) {
            _ if info.gid != Gid::default() => info.gid == *issuer,
            lids => lids.is_none_or(|lids| lids.contains(&notice.issuer_lid.0)),
        };
        let is_secret = notice.is_generic && SECURITY_TRAPS.contains(&notice.trap_number);
        is_from_issuer
            && (self.is_trusted || !is_secret)
            && (info.is_generic != 0) == notice.is_generic
            && [InformInfo::ANY, notice.kind.into()].contains(&info.kind)
            && [InformInfo::ANY, notice.trap_number].contains(&info.trap_number)
            && [InformInfo::ANY_PRODUCER, notice.producer].contains(&info.producer)
    }
}

/// The range of issuers' LIDs that a subscription covers. `None` stands for every issuer.
fn issuer_lids(info: &InformInfo) -> Option<RangeInclusive<u16>> {
    let last = if info.last_lid == Lid(0) { info.first_lid } else { info.last_lid };
    (info.first_lid.0 != InformInfo::ANY).then_some(info.first_lid.0..=last.0)
}

/// Whether two requests name one subscription.
fn are_same(one: &InformInfo, other: &InformInfo) -> bool {
    let essence = |info: &InformInfo| match info.gid == Gid::default() {
        true => InformInfo { subscribe: 1, ..*info },
        false => InformInfo { subscribe: 1, first_lid: Lid(0), last_lid: Lid(0), ..*info },
    };
    essence(one) == essence(other)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Subscriptions(BTreeMap<Guid, Vec<Subscription>>);

impl Subscriptions {
    pub fn set(&mut self, request: &Request) -> Answer {
        let asked = request.query::<InformInfo>()?.record;
        let is_secret = asked.is_generic != 0 && SECURITY_TRAPS.contains(&asked.trap_number);
        if asked.subscribe > 1 || (is_secret && !request.is_trusted) {
            return Err(status::REQUEST_INVALID);
        }
        // Reports go to the QP that subscribed, which a request to end them must name.
        let info = if asked.subscribe == 1 { InformInfo { qpn: request.peer.qpn, ..asked } } else { asked };
        let mut own = self.0.get(&request.requester.guid).cloned().unwrap_or_default();
        let old = own.iter().position(|old| are_same(&old.info, &info)).map(|index| own.remove(index));
        match (asked.subscribe, old) {
            (0, Some(_)) => {}
            (0, None) => return Err(status::REQUEST_INVALID),
            _ if !sees_issuers(request, &info) => return Err(status::REQUEST_INVALID),
            _ if own.len() == MAX_PER_PORT => return Err(status::NO_RESOURCES),
            _ => {
                let unused = || (0..=u16::MAX).find(|&number| own.iter().all(|other| other.number != number));
                let number = old.map(|old| old.number).or_else(unused).ok_or(status::NO_RESOURCES)?;
                own.push(Subscription { info, number, peer: request.peer, is_trusted: request.is_trusted });
            }
        }
        self.0.insert(request.requester.guid, own);
        Ok(reply::single(&request.header, &asked))
    }

    pub fn query(&self, request: &Request) -> Answer {
        let (view, query) = (request.view, request.query::<InformInfoRecord>()?);
        let only = query.given(InformInfoRecord::SUBSCRIBER, query.record.subscriber.guid);
        let subscribers = self.0.range(only.unwrap_or(Guid(0))..=only.unwrap_or(Guid(u64::MAX)));
        let visible =
            subscribers.filter(|&(&guid, _)| view.by_guid(guid).is_some_and(|port| request.sees(port.end)));
        let records = visible.flat_map(|(&guid, own)| {
            own.iter().map(move |&Subscription { info, number, .. }| {
                let qpn = if request.is_trusted { info.qpn } else { Qpn::default() };
                InformInfoRecord { subscriber: view.gid(guid), number, info: InformInfo { qpn, ..info } }
            })
        });
        let pattern = query.pattern_without(0);
        Table::new(&request.header).finish_with(records.filter(|record| pattern.matches(record)))
    }

    pub fn remove_port(&mut self, port: Guid) {
        self.0.remove(&port);
    }

    /// The subscribers that get a report, each with the RespTimeValue that it gave.
    pub fn audience(&self, view: View, report: &Report, subject: Subject) -> Vec<(Peer, u8)> {
        let all =
            self.0.iter().flat_map(|(&guid, own)| own.iter().map(move |subscription| (guid, subscription)));
        let interested = all.filter(|(_, subscription)| subscription.wants(report));
        let permitted = interested.filter_map(|(guid, subscription)| {
            let port = view.by_guid(guid).filter(|port| match subject {
                Subject::Port(end) => view.sees(port.end, end),
                Subject::Partition(pkey) => view.is_member(port.end, pkey),
                Subject::Unknown => true,
            })?;
            // The port may have another LID by now.
            let lid =
                Some(subscription.peer.lid).filter(|lid| port.lids().contains(&lid.0)).unwrap_or(port.lid());
            Some((Peer { lid, ..subscription.peer }, subscription.info.response_time))
        });
        permitted.collect()
    }
}

/// A subscription may name only issuers that share a partition with the subscriber.
fn sees_issuers(request: &Request, info: &InformInfo) -> bool {
    if info.gid != Gid::default() {
        return request.view.by_gid(info.gid).is_some_and(|port| request.sees(port.end));
    }
    issuer_lids(info).is_none_or(|lids| {
        let is_valid = *lids.start() <= Lid::MAX_UNICAST.0;
        is_valid && lids.filter_map(|lid| request.view.by_lid(Lid(lid))).all(|port| request.sees(port.end))
    })
}
