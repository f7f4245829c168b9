//! A send that finds no receive waits for the responder's RNR timer (IBA 9.7.5.2.8).

use std::time::Duration;

use softib_hca::{Operation, QpState, Status};

use crate::rig::{Pair, RNR_DELAY, RNR_FOR_EVER, successes};

#[test]
fn with_no_retries_it_fails_at_once() {
    let pair = Pair::connected(7, 0);
    pair.a.post(0, Operation::Send);
    assert_eq!(pair.a.outcomes(), [(0, Status::RnrRetryExceeded)]);
    assert_eq!((pair.a.state(), pair.b.state()), (QpState::Error, QpState::Rts));
}

#[test]
fn it_fails_after_its_last_delay() {
    for rnr_retry in [1, 3, 6] {
        let mut pair = Pair::connected(0, rnr_retry);
        pair.a.post(0, Operation::Send);
        assert_eq!(pair.completions_after(RNR_DELAY * rnr_retry.into()), [(0, Status::RnrRetryExceeded)]);
    }
}

#[test]
fn seven_retries_never_run_out() {
    let mut pair = Pair::connected(0, RNR_FOR_EVER);
    pair.a.set(0, 77);
    pair.a.post(0, Operation::Send);
    pair.run_for(Duration::from_secs(2));
    assert_eq!(pair.a.outcomes(), []);
    assert_eq!(pair.log().matches("is still waiting: no receive was posted").count(), 1);
    pair.b.post_receive(5);
    pair.run_for(RNR_DELAY);
    assert_eq!((pair.b.outcomes(), pair.b.get(5), pair.a.outcomes()), (successes([5]), 77, successes([0])));
}

#[test]
fn a_write_with_immediate_data_needs_a_receive_too() {
    let mut pair = Pair::connected(0, 2);
    pair.a.set(0, 77);
    pair.a.post(0, Operation::WriteWithImmediate(pair.b.remote(9), 0xabcd));
    pair.run_for(RNR_DELAY);
    pair.b.post_receive(5);
    pair.run_for(RNR_DELAY);
    let [received] = pair.b.poll()[..] else { panic!("{}", pair.log()) };
    assert_eq!((received.wr_id, received.immediate, pair.b.get(9)), (5, 0xabcd, 77));
}
