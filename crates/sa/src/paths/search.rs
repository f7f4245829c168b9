//! The paths between two ports that meet a query (IBA 15.2.5.16).

use std::cell::Cell;
use std::ops::RangeInclusive;

use softib_wire::mad::Status;
use softib_wire::sa::{PathRecord, Scale, Selector, status};
use softib_wire::smp::{capability, capability2};
use softib_wire::{Gid, Lid, Pkey};

use super::walk::Route;
use crate::demand::Demands;
use crate::reply::Table;
use crate::request::{Query, Request};
use crate::view::{EndPort, partition};
use crate::{QosLevel, QosQuery};

/// The preference of paths whose source and destination LIDs have different path bits.
const OVERLAPPING: u8 = 2;

pub(super) struct Search<'a> {
    request: &'a Request<'a>,
    pub query: Query<PathRecord>,
    pub demands: Demands,
    subnet_timeout: u8,
    /// Bounds the work of a query that few paths satisfy.
    tries_left: Cell<usize>,
}

impl<'a> Search<'a> {
    pub fn new(request: &'a Request, query: Query<PathRecord>, subnet_timeout: u8) -> Result<Self, Status> {
        if query.mask & PathRecord::SERVICE_ID != 0 && !query.has(PathRecord::SERVICE_ID) {
            return Err(status::INSUFFICIENT_COMPONENTS);
        }
        let tries_left = Cell::new(Table::<PathRecord>::MAX_RECORDS);
        Ok(Self { request, query, demands: Demands::of_path(&query)?, subnet_timeout, tries_left })
    }

    /// The query's DGID, if that is of another subnet. The paths then lead to routers.
    pub fn foreign_dgid(&self) -> Option<Gid> {
        let dgid = self.query.given(PathRecord::DGID, self.query.record.dgid);
        dgid.filter(|&gid| gid.prefix != 0 && !self.request.view.is_local(gid))
    }

    pub fn slids(&self, source: &EndPort) -> RangeInclusive<u16> {
        self.query.given(PathRecord::SLID, self.query.record.slid.0).map_or(source.lids(), |lid| lid..=lid)
    }

    pub fn dlids(&self, destination: &EndPort) -> RangeInclusive<u16> {
        self.query
            .given(PathRecord::DLID, self.query.record.dlid.0)
            .map_or(destination.lids(), |lid| lid..=lid)
    }

    /// Adds up to `limit` paths. Paths that share no LID come first, since they tend to share no link.
    pub fn collect(
        &self,
        source: &EndPort,
        destination: &EndPort,
        limit: usize,
        table: &mut Table<PathRecord>,
    ) -> Result<(), Status> {
        let (slids, dlids) = (self.slids(source), self.dlids(destination));
        let distinct = slids.clone().zip(dlids.clone()).map(|(slid, dlid)| (slid, dlid, 0));
        let others = slids.clone().enumerate().flat_map(|(offset, slid)| {
            let dlids = dlids.clone().enumerate().filter(move |&(other, _)| other != offset);
            dlids.map(move |(_, dlid)| (slid, dlid, OVERLAPPING))
        });
        let full = table.len().saturating_add(limit);
        for (slid, dlid, preference) in distinct.chain(others) {
            if table.len() == full {
                break;
            }
            self.tries_left.set(self.tries_left.get().checked_sub(1).ok_or(status::NO_RESOURCES)?);
            let Some(path) = self.one_way(source, destination, Lid(slid), Lid(dlid)) else { continue };
            let reversible = self.one_way(destination, source, Lid(dlid), Lid(slid)).is_some();
            if reversible
                || self.query.given(PathRecord::REVERSIBLE, self.query.record.reversible) != Some(true)
            {
                let rate = known_rate(known_rate(path.rate, source), destination);
                let (dgid, hop_limit) = self.foreign_dgid().map_or((path.dgid, 0), |dgid| (dgid, u8::MAX));
                table.push(&PathRecord { dgid, hop_limit, reversible, preference, rate, ..path })?;
            }
        }
        Ok(())
    }

    fn one_way(&self, source: &EndPort, destination: &EndPort, slid: Lid, dlid: Lid) -> Option<PathRecord> {
        let (view, query, demands) = (self.request.view, &self.query, &self.demands);
        let no_policy = QosLevel::default();
        let level = self.level(source, destination).unwrap_or(&no_policy);
        let pkey = self.pkey(source, destination, level)?;
        let route = Route::follow(view, source, destination, dlid)?;
        let sl = query.given(PathRecord::SL, query.record.sl).or(level.sl);
        let sl = sl.unwrap_or_else(|| view.subnet.partition_sl(pkey));
        let raw_traffic = query.given(PathRecord::RAW_TRAFFIC, query.record.raw_traffic) == Some(true);
        // OpenSM gives a lower MTU that is asked for exactly, but not a lower rate.
        let rate = route
            .rate()
            .map(|rate| limited(Scale::Rate, rate, level.rate_limit))
            .filter(|&rate| demands.rate.selector != Selector::Exactly || demands.rate.accepts(rate))?;
        let lifetime = level.packet_life.unwrap_or(self.subnet_timeout);
        let lifetime = if source.end == destination.end { 0 } else { lifetime };
        (route.carries(sl) && level.sl.is_none_or(|only| only == sl)).then_some(PathRecord {
            sgid: view.gid(source.guid),
            dgid: view.gid(destination.guid),
            slid,
            dlid,
            raw_traffic,
            pkey: if raw_traffic { Pkey(0) } else { pkey },
            sl,
            mtu_selector: Selector::Exactly,
            mtu: demands.mtu.choose(limited(Scale::Mtu, route.mtu, level.mtu_limit))?,
            rate_selector: Selector::Exactly,
            rate: demands.rate.choose(rate)?,
            lifetime_selector: Selector::Exactly,
            lifetime: demands.lifetime.choose(lifetime)?,
            ..PathRecord::default()
        })
    }

    fn level(&self, source: &EndPort, destination: &EndPort) -> Option<&QosLevel> {
        let (query, asked) = (&self.query, &self.query.record);
        self.request.view.subnet.qos_level(&QosQuery {
            source: source.end,
            destination: destination.end,
            service_id: query.given(PathRecord::SERVICE_ID, asked.service_id),
            qos_class: query.given(PathRecord::QOS_CLASS, asked.qos_class),
            pkey: query.given(PathRecord::PKEY, asked.pkey),
        })
    }

    fn pkey(&self, source: &EndPort, destination: &EndPort, level: &QosLevel) -> Option<Pkey> {
        let is_allowed = |key: &Pkey| {
            level.pkeys.is_empty() || level.pkeys.iter().any(|range| range.contains(&partition(*key)))
        };
        let mut common = self.request.view.common_pkeys(source.end, destination.end).filter(is_allowed);
        match self.query.given(PathRecord::PKEY, self.query.record.pkey) {
            Some(asked) => common.any(|key| partition(key) == partition(asked)).then_some(asked),
            // OpenSM gives a level's lowest key, without the membership bit.
            None if !level.pkeys.is_empty() => common.map(partition).min().map(Pkey),
            // OpenSM's choice: by the low byte first, which leaves the default partition for last.
            None => common.min_by_key(|&key| (partition(key).swap_bytes(), !key.0)),
        }
    }
}

fn limited(scale: Scale, code: u8, limit: Option<u8>) -> u8 {
    limit.filter(|&limit| scale.magnitude(limit) < scale.magnitude(code)).unwrap_or(code)
}

/// A rate code that the port can understand. The codes of 28 and 50 Gb/s came with 2x links and HDR. An older port gets
/// the next rate below.
fn known_rate(code: u8, port: &EndPort) -> u8 {
    const GBPS_25: u8 = 15;
    const GBPS_28: u8 = 19;
    const GBPS_40: u8 = 7;
    const GBPS_50: u8 = 20;
    const GBPS_20: u8 = 6;
    let has = |bit| port.info.capability_mask & bit != 0;
    let has2 = |bits| has(capability::MASK2) && port.info.capability_mask2 & bits != 0;
    match code {
        GBPS_28 if has2(capability2::WIDTH_2X) => code,
        GBPS_28 if has(capability::EXTENDED_SPEEDS) => GBPS_25,
        GBPS_28 => GBPS_20,
        GBPS_50 if !has2(capability2::WIDTH_2X | capability2::HDR) => GBPS_40,
        _ => code,
    }
}
