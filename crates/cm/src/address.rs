//! The addresses that programs bind and connect to: IPv4, IPv6 and AF_IB.

use std::fmt;
use std::mem::discriminant;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use softib_wire::{Gid, Guid, Pkey};

use crate::Port;

/// An address and port number, in any family that `rdma_cm` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketAddress {
    Ip(SocketAddr),
    Ib(IbAddress),
}

/// An AF_IB address: `struct sockaddr_ib`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IbAddress {
    pub pkey: Pkey,
    pub flow: u32,
    pub gid: Gid,
    /// The low 16 bits are the port number.
    pub service_id: u64,
    /// The bits of the service id that the program has chosen.
    pub service_mask: u64,
    pub scope: u64,
}

const LOOPBACK_GID: Gid = Gid { prefix: 0, guid: Guid(1) };

impl SocketAddress {
    pub(crate) fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Ip(address) => Some(address.ip()),
            Self::Ib(_) => None,
        }
    }

    /// An address of this interface, which is scoped to it if it is link-local.
    pub(crate) fn on(port: &Port, address: IpAddr, number: u16) -> Self {
        Self::Ip(match address {
            IpAddr::V6(address) if address.is_unicast_link_local() => {
                SocketAddrV6::new(address, number, 0, port.interface_index).into()
            }
            _ => SocketAddr::new(address, number),
        })
    }

    /// Sets an IPv6 address's traffic class and flow label.
    pub(crate) fn with_flow(mut self, flow: u32) -> Self {
        if let Self::Ip(SocketAddr::V6(address)) = &mut self {
            address.set_flowinfo(flow);
        }
        self
    }

    pub(crate) fn port(&self) -> u16 {
        match self {
            Self::Ip(address) => address.port(),
            Self::Ib(address) => (address.service_id & address.service_mask) as u16,
        }
    }

    pub(crate) fn is_same_family(&self, other: &Self) -> bool {
        self.ip().as_ref().map(discriminant) == other.ip().as_ref().map(discriminant)
    }

    /// Whether both addresses name the same interface, whatever their port numbers.
    pub(crate) fn is_same_place(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Ib(one), Self::Ib(other)) => one.gid == other.gid,
            _ => self.ip() == other.ip(),
        }
    }

    /// Whether the address names no particular device. Linux treats loopback addresses as it does the wildcard.
    /// Hosts' own addresses are in 127/8 too, but never in 127.0/16.
    pub(crate) fn is_any(&self) -> bool {
        match self {
            Self::Ip(SocketAddr::V4(address)) => matches!(address.ip().octets(), [0, 0, 0, 0] | [127, 0, ..]),
            Self::Ip(SocketAddr::V6(address)) => address.ip().is_unspecified() || address.ip().is_loopback(),
            Self::Ib(address) => [Gid::default(), LOOPBACK_GID].contains(&address.gid),
        }
    }

    /// The wildcard of the same family, with no port number.
    pub(crate) fn wildcard(&self) -> Self {
        match self {
            Self::Ip(SocketAddr::V4(_)) => Self::Ip((Ipv4Addr::UNSPECIFIED, 0).into()),
            Self::Ip(SocketAddr::V6(_)) => Self::Ip((Ipv6Addr::UNSPECIFIED, 0).into()),
            Self::Ib(_) => Self::Ib(IbAddress::default()),
        }
    }

    pub(crate) fn loopback(&self) -> Self {
        match *self {
            Self::Ip(SocketAddr::V4(own)) => Self::Ip((Ipv4Addr::LOCALHOST, own.port()).into()),
            Self::Ip(SocketAddr::V6(own)) => Self::Ip((Ipv6Addr::LOCALHOST, own.port()).into()),
            Self::Ib(own) => Self::Ib(IbAddress { gid: LOOPBACK_GID, ..own }),
        }
    }

    /// The interface that a link-local address is confined to, which is 0 if it names none.
    pub(crate) fn scope(&self) -> Option<u32> {
        match self {
            Self::Ip(SocketAddr::V6(own)) if own.ip().is_unicast_link_local() => Some(own.scope_id()),
            _ => None,
        }
    }
}

impl fmt::Display for SocketAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Ib(address) => write!(f, "GID {} port {}", address.gid, self.port()),
        }
    }
}
