//! Receive rings, SRQs and inboxes lose nothing, repeat nothing, and show nothing half written.

use std::sync::atomic::Ordering::Relaxed;

use loom::thread::spawn;
use softib_sys::program::Span;
use softib_verbs::{Key, Lkey, QpHandle};

use crate::inbox::Pushed;
use crate::lock::Waiting;
use crate::model;
use crate::ring::ScatterEntry;
use crate::segment::Segment;
use crate::switchboard::Member;
use crate::sync::{AtomicU64, shared};

const ENTRY: ScatterEntry = ScatterEntry { address: 0x1000, length: 64, lkey: Lkey(Key(0)) };

#[test]
fn a_posted_receive_is_seen_whole() {
    model(|| {
        let [owner] = Member::several();
        let ring = Segment::new(&owner).srq.ring;
        let its = ring.clone();
        let sender = spawn(move || {
            if let Some(posted) = its.get(0) {
                assert_eq!((posted.wr_id(), posted.entries().collect()), (9, vec![ENTRY]));
            }
        });
        ring.write(0, 9, [ENTRY].into_iter());
        sender.join().unwrap();
    });
}

#[test]
fn an_srq_gives_each_receive_to_one_qp() {
    model(|| {
        let [owner, first, second] = Member::several();
        let segment = Segment::new(&owner);
        (0..2).for_each(|position| segment.srq.ring.write(position, 10 + position, [ENTRY].into_iter()));
        let threads = [(0, first), (1, second)].map(|(qp, sender)| {
            let segment = segment.clone();
            spawn(move || {
                let slot = &segment.qps[qp as usize].activity.taken;
                Some(
                    segment
                        .srq
                        .take((&sender, &segment), (QpHandle(qp), slot), 0)
                        .ok()?
                        .unwrap()
                        .receive
                        .wr_id(),
                )
            })
        });
        let mut taken: Vec<_> = threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect();
        taken.sort();
        assert!(taken == [10] || taken == [10, 11], "{taken:?}");
    });
}

#[test]
fn two_senders_records_arrive_once_each() {
    model(|| {
        let [owner, first, second] = Member::several();
        let segment = Segment::new(&owner);
        let its = segment.clone();
        let other = spawn(move || its.send(&second, 1, 2).ok().map(|_| 2));
        let ours = segment.send(&first, 0, 1).ok().map(|_| 1);
        let sent: Vec<_> = ours.into_iter().chain(other.join().unwrap()).collect();
        let mut polled = segment.poll(&owner);
        polled.sort();
        assert!(polled == sent && !sent.is_empty());
    });
}

#[test]
fn an_owner_that_polls_meanwhile_gets_records_in_order() {
    model(|| {
        let [owner, sender] = Member::several();
        let segment = Segment::new(&owner);
        let its = segment.clone();
        let sender = spawn(move || [1, 2].map(|mark| its.send(&sender, 0, mark).unwrap()));
        let early = segment.poll(&owner);
        assert_eq!(segment.inbox.audit(), Ok(()));
        sender.join().unwrap();
        assert_eq!([early, segment.poll(&owner)].concat(), [1, 2]);
    });
}

#[test]
fn going_back_to_the_start_loses_no_record() {
    model(|| {
        let [owner, sender] = Member::several();
        let segment = Segment::new(&owner);
        segment.send(&sender, 0, 1).unwrap();
        assert_eq!(segment.poll(&owner), [1]);
        let its = segment.clone();
        let sender =
            spawn(move || its.send(&sender, 0, 2).ok().map(|pushed| assert_eq!(pushed, Pushed::Quietly)));
        segment.inbox.start_lap(&owner, &segment);
        let sent = sender.join().unwrap().map(|()| 2);
        assert_eq!(segment.poll(&owner), sent.as_slice());
    });
}

#[test]
fn a_direct_copy_does_not_overtake_a_payload_in_the_inbox() {
    model(|| {
        let ([owner, sender], buffer) = (Member::several(), shared::<AtomicU64>());
        let segment = Segment::new(&owner);
        segment.send(&sender, 0, 1).unwrap();
        let (its, its_buffer) = (segment.clone(), buffer.clone());
        let sender = spawn(move || {
            if !its.inbox.qps_with_payloads_for(&[Span { address: 0, length: 16 }]).is_empty() {
                let Some(unread) = its.inbox.unread(&sender, Waiting::Forbidden) else { return 1 };
                for record in unread.iter() {
                    record.for_each_unlanded(|_, _| its_buffer.store(1, Relaxed)).unwrap();
                    record.mark_landed();
                }
            }
            its_buffer.store(2, Relaxed);
            2
        });
        let unread = segment.inbox.unread(&owner, Waiting::Allowed).unwrap();
        unread.drain(|record| record.for_each_unlanded(|_, _| buffer.store(1, Relaxed))).unwrap();
        let last = sender.join().unwrap();
        assert_eq!(buffer.load(Relaxed), last);
    });
}
