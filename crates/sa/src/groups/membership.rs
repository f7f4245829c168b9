//! Creating, joining and leaving groups (IBA 15.2.5.17). Every check comes before any change.

use softib_wire::mad::Status;
use softib_wire::sa::{JoinState, McMemberRecord, Scale, Selector, status};
use softib_wire::{Gid, Lid};

use super::query::agrees;
use super::{Group, Groups, Membership, mgid};
use crate::demand::Demands;
use crate::request::{Query, Request};
use crate::view::{EndPort, partition};

fn require(condition: bool) -> Result<(), Status> {
    condition.then_some(()).ok_or(status::REQUEST_INVALID)
}

impl Groups {
    /// Adds join states to a port, and gives its record.
    pub fn join(&mut self, request: &Request, subnet_timeout: u8) -> Result<McMemberRecord, Status> {
        let (query, demands) = membership_query(request)?;
        let (view, asked) = (request.view, query.record);
        let port = view.by_guid(asked.port_gid.guid).ok_or(status::REQUEST_INVALID)?;
        require(request.sees(port.end) && asked.join_state != JoinState::NONE)?;
        require(query.given(McMemberRecord::PKEY, partition(asked.pkey)) != Some(0))?;

        let (record, old) = match self.by_mgid(asked.mgid) {
            Some(group) => {
                require(agrees(&query, &group.record) && may_change(request, group, &port))?;
                (group.record, group.members.get(&port.guid).copied())
            }
            None => (self.propose(request, &query, &demands, &port, subnet_timeout)?, None),
        };
        let rate = |code| Scale::Rate.magnitude(code);
        require(demands.mtu.accepts(record.mtu) && demands.rate.accepts(record.rate))?;
        require(record.mtu <= port.mtu() && rate(record.rate) <= port.rate().and_then(rate))?;
        require(view.is_member(port.end, record.pkey))?;

        let mlid = match self.by_mgid(record.mgid) {
            Some(_) => record.mlid,
            None => self.create(view, record, false).ok_or(status::NO_RESOURCES)?,
        };
        if record.mgid != asked.mgid {
            // The MGID ends with its serial number.
            self.assigned = (record.mgid.guid.0 as u32).wrapping_add(1);
        }
        let old =
            old.unwrap_or(Membership { state: JoinState::NONE, by_proxy: port.end != request.requester.end });
        let join_state = JoinState(old.state.0 | asked.join_state.0);
        self.set_membership(mlid, port.guid, Membership { state: join_state, ..old });
        Ok(McMemberRecord { mlid, port_gid: asked.port_gid, join_state, proxy_join: old.by_proxy, ..record })
    }

    /// Takes join states from a port that has them all, and gives the group's MLID and the answer. As with OpenSM, the
    /// answer repeats the request, with the states that remain.
    pub fn leave(&mut self, request: &Request) -> Result<(Lid, McMemberRecord), Status> {
        let asked = membership_query(request)?.0.record;
        let group = self.by_mgid(asked.mgid).ok_or(status::REQUEST_INVALID)?;
        let port = request.view.by_guid(asked.port_gid.guid).ok_or(status::REQUEST_INVALID)?;
        let old = *group.members.get(&port.guid).ok_or(status::REQUEST_INVALID)?;
        require(asked.join_state != JoinState::NONE && asked.join_state.0 & !old.state.0 == 0)?;
        require(may_change(request, group, &port))?;

        let (record, state) = (group.record, JoinState(old.state.0 & !asked.join_state.0));
        self.set_membership(record.mlid, port.guid, Membership { state, ..old });
        let join_state = if self.by_mlid(record.mlid).is_some() { state } else { JoinState::NONE };
        let [mtu_selector, rate_selector, lifetime_selector] = [Selector::Exactly; 3];
        let scope = record.scope;
        Ok((
            record.mlid,
            McMemberRecord { mtu_selector, rate_selector, lifetime_selector, scope, join_state, ..asked },
        ))
    }

    /// The record of the group that a join would create.
    fn propose(
        &self,
        request: &Request,
        query: &Query<McMemberRecord>,
        demands: &Demands,
        port: &EndPort,
        subnet_timeout: u8,
    ) -> Result<McMemberRecord, Status> {
        let asked = query.record;
        require(asked.join_state.is_full())?;
        if !query.has(McMemberRecord::TO_CREATE) {
            return Err(status::INSUFFICIENT_COMPONENTS);
        }
        let scope = query.given(McMemberRecord::SCOPE, asked.scope);
        let mgid = if asked.mgid == Gid::default() {
            let serials = (0..=u32::MAX).map(|offset| self.assigned.wrapping_add(offset));
            let mut mgids = serials
                .map(|serial| mgid::assigned(scope.unwrap_or(mgid::LINK_LOCAL), request.view.prefix, serial));
            mgids.find(|&mgid| self.by_mgid(mgid).is_none()).ok_or(status::NO_RESOURCES)?
        } else {
            require(mgid::is_open_to_clients(asked.mgid))?;
            asked.mgid
        };
        // The groups of an IPoIB link take their parameters from its broadcast group (RFC 4391).
        if let Some(broadcast) = mgid::ipoib_link(mgid).filter(|&broadcast| broadcast != mgid) {
            require(self.by_mgid(broadcast).is_some_and(|group| agrees(query, &group.record)))?;
        }
        let lifetime = match demands.lifetime.selector {
            Selector::Exactly | Selector::Best => Some(asked.lifetime),
            _ => demands.lifetime.choose(subnet_timeout),
        };
        Ok(McMemberRecord {
            mgid,
            port_gid: Gid::default(),
            mtu_selector: Selector::Exactly,
            mtu: demands.mtu.choose(port.mtu()).ok_or(status::REQUEST_INVALID)?,
            rate_selector: Selector::Exactly,
            rate: port.rate().and_then(|rate| demands.rate.choose(rate)).ok_or(status::REQUEST_INVALID)?,
            lifetime_selector: Selector::Exactly,
            lifetime: lifetime.ok_or(status::REQUEST_INVALID)?,
            scope: scope.unwrap_or(mgid::scope(mgid)),
            proxy_join: false,
            ..asked
        })
    }
}

fn membership_query(request: &Request) -> Result<(Query<McMemberRecord>, Demands), Status> {
    let query = request.query::<McMemberRecord>()?;
    if !query.has(McMemberRecord::TO_JOIN) {
        return Err(status::INSUFFICIENT_COMPONENTS);
    }
    let demands = Demands::of_group(&query)?;
    if query.record.port_gid.prefix != request.view.prefix {
        return Err(status::INVALID_GID);
    }
    Ok((query, demands))
}

/// Whether the requester may change a port's membership. A port that joined by itself has the only say. A membership
/// that a proxy made may be changed by any member of the partition.
fn may_change(request: &Request, group: &Group, port: &EndPort) -> bool {
    group.members.get(&port.guid).is_none_or(|membership| match membership.by_proxy {
        true => request.view.is_member(request.requester.end, group.record.pkey),
        false => request.requester.end == port.end,
    })
}
