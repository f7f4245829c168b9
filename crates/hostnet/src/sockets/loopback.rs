//! TCP servers that bind a fixed port of 127.0.0.1 or ::1, which the machine has only once.
//!
//! The first fabric to bind such a port gets the machine's, so that programs outside can reach its server. Its daemon
//! claims the port by binding an abstract Unix socket that is named after it. In every other fabric, servers and
//! clients that use that port are both sent to a private address, which stands for the loopback address there.
//!
//! A fabric also uses its private address if an earlier server's closed connections still hold the machine's port.

use std::io::{Cursor, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use softib_control::command::{ClaimPort, PortClaim};

use super::notes;
use crate::planes::{Plane, Via, like};
use crate::rebind::Socket;
use crate::registry::{Hint, Notes};
use crate::table::{self, Bound, Protocol};
use crate::{Host, Network};

/// Claims a port for as long as the result is open. It is an abstract socket, which the kernel frees
/// however the daemon ends.
pub fn claim_port(port: u16) -> Result<OwnedFd, Errno> {
    with_claims_name(port, |socket, name| net::bind(socket, name))
}

fn is_claimed(port: u16) -> bool {
    with_claims_name(port, |socket, name| net::connect(socket, name)).is_ok()
}

/// Runs `work` with the name of the abstract socket that claims a port. It allocates nothing.
fn with_claims_name(
    port: u16,
    work: impl FnOnce(&OwnedFd, &SocketAddrUnix) -> Result<(), Errno>,
) -> Result<OwnedFd, Errno> {
    let mut name = Cursor::new([0; 32]);
    write!(name, "softib/ports/{port}").map_err(|_| Errno::NAMETOOLONG)?;
    let name = SocketAddrUnix::new_abstract_name(&name.get_ref()[..name.position() as usize])?;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    work(&socket, &name).map(|()| socket)
}

pub(super) fn localhost(is_ipv6: bool) -> IpAddr {
    if is_ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
}

fn may_be_private(notes: Notes<'_>, address: IpAddr) -> bool {
    notes.protocol == Protocol::Tcp
        && notes.port != 0
        && address == localhost(address.is_ipv6())
        && !notes.has(Hint::MachinesLoopback)
}

/// Whether a connection to this address and port is to stay in the fabric.
pub(super) fn is_private(notes: Notes<'_>, address: IpAddr) -> bool {
    may_be_private(notes, address) && (notes.has(Hint::PrivateLoopback) || is_claimed(notes.port))
}

/// Carries out a `bind` to a loopback address, unless it is settled that the socket is to have the machine's.
pub(super) fn bind(host: &Host, socket: Socket<'_>, address: SocketAddr) -> Option<Result<(), Errno>> {
    let (ip, port) = (address.ip().to_canonical(), address.port());
    let notes = notes(host, socket.protocol, port);
    if !may_be_private(notes, ip) {
        return None;
    }
    if !notes.has(Hint::PrivateLoopback) {
        if !is_another_fabrics(host, notes)? {
            let bound = net::bind(socket.fd, &address);
            if bound != Err(Errno::ADDRINUSE) || !is_left_over(notes, ip) {
                notes.add(Hint::MachinesLoopback);
                return Some(bound);
            }
        }
        notes.add(Hint::PrivateLoopback);
    }
    let private = like(address, host.network()?.private_loopback(ip.is_ipv6()), port);
    Some(socket.bind(private, ip.is_ipv4() && socket.is_ipv6_only()))
}

/// Whether another fabric has claimed the machine's port. `None` if a server outside any fabric has the port, since a
/// claim would hide that server from other fabrics.
fn is_another_fabrics(host: &Host, notes: Notes<'_>) -> Option<bool> {
    let is_the_machines =
        |address: IpAddr| address.is_unspecified() || address == localhost(address.is_ipv6());
    let bound = table::bound_to(notes.protocol, notes.port);
    if bound.iter().any(|socket| is_the_machines(socket.local)) && !is_claimed(notes.port) {
        return None;
    }
    Some(host.call(ClaimPort(notes.port)).ok()? == PortClaim::AnotherFabrics)
}

/// Whether only closed connections hold a port that this fabric has not used yet.
fn is_left_over(notes: Notes<'_>, address: IpAddr) -> bool {
    let is_there = |socket: &Bound| socket.local == address || socket.local.is_unspecified();
    !notes.has(Hint::MachinesLoopback)
        && !table::bound_to(Protocol::Tcp, notes.port).iter().any(is_there)
        && table::closed_at(notes.port).iter().any(is_there)
}

impl Network {
    /// The address that stands for the loopback address, on all of the fabric's hosts.
    pub(super) fn private_loopback(&self, is_ipv6: bool) -> Ipv4Addr {
        let first = self.plan.interfaces(0).next().expect("every host has a port");
        self.carrier(first, Plane { is_ipv6, via: Via::Loopback })
    }
}
