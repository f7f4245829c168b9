//! Work that a sender hands over is done once, by one side or the other.

use std::sync::atomic::Ordering::Relaxed;

use loom::thread::{spawn, yield_now};
use softib_sys::peer::Direction;
use softib_sys::program::Span;

use crate::assist::{Assist, CHUNK, Job, Shares};
use crate::mailbox::{Mailbox, Phase, SLOT_WORDS};
use crate::model;
use crate::place::Place;
use crate::sync::{AtomicU64, Shared, shared, words};

/// Counts how often each piece of work is done.
type Tally = Shared<[AtomicU64; 2]>;

fn carry_out(tally: &Tally, number: u16) {
    let count = &tally[usize::from(number)];
    count.store(count.load(Relaxed) + 1, Relaxed);
}

fn assert_done_once(tally: &Tally) {
    assert_eq!(tally.each_ref().map(|count| count.load(Relaxed)), [1, 1]);
}

#[test]
fn a_mailbox_closes_between_batches() {
    const TICKET: u32 = 5;
    model(|| {
        let mailbox =
            Shared::new(Mailbox::new(Place::new(0, 2, 1), shared(), words(2 * SLOT_WORDS), words(0)));
        let tally: Tally = shared();
        mailbox.invite(TICKET);
        let (its, its_tally) = (mailbox.clone(), tally.clone());
        let responder = spawn(move || {
            let invited = its.status(TICKET).ok().filter(|status| status.phase == Phase::Invited)?;
            let listening = its.shift(invited, Phase::Listening, 0)?;
            let waiting = its.waiting(listening);
            let busy = its.shift(listening, Phase::Busy, 0)?;
            for number in 0..waiting {
                assert_eq!(its.read(number), [u64::from(number) + 1; _]);
                carry_out(&its_tally, number);
            }
            Some(its.shift(busy, Phase::Listening, waiting).unwrap())
        });
        for number in 0..2 {
            mailbox.write(number, [u64::from(number) + 1; _]);
            mailbox.post(number + 1);
        }
        let closed = loop {
            let status = Some(mailbox.status(TICKET).unwrap()).filter(|status| status.phase != Phase::Busy);
            match status.and_then(|status| mailbox.shift(status, Phase::Closed, status.done)) {
                Some(closed) => break closed,
                None => yield_now(),
            }
        };
        (closed.done..2).for_each(|number| carry_out(&tally, number));
        assert_done_once(&tally);
        responder.join().unwrap();
        assert_done_once(&tally);
    });
}

#[test]
fn each_chunk_of_a_shared_copy_is_made_once() {
    model(|| {
        let (assist, tally) = (shared::<Assist>(), shared());
        let target = Span { address: 0x2000, length: 2 * CHUNK };
        let (its, its_tally) = (assist.clone(), Tally::clone(&tally));
        let helper = spawn(move || {
            let now = Some(its.progress()).filter(|now| now.front < now.back)?;
            let (job, taken) =
                (its.job(now).unwrap(), Shares { back: now.back - 1, is_helping: true, ..now });
            its.shift(now, taken).then(|| {
                assert_eq!(job.target, target);
                carry_out(&its_tally, taken.back);
                its.amend(taken, |now| Shares { is_helping: false, ..now });
            })
        });
        assist.publish(&Job {
            direction: Direction::ToPeer,
            sender: 0x1000,
            target,
            pid: 1,
            guard: 0,
            cpu: 0,
            is_stream: false,
        });
        loop {
            match assist.progress() {
                now if now.front < now.back && assist.shift(now, Shares { front: now.front + 1, ..now }) => {
                    carry_out(&tally, now.front);
                }
                now if now.front < now.back || now.is_helping => yield_now(),
                _ => break,
            }
        }
        assert_done_once(&tally);
        helper.join().unwrap();
    });
}
