//! Arming a CQ gives one event, whichever side raises it.

use std::time::Duration;

use softib_hca::Operation;

use crate::rig::{Pair, successes};

const EARLIER: u32 = 40;

fn send(pair: &Pair) {
    pair.b.post_receive(0);
    pair.a.post(0, Operation::Send);
    assert_eq!(pair.a.outcomes(), successes([0]));
}

/// A pair whose sender has come to raise the events itself.
fn after_many_events() -> Pair {
    let mut pair = Pair::connected(0, 0);
    for _ in 0..EARLIER {
        pair.b.arm();
        send(&pair);
        pair.run_for(Duration::ZERO);
        assert_eq!((pair.b.take_events(), pair.b.outcomes()), (1, successes([0])));
    }
    pair
}

#[test]
fn a_busy_cq_needs_no_thread_for_its_events() {
    let pair = after_many_events();
    for _ in 0..1000 {
        pair.b.arm();
        (0..2).for_each(|_| send(&pair));
        assert_eq!((pair.b.take_events(), pair.b.outcomes()), (1, successes([0, 0])));
        assert_eq!(pair.b.take_events(), 0);
    }
}

#[test]
fn what_came_before_the_arming_raises_none_and_is_polled() {
    let mut pair = Pair::connected(0, 0);
    send(&pair);
    (0..2).for_each(|_| pair.b.arm());
    pair.run_for(Duration::ZERO);
    assert_eq!((pair.b.outcomes(), pair.b.take_events()), (successes([0]), 0));
    send(&pair);
    pair.b.arm();
    assert_eq!(pair.b.take_events(), 1);
}

#[test]
fn none_is_lost_when_the_channel_fills() {
    let mut pair = after_many_events();
    for _ in 0..300 {
        pair.b.arm();
        send(&pair);
        pair.b.poll();
    }
    pair.run_for(Duration::ZERO);
    assert_eq!(pair.b.take_events(), 300);
}

#[test]
fn destroying_the_cq_counts_those_that_were_read_and_withdraws_the_rest() {
    let pair = after_many_events();
    pair.b.arm();
    send(&pair);
    assert_eq!((pair.b.destroy_queues(), pair.b.take_events()), (EARLIER, 0));
}
