//! The structure of multicast GIDs (IBA 4.1.1, RFC 4391).

use softib_wire::{Gid, Guid, Pkey};

use crate::view::is_multicast;

pub(crate) const LINK_LOCAL: u8 = 2;
const IPV4_SIGNATURE: u16 = 0x401b;
/// Marks the MGIDs that an administrator makes up.
const ASSIGNED_SIGNATURE: u16 = 0xa01b;

fn transient(scope: u8, signature: u16, rest: u32) -> u64 {
    (0xff10 | u64::from(scope & 0xf)) << 48 | u64::from(signature) << 32 | u64::from(rest)
}

fn signature(mgid: Gid) -> u16 {
    (mgid.prefix >> 32) as u16
}

pub(crate) fn scope(mgid: Gid) -> u8 {
    mgid.to_bytes()[1] & 0xf
}

fn broadcast(pkey: Pkey, scope: u8) -> Gid {
    Gid { prefix: transient(scope, IPV4_SIGNATURE, u32::from(pkey.0) << 16), guid: Guid(0xffff_ffff) }
}

/// The broadcast group of the IPoIB link that an MGID belongs to, if it is IPoIB's.
pub(super) fn ipoib_link(mgid: Gid) -> Option<Gid> {
    mgid.is_ipoib_group().then(|| broadcast(Pkey((mgid.prefix >> 16) as u16), scope(mgid)))
}

pub(super) fn assigned(scope: u8, subnet_prefix: u64, serial: u32) -> Gid {
    let prefix = transient(scope, ASSIGNED_SIGNATURE, (subnet_prefix >> 32) as u32);
    Gid { prefix, guid: Guid(subnet_prefix << 32 | u64::from(serial)) }
}

/// Whether a client may create a group with this MGID. Of the four flags, only "transient" is defined.
pub(super) fn is_open_to_clients(mgid: Gid) -> bool {
    let is_reserved = mgid.to_bytes()[1] & 0xe0 != 0
        || (signature(mgid) == ASSIGNED_SIGNATURE && scope(mgid) == LINK_LOCAL);
    is_multicast(mgid) && (ipoib_link(mgid).is_some() || !is_reserved)
}
