//! How IPv4 addresses in 127/8 carry connections that programs see otherwise.
//!
//! A server that binds the wildcard address is really bound to one address of its host. A client may still address it
//! by IPv6, as `localhost`, or at the host's second interface, and `getsockname` and `getpeername` must then say so at
//! both ends.
//!
//! So the fabric's block of addresses holds several copies of its subnet, one after another. Each copy is a *plane*,
//! and stands for one way of addressing. The client's socket is bound to its host's address in the plane for the way
//! that it used. Either end can then work out what to show from the kernel's two addresses alone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use super::plan::RAILS_WITH_PLANES;
use super::{Interface, Network};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plane {
    pub is_ipv6: bool,
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Via {
    /// The server is bound to the address that the client used.
    Direct,
    /// The server is bound to the wildcard, and was addressed as `localhost`.
    Loopback,
    /// The server is bound to the wildcard, and was addressed at its host's interface of this rank.
    Interface(usize),
}

impl Plane {
    pub const PLAIN: Self = Self::direct(false);

    pub const fn direct(is_ipv6: bool) -> Self {
        Self { is_ipv6, via: Via::Direct }
    }

    fn from_number(number: u32) -> Self {
        let via = match number as usize / 2 {
            0 => Via::Direct,
            1 => Via::Loopback,
            pair => Via::Interface(pair - 1),
        };
        Self { is_ipv6: number % 2 == 1, via }
    }

    fn number(self) -> u32 {
        let pair = match self.via {
            Via::Loopback => 1,
            Via::Interface(rank @ 1..RAILS_WITH_PLANES) => rank + 1,
            Via::Direct | Via::Interface(_) => 0,
        };
        2 * pair as u32 + u32::from(self.is_ipv6)
    }
}

impl Network {
    /// The address that stands for an interface in a plane.
    pub(super) fn carrier(&self, interface: Interface, plane: Plane) -> Ipv4Addr {
        (interface.ipv4.to_bits() + plane.number() * self.plan.block_size()).into()
    }

    pub(super) fn carried(&self, address: IpAddr) -> Option<(Interface, Plane)> {
        let IpAddr::V4(address) = address.to_canonical() else { return None };
        self.plan.locate(address).map(|(number, interface)| (interface, Plane::from_number(number)))
    }

    /// What a program is shown for one end of a connection, given the kernel's addresses for both.
    pub(super) fn shown(&self, end: IpAddr, other: IpAddr) -> Option<IpAddr> {
        let (interface, plane) = self.carried(end)?;
        let far = self.carried(other).map_or(Plane::PLAIN, |(_, plane)| plane);
        let interface = match (plane.via, far.via) {
            (Via::Loopback, _) | (_, Via::Loopback) => None,
            (_, Via::Interface(rank)) => self.plan.interfaces(interface.host).nth(rank).or(Some(interface)),
            _ => Some(interface),
        };
        Some(match plane.is_ipv6 || far.is_ipv6 {
            true => interface.map_or(Ipv6Addr::LOCALHOST, |interface| interface.link_local()).into(),
            false => interface.map_or(Ipv4Addr::LOCALHOST, |interface| interface.ipv4).into(),
        })
    }

    /// As [`Self::shown`], but as a socket address of the family that `end` has. `local` is `end` or `other`.
    pub(super) fn present(&self, end: SocketAddr, other: IpAddr, local: IpAddr) -> Option<SocketAddr> {
        Some(match self.shown(end.ip(), other)? {
            IpAddr::V4(address) => like(end, address, end.port()),
            IpAddr::V6(_) if end.is_ipv4() => like(end, self.carried(end.ip())?.0.ipv4, end.port()),
            IpAddr::V6(address) if address.is_loopback() => (address, end.port()).into(),
            IpAddr::V6(address) => {
                let own = self.shown(local, if local == other { end.ip() } else { other });
                let own = own.and_then(|own| self.plan.interface_at(own)).unwrap_or(self.first_interface());
                SocketAddrV6::new(address, end.port(), 0, own.ifindex).into()
            }
        })
    }
}

/// An IPv4 address in the form that a socket of `model`'s family takes.
pub(super) fn like(model: SocketAddr, address: Ipv4Addr, port: u16) -> SocketAddr {
    if model.is_ipv4() { (address, port).into() } else { (address.to_ipv6_mapped(), port).into() }
}
