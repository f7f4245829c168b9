//! A shared receive queue: a ring of receives from which the senders of many QPs take.
//!
//! A sender copies the next receive to its QP, where it stays until a message completes it. So one that is
//! killed, or has to come back later, neither loses the receive nor holds up the other QPs.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use softib_verbs::QpHandle;

use crate::lock::{Held, Lock, Waiting};
use crate::place::LINE_WORDS;
use crate::ring::{MAX_ENTRIES, Posted, ReceiveRing, slot_lines};
use crate::seal::{Damaged, Obstacle, Sealed, checksum};
use crate::segment::Segment;
use crate::switchboard::Member;
use crate::sync::{AtomicU32, AtomicU64, Shared, shared_struct};

shared_struct! {
    /// Senders write it.
    #[repr(align(128))]
    pub struct Claims {
        lock: Lock,
        limit: AtomicU32,
        taken: Sealed,
        /// What `taken` becomes once the receive is in the QP named below, at this position.
        intent: AtomicU64,
        intent_qp: AtomicU32,
        intent_position: AtomicU64,
    }
}

shared_struct! {
    /// The receive that a QP has taken from its SRQ. Senders write it.
    #[repr(align(128))]
    pub struct TakenReceive {
        check: AtomicU64,
        slot: [AtomicU64; slot_lines(MAX_ENTRIES) * LINE_WORDS],
    }
}

impl TakenReceive {
    /// The receive for the QP's message after `position` others, if it has been taken.
    #[inline]
    pub fn get(&self, position: u64) -> Result<Option<Posted<'_>>, Damaged> {
        let posted = Posted(&self.slot);
        match posted.stamp().load(Acquire) == position + 1 {
            true if self.check.load(Relaxed) != check_of(posted, position) => Err(Damaged),
            is_there => Ok(is_there.then_some(posted)),
        }
    }

    /// For the owner, as it resets the QP.
    pub fn clear(&self) {
        Posted(&self.slot).stamp().store(0, Relaxed);
    }

    #[inline]
    fn put(&self, position: u64, receive: Posted<'_>) -> Posted<'_> {
        let slot = Posted(&self.slot);
        slot.fill(receive.wr_id(), receive.entries());
        self.check.store(check_of(receive, position), Relaxed);
        slot.stamp().store(position + 1, Release);
        slot
    }
}

#[inline]
fn check_of(receive: Posted<'_>, position: u64) -> u64 {
    receive.entries().fold(checksum([position, receive.wr_id()]), |sum, entry| {
        checksum([sum, entry.address, u64::from(entry.length) << 32 | u64::from(entry.lkey.0.0)])
    })
}

#[derive(Clone)]
pub struct SharedQueue {
    pub ring: ReceiveRing,
    claims: Shared<Claims>,
}

pub struct Taken<'a> {
    pub receive: Posted<'a>,
    /// Fewer receives are left than the queue's limit, which is now off.
    pub has_reached_limit: bool,
}

impl SharedQueue {
    pub(crate) fn open(ring: ReceiveRing, claims: Shared<Claims>) -> Self {
        Self { ring, claims }
    }

    pub(crate) fn create(ring: ReceiveRing, claims: Shared<Claims>) -> Self {
        claims.taken.store(0, Release);
        Self::open(ring, claims)
    }

    pub fn limit(&self) -> &AtomicU32 {
        &self.claims.limit
    }

    pub fn audit(&self) -> Result<(), Damaged> {
        self.claims.taken.load(Relaxed).map(drop)
    }

    /// Takes the next receive for a QP's message after `position` others. The caller has entered that QP.
    #[inline]
    pub fn take<'a>(
        &self,
        (member, segment): (&Member, &Segment),
        (qp, slot): (QpHandle, &'a TakenReceive),
        position: u64,
    ) -> Result<Option<Taken<'a>>, Obstacle> {
        let _held = self.lock(member, segment, Waiting::Forbidden)?;
        let claims = &*self.claims;
        let taken = claims.taken.load(Relaxed)?;
        let Some(posted) = self.ring.get(taken) else { return Ok(None) };
        claims.intent_qp.store(qp.0, Relaxed);
        claims.intent_position.store(position, Relaxed);
        claims.intent.store(taken + 1, Release);
        let receive = slot.put(position, posted);
        claims.taken.store(taken + 1, Release);
        self.ring.prefetch(taken + 1);
        let limit = claims.limit.load(Relaxed);
        let has_reached_limit = limit != 0
            && self.ring.get(taken + u64::from(limit)).is_none()
            && claims.limit.compare_exchange(limit, 0, Relaxed, Relaxed).is_ok();
        Ok(Some(Taken { receive, has_reached_limit }))
    }

    /// Takes the queue's lock, and counts a receive that a dead sender had taken.
    #[inline]
    pub(crate) fn lock(
        &self,
        member: &Member,
        segment: &Segment,
        waiting: Waiting,
    ) -> Result<Held<'_>, Obstacle> {
        waiting.take(&self.claims.lock, member).ok_or(Obstacle::Busy)?.repaired(|| self.repair(segment))
    }

    #[cold]
    fn repair(&self, segment: &Segment) -> Result<(), Obstacle> {
        let claims = &*self.claims;
        let intent = claims.intent.load(Acquire);
        if intent == claims.taken.load(Relaxed)? + 1 {
            let activity = segment.activity(QpHandle(claims.intent_qp.load(Relaxed)))?;
            if activity.taken.get(claims.intent_position.load(Relaxed)).is_ok_and(|taken| taken.is_some()) {
                claims.taken.store(intent, Release);
            }
        }
        claims.intent.store(0, Release);
        Ok(())
    }
}
