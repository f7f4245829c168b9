//! Traffic counts: one meter for each sender and path, which the daemon folds into the ports.
//!
//! Each has a cache line to itself. The daemon folds them in before it reads a counter or changes a table, so traffic is
//! counted along the route that it took. Packets that a cable loses go to a meter of their own, which is folded only as far
//! as that cable.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use softib_fabric::{Flow, Global, PortId, Traffic};
use softib_sys::shared_struct;
use softib_sys::shm::Shared;
use softib_wire::{Gid, Lid, Pkey, Sl};

use crate::arena::Arena;
use crate::seal::checksum;
use crate::segment::Segment;

pub const MAX_METERS: u32 = 1 << 18;
/// In the second word of a path: its DGID is of another subnet. The hop limit is in the byte above this bit.
const IS_GLOBAL: u64 = 1 << 23;

shared_struct! {
    struct Tally {
        packets: AtomicU64,
        words: AtomicU64,
    }
}

impl Tally {
    /// One thread at a time writes a meter, so this needs no locked instruction.
    #[inline]
    fn add(&self, traffic: Traffic) {
        self.packets.store(self.packets.load(Relaxed).wrapping_add(traffic.packets), Relaxed);
        self.words.store(self.words.load(Relaxed).wrapping_add(traffic.words), Relaxed);
    }

    fn since(&self, seen: &mut Traffic) -> Traffic {
        let now = Traffic { packets: self.packets.load(Relaxed), words: self.words.load(Relaxed) };
        let before = std::mem::replace(seen, now);
        let rises = rise(now.packets, before.packets).zip(rise(now.words, before.words));
        rises.map_or_else(Traffic::default, |(packets, words)| Traffic { packets, words })
    }
}

/// Counts that fall, or rise by petabytes, are a stray store's doing.
fn rise(now: u64, before: u64) -> Option<u64> {
    now.checked_sub(before).filter(|rise| *rise < 1 << 48)
}

shared_struct! {
    /// A meter's path never changes, so the daemon may read it at any time.
    #[repr(align(64))]
    pub struct Meter {
        /// The upper half of the last word is a checksum of the rest.
        path: [AtomicU64; 3],
        /// Bytes of requests' own data, whichever way they went.
        payload: AtomicU64,
        sent: Tally,
        answered: Tally,
    }
}

impl Meter {
    fn path(&self) -> [u64; 3] {
        self.path.each_ref().map(|word| word.load(Relaxed))
    }

    #[inline]
    fn add_payload(&self, bytes: u32) {
        self.payload.store(self.payload.load(Relaxed).wrapping_add(bytes.into()), Relaxed);
    }
}

/// A path with its checksum in place.
fn sealed([ends, labels, to]: [u64; 3]) -> [u64; 3] {
    let to = u64::from(to as u32);
    let sum = checksum([ends, labels, to]);
    [ends, labels, (sum ^ sum << 32) >> 32 << 32 | to]
}

/// Packets that go one way, for a meter to count.
#[derive(Clone, Copy)]
pub struct Count {
    pub traffic: Traffic,
    /// The bytes of the request's own data that they carry.
    pub payload: u32,
}

/// Traffic on one path since the daemon last looked.
#[derive(Clone, Copy)]
pub struct Reading {
    pub from: PortId,
    pub slid: Lid,
    /// A meter has no room for a DGID, so that is empty. It is the GID of `to`.
    pub flow: Flow,
    /// Where the path led when the sender found it, if anywhere.
    pub to: Option<PortId>,
    /// The port that dropped these packets as corrupted, if one did.
    pub lost_at: Option<PortId>,
    pub sent: Traffic,
    /// Acknowledgements and responses, which travel from the destination back to `slid`.
    pub answered: Traffic,
    /// The bytes of sends, writes, reads and atomics among both.
    pub payload: u64,
}

/// The daemon's view of a client's meters: what each had counted when it last looked.
#[derive(Default)]
pub struct MeterReader(Vec<([Traffic; 2], u64)>);

impl MeterReader {
    /// Reports what is new.
    pub fn read(&mut self, segment: &Segment, mut report: impl FnMut(Reading)) {
        let count = segment.directory.meter_count.load(Acquire).min(MAX_METERS);
        self.0.resize(self.0.len().max(count as usize), Default::default());
        let meters = (0..count).map_while(|index| segment.meters.get(index).ok()?);
        for (meter, ([sent, answered], payload)) in meters.zip(&mut self.0) {
            let (sent, answered) = (meter.sent.since(sent), meter.answered.since(answered));
            let payload_now = meter.payload.load(Relaxed);
            let payload = rise(payload_now, std::mem::replace(payload, payload_now)).unwrap_or(0);
            if sent.packets | sent.words | answered.packets | answered.words | payload != 0
                && let path @ [ends, labels, to] = meter.path()
                // A stray store must not move the counters of ports that its program does not use.
                && path == sealed(path)
            {
                let flow = Flow {
                    dlid: Lid(ends as u16),
                    sl: Sl::new((labels >> 16) as u8 & 0xf),
                    pkey: Pkey(labels as u16),
                    global: (labels & IS_GLOBAL != 0)
                        .then_some(Global { dgid: Gid::default(), hop_limit: (labels >> 24) as u8 }),
                };
                report(Reading {
                    from: PortId((ends >> 32) as u32),
                    slid: Lid((ends >> 16) as u16),
                    flow,
                    to: (to as u32).checked_sub(1).map(PortId),
                    lost_at: ((labels >> 32) as u32).checked_sub(1).map(PortId),
                    sent,
                    answered,
                    payload,
                });
            }
        }
    }
}

/// The owner's meters that no QP is using, by path.
#[derive(Clone, Default)]
pub struct MeterPool(Arc<Mutex<ByPath>>);

type ByPath = HashMap<[u64; 3], Vec<Shared<Meter>>>;

impl MeterPool {
    /// `None` if the device has as many meters as it can.
    pub fn lease(
        &self,
        (segment, arena): (&Segment, &Mutex<Arena>),
        (from, to): (PortId, Option<PortId>),
        slid: Lid,
        flow: Flow,
        lost_at: Option<PortId>,
    ) -> io::Result<Option<MeterLease>> {
        let path = sealed([
            u64::from(from.0) << 32 | u64::from(slid.0) << 16 | u64::from(flow.dlid.0),
            lost_at.map_or(0, |port| u64::from(port.0) + 1) << 32
                | flow.global.map_or(0, |global| u64::from(global.hop_limit) << 24 | IS_GLOBAL)
                | u64::from(flow.sl.get()) << 16
                | u64::from(flow.pkey.0),
            to.map_or(0, |port| u64::from(port.0) + 1),
        ]);
        let mut idle = lock(&self.0);
        let meter = match idle.get_mut(&path).and_then(Vec::pop) {
            Some(meter) => Some(meter),
            None => add_meter(segment, &mut lock(arena), path)?,
        };
        Ok(meter.map(|meter| MeterLease { pool: self.clone(), meter }))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn add_meter(segment: &Segment, arena: &mut Arena, path: [u64; 3]) -> io::Result<Option<Shared<Meter>>> {
    let count = &segment.directory.meter_count;
    let index @ ..MAX_METERS = count.load(Relaxed) else { return Ok(None) };
    segment.meters.grow_to_hold(index, arena)?;
    Ok(segment.meters.share(index)?.inspect(|meter| {
        meter.path.iter().zip(path).for_each(|(word, value)| word.store(value, Relaxed));
        count.store(index + 1, Release);
    }))
}

/// The sole use of one meter.
pub struct MeterLease {
    pool: MeterPool,
    meter: Shared<Meter>,
}

impl MeterLease {
    #[inline]
    pub fn count_sent(&self, Count { traffic, payload }: Count) {
        self.meter.sent.add(traffic);
        self.meter.add_payload(payload);
    }

    #[inline]
    pub fn count_answered(&self, Count { traffic, payload }: Count) {
        self.meter.answered.add(traffic);
        // An acknowledgement has none, and is the usual answer.
        if payload != 0 {
            self.meter.add_payload(payload);
        }
    }
}

impl Drop for MeterLease {
    fn drop(&mut self) {
        lock(&self.pool.0).entry(self.meter.path()).or_default().push(self.meter.clone());
    }
}
