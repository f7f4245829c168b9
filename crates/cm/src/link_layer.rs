//! All that the connection managers do differently on RoCE. No other module tests a port's link layer.
//!
//! A RoCE port has no LIDs and no subnet administrator. It is addressed by GIDs that hold its IP addresses, it makes
//! its own paths, and its joins succeed at once.

use std::net::IpAddr;

use rustix::io::Errno;
use softib_verbs::VerbError;
use softib_wire::roce::HOP_LIMIT;
use softib_wire::sa::{JoinState, McMemberRecord, PathRecord, Selector};
use softib_wire::{Gid, Mtu, Pkey};

use crate::rdma::PortSpace;
use crate::{HostId, Network, Port, SocketAddress};

/// Addresses and paths.
impl Port {
    fn is_roce(&self) -> bool {
        self.station.is_some()
    }

    /// Whether there is a subnet administrator to ask for paths and joins.
    pub(crate) fn has_administrator(&self) -> bool {
        !self.is_roce()
    }

    /// The port's own GID for traffic with the GID `other`. RoCE has one for each IP version.
    pub(crate) fn gid_like(&self, other: Gid) -> Gid {
        self.station.map_or(self.gid, |station| station.gid_like(other))
    }

    /// The index of [`Self::gid_like`] in the port's GID table.
    pub(crate) fn gid_index_like(&self, other: Gid) -> u8 {
        self.station.map_or(0, |_| self.roce_driver.index_like(other))
    }

    pub(crate) fn needs_grh(&self, path: &PathRecord) -> bool {
        path.hop_limit > 0 || self.is_roce()
    }
}

/// Multicast.
impl Port {
    pub(crate) fn check_join(&self, group: &SocketAddress) -> Result<(), VerbError> {
        match self.is_roce() {
            true => check_ethernet_group(group),
            false if self.is_active => Ok(()),
            false => Err(VerbError::new(Errno::ADDRNOTAVAIL, "the port is not Active")),
        }
    }

    pub(crate) fn mgid(&self, group: &SocketAddress, space: PortSpace, pkey: Pkey) -> Gid {
        // The UDP port space has a signature of its own, so that its groups are not IPoIB's.
        let protocol = if space == PortSpace::Udp { 0x01 } else { Gid::IPOIB };
        match group {
            _ if group.is_any() => Gid::default(),
            SocketAddress::Ib(group) => group.gid,
            SocketAddress::Ip(group) => match group.ip() {
                group if self.is_roce() => Gid::from_ip(group),
                // An MGID that a subnet administrator assigned, which the group's first member has passed on.
                IpAddr::V6(group) if (group.to_bits() >> 96) & 0xfff0_ffff == 0xff10_a01b => {
                    Gid::from_bytes(group.octets())
                }
                group => Gid::of_ip_group(protocol, pkey, group),
            },
        }
    }

    /// A group's MTU, rate and hop limit, until a subnet administrator gives others.
    pub(crate) fn group_defaults(&self) -> McMemberRecord {
        let (rate, hop_limit) = if self.is_roce() { (0, HOP_LIMIT) } else { (3, 0) };
        McMemberRecord {
            mtu_selector: Selector::Exactly,
            mtu: Mtu::B2048 as u8,
            rate_selector: Selector::Exactly,
            rate,
            hop_limit,
            ..McMemberRecord::default()
        }
    }

    /// The join states that the port has in a group: those that were `granted`, or on RoCE all that are `wanted`.
    pub(crate) fn join_states(&self, granted: JoinState, wanted: JoinState) -> JoinState {
        if self.has_administrator() { granted } else { wanted }
    }

    /// A port that is down may not know its manager's LID, and a query that goes nowhere would hold up the next.
    pub(crate) fn can_change_joins(&self) -> bool {
        self.is_active || !self.has_administrator()
    }

    /// Whether the subnet administrator may have forgotten what the port joined when it was as `before`.
    pub(crate) fn has_lost_joins_since(&self, before: &Port) -> bool {
        self.has_administrator() && (self.registration, self.lid) != (before.registration, before.lid)
    }
}

fn check_ethernet_group(address: &SocketAddress) -> Result<(), VerbError> {
    /// The kernel's internal `ENOTSUPP`, which Linux returns to programs here.
    const UNSUPPORTED: Errno = Errno::from_raw_os_error(524);
    match address.ip() {
        Some(IpAddr::V4(group)) if group.is_multicast() => Ok(()),
        Some(IpAddr::V6(_)) if !address.is_any() => {
            Err(VerbError::new(UNSUPPORTED, "on RoCE v2, Linux joins only IPv4 groups"))
        }
        _ => Err(VerbError::invalid(format!(
            "on RoCE a group is an IPv4 multicast address, and {address} is not"
        ))),
    }
}

/// On RoCE, replaces an address of the real machine with the address of the host's first interface. Soft-RoCE sits
/// on one of the machine's own interfaces, so programs that were written for it use such addresses.
pub(crate) fn unalias(network: &impl Network, host: HostId, address: SocketAddress) -> SocketAddress {
    let first = network.ports(host)[0];
    match address.ip() {
        Some(IpAddr::V4(ip)) if first.is_roce() && network.is_the_machines(ip) => {
            SocketAddress::on(&first, first.ipv4.into(), address.port())
        }
        _ => address,
    }
}

/// Fails if the host cannot use AF_IB addresses. RoCE finds a port by its interface, which they do not name.
pub(crate) fn require_af_ib(network: &impl Network, host: HostId) -> Result<(), VerbError> {
    match network.ports(host)[0].is_roce() {
        true => Err(VerbError::new(Errno::NODEV, "a RoCE port has no AF_IB address; use its IP address")),
        false => Ok(()),
    }
}
