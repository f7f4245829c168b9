//! What a QoS policy sees of a path query, and what it can decide about the path.

use std::ops::RangeInclusive;

use softib_topo::End;
use softib_wire::{Pkey, Sl};

/// A path's two end ports, and the components that its query gave.
#[derive(Clone, Copy, Debug)]
pub struct QosQuery {
    pub source: End,
    pub destination: End,
    pub service_id: Option<u64>,
    pub qos_class: Option<u16>,
    pub pkey: Option<Pkey>,
}

/// What is `None` or empty is left as it would be without a policy. The limits are codes, as in records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QosLevel {
    /// A query that asks for another SL gets no path.
    pub sl: Option<Sl>,
    pub mtu_limit: Option<u8>,
    pub rate_limit: Option<u8>,
    pub packet_life: Option<u8>,
    /// The partitions that the path may use, without their membership bits.
    pub pkeys: Vec<RangeInclusive<u16>>,
}
