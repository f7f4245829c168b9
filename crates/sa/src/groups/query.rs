//! MCMemberRecord queries. A trusted one sees each member; the others see each group once.

use softib_wire::Gid;
use softib_wire::sa::{JoinState, McMemberRecord};

use super::{Group, Groups, Membership};
use crate::demand::Demands;
use crate::reply::{Answer, Table};
use crate::request::{Query, Request};

/// Whether a request's keys and routing parameters, where it gives them, are a group's.
pub(super) fn agrees(query: &Query<McMemberRecord>, group: &McMemberRecord) -> bool {
    let compared = McMemberRecord::QKEY
        | McMemberRecord::TRAFFIC_CLASS
        | McMemberRecord::SL
        | McMemberRecord::FLOW_LABEL
        | McMemberRecord::HOP_LIMIT;
    query.pattern_without(!compared).matches(group) && pkey_agrees(query, group)
}

fn pkey_agrees(query: &Query<McMemberRecord>, group: &McMemberRecord) -> bool {
    query.given(McMemberRecord::PKEY, query.record.pkey).is_none_or(|pkey| pkey.admits(group.pkey))
}

impl Groups {
    pub fn query(&self, request: &Request) -> Answer {
        let query = request.query::<McMemberRecord>()?;
        let (view, asked, demands) = (request.view, query.record, Demands::of_group(&query)?);
        let groups: Vec<&Group> = if query.has(McMemberRecord::MGID) {
            self.by_mgid(asked.mgid).into_iter().collect()
        } else if query.has(McMemberRecord::MLID) {
            self.by_mlid(asked.mlid).into_iter().collect()
        } else {
            self.groups.values().collect()
        };
        let pattern = query.pattern_without(
            McMemberRecord::PKEY | McMemberRecord::MTU | McMemberRecord::RATE | McMemberRecord::LIFETIME,
        );
        let mut table = Table::new(&request.header);
        for Group { record: group, members, .. } in groups {
            let is_wanted = pkey_agrees(&query, group) && demands.accept(group);
            if !is_wanted || !view.is_member(request.requester.end, group.pkey) {
                continue;
            }
            let of_member = |(&port, membership): (_, &Membership)| McMemberRecord {
                port_gid: view.gid(port),
                join_state: membership.state,
                proxy_join: membership.by_proxy,
                ..*group
            };
            let records: Vec<_> = match query.given(McMemberRecord::PORT_GID, asked.port_gid.guid) {
                Some(port) => members.get_key_value(&port).map(of_member).into_iter().collect(),
                None if request.is_trusted => members.iter().map(of_member).collect(),
                None => vec![*group],
            };
            for record in records.into_iter().filter(|record| pattern.matches(record)) {
                let anonymous = McMemberRecord {
                    port_gid: Gid::default(),
                    join_state: JoinState::NONE,
                    proxy_join: false,
                    ..record
                };
                table.push(if request.is_trusted { &record } else { &anonymous })?;
            }
        }
        table.finish()
    }
}
