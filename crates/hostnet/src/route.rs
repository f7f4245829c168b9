//! Adding a route to this thread's network namespace.

use std::io;
use std::net::Ipv4Addr;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::netlink::{self, Header};

const NEW_ROUTE: u16 = 24;
const CREATE: u16 = 0x400;
/// A route's attributes.
const DESTINATION: u16 = 1;
const INTERFACE: u16 = 4;
const PREFERRED_SOURCE: u16 = 7;

/// Says that a subnet is on the link of the interface with this index. What is sent there comes from `source`.
pub fn add_route((subnet, prefix_length): (Ipv4Addr, u8), index: u32, source: Ipv4Addr) -> io::Result<()> {
    let [main_table, is_static, on_link, unicast] = [254, 4, 253, 1];
    let family = AddressFamily::INET.as_raw() as u8;
    let body = [
        vec![family, prefix_length, 0, 0, main_table, is_static, on_link, unicast, 0, 0, 0, 0],
        netlink::attribute(DESTINATION, &subnet.octets()),
        netlink::attribute(INTERFACE, &index.to_ne_bytes()),
        netlink::attribute(PREFERRED_SOURCE, &source.octets()),
    ];
    let header =
        Header { kind: NEW_ROUTE, flags: netlink::REQUEST | netlink::ACK | CREATE, ..Header::default() };
    let (socket, mut reply) =
        (net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?, [0; 512]);
    net::send(&socket, &netlink::message(header, &body.concat()), SendFlags::empty())?;
    let (length, _) = net::recv(&socket, &mut reply, RecvFlags::empty())?;
    match netlink::messages(&reply[..length])
        .find_map(|(_, body)| body.first_chunk().copied())
        .map(i32::from_ne_bytes)
    {
        Some(0) => Ok(()),
        Some(error) => Err(io::Error::from_raw_os_error(-error)),
        None => Err(io::ErrorKind::InvalidData.into()),
    }
}
