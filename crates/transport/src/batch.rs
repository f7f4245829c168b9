//! One QP's packets, as an adapter and a gateway pass them to each other.
//!
//! A batch is an [`Envelope`], then each packet after its length, and then a length of 0. A length is as long as an ICRC,
//! so a gateway seals the packets where they lie.

use std::net::Ipv4Addr;
use std::ops::Range;

use softib_wire::PortId;

/// A batch takes no more packets once it is this long, so that a full one fits one frame of 64 KiB.
pub const FULL: usize = 60 << 10;
/// The longest batch.
pub const LONGEST: usize = FULL + 4096 + 64;
pub const LENGTH_SIZE: usize = 4;
const ENVELOPE_SIZE: usize = 12;

/// The two ends of a batch, and what its packets' IP headers are to say or did say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The end on the fabric.
    pub port: PortId,
    /// The end on the Ethernet.
    pub external: Ipv4Addr,
    pub traffic_class: u8,
    pub hop_limit: u8,
}

impl Envelope {
    /// Empties `batch`, and begins it afresh.
    pub fn begin(&self, batch: &mut Vec<u8>) {
        batch.clear();
        let rest = [self.traffic_class, self.hop_limit, 0, 0];
        batch.extend([self.port.0.to_ne_bytes(), self.external.octets(), rest].as_flattened());
    }

    pub fn of(batch: &[u8]) -> Option<Self> {
        let &[port, external, [traffic_class, hop_limit, ..]] = batch.as_chunks::<4>().0.first_chunk()?;
        Some(Self {
            port: PortId(u32::from_ne_bytes(port)),
            external: external.into(),
            traffic_class,
            hop_limit,
        })
    }
}

/// Adds the packet that `write` appends, of which the caller will send `absent` more bytes from elsewhere. If nothing
/// is appended, nothing is added.
pub fn add<T>(batch: &mut Vec<u8>, absent: usize, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = batch.len();
    batch.extend([0; LENGTH_SIZE]);
    let outcome = write(batch);
    match batch.len() - start - LENGTH_SIZE {
        0 => batch.truncate(start),
        length => batch[start..][..LENGTH_SIZE].copy_from_slice(&((length + absent) as u32).to_ne_bytes()),
    }
    outcome
}

/// Returns whether it has any packet.
pub fn end(batch: &mut Vec<u8>) -> bool {
    batch.extend([0; LENGTH_SIZE]);
    batch.len() > ENVELOPE_SIZE + LENGTH_SIZE
}

/// Where each packet lies. The room of a length follows each.
pub fn packets(batch: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut next = ENVELOPE_SIZE;
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(*batch.get(next..)?.first_chunk()?) as usize;
        let start = next + LENGTH_SIZE;
        next = start + length;
        (length != 0 && next + LENGTH_SIZE <= batch.len()).then_some(start..next)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_come_back_and_a_batch_that_is_cut_short_gives_only_whole_ones() {
        let envelope =
            Envelope { port: PortId(7), external: [10, 0, 0, 9].into(), traffic_class: 3, hop_limit: 64 };
        let (mut batch, sent) = (Vec::new(), [&b"first"[..], b"", b"second one"]);
        envelope.begin(&mut batch);
        sent.iter().for_each(|packet| add(&mut batch, 0, |out| out.extend(*packet)));
        assert!(end(&mut batch) && Envelope::of(&batch) == Some(envelope));
        for length in 0..=batch.len() {
            let read = Vec::from_iter(packets(&batch[..length]).map(|range| &batch[range]));
            assert_eq!(
                read,
                [sent[0], sent[2]][..usize::from(length >= 25) + usize::from(length == batch.len())]
            );
        }
    }
}
