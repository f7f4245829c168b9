//! A request that gets no answer is sent again after each timeout, and takes effect once (IBA 9.7.6).

use softib_hca::{Operation, QpState, Status};

use crate::rig::{Pair, TIMEOUT, successes};

#[test]
fn it_fails_after_its_last_timeout_and_flushes_the_rest() {
    for retry_count in [0, 1, 7] {
        let mut pair = Pair::new();
        pair.a.connect(&pair.b, retry_count, 0);
        (0..2).for_each(|word| pair.a.post(word, Operation::Send));
        let completions = pair.completions_after(TIMEOUT * (u32::from(retry_count) + 1));
        assert_eq!(completions, [(0, Status::RetryExceeded), (1, Status::Flushed)]);
        assert_eq!(pair.a.state(), QpState::Error);
        assert!(pair.log().contains("is in state RESET"), "{}", pair.log());
    }
}

#[test]
fn a_responder_that_is_late_gets_it_at_the_next_timeout() {
    let mut pair = Pair::new();
    pair.a.connect(&pair.b, 2, 0);
    pair.a.set(0, 77);
    pair.a.post(0, Operation::Write(pair.b.remote(5)));
    pair.run_for(TIMEOUT + TIMEOUT / 2);
    pair.b.connect(&pair.a, 2, 0);
    assert_eq!(pair.completions_after(TIMEOUT / 2), successes([0]));
    assert_eq!(pair.b.get(5), 77);
}

/// Posts a request over a cable that loses half of all packets, and then mends the cable. `has_arrived` must be
/// true, for some seeds, of a request that has not completed.
fn lose_answers(operation: fn(&Pair) -> Operation, has_arrived: fn(&Pair) -> bool, check: fn(&Pair)) {
    let answer_is_lost = |seed: &u64| {
        let mut pair = Pair::connected(7, 0);
        (0..2).for_each(|word| pair.b.post_receive(word));
        pair.a.set(0, 42);
        pair.b.set(5, 40);
        pair.fabric.set_loss(pair.a.port, 0.5, *seed);
        pair.a.post(0, operation(&pair));
        let is_lost = pair.a.outcomes().is_empty() && has_arrived(&pair);
        if is_lost {
            pair.fabric.set_loss(pair.a.port, 0.0, *seed);
            assert_eq!(pair.completions_after(TIMEOUT), successes([0]));
            check(&pair);
        }
        is_lost
    };
    assert!((0..30).filter(answer_is_lost).count() > 2);
}

#[test]
fn an_atomic_whose_answer_is_lost_is_done_once() {
    lose_answers(
        |pair| Operation::FetchAdd { remote: pair.b.remote(5), add: 2 },
        |pair| pair.b.get(5) == 42,
        |pair| assert_eq!((pair.a.get(0), pair.b.get(5)), (40, 42)),
    );
}

#[test]
fn a_send_whose_answer_is_lost_takes_one_receive() {
    lose_answers(
        |_| Operation::Send,
        |pair| pair.b.outcomes() == successes([0]),
        |pair| assert_eq!((pair.b.get(0), pair.b.outcomes()), (42, vec![])),
    );
}

#[test]
fn random_losses_change_neither_order_nor_count() {
    for seed in 0..20 {
        let mut pair = Pair::connected(7, 0);
        [pair.a.port, pair.b.port].into_iter().for_each(|port| pair.fabric.set_loss(port, 0.05, seed));
        (0..100).for_each(|word| pair.a.post(word, Operation::FetchAdd { remote: pair.b.remote(0), add: 1 }));
        pair.run_for(200 * TIMEOUT);
        assert_eq!(pair.a.outcomes(), successes(0..100), "seed {seed}");
        assert!((0..100).all(|word| pair.a.get(word) == word) && pair.b.get(0) == 100, "seed {seed}");
    }
}

#[test]
fn the_ports_count_naks_and_errors() {
    use softib_fabric::TransportCounter::*;
    let mut pair = Pair::connected(0, 2);
    pair.a.post(0, Operation::Send);
    pair.a.post(1, Operation::Send);
    pair.run_for(TIMEOUT);
    let count = |port, counter| pair.fabric.view().transport_count(port, counter);
    let requester = [RnrNak, LocalAckTimeout, RequesterCompletionError, RequesterFlush];
    assert_eq!(requester.map(|counter| count(pair.a.port, counter)), [3, 0, 2, 1]);
    assert_eq!([pair.a.port, pair.b.port].map(|port| count(port, OutOfBuffer)), [0, 3]);
}
