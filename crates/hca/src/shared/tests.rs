//! A sender is killed at each point where it has committed a step and not yet recorded it.

use std::sync::atomic::Ordering::Relaxed;

use softib_wire::transport::Qpn;
use softib_wire::{Lid, Mtu};

use super::inbox::{Arrival, Inbox, Pushed};
use super::lock::Waiting;
use super::responder::{Responder, Settings};
use super::ring::{Handover, ReceiveRing};
use super::segment::Segment;
use super::switchboard::{Member, Registry};
use crate::{Access, Completion, Opcode, QpKind};

/// Two QPs that share an SRQ with three receives and a CQ, and two senders.
struct Bench {
    registry: Registry,
    doomed: Member,
    survivor: Member,
    segment: Segment,
    srq: ReceiveRing,
    rings: [ReceiveRing; 2],
    inbox: Inbox,
}

impl Bench {
    fn new() -> Self {
        let mut registry = Registry::new().unwrap();
        let mut join = || {
            let id = registry.admit().unwrap();
            Member::join(registry.file(), id).unwrap()
        };
        let (doomed, survivor) = (join(), join());
        let segment = Segment::open(Segment::create_file().unwrap()).unwrap();
        let mut arena = segment.arena();
        segment.responders.grow_to_hold(1, &mut arena).unwrap();
        let [srq, rings @ ..] =
            [8, 1, 1].map(|slots| ReceiveRing::create(&segment, &mut arena, slots, 1).unwrap().0);
        let (inbox, _) = Inbox::create(&segment, &mut arena, 0, 16).unwrap();
        (0..3).for_each(|position| srq.write(position, 100 + position, std::iter::empty()));
        for (qp, ring) in (0..).zip(&rings) {
            let responder = segment.responders.get(qp).unwrap().unwrap();
            responder.enter(&survivor, &segment, || ()).publish(Some(&Settings {
                kind: QpKind::Ud,
                port: 1,
                pd: 0,
                receive_pd: 0,
                access: Access::empty(),
                takes_reads: false,
                qkey: 0,
                pkey_index: 0,
                mtu: Mtu::B4096,
                min_rnr_timer: 0,
                peer_lid: Lid(0),
                peer_gid: Default::default(),
                peer_qpn: Qpn::default(),
                ring: ring.place,
                srq: Some(srq.place),
                inbox: inbox.place,
            }));
        }
        Self { registry, doomed, survivor, segment, srq, rings, inbox }
    }

    fn responder(&self, qp: usize) -> &Responder {
        self.segment.responders.get(qp as u32).unwrap().unwrap()
    }

    /// The `wr_id` of the receive that the QP's next message completes.
    fn take_receive(&self, sender: &Member, qp: usize) -> u64 {
        let position = self.responder(qp).activity.received.load(Relaxed);
        if self.rings[qp].get(position).is_none() {
            let handover = self.srq.hand_over(sender, &self.segment, &self.rings[qp], position);
            assert_eq!(handover, Handover::Done { limit_reached: false });
        }
        self.rings[qp].get(position).unwrap().wr_id()
    }

    fn send(&self, sender: &Member, qp: usize) {
        let _entered = self.responder(qp).try_enter(sender, &self.segment).unwrap();
        let wr_id = self.take_receive(sender, qp);
        let completion = Completion { wr_id, opcode: Opcode::Receive, ..Completion::default() };
        let arrival = Arrival { completion, qp: qp as u32, solicited: false };
        assert_eq!(
            self.inbox.push(sender, (&self.segment, self.responder(qp)), &arrival, None),
            Pushed::Quietly
        );
    }

    /// The doomed sender dies inside QP 0, which keeps others out until its death is recorded.
    fn kill(&mut self) {
        std::mem::forget(self.responder(0).try_enter(&self.doomed, &self.segment));
        assert!(self.responder(0).try_enter(&self.survivor, &self.segment).is_none());
        self.registry.dismiss(self.doomed.id);
    }

    fn completed(&self) -> Vec<u64> {
        let unread = self.inbox.unread(&self.survivor, Waiting::Forbidden).unwrap();
        unread.iter().map(|record| record.arrival().completion.wr_id).collect()
    }
}

#[test]
fn a_receive_that_a_dead_sender_completed_is_not_completed_again() {
    for order in [[0, 1], [1, 0]] {
        let mut bench = Bench::new();
        bench.send(&bench.doomed, 0);
        bench.inbox.die_after_stamping(&bench.doomed, bench.responder(0));
        bench.kill();
        order.into_iter().for_each(|qp| bench.send(&bench.survivor, qp));
        assert_eq!(bench.completed(), [100, 101, 102]);
    }
}

#[test]
fn a_receive_that_a_dead_sender_took_from_an_srq_is_neither_lost_nor_taken_twice() {
    for (order, expected) in [([0, 1], [100, 101]), ([1, 0], [101, 100])] {
        let mut bench = Bench::new();
        bench.take_receive(&bench.doomed, 0);
        bench.srq.die_before_recording(&bench.doomed);
        bench.kill();
        order.into_iter().for_each(|qp| bench.send(&bench.survivor, qp));
        assert_eq!(bench.completed(), expected);
    }
}
