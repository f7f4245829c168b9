//! A packet's two CRCs (IBA 7.8). Both go on the wire with their low byte first.

use std::sync::LazyLock;

use crc::{Algorithm, Crc, Table};

use super::has_grh;

static VARIANT: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0,
    residue: 0,
});

// Masks of the bits that may change on the way, which the invariant CRC takes to be ones.
pub(super) const LRH: &[u8] = &[0xff; 8];
pub(super) const BTH: &[u8] = &[0, 0, 0, 0, 0xff];
/// The GRH's traffic class, flow label and hop limit. An IPv6 header has them in the same places.
pub(super) const GRH: &[u8; 40] = &{
    let mut mask = [0; 40];
    [mask[0], mask[1], mask[2], mask[3], mask[7]] = [0x0f, 0xff, 0xff, 0xff, 0xff];
    mask
};
/// The LRH's mask in a packet with no GRH. No router is on the way, so only the VL can change.
const LOCAL_LRH: &[u8] = &[0xf0, 0, 0, 0, 0, 0, 0, 0];

/// Appends the invariant CRC, and then the variant one.
pub fn seal(packet: &mut Vec<u8>) {
    let masks: &[&[u8]] = if has_grh(packet) { &[LRH, GRH, BTH] } else { &[LOCAL_LRH, BTH] };
    packet.extend(invariant(&[packet], masks));
    packet.extend(VARIANT.checksum(packet).to_le_bytes());
}

/// The invariant CRC of the parts, end to end. `masks` cover their start, one after another.
pub(super) fn invariant(parts: &[&[u8]], masks: &[&[u8]]) -> [u8; 4] {
    let (mut headers, mut length) = ([0; 64], 0);
    for mask in masks {
        headers[length..][..mask.len()].copy_from_slice(mask);
        length += mask.len();
    }
    // An update costs as much as a hundred bytes do, so the headers are joined and take one.
    let (mut joined, mut parts, mut rest) = (0, parts.iter(), &[][..]);
    while let Some(part) = (joined < length).then(|| parts.next()).flatten() {
        let masked;
        (masked, rest) = part.split_at(part.len().min(length - joined));
        headers[joined..].iter_mut().zip(masked).for_each(|(mask, byte)| *mask |= byte);
        joined += masked.len();
    }
    static FRESH: LazyLock<crc32fast::Hasher> = LazyLock::new(crc32fast::Hasher::new);
    let mut crc = FRESH.clone();
    [&headers[..joined], rest].iter().chain(parts).for_each(|part| crc.update(part));
    crc.finalize().to_le_bytes()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn bytes(hex: &str) -> Vec<u8> {
        let digits: String = hex.split_whitespace().collect();
        (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
    }

    #[track_caller]
    fn assert_sealed(packet: &str, crcs: &str) {
        let mut packet = bytes(packet);
        seal(&mut packet);
        assert_eq!(packet[packet.len() - 6..], bytes(crcs));
    }

    /// The example in IBA 7.8.4.
    #[test]
    fn the_specifications_local_packet() {
        let packet = "7012375c 000e17d2 0a202487 0087b1b3 000dec2a 01710a1c 015d4002 38f27a05 0000000e \
                      bb884d85 fd5cfba4 728bc069 0ed40000";
        assert_sealed(packet, "9625b75a 45fa");
    }

    /// From Wireshark's decoding of an adapter's packet, as posted to a kernel mailing list. The post left out the PSN,
    /// and this is the only one that gives its ICRC.
    #[test]
    fn an_adapters_read_request() {
        let packet = "0002000b 000a0005 0c40ffff 00000240 809e782d 9a195f87 d879e000 7001037a 00000faf";
        assert_sealed(packet, "d492a3e1 8736");
    }

    #[test]
    fn a_router_may_change_the_route_and_no_more() {
        let crc = |bit: Option<usize>| {
            let mut packet = vec![0; 64];
            packet[1] = 3;
            bit.into_iter().for_each(|bit| packet[bit / 8] ^= 0x80 >> (bit % 8));
            seal(&mut packet);
            packet[64..68].to_vec()
        };
        // The LRH, the GRH's class, label and hop limit, and the BTH's congestion bits.
        let variant = [0..64, 68..96, 120..128, 416..424];
        for bit in (0..512).filter(|bit| !(14..16).contains(bit)) {
            assert_eq!(crc(Some(bit)) == crc(None), variant.iter().any(|bits| bits.contains(&bit)), "{bit}");
        }
    }
}
