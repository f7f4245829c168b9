//! A device with two QPs, which share an SRQ and a CQ.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use softib_sys::program::Span;
use softib_verbs::{CqHandle, QpHandle};

use crate::arming::Arming;
use crate::inbox::{Inbox, Pushed};
use crate::lock::Waiting;
use crate::place::{LINE_WORDS, Place, Queues};
use crate::record::Delivery;
use crate::responder::{Activity, Entered, Responder};
use crate::ring::ReceiveRing;
use crate::seal::Obstacle;
use crate::srq::SharedQueue;
use crate::switchboard::Member;
use crate::sync::{Shared, shared, words};

const SLOTS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worker {
    Requester,
    Responder,
}

#[derive(Clone)]
pub struct Segment {
    pub qps: [Responder; 2],
    pub srq: SharedQueue,
    pub inbox: Inbox,
}

impl Segment {
    pub fn new(owner: &Member) -> Self {
        let (place, lines) = (Place::new(4096, SLOTS, 1), || words(SLOTS as usize * LINE_WORDS));
        let segment = Self {
            qps: [(); 2].map(|()| Responder::new(shared(), shared())),
            srq: SharedQueue::create(ReceiveRing::new(place, lines()), shared()),
            inbox: Inbox::open(place, shared(), shared(), lines()),
        };
        segment.inbox.initialise(0x5ec2e7, CqHandle(0));
        segment.inbox.set_room(SLOTS);
        for qp in &segment.qps {
            let entered = qp.enter(owner, &segment, || ());
            entered.reset(0);
            entered.publish(Some((Queues { ring: place, claims: Some(place), inbox: place }, [0; _])));
        }
        segment
    }

    pub fn activity(&self, QpHandle(qp): QpHandle) -> Result<Shared<Activity>, Obstacle> {
        Ok(Shared::clone(&self.qps.get(qp as usize).ok_or(Obstacle::Damaged)?.activity))
    }

    pub fn open_srq(&self, _ring: Place, _claims: Place) -> Result<SharedQueue, Infallible> {
        Ok(self.srq.clone())
    }

    pub fn open_inbox(&self, _place: Place) -> Result<Inbox, Infallible> {
        Ok(self.inbox.clone())
    }

    /// Adds a record whose completion and payload both hold `mark`.
    pub fn push(
        &self,
        sender: &Member,
        (qp, entered): (u32, &Entered<'_>),
        mark: u64,
    ) -> Result<Pushed, Obstacle> {
        let delivery = Delivery {
            qp: QpHandle(qp),
            completion: [mark; _],
            to: &[Span { address: mark, length: 8 }],
            length: 8,
        };
        let fill = |payload: &[crate::sync::AtomicU64]| payload[0].store(mark, Relaxed);
        self.inbox.push((sender, self), entered.received(), (&delivery, Arming::Everything), fill)
    }

    pub fn send(&self, sender: &Member, qp: u32, mark: u64) -> Result<Pushed, Obstacle> {
        self.push(sender, (qp, &self.qps[qp as usize].try_enter(sender, self)?), mark)
    }

    /// Takes the inbox's records, checks that each is whole, and gives their marks.
    pub fn poll(&self, owner: &Member) -> Vec<u64> {
        let mut marks = Vec::new();
        let drained = self.inbox.unread(owner, Waiting::Allowed).unwrap().drain(|record| {
            let mark = record.payload()[0].load(Relaxed);
            assert_eq!(record.completion, [mark; _]);
            marks.push(mark);
            record.for_each_unlanded(|span, _| assert_eq!(span, Span { address: mark, length: 8 }))
        });
        drained.map(|()| marks).unwrap()
    }
}
