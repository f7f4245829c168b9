//! ServiceRecords: what clients advertise, for as long as their leases last (IBA 15.2.5.14).
//!
//! As with OpenSM, a service's key can be queried by and is hidden from untrusted requests, but it does
//! not guard the record: any member of the service's partition may replace or delete it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use softib_wire::Pkey;
use softib_wire::mad::Status;
use softib_wire::sa::{ServiceRecord, status};

use crate::reply::{self, Answer, Table};
use crate::request::{Query, Request};
use crate::view::is_multicast;

/// The limit is such that all services fit in one answer.
const MAX_SERVICES: usize = Table::<ServiceRecord>::MAX_RECORDS;

/// A service's id, GID and P_Key.
type Identity = (u64, [u8; 16], u16);

fn identity(record: &ServiceRecord) -> Identity {
    (record.id, record.gid.to_bytes(), record.pkey.0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Service {
    record: ServiceRecord,
    expires: Option<Instant>,
}

impl Service {
    /// The record as a requester sees it: with what remains of the lease, and without the key unless the request is
    /// trusted.
    fn shown_to(&self, request: &Request, now: Instant) -> ServiceRecord {
        let remaining =
            self.expires.map(|expires| expires.duration_since(now).as_millis().div_ceil(1000) as u32);
        ServiceRecord {
            lease: remaining.unwrap_or(ServiceRecord::FOREVER),
            key: if request.is_trusted { self.record.key } else { [0; 16] },
            ..self.record
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Services {
    services: BTreeMap<Identity, Service>,
    expiries: BTreeSet<(Instant, Identity)>,
}

impl Services {
    pub fn register(&mut self, request: &Request, now: Instant) -> Answer {
        let query = permitted_query(request)?;
        if !query.has(ServiceRecord::ID | ServiceRecord::GID) {
            return Err(status::REQUEST_INVALID);
        }
        let pkey = query.given(ServiceRecord::PKEY, query.record.pkey).unwrap_or(Pkey::DEFAULT);
        let record = ServiceRecord { pkey, ..query.record };
        let identity = identity(&record);
        if self.remove(&identity).is_none() && self.services.len() == MAX_SERVICES {
            return Err(status::NO_RESOURCES);
        }
        let lease =
            query.given(ServiceRecord::LEASE, record.lease).filter(|&lease| lease != ServiceRecord::FOREVER);
        let service = Service {
            record,
            expires: lease.and_then(|lease| now.checked_add(Duration::from_secs(lease.into()))),
        };
        self.expiries.extend(service.expires.map(|expires| (expires, identity)));
        self.services.insert(identity, service);
        Ok(reply::single(&request.header, &service.shown_to(request, now)))
    }

    /// Deletes a service. The record identifies the service, whatever the component mask says: clients count on that.
    pub fn delete(&mut self, request: &Request, now: Instant) -> Answer {
        let query = permitted_query(request)?;
        let mut record = query.record;
        if !query.has(ServiceRecord::PKEY) && record.pkey == Pkey(0) {
            record.pkey = Pkey::DEFAULT;
        }
        if !request.view.is_member(request.requester.end, record.pkey) {
            return Err(status::NO_RECORDS);
        }
        let service = self.remove(&identity(&record)).ok_or(status::NO_RECORDS)?;
        Ok(reply::single(&request.header, &service.shown_to(request, now)))
    }

    pub fn query(&self, request: &Request, now: Instant) -> Answer {
        let query = request.query::<ServiceRecord>()?;
        let (first, last) =
            query.given(ServiceRecord::ID, query.record.id).map_or((0, u64::MAX), |id| (id, id));
        let pattern = query.pattern_without(ServiceRecord::LEASE);
        let services = self.services.range((first, [0; 16], 0)..=(last, [0xff; 16], u16::MAX));
        let found = services.map(|(_, service)| service).filter(|Service { record, .. }| {
            pattern.matches(record) && request.view.is_member(request.requester.end, record.pkey)
        });
        Table::new(&request.header).finish_with(found.map(|service| service.shown_to(request, now)))
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiries.first().map(|&(expires, _)| expires)
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some(&(_, identity)) = self.expiries.first().filter(|&&(expires, _)| expires <= now) {
            self.remove(&identity);
        }
    }

    fn remove(&mut self, identity: &Identity) -> Option<Service> {
        let service = self.services.remove(identity)?;
        if let Some(expires) = service.expires {
            self.expiries.remove(&(expires, *identity));
        }
        Some(service)
    }
}

/// The request's query, if it is allowed. If the request names a partition, the requester and the service's port must
/// both be in it.
fn permitted_query(request: &Request) -> Result<Query<ServiceRecord>, Status> {
    let (view, query) = (request.view, request.query::<ServiceRecord>()?);
    let ServiceRecord { gid, pkey, .. } = query.record;
    let port = query
        .given(ServiceRecord::GID, gid)
        .filter(|&gid| !is_multicast(gid))
        .map(|gid| view.by_guid(gid.guid));
    let are_members = view.is_member(request.requester.end, pkey)
        && port.is_none_or(|port| port.is_some_and(|port| view.is_member(port.end, pkey)));
    if query.has(ServiceRecord::PKEY) && !are_members { Err(status::REQUEST_INVALID) } else { Ok(query) }
}
