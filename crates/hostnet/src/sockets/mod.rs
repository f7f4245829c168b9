//! Steering a host's TCP and UDP sockets to its own addresses, and showing them as a real host would.
//!
//! A wildcard socket is bound to its host's first address, or with `IPV6_V6ONLY` to that address in
//! the IPv6 plane. Whoever addresses it in another way is redirected there. It gets the machine's
//! real wildcard address back when it turns to the world outside the fabric.
//!
//! Each function gives `None` for a call that is to go to the kernel as it is, and has then taken no
//! lock and allocated nothing unless an address could be a host's.

mod loopback;
mod routes;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::sockopt;
use softib_sys::socket;

pub use self::loopback::claim_port;
pub use self::routes::{Datagram, connect, send};
use super::planes::{Plane, like};
use super::rebind::{Effort, Socket, local_address};
use super::registry::{Families, Hint, Notes};
use super::table::{self, Bound, Protocol};
use super::{Interface, Network, may_be_a_hosts};
use crate::Host;

/// Carries out a `bind`.
pub fn bind(host: &Host, fd: BorrowedFd<'_>, address: SocketAddr) -> Option<Result<(), Errno>> {
    let (ip, port) = (address.ip().to_canonical(), address.port());
    if !(ip.is_unspecified() || ip.is_loopback() || may_be_a_hosts(ip)) {
        return None;
    }
    let socket = Socket::of(fd).filter(|socket| socket.local.is_ipv4() == address.is_ipv4())?;
    if ip.is_unspecified() {
        return bind_wildcard(host, socket, ip.is_ipv6(), port);
    }
    if !may_be_a_hosts(ip) {
        let refusal = is_under_wildcard(host, socket, ip, port).then_some(Err(Errno::ADDRINUSE));
        return refusal.or_else(|| loopback::bind(host, socket, address));
    }
    let network = host.network()?;
    let interface = match network.addressed(address)? {
        Err(Errno::INVAL) => return Some(Err(Errno::INVAL)),
        Ok((interface, scope))
            if interface.host == network.host && scope.is_none_or(|scope| scope == interface) =>
        {
            interface
        }
        _ => {
            host.explain(&format!(
                "bind to {ip} failed with EADDRNOTAVAIL: the address is not this host's, or not on that interface"
            ));
            return Some(Err(Errno::ADDRNOTAVAIL));
        }
    };
    if is_under_wildcard(host, socket, ip, port) {
        return Some(Err(Errno::ADDRINUSE));
    }
    let carrier = like(address, network.carrier(interface, Plane::direct(ip.is_ipv6())), port);
    Some(socket.bind(carrier, ip.is_ipv4() && socket.is_ipv6_only()).map(|()| record(host, socket, None)))
}

/// Prepares for a `listen`, which binds a socket that has no address to the wildcard.
pub fn listen(host: &Host, fd: BorrowedFd<'_>) {
    if let Some(socket) =
        Socket::of(fd).filter(|socket| socket.protocol == Protocol::Tcp && is_unbound(*socket))
    {
        bind_wildcard(host, socket, socket.local.is_ipv6(), 0);
    }
}

/// Prepares for joining a multicast group, whose datagrams only reach the real wildcard address.
pub fn join_group(host: &Host, fd: BorrowedFd<'_>) {
    match Socket::of(fd).filter(|socket| socket.protocol == Protocol::Udp) {
        // The option means nothing for the wildcard address, so it can serve as a mark for `bind`.
        Some(socket) if is_unbound(socket) => drop(sockopt::set_ip_freebind(fd, true)),
        Some(socket) => release(host, socket, Effort::Replace),
        None => {}
    }
}

/// What `getsockname` is to give in place of the kernel's `local`.
pub fn own_name(host: &Host, fd: BorrowedFd<'_>, local: SocketAddr) -> Option<SocketAddr> {
    let network = may_be_a_hosts(local.ip()).then(|| host.network())??;
    let socket = Socket::new(fd, local)?;
    let peer = socket::peer(fd);
    match peer.is_none().then(|| wildcard_of(host, socket)).flatten() {
        Some(families) => Some((wildcard(socket, families), local.port()).into()),
        None => {
            network.present(local, peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip()), local.ip())
        }
    }
}

/// What `getpeername`, `accept` and `recvfrom` are to give in place of the kernel's `peer`.
pub fn peer_name(host: &Host, fd: BorrowedFd<'_>, peer: SocketAddr) -> Option<SocketAddr> {
    let network = may_be_a_hosts(peer.ip()).then(|| host.network())??;
    let local = local_address(fd)?.ip();
    network.present(peer, local, local)
}

/// Whether a socket's `IPV6_V6ONLY` would be on, had it not been turned off to bind it.
pub fn is_ipv6_only(host: &Host, fd: BorrowedFd<'_>) -> Option<bool> {
    let socket = Socket::of(fd).filter(|socket| may_be_a_hosts(socket.local.ip()))?;
    Some(match wildcard_of(host, socket) {
        Some(families) => families == Families::Ipv6,
        None => host.network()?.carried(socket.local.ip())?.1.is_ipv6 && socket::peer(fd).is_none(),
    })
}

fn is_unbound(socket: Socket<'_>) -> bool {
    socket.local.port() == 0 && socket.local.ip().is_unspecified()
}

fn notes(host: &Host, protocol: Protocol, port: u16) -> Notes<'_> {
    Notes { fabric: &host.directory, protocol, port }
}

/// Notes what kind of bind a socket has just had.
fn record(host: &Host, socket: Socket<'_>, wildcard: Option<Families>) {
    if let Some(local) = local_address(socket.fd).filter(|local| local.port() != 0) {
        notes(host, socket.protocol, local.port()).record(local.ip(), wildcard);
    }
}

fn wildcard_of(host: &Host, socket: Socket<'_>) -> Option<Families> {
    notes(host, socket.protocol, socket.local.port()).wildcard_at(socket.local.ip())
}

/// The families that a socket would serve on the wildcard address of one.
fn families(socket: Socket<'_>, is_ipv6: bool) -> Families {
    match (is_ipv6, socket.is_ipv6_only()) {
        (false, _) => Families::Ipv4,
        (true, true) => Families::Ipv6,
        (true, false) => Families::Both,
    }
}

fn wildcard(socket: Socket<'_>, families: Families) -> IpAddr {
    match families {
        Families::Ipv4 => like(socket.local, Ipv4Addr::UNSPECIFIED, 0).ip(),
        _ => Ipv6Addr::UNSPECIFIED.into(),
    }
}

fn bind_wildcard(host: &Host, socket: Socket<'_>, is_ipv6: bool, port: u16) -> Option<Result<(), Errno>> {
    let has_joined = socket.protocol == Protocol::Udp && sockopt::ip_freebind(socket.fd) == Ok(true);
    if has_joined || socket::is_bound_to_device(socket.fd) || !is_ipv6 && socket.is_ipv6_only() {
        return None;
    }
    let (network, families) = (host.network()?, families(socket, is_ipv6));
    // The kernel cannot see that this bind overlaps a wildcard socket, which is really bound to one address.
    if is_ipv6 && is_under_wildcard(host, socket, Ipv6Addr::UNSPECIFIED.into(), port) {
        return Some(Err(Errno::ADDRINUSE));
    }
    let carrier = network.carrier(network.first_interface(), Plane::direct(families == Families::Ipv6));
    Some(socket.bind(like(socket.local, carrier, port), false).map(|()| record(host, socket, Some(families))))
}

/// Whether a wildcard socket of this host stands in the way of binding to an address.
fn is_under_wildcard(host: &Host, socket: Socket<'_>, address: IpAddr, port: u16) -> bool {
    let notes = notes(host, socket.protocol, port);
    let may_share = || {
        sockopt::socket_reuseport(socket.fd) == Ok(true)
            || socket.protocol == Protocol::Udp && sockopt::socket_reuseaddr(socket.fd) == Ok(true)
    };
    port != 0
        && notes.has(Hint::Wildcard)
        && !may_share()
        && host.network().is_some_and(|network| {
            let bound = table::bound_to(socket.protocol, port);
            network.wildcards(notes, &bound, address.is_ipv6()).any(|(server, _)| server == network.host)
        })
}

/// Gives a socket whose address we chose the machine's real wildcard address.
fn release(host: &Host, socket: Socket<'_>, effort: Effort) {
    let network = may_be_a_hosts(socket.local.ip()).then(|| host.network()).flatten();
    if network.and_then(|network| network.carried(socket.local.ip())).is_none() {
        return;
    }
    // Without a note, the address is the program's choice or is left from an earlier connection.
    let (families, effort) = match wildcard_of(host, socket) {
        Some(families) => (families, effort),
        None => (families(socket, socket.local.is_ipv6()), Effort::Unbound),
    };
    let moved = socket.move_to(wildcard(socket, families), families == Families::Ipv6, effort);
    if moved == Err(Errno::ADDRINUSE) {
        host.explain(&format!(
            "a socket on {} port {} cannot talk to the world outside the fabric, because another host has the same \
             port and the machine has only one",
            socket.protocol.name(),
            socket.local.port()
        ));
    }
}

impl Network {
    /// The interface that has an address, and for IPv6 the one of ours that the scope names.
    fn addressed(&self, address: SocketAddr) -> Option<Result<(Interface, Option<Interface>), Errno>> {
        let interface = self.plan.interface_at(address.ip());
        let scope = match (address.ip().to_canonical(), address) {
            (IpAddr::V4(address), _) => self.plan.is_in_subnet(address).then_some(None)?,
            (_, SocketAddr::V6(address)) if address.scope_id() != 0 => {
                Some(self.interface_with_index(address.scope_id())?)
            }
            _ => return interface.map(|_| Err(Errno::INVAL)),
        };
        Some(interface.map(|interface| (interface, scope)).ok_or(Errno::HOSTUNREACH))
    }

    /// The host and address of each wildcard socket among `bound` that serves a family.
    fn wildcards<'a>(
        &'a self,
        notes: Notes<'a>,
        bound: &'a [Bound],
        is_ipv6: bool,
    ) -> impl Iterator<Item = (usize, Ipv4Addr)> + 'a {
        bound.iter().filter(|socket| socket.peer.is_none()).filter_map(move |socket| {
            let (interface, plane) = self.carried(socket.local)?;
            notes
                .wildcard_at(socket.local)?
                .include(is_ipv6)
                .then(|| (interface.host, self.carrier(interface, plane)))
        })
    }
}
