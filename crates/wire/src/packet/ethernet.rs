//! The same packet as RoCE v2 carries it: Ethernet, IP and UDP in place of the LRH and the GRH (IBA A17.3).

use super::crc::{self, BTH, GRH, LRH};
use super::{Bth, has_grh};
use crate::Gid;
use crate::roce::{Station, multicast_mac};
use crate::transport::{Grh, size};

const UDP_PORT: u16 = 4791;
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
    // Switches hash the source port, so adapters keep it the same for a flow.
    let source_port = 0xc000 | (grh.flow_label ^ bth.dest_qpn.get()) as u16;
    let udp = [source_port, UDP_PORT, payload_length + UDP.len() as u16, 0].map(u16::to_be_bytes);
    let datagram = [ip, udp.as_flattened(), transport].concat();
    Some(
        [&mac(grh.destination)[..], &mac(grh.source), &kind.to_be_bytes(), &datagram, &icrc(&datagram)]
            .concat(),
    )
}

/// The ICRC of an IP datagram, which is computed as if an LRH came first.
fn icrc(datagram: &[u8]) -> [u8; 4] {
    let ip = if datagram[0] >> 4 == 4 { IPV4 } else { GRH };
    crc::invariant(&[LRH, datagram].concat(), &[LRH, ip, UDP, BTH])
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
        assert_eq!(icrc(&bytes(datagram)), [0x82, 0xfd, 0x00, 0x2a]);
    }
}
