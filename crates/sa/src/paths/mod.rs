//! PathRecord and MultiPathRecord queries: which ports they ask about.

mod search;
mod walk;

use softib_wire::mad::Status;
use softib_wire::sa::{McMemberRecord, MultiPathRecord, PathRecord, Record, Selector, status};
use softib_wire::{Gid, Lid};

use crate::groups::{Group, Groups, mgid};
use crate::reply::{Answer, Table};
use crate::request::{Query, Request};
use crate::view::{EndPort, is_multicast};
use search::Search;

/// The most paths that NumbPath can ask for.
const MAX_PATH_COUNT: u8 = 127;

/// Answers a PathRecord query. A Get gives the first path, however many there are.
pub(crate) fn paths(request: &Request, groups: &Groups, subnet_timeout: u8) -> Answer {
    let search = Search::new(request, request.query()?, subnet_timeout)?;
    let (query, asked) = (search.query, search.query.record);
    let (sgid, slid) = (query.given(PathRecord::SGID, asked.sgid), query.given(PathRecord::SLID, asked.slid));
    let (dgid, dlid) = (query.given(PathRecord::DGID, asked.dgid), query.given(PathRecord::DLID, asked.dlid));
    let mut table = Table::new(&request.header);
    let limit = match query.given(PathRecord::PATH_COUNT, asked.path_count) {
        _ if table.is_for_get() => 1,
        count => count.map_or(usize::MAX, usize::from),
    };
    let group = match (dgid, dlid) {
        (Some(mgid), _) if is_multicast(mgid) => Some(groups.by_mgid(mgid)),
        (None, Some(mlid)) if mlid.is_multicast() => Some(groups.by_mlid(mlid)),
        _ => None,
    };
    if let Some(group) = group {
        return table
            .finish_with(group.filter(|_| limit > 0).and_then(|group| to_group(request, &search, group)));
    }

    let sources = named_ports(request, sgid, slid)?;
    if let Some(dgid) = search.foreign_dgid() {
        // Any router will do, since one that has no port in that subnet passes the packets to one that has.
        for source in &sources {
            let full = if table.is_for_get() { 1 } else { table.len().saturating_add(limit) };
            let mut routers = request.view.routers_between(source, dgid);
            routers.retain(|router| dlid.is_none_or(|lid| router.lids().contains(&lid.0)));
            for router in &routers {
                search.collect(source, router, full - table.len(), &mut table)?;
            }
        }
        return table.finish();
    }
    let destinations = named_ports(request, dgid, dlid)?;
    let slids: usize = sources.iter().map(|port| search.slids(port).len()).sum();
    let dlids: usize = destinations.iter().map(|port| search.dlids(port).len()).sum();
    let pairs = sources.len().saturating_mul(destinations.len());
    table = Table::covering(
        &request.header,
        slids.saturating_mul(dlids).min(pairs.saturating_mul(limit.max(1))),
    )?;
    for source in &sources {
        for destination in &destinations {
            search.collect(source, destination, limit, &mut table)?;
            if table.is_for_get() && table.len() == 1 {
                return table.finish();
            }
        }
    }
    table.finish()
}

/// The visible ports that one end of a query names: all of them, if it gives neither GID nor LID.
fn named_ports(request: &Request, gid: Option<Gid>, lid: Option<Lid>) -> Result<Vec<EndPort>, Status> {
    let Some(gid) = gid else { return Ok(request.visible_ports(lid).collect()) };
    match (request.view.by_gid(gid), lid.map(|lid| request.view.by_lid(lid))) {
        (None, _) | (_, Some(None)) => Ok(Vec::new()),
        (Some(port), Some(Some(other))) if port.end != other.end => Err(status::REQUEST_INVALID),
        (Some(port), _) => Ok(request.sees(port.end).then_some(port).into_iter().collect()),
    }
}

/// The path to a group. A source, if the query names one, must have joined it.
fn to_group(request: &Request, search: &Search, group: &Group) -> Option<PathRecord> {
    let (view, query, asked) = (request.view, &search.query, search.query.record);
    let McMemberRecord {
        mgid,
        mlid,
        pkey,
        sl,
        flow_label,
        hop_limit,
        traffic_class,
        mtu,
        rate,
        lifetime,
        ..
    } = group.record;
    let sources = [
        query.given(PathRecord::SGID, view.by_gid(asked.sgid)),
        query.given(PathRecord::SLID, view.by_lid(asked.slid)),
    ];
    let has_joined = |port: Option<EndPort>| port.is_some_and(|port| group.has_member(port.guid));
    let path = PathRecord {
        dgid: mgid,
        dlid: mlid,
        raw_traffic: false,
        flow_label,
        hop_limit: if mgid::scope(mgid) == mgid::LINK_LOCAL { hop_limit } else { u8::MAX },
        traffic_class,
        reversible: false,
        path_count: 1,
        pkey,
        qos_class: 0,
        sl,
        mtu_selector: Selector::Exactly,
        mtu,
        rate_selector: Selector::Exactly,
        rate,
        lifetime_selector: Selector::Exactly,
        lifetime,
        ..asked
    };
    let compared = PathRecord::DLID
        | PathRecord::FLOW_LABEL
        | PathRecord::HOP_LIMIT
        | PathRecord::TRAFFIC_CLASS
        | PathRecord::PKEY
        | PathRecord::SL;
    let is_wanted = query.pattern_without(!compared).matches(&path) && search.demands.accept(&group.record);
    let is_allowed =
        view.is_member(request.requester.end, pkey) && sources.into_iter().flatten().all(has_joined);
    (is_wanted && is_allowed).then_some(path)
}

/// Paths between sets of ports (IBA 15.2.5.20). Pairs that share no port come first, and the paths are
/// spread over the pairs, so that a request for two gets a path and its alternate.
pub(crate) fn multipaths(request: &Request, subnet_timeout: u8) -> Answer {
    if !request.header.rmpp_active {
        return Err(status::REQUEST_INVALID);
    }
    let query = request.query::<MultiPathRecord>()?;
    if !query.has(MultiPathRecord::SOURCE_COUNT | MultiPathRecord::DESTINATION_COUNT) {
        return Err(status::INSUFFICIENT_COMPONENTS);
    }
    let (record, mask) = query.record.path_query(query.mask);
    let search = Search::new(request, Query { record, mask }, subnet_timeout)?;
    let counts = [query.record.source_count, query.record.destination_count].map(usize::from);
    let (gids, _) = request.data[MultiPathRecord::SIZE..].as_chunks();
    let gids =
        gids.get(..counts[0] + counts[1]).filter(|_| !counts.contains(&0)).ok_or(status::REQUEST_INVALID)?;
    let ports: Option<Vec<_>> = gids.iter().map(|&gid| request.view.by_gid(Gid::from_bytes(gid))).collect();
    let ports = ports.ok_or(status::INVALID_GID)?;
    let (sources, destinations) = ports.split_at(counts[0]);

    let pairs =
        (0..destinations.len()).flat_map(|shift| sources.iter().zip(destinations.iter().cycle().skip(shift)));
    let pairs: Vec<_> = pairs.filter(|(from, to)| request.sees(from.end) && request.sees(to.end)).collect();
    let limit =
        usize::from(query.given(MultiPathRecord::PATH_COUNT, record.path_count).unwrap_or(MAX_PATH_COUNT));
    let mut table = Table::new(&request.header);
    for (index, (source, destination)) in pairs.iter().enumerate() {
        let share = (limit - table.len()).div_ceil(pairs.len() - index);
        search.collect(source, destination, share, &mut table)?;
    }
    table.finish()
}
