//! Groups that the configuration defines, which exist with or without members.

use softib_wire::sa::{JoinState, McMemberRecord, Scale, Selector};
use softib_wire::{Gid, Lid, Pkey, Sl};

use super::{Groups, mgid};
use crate::view::{View, is_multicast};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupDefinition {
    /// The MGID, which also gives the group's scope.
    pub mgid: Gid,
    /// The MLID to use if it is a free multicast LID. Otherwise the group gets the lowest free one.
    pub mlid: Lid,
    pub pkey: Pkey,
    pub qkey: u32,
    /// The MTU and the rate are codes, as in records.
    pub mtu: u8,
    pub rate: u8,
    pub sl: Sl,
    pub traffic_class: u8,
    pub flow_label: u32,
}

/// Why a configured group cannot be created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("multicast group {0}: an MGID must begin with ff")]
    NotMulticast(Gid),
    #[error("multicast group {0}: MTU code {1} is not one of 1 (256 bytes) to 5 (4,096 bytes)")]
    Mtu(Gid, u8),
    #[error("multicast group {0}: rate code {1} is not one of 2 to 24")]
    Rate(Gid, u8),
    #[error("multicast group {0}: the switches' multicast tables are full; define fewer groups")]
    NoRoom(Gid),
}

impl Groups {
    /// Creates a group and gives its MLID. A group that exists already keeps its parameters, since its members rely on
    /// them.
    pub fn define(
        &mut self,
        view: View,
        definition: &GroupDefinition,
        lifetime: u8,
    ) -> Result<Lid, GroupError> {
        let GroupDefinition { mgid, mlid, pkey, qkey, mtu, rate, sl, traffic_class, flow_label } =
            *definition;
        if !is_multicast(mgid) {
            return Err(GroupError::NotMulticast(mgid));
        }
        Scale::Mtu.magnitude(mtu).ok_or(GroupError::Mtu(mgid, mtu))?;
        Scale::Rate.magnitude(rate).ok_or(GroupError::Rate(mgid, rate))?;
        if let Some(group) = self.mlids.get(&mgid.to_bytes()).and_then(|mlid| self.groups.get_mut(mlid)) {
            group.is_predefined = true;
            return Ok(group.record.mlid);
        }
        let scope = mgid::scope(mgid);
        let record = McMemberRecord {
            mgid,
            mlid,
            qkey,
            mtu_selector: Selector::Exactly,
            mtu,
            traffic_class,
            pkey,
            rate_selector: Selector::Exactly,
            rate,
            lifetime_selector: Selector::Exactly,
            lifetime,
            sl,
            flow_label,
            hop_limit: if scope == mgid::LINK_LOCAL { 0 } else { u8::MAX },
            scope,
            join_state: JoinState::FULL,
            ..McMemberRecord::default()
        };
        self.create(view, record, true).ok_or(GroupError::NoRoom(mgid))
    }
}
