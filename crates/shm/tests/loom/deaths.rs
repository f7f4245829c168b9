//! A sender is killed after each of its stores in turn, while another process wants what it held.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use loom::thread::spawn;

use crate::lock::Lock;
use crate::model;
use crate::ring::ScatterEntry;
use crate::segment::Segment;
use crate::switchboard::Member;
use crate::sync::{AtomicU64, killed_after, shared};

/// `run` is given the number of stores that its victim makes, and returns whether that cut the victim short.
fn at_each_store(run: fn(usize) -> bool) {
    let cut_short = |stores| {
        let was_killed = Arc::new(AtomicBool::new(false));
        let noted = Arc::clone(&was_killed);
        model(move || _ = noted.fetch_or(run(stores), Relaxed));
        was_killed.load(Relaxed)
    };
    assert!((0..).take_while(|stores| cut_short(*stores)).count() > 3);
}

#[test]
fn the_next_holder_is_told_of_unfinished_work() {
    at_each_store(|stores| {
        let ([owner, victim], lock, pair) = (Member::several(), shared::<Lock>(), shared::<[AtomicU64; 2]>());
        let (its_lock, its_pair) = (lock.clone(), pair.clone());
        let victim = spawn(move || {
            let update = || {
                if let Some(_held) = its_lock.try_take(&victim) {
                    its_pair.iter().for_each(|word| word.store(1, Relaxed));
                }
            };
            let was_killed = killed_after(stores, update);
            victim.dismiss();
            was_killed
        });
        let held = lock.take(&owner);
        assert!(held.needs_repair || pair[0].load(Relaxed) == pair[1].load(Relaxed));
        drop(held);
        victim.join().unwrap()
    });
}

/// Takes the QP's next receive from the SRQ, unless it has one, and completes it with its `wr_id` as the mark.
fn send(segment: &Segment, sender: &Member, qp: u32) -> Option<()> {
    let responder = &segment.qps[qp as usize];
    let (entered, slot) = (responder.try_enter(sender, segment).ok()?, &responder.activity.taken);
    let position = entered.received().load(Relaxed).unwrap();
    let receive = match slot.get(position).unwrap() {
        Some(receive) => receive,
        None => {
            segment.srq.take((sender, segment), (softib_verbs::QpHandle(qp), slot), position).ok()??.receive
        }
    };
    segment.push(sender, (qp, &entered), receive.wr_id()).ok().map(drop)
}

/// Whoever comes next, on the same QP or on another, each receive completes once, and each QP counts its own.
fn no_receive_is_lost_or_repeated(stores: usize, first_qp: u32) -> bool {
    let [owner, victim, survivor] = Member::several();
    let segment = Segment::new(&owner);
    let entry = ScatterEntry { address: 0x1000, length: 8, lkey: Default::default() };
    (0..3).for_each(|position| segment.srq.ring.write(position, 10 + position, [entry].into_iter()));
    let was_killed = killed_after(stores, || _ = send(&segment, &victim, 0));
    victim.dismiss();
    let early = if stores.is_multiple_of(2) { segment.poll(&owner) } else { Vec::new() };
    for qp in [first_qp, 1 - first_qp] {
        send(&segment, &survivor, qp).unwrap();
    }
    while send(&segment, &survivor, 0).is_some() {}
    let mut polled = [early, segment.poll(&owner)].concat();
    polled.sort();
    let counts = segment.qps.each_ref().map(|qp| qp.enter(&owner, &segment, || ()).received().load(Relaxed));
    assert_eq!((polled, counts), (vec![10, 11, 12], [Ok(2), Ok(1)]), "after {stores} stores");
    was_killed
}

#[test]
fn a_send_is_finished_or_undone_by_the_next_on_its_qp() {
    at_each_store(|stores| no_receive_is_lost_or_repeated(stores, 0));
}

#[test]
fn a_send_is_finished_or_undone_by_the_next_on_its_queues() {
    at_each_store(|stores| no_receive_is_lost_or_repeated(stores, 1));
}

#[test]
fn an_owner_that_waits_for_its_qp_gets_it_with_the_right_count() {
    at_each_store(|stores| {
        let [owner, victim] = Member::several();
        let segment = Segment::new(&owner);
        let its = segment.clone();
        let victim = spawn(move || {
            let was_killed = killed_after(stores, || _ = its.send(&victim, 0, 1));
            victim.dismiss();
            was_killed
        });
        let entered = segment.qps[0].enter(&owner, &segment, || ());
        assert_eq!(entered.received().load(Relaxed), Ok(segment.poll(&owner).len() as u64));
        drop(entered);
        victim.join().unwrap()
    });
}
