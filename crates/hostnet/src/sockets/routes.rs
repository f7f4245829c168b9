//! Where a connection or a datagram really goes, and from which address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use softib_sys::socket;

use super::loopback::{self, localhost};
use super::{bind_wildcard, families, is_unbound, notes, record, release, wildcard_of};
use crate::planes::{Plane, Via, like};
use crate::rebind::{Effort, Socket};
use crate::registry::{Hint, Notes};
use crate::table::{self, Bound, Protocol};
use crate::{Host, Interface, Network, may_be_a_hosts};

#[derive(Clone, Copy)]
struct Route {
    source: Ipv4Addr,
    destination: Ipv4Addr,
}

/// The addresses with which a datagram is really sent.
pub struct Datagram {
    pub destination: SocketAddr,
    /// To be given with `IP_PKTINFO`.
    pub source: Option<Ipv4Addr>,
}

/// Prepares for a `connect`, and gives the address to connect to.
pub fn connect(host: &Host, fd: BorrowedFd<'_>, to: SocketAddr) -> Option<Result<SocketAddr, Errno>> {
    let socket = Socket::of(fd)?;
    let route = match route(host, socket, to) {
        Some(Ok(route)) => route,
        Some(Err(errno)) => return Some(Err(errno)),
        None => {
            release(host, socket, Effort::Replace);
            return None;
        }
    };
    if needs_source(socket, route) {
        let was_wildcard = match socket.local.ip().is_unspecified() {
            true => Some(families(socket, socket.local.is_ipv6())),
            false => wildcard_of(host, socket),
        };
        // A socket that cannot move is already in use, and `connect` says so.
        let _ = socket.move_to(like(socket.local, route.source, 0).ip(), false, Effort::Replace);
        if let Some(moved) = Socket::of(fd).filter(|socket| socket.protocol == Protocol::Udp) {
            record(host, moved, was_wildcard);
        }
    }
    let is_plain =
        |address: Ipv4Addr| host.network().is_some_and(|network| network.plan.is_in_subnet(address));
    if socket.protocol == Protocol::Udp && !(is_plain(route.source) && is_plain(route.destination)) {
        notes(host, Protocol::Udp, Socket::of(fd)?.local.port()).add(Hint::Connected);
    }
    Some(Ok(like(to, route.destination, to.port())))
}

/// Prepares for sending a datagram to an address.
pub fn send(host: &Host, fd: BorrowedFd<'_>, to: SocketAddr) -> Option<Result<Datagram, Errno>> {
    let mut socket = Socket::of(fd).filter(|socket| socket.protocol == Protocol::Udp)?;
    let Some(route) = route(host, socket, to) else {
        // To reach IPv4 within the machine, a server can keep its host's address, and so its port.
        let is_near = matches!(to.ip().to_canonical(), IpAddr::V4(address) if address.is_loopback());
        if may_be_a_hosts(socket.local.ip()) && socket::peer(fd).is_none() {
            release(host, socket, if is_near { Effort::InPlace } else { Effort::Replace });
        }
        return None;
    };
    if route.is_ok() && is_unbound(socket) {
        bind_wildcard(host, socket, socket.local.is_ipv6(), 0);
        socket = Socket::of(fd)?;
    }
    Some(route.map(|route| Datagram {
        destination: like(to, route.destination, to.port()),
        source: needs_source(socket, route).then_some(route.source),
    }))
}

/// Whether the socket must move to the route's source. An IPv4 address of the machine that the program chose is kept.
fn needs_source(socket: Socket<'_>, route: Route) -> bool {
    let local = socket.local.ip().to_canonical();
    local != route.source && (local.is_unspecified() || local.is_ipv6() || may_be_a_hosts(local))
}

/// `None` if the destination is outside the fabric.
fn route(host: &Host, socket: Socket<'_>, to: SocketAddr) -> Option<Result<Route, Errno>> {
    let ip = to.ip().to_canonical();
    let is_localhost = ip.is_unspecified() || ip.is_loopback() && !may_be_a_hosts(ip);
    // The kernel refuses a destination of a family that the socket cannot reach.
    let is_mismatched = || to.is_ipv6() && socket.local.is_ipv4() || ip.is_ipv4() && socket.is_ipv6_only();
    if !(is_localhost || may_be_a_hosts(ip)) || is_mismatched() {
        return None;
    }
    let notes = notes(host, socket.protocol, to.port());
    if socket.protocol == Protocol::Udp
        && notes.has(Hint::Connected)
        && let Some(route) = host.network()?.back_to_connected(socket, to)
    {
        return Some(Ok(route));
    }
    if is_localhost {
        return to_localhost(host, notes, if ip.is_unspecified() { localhost(ip.is_ipv6()) } else { ip })
            .map(Ok);
    }
    let network = host.network()?;
    match network.addressed(to)? {
        // Nothing tells the sender of a datagram that no one has the address.
        Err(Errno::HOSTUNREACH) if socket.protocol == Protocol::Udp && ip.is_ipv4() => None,
        Err(errno) => Some(Err(errno)),
        Ok((target, scope)) => {
            let chosen = network.carried(socket.local.ip()).filter(|_| wildcard_of(host, socket).is_none());
            let from = chosen.map(|(own, _)| own).or(scope).unwrap_or(network.interface_towards(target));
            Some(Ok(network.to_interface(notes, from, target, ip.is_ipv6())))
        }
    }
}

fn to_localhost(host: &Host, notes: Notes<'_>, address: IpAddr) -> Option<Route> {
    let (is_private, is_ipv6) = (loopback::is_private(notes, address), address.is_ipv6());
    let network = (is_private || notes.has(Hint::Wildcard)).then(|| host.network())??;
    let private = is_private.then(|| network.private_loopback(is_ipv6));
    let bound = table::bound_to(notes.protocol, notes.port);
    let comes_first = |local: IpAddr| match private {
        Some(private) => local == private,
        None => local == address || local.is_unspecified() && local.is_ipv6() == is_ipv6,
    };
    let is_served = bound.iter().any(|socket| comes_first(socket.local));
    let wildcard = (!is_served).then(|| wildcard_server(host, notes, &bound, address)).flatten();
    let source = network.carrier(network.first_interface(), Plane { is_ipv6, via: Via::Loopback });
    Some(Route { source, destination: wildcard.or(private)? })
}

/// The address of the wildcard server that `localhost` means.
fn wildcard_server(host: &Host, notes: Notes<'_>, bound: &[Bound], address: IpAddr) -> Option<Ipv4Addr> {
    let network = host.network()?;
    let mut servers: Vec<_> = network.wildcards(notes, bound, address.is_ipv6()).collect();
    servers.sort_by_key(|(server, _)| (*server != network.host, *server));
    servers.dedup_by_key(|(server, _)| *server);
    let &(first, destination) = servers.first()?;
    if first == network.host || servers.len() == 1 {
        return Some(destination);
    }
    // A program that keeps trying is told once.
    static EXPLAINED: AtomicU16 = AtomicU16::new(0);
    if EXPLAINED.swap(notes.port, Relaxed) != notes.port {
        let [one, another] = [0, 1].map(|nth| network.plan.host_name(servers[nth].0));
        host.explain(&format!(
            "{} {} reaches no server, because {} hosts listen on that port, among them {one} and {another}; use the \
             name of the one that you mean",
            notes.protocol.name(),
            SocketAddr::new(address, notes.port),
            servers.len(),
        ));
    }
    None
}

impl Network {
    fn to_interface(&self, notes: Notes<'_>, from: Interface, target: Interface, is_ipv6: bool) -> Route {
        let direct = self.carrier(target, Plane::direct(is_ipv6));
        let wildcard = || {
            let bound = table::bound_to(notes.protocol, notes.port);
            let is_taken = bound.iter().any(|socket| socket.local == direct);
            self.wildcards(notes, &bound, is_ipv6).find(|(server, _)| !is_taken && *server == target.host)
        };
        let may_be_elsewhere = (is_ipv6 || target.rank != 0) && notes.has(Hint::Wildcard);
        let (via, destination) = match may_be_elsewhere.then(wildcard).flatten() {
            Some((_, address)) => (Via::Interface(target.rank), address),
            None => (Via::Direct, direct),
        };
        Route { source: self.carrier(from, Plane { is_ipv6, via }), destination }
    }

    /// A connected UDP socket hears only from the very address that it is connected to.
    fn back_to_connected(&self, socket: Socket<'_>, to: SocketAddr) -> Option<Route> {
        table::bound_to(Protocol::Udp, to.port()).into_iter().find_map(|other| {
            let peer = other.peer.filter(|peer| peer.port() == socket.local.port())?;
            let (IpAddr::V4(source), IpAddr::V4(destination)) = (peer.ip(), other.local) else { return None };
            let is_ours = self.carried(peer.ip())?.0.host == self.host;
            (is_ours && self.shown(other.local, peer.ip())? == to.ip().to_canonical())
                .then_some(Route { source, destination })
        })
    }
}
