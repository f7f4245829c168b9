//! The same packet as RoCE v2 carries it: Ethernet, IP and UDP in place of the LRH and the GRH (IBA A17.3).

use super::crc::{self, BTH, GRH, LRH};
use super::{Bth, has_grh};
use crate::Gid;
use crate::roce::{Station, multicast_mac};
use crate::transport::{Grh, Qpn, size};

pub const ROCE_PORT: u16 = 4791;
/// Masks, as in [`crc`]: type of service, time to live and the two checksums.
const IPV4: &[u8] = &[0, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0];
const UDP: &[u8] = &[0, 0, 0, 0, 0, 0, 0xff, 0xff];

/// The Ethernet frame, with its ICRC, of a packet that has no CRCs yet. `None` if it has no GRH.
pub fn to_roce(packet: &[u8]) -> Option<Vec<u8>> {
    let (grh, transport) =
        packet.get(size::LRH as usize..).filter(|_| has_grh(packet))?.split_first_chunk()?;
    let payload_length = u16::try_from(transport.len() + size::ICRC as usize).ok()?;
    let (grh, bth) = (Grh { payload_length, ..Grh::parse(grh) }, Bth::parse(transport.first_chunk()?));
    let mac = |gid: Gid| Station::with_gid(gid).map_or_else(|| multicast_mac(gid), Station::mac);
    let header = grh.to_ip_header();
    let (kind, ip) = match grh.source.ip().is_ipv4() && grh.destination.ip().is_ipv4() {
        true => (0x0800u16, &header[20..]),
        false => (0x86dd, &header[..]),
    };
    let ports = [roce_source_port(grh.flow_label, bth.dest_qpn), ROCE_PORT];
    let udp = [ports[0], ports[1], payload_length + UDP.len() as u16, 0].map(u16::to_be_bytes);
    let headers = [ip, udp.as_flattened()].concat();
    let (macs, icrc) = ([mac(grh.destination), mac(grh.source)], roce_icrc(&headers, transport));
    Some([macs.as_flattened(), &kind.to_be_bytes(), &headers, transport, &icrc].concat())
}

/// Switches hash the UDP source port, so adapters keep it the same for a flow.
pub fn roce_source_port(flow_label: u32, dest_qpn: Qpn) -> u16 {
    0xc000 | (flow_label ^ dest_qpn.get()) as u16
}

/// The ICRC of a packet that has these IP and UDP headers, with no options. It is computed as if an LRH came first.
pub fn roce_icrc(headers: &[u8], transport: &[u8]) -> [u8; 4] {
    let ip = if headers.len() == IPV4.len() + UDP.len() { IPV4 } else { GRH };
    crc::invariant(&[LRH, headers, transport], &[LRH, ip, UDP, BTH])
}

#[cfg(test)]
mod tests {
    use super::crc::tests::bytes;
    use super::*;

    /// A congestion notification from a ConnectX-4 Lx, as Scapy's tests record it.
    #[test]
    fn an_adapters_icrc() {
        let datagram = "45c2003c 718c4000 40119161 0a001101 0a001201 000012b7 00280000 8100ffff 40000118 \
                        00000000 00000000 00000000 00000000 00000000";
        let datagram = bytes(datagram);
        assert_eq!(roce_icrc(&datagram[..28], &datagram[28..]), [0x82, 0xfd, 0x00, 0x2a]);
    }
}
