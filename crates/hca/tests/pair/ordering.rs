//! A QP's requests take effect, and complete, in the order of their posting (IBA 10.8.3.3).

use softib_hca::{Operation, QpState, Remote, Status};

use crate::rig::{Pair, RNR_DELAY, RNR_FOR_EVER, successes};

#[test]
fn nothing_overtakes_a_send_that_waits() {
    let mut pair = Pair::connected(0, RNR_FOR_EVER);
    pair.a.set(1, 77);
    pair.a.post(0, Operation::Send);
    pair.a.post(1, Operation::Write(pair.b.remote(9)));
    pair.a.post(2, Operation::Read(pair.b.remote(9)));
    pair.run_for(10 * RNR_DELAY);
    assert_eq!((pair.a.outcomes(), pair.b.get(9)), (vec![], 0));
    pair.b.post_receive(5);
    pair.run_for(RNR_DELAY);
    assert_eq!((pair.a.outcomes(), pair.a.get(2)), (successes(0..3), 77));
}

#[test]
fn later_requests_see_a_send_that_has_not_been_polled() {
    let pair = Pair::connected(0, 0);
    pair.b.post_receive(5);
    pair.a.set(0, 40);
    pair.a.post(0, Operation::Send);
    pair.a.post(1, Operation::FetchAdd { remote: pair.b.remote(5), add: 2 });
    assert_eq!((pair.a.outcomes(), pair.a.get(1)), (successes(0..2), 40));
    assert_eq!((pair.b.outcomes(), pair.b.get(5)), (successes([5]), 42));
}

#[test]
fn a_failure_flushes_what_follows_it_and_fails_both_ends() {
    let mut pair = Pair::connected(0, 0);
    (0..3).for_each(|word| pair.a.set(word, 77));
    pair.b.post_receive(5);
    pair.a.post(0, Operation::Write(pair.b.remote(0)));
    pair.a.post(1, Operation::Write(Remote { rkey: Default::default(), ..pair.b.remote(1) }));
    pair.a.post(2, Operation::Write(pair.b.remote(2)));
    pair.run_for(RNR_DELAY);
    assert_eq!(pair.a.outcomes(), [(0, Status::Success), (1, Status::RemoteAccess), (2, Status::Flushed)]);
    assert_eq!([0, 1, 2].map(|word| pair.b.get(word)), [77, 0, 0]);
    assert_eq!((pair.b.state(), pair.b.outcomes()), (QpState::Error, vec![(5, Status::Flushed)]));
}
