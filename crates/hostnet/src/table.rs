//! The kernel's own list of who is bound to a port. Nothing of ours could be as up to date.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use rustix::net::netlink::{SOCK_DIAG, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use zerocopy::byteorder::network_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::netlink::{self, DONE, DUMP, Header, REQUEST};

const BY_FAMILY: u16 = 20;
// Sets of the states in `net/tcp_states.h`.
const LISTENING: u32 = 1 << 10;
/// FIN_WAIT1, FIN_WAIT2, TIME_WAIT, LAST_ACK and CLOSING.
const CLOSED: u32 = 1 << 4 | 1 << 5 | 1 << 6 | 1 << 9 | 1 << 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Tcp = 6,
    Udp = 17,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        if self == Self::Tcp { "tcp" } else { "udp" }
    }
}

/// A socket that has an address. Mapped addresses are given as IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bound {
    pub local: IpAddr,
    pub peer: Option<SocketAddr>,
}

impl Bound {
    fn new(local: IpAddr, peer: IpAddr, peer_port: u16) -> Self {
        Self {
            local: local.to_canonical(),
            peer: (peer_port != 0).then(|| (peer.to_canonical(), peer_port).into()),
        }
    }
}

#[derive(Clone, Copy)]
struct Query {
    protocol: Protocol,
    /// A bit for each of TCP's states.
    states: u32,
    port: Option<u16>,
}

/// The TCP listeners on a port, or all of its UDP sockets.
pub(super) fn bound_to(protocol: Protocol, port: u16) -> Vec<Bound> {
    let states = if protocol == Protocol::Tcp { LISTENING } else { u32::MAX };
    Query { protocol, states, port: Some(port) }.run()
}

/// The TCP connections from a port that this end has closed. They keep the port for a minute, with no process.
pub(super) fn closed_at(port: u16) -> Vec<Bound> {
    Query { protocol: Protocol::Tcp, states: CLOSED, port: Some(port) }.run()
}

/// The local address of each TCP socket on the machine, open or closed.
pub fn addresses_in_use() -> impl Iterator<Item = IpAddr> {
    Query { protocol: Protocol::Tcp, states: u32::MAX, port: None }
        .run()
        .into_iter()
        .map(|socket| socket.local)
}

impl Query {
    fn run(self) -> Vec<Bound> {
        // Some kernels lack the modules for socket diagnostics over netlink, which is quicker than `/proc`.
        let ask = |(family, suffix)| from_netlink(family, self).unwrap_or_else(|| from_proc(suffix, self));
        [(AddressFamily::INET, ""), (AddressFamily::INET6, "6")].into_iter().flat_map(ask).collect()
    }

    fn takes_port(self, port: u16) -> bool {
        self.port.is_none_or(|wanted| wanted == port)
    }
}

/// `struct inet_diag_sockid`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Ends {
    local_port: U16,
    peer_port: U16,
    local: [u8; 16],
    peer: [u8; 16],
    interface_and_cookie: [u8; 12],
}

fn from_netlink(
    family: AddressFamily,
    query @ Query { protocol, states, port }: Query,
) -> Option<Vec<Bound>> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(SOCK_DIAG))
            .ok()?;
    let wanted = Ends { local_port: port.unwrap_or(0).into(), ..Ends::new_zeroed() };
    let body =
        [&[family.as_raw() as u8, protocol as u8, 0, 0], states.as_bytes(), wanted.as_bytes()].concat();
    let request =
        netlink::message(Header { kind: BY_FAMILY, flags: REQUEST | DUMP, ..Header::default() }, &body);
    net::sendto(&socket, &request, SendFlags::empty(), &SocketAddrNetlink::new(0, 0)).ok()?;

    let address = |bytes @ [a, b, c, d, ..]: [u8; 16]| match family {
        AddressFamily::INET => IpAddr::from([a, b, c, d]),
        _ => IpAddr::from(bytes),
    };
    let (mut found, mut buffer) = (Vec::new(), vec![0; 32 * 1024]);
    loop {
        let (length, _) = net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT).ok()?;
        for (header, body) in netlink::messages(&buffer[..length]) {
            if header.kind != BY_FAMILY {
                return (header.kind == DONE && body.starts_with(&[0; 4])).then_some(found);
            }
            let (ends, _) = Ends::read_from_prefix(body.get(4..)?).ok()?;
            if query.takes_port(ends.local_port.get()) {
                found.push(Bound::new(address(ends.local), address(ends.peer), ends.peer_port.get()));
            }
        }
    }
}

fn from_proc(suffix: &str, query: Query) -> Vec<Bound> {
    let end = |text: &str| {
        let (address, port) = text.split_once(':')?;
        let words =
            (0..address.len()).step_by(8).map(|at| u32::from_str_radix(address.get(at..at + 8)?, 16).ok());
        let address = match *words.collect::<Option<Vec<_>>>()?.as_bytes() {
            [a, b, c, d] => IpAddr::from([a, b, c, d]),
            ref bytes => <[u8; 16]>::try_from(bytes).ok()?.into(),
        };
        Some((address, u16::from_str_radix(port, 16).ok()?))
    };
    let entry = |line: &str| {
        let mut fields = line.split_whitespace().skip(1);
        let ((local, local_port), (peer, peer_port)) = (end(fields.next()?)?, end(fields.next()?)?);
        let state = 1u32.checked_shl(u32::from_str_radix(fields.next()?, 16).ok()?)?;
        (query.states & state != 0 && query.takes_port(local_port))
            .then(|| Bound::new(local, peer, peer_port))
    };
    let text = fs::read_to_string(format!("/proc/thread-self/net/{}{suffix}", query.protocol.name()));
    text.unwrap_or_default().lines().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use super::*;

    #[test]
    fn both_sources_list_the_same_sockets() {
        let listener = TcpListener::bind("127.76.1.2:0").unwrap();
        let datagrams = UdpSocket::bind("127.76.1.3:0").unwrap();
        let peer = "127.76.1.4:9".parse().unwrap();
        datagrams.connect(peer).unwrap();
        let ends = [
            (Protocol::Tcp, listener.local_addr(), None),
            (Protocol::Udp, datagrams.local_addr(), Some(peer)),
        ];
        for (protocol, local, peer) in ends {
            let local = local.unwrap();
            let expected = Bound { local: local.ip(), peer };
            assert!(bound_to(protocol, local.port()).contains(&expected));
            assert!(
                from_proc("", Query { protocol, states: u32::MAX, port: Some(local.port()) })
                    .contains(&expected)
            );
        }
    }
}
