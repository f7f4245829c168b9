//! IP addresses as C's `sockaddr_in` and `sockaddr_in6`.

use std::net::{SocketAddr, SocketAddrV6};

use zerocopy::{FromBytes, IntoBytes};

use super::abi;

pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;

/// `None` for any other family, and for an address that is cut short.
pub fn read(bytes: &[u8]) -> Option<SocketAddr> {
    match u16::read_from_prefix(bytes).ok()?.0 {
        AF_INET => {
            abi::Ipv4::read_from_prefix(bytes).ok().map(|(raw, _)| (raw.address, raw.port.get()).into())
        }
        AF_INET6 => abi::Ipv6::read_from_prefix(bytes).ok().map(|(raw, _)| {
            SocketAddrV6::new(raw.address.into(), raw.port.get(), raw.flow.get(), raw.scope).into()
        }),
        _ => None,
    }
}

pub fn bytes(address: SocketAddr) -> Vec<u8> {
    let port = address.port().into();
    match address {
        SocketAddr::V4(own) => {
            abi::Ipv4 { family: AF_INET, port, address: own.ip().octets(), zero: [0; 8] }.as_bytes().to_vec()
        }
        SocketAddr::V6(own) => {
            let (flow, scope) = (own.flowinfo().into(), own.scope_id());
            abi::Ipv6 { family: AF_INET6, port, flow, address: own.ip().octets(), scope }.as_bytes().to_vec()
        }
    }
}
