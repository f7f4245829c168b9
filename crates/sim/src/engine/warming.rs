//! Prefetches the data that the coming events will need.
//!
//! In a large fabric nearly every packet, table entry and port is a miss, and each is found from the one
//! before. Short loops over many events let the processor wait for many misses at once.

use std::hint::black_box;

use super::wheel::{Event, Kind};
use super::{Engine, Packet};
use crate::Time;

pub(super) const GROUP: usize = 128;
/// With up to this many endpoints, prefetching costs more than it saves.
pub(super) const ENDPOINTS_IN_CACHE: usize = 2000;

impl<const IS_PLAIN: bool> Engine<'_, IS_PLAIN> {
    /// Reads the data that these events will need, and changes nothing. Events are sorted by kind first, since a
    /// mispredicted branch stops the misses from overlapping.
    #[inline(never)]
    pub(super) fn warm(&self, events: &[(Time, Event)]) {
        let (mut ids, mut counts) = ([[0u32; GROUP]; 4], [0; 4]);
        for (_, event) in events.iter().filter(|(_, event)| event.kind <= Kind::Ready) {
            let kind = event.kind as usize % 4;
            ids[kind][counts[kind] % GROUP] = event.id;
            counts[kind] += 1;
        }
        let [routed, credited, arrived, offered] = &mut ids;
        let (routed, credited, arrived) =
            (&mut routed[..counts[0]], &credited[..counts[1]], &arrived[..counts[2]]);
        let mut sum = 0;
        for &id in routed.iter().chain(arrived).chain(&offered[..counts[3]]) {
            sum ^= self.packets[id as usize].ready ^ u64::from(self.packets[id as usize].lane);
        }
        for id in routed.iter_mut() {
            let packet = &self.packets[*id as usize];
            let node = &self.network.nodes[packet.at as usize];
            let output = node.first_output as usize + usize::from(node.table[usize::from(packet.lid)]);
            *id = self.lane_of(output, packet.lane) as u32;
        }
        for &lane in routed.iter().chain(credited) {
            let port = &self.ports[if IS_PLAIN { lane as usize } else { lane as usize / self.lane_count }];
            sum ^= port.free_at ^ u64::from(self.lanes[lane as usize].credits);
        }
        // Credits may release an adapter's packet, and the adapter then fetches its next, as after a `Ready` event.
        let mut sending = counts[3];
        for &lane in credited {
            let id = (self.lanes[lane as usize].waiting.first as usize).min(self.packets.len() - 1);
            offered[sending % GROUP] = id as u32;
            sending += usize::from(self.packets[id].is_new);
            sum ^= self.packets[id].ready;
        }
        for &id in &offered[..sending] {
            let Packet { at, lane, .. } = self.packets[id as usize];
            let (adapter, sender) =
                (&self.network.adapters[at as usize], &self.senders[self.lane_of(at as usize, lane)]);
            let qp = &self.qps[(sender.busy.first as usize).min(self.qps.len() - 1)];
            let output = adapter.output as usize;
            sum ^= self.adapters[at as usize].posting ^ self.ports[output].free_at;
            sum ^= u64::from(qp.next ^ self.lanes[self.lane_of(output, lane)].credits);
        }
        for &id in arrived {
            let Packet { at, message, .. } = self.packets[id as usize];
            sum ^= self.network.adapters[at as usize].latency ^ self.adapters[at as usize].posting;
            sum ^= self.messages[message as usize].bytes_left;
        }
        black_box(sum);
    }
}
