//! Traffic counts: one meter for each sender and path, which the daemon folds into the ports.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use softib_fabric::{Flow, PortId, Traffic};
use softib_sys::shared_struct;
use softib_sys::shm::Shared;
use softib_wire::{Lid, Pkey};

use super::segment::Directory;
use crate::table::lock;

pub const MAX_METERS: usize = 1 << 18;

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
        self.packets.store(self.packets.load(Relaxed) + traffic.packets, Relaxed);
        self.words.store(self.words.load(Relaxed) + traffic.words, Relaxed);
    }

    fn since(&self, seen: &mut Traffic) -> Traffic {
        let now = Traffic { packets: self.packets.load(Relaxed), words: self.words.load(Relaxed) };
        let before = std::mem::replace(seen, now);
        Traffic {
            packets: now.packets.wrapping_sub(before.packets),
            words: now.words.wrapping_sub(before.words),
        }
    }
}

shared_struct! {
    /// A meter's path never changes, so the daemon may read it at any time.
    #[repr(align(64))]
    struct Meter {
        path: [AtomicU64; 3],
        sent: Tally,
        answered: Tally,
    }
}

impl Meter {
    fn path(&self) -> [u64; 3] {
        self.path.each_ref().map(|word| word.load(Relaxed))
    }
}

shared_struct! {
    pub struct Meters {
        count: AtomicU32,
        meters: [Meter; MAX_METERS],
    }
}

/// Traffic on one path since the daemon last looked.
#[derive(Clone, Copy)]
pub struct Reading {
    pub from: PortId,
    pub slid: Lid,
    pub flow: Flow,
    /// Where the path led when the sender found it, if anywhere.
    pub to: Option<PortId>,
    /// The port that dropped these packets as corrupted, if one did.
    pub lost_at: Option<PortId>,
    pub sent: Traffic,
    /// Acknowledgements and responses, which travel from the destination back to `slid`.
    pub answered: Traffic,
}

impl Meters {
    /// Reports what is new since `seen`, and brings `seen` up to date.
    pub fn read(&self, seen: &mut Vec<[Traffic; 2]>, mut report: impl FnMut(Reading)) {
        seen.resize((self.count.load(Acquire) as usize).min(MAX_METERS), Default::default());
        for (meter, [sent, answered]) in self.meters.iter().zip(seen) {
            let (sent, answered) = (meter.sent.since(sent), meter.answered.since(answered));
            if sent.packets | sent.words | answered.packets | answered.words != 0 {
                let [ends, labels, to] = meter.path();
                let flow =
                    Flow { dlid: Lid(ends as u16), sl: (labels >> 16) as u8, pkey: Pkey(labels as u16) };
                report(Reading {
                    from: PortId((ends >> 32) as u32),
                    slid: Lid((ends >> 16) as u16),
                    flow,
                    to: (to as u32).checked_sub(1).map(PortId),
                    lost_at: ((labels >> 32) as u32).checked_sub(1).map(PortId),
                    sent,
                    answered,
                });
            }
        }
    }
}

/// The owner's meters that no QP is using, by path.
#[derive(Clone, Default)]
pub struct MeterPool(Arc<Mutex<HashMap<[u64; 3], Vec<usize>>>>);

impl MeterPool {
    pub fn lease(
        &self,
        directory: &Shared<Directory>,
        (from, to): (PortId, Option<PortId>),
        slid: Lid,
        flow: Flow,
        lost_at: Option<PortId>,
    ) -> Option<MeterLease> {
        let path = [
            u64::from(from.0) << 32 | u64::from(slid.0) << 16 | u64::from(flow.dlid.0),
            lost_at.map_or(0, |port| u64::from(port.0) + 1) << 32
                | u64::from(flow.sl) << 16
                | u64::from(flow.pkey.0),
            to.map_or(0, |port| u64::from(port.0) + 1),
        ];
        let mut idle = lock(&self.0);
        let index = idle.get_mut(&path).and_then(Vec::pop).or_else(|| {
            let count = directory.meters.count.load(Relaxed);
            let meter = directory.meters.meters.get(count as usize)?;
            meter.path.iter().zip(path).for_each(|(word, value)| word.store(value, Relaxed));
            directory.meters.count.store(count + 1, Release);
            Some(count as usize)
        })?;
        Some(MeterLease { pool: self.clone(), directory: directory.clone(), index })
    }
}

/// The sole use of one meter.
pub struct MeterLease {
    pool: MeterPool,
    directory: Shared<Directory>,
    index: usize,
}

impl MeterLease {
    #[inline]
    fn meter(&self) -> &Meter {
        &self.directory.meters.meters[self.index]
    }

    #[inline]
    pub fn count_sent(&self, traffic: Traffic) {
        self.meter().sent.add(traffic);
    }

    #[inline]
    pub fn count_answered(&self, traffic: Traffic) {
        self.meter().answered.add(traffic);
    }
}

impl Drop for MeterLease {
    fn drop(&mut self) {
        lock(&self.pool.0).entry(self.meter().path()).or_default().push(self.index);
    }
}
