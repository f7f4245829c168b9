//! Requests that are handed over through a mailbox, several in flight, obey the same rules as any other.

use std::time::Duration;

use softib_hca::{Operation, Remote, SendFlags, Status};

use crate::rig::{Pair, successes};

const WHILE: Duration = Duration::from_millis(10);

/// A pair whose requester has a mailbox open, which its responder attends whenever it polls.
fn streaming() -> Pair {
    let mut pair = Pair::connected(0, 0);
    (0..64).for_each(|word| pair.a.post(word, Operation::Write(pair.b.remote(word))));
    pair.run_for(Duration::ZERO);
    assert_eq!(pair.a.outcomes(), successes(0..64));
    (0..64).for_each(|word| pair.a.set(word, word + 100));
    pair
}

fn post_writes(pair: &Pair, words: std::ops::Range<u64>) {
    words.for_each(|word| pair.a.post(word, Operation::Write(pair.b.remote(word))));
}

fn count_landed(pair: &Pair) -> usize {
    (0..64).filter(|word| pair.b.get(*word) == word + 100).count()
}

#[test]
fn they_complete_once_the_responder_has_done_them() {
    let pair = streaming();
    post_writes(&pair, 0..8);
    assert_eq!((count_landed(&pair), pair.a.outcomes()), (0, vec![]));
    pair.b.poll();
    assert_eq!((count_landed(&pair), pair.a.outcomes()), (8, successes(0..8)));
}

#[test]
fn the_requester_does_them_if_the_responder_does_not() {
    let mut pair = streaming();
    post_writes(&pair, 0..8);
    pair.run_only_a_for(WHILE);
    assert_eq!((count_landed(&pair), pair.a.outcomes()), (8, successes(0..8)));
    // The responder comes too late, and must do none of them again.
    (0..8).for_each(|word| pair.b.set(word, 0));
    pair.b.poll();
    assert_eq!(count_landed(&pair), 0);
}

#[test]
fn a_send_waits_for_the_writes_before_it() {
    let pair = streaming();
    pair.b.post_receive(500);
    post_writes(&pair, 0..8);
    pair.a.post(8, Operation::Send);
    assert_eq!((count_landed(&pair), pair.b.outcomes()), (8, successes([500])));
    assert_eq!(pair.a.outcomes(), successes(0..9));
}

#[test]
fn a_fenced_write_sends_what_the_read_before_it_fetched() {
    let mut pair = streaming();
    pair.b.set(200, 77);
    pair.a.post(0, Operation::Read(pair.b.remote(200)));
    pair.a.post_with(0, Operation::Write(pair.b.remote(201)), SendFlags::FENCE);
    pair.run_for(WHILE);
    assert_eq!((pair.a.outcomes(), pair.b.get(201)), (successes([0, 0]), 77));
}

#[test]
fn a_bad_key_fails_its_own_request() {
    let mut pair = streaming();
    post_writes(&pair, 0..2);
    pair.a.post(2, Operation::Write(Remote { rkey: Default::default(), ..pair.b.remote(2) }));
    post_writes(&pair, 3..4);
    pair.b.poll();
    pair.run_for(WHILE);
    let expected = [successes(0..2), vec![(2, Status::RemoteAccess), (3, Status::Flushed)]].concat();
    assert_eq!((count_landed(&pair), pair.a.outcomes()), (2, expected));
}

#[test]
fn nothing_lands_in_a_region_that_has_been_deregistered() {
    let mut pair = streaming();
    post_writes(&pair, 0..2);
    pair.b.context.keys.deregister(pair.b.region).unwrap();
    pair.b.poll();
    pair.run_for(WHILE);
    assert_eq!(
        (count_landed(&pair), pair.a.outcomes()),
        (0, vec![(0, Status::RemoteAccess), (1, Status::Flushed)])
    );
}

/// Whoever carries each out, the result is that of doing them one by one.
#[test]
fn any_mixture_matches_a_model() {
    for seed in 0..50 {
        let (mut pair, mut random) = (streaming(), fastrand::Rng::with_seed(seed));
        let (mut model, mut fetched) = ([0u64; 4], Vec::new());
        for word in 100..400 {
            let (index, value) = (random.usize(0..4), random.u64(0..3));
            let (remote, before) = (pair.b.remote(index as u64), model[index]);
            let (operation, after) = match random.u8(0..4) {
                0 => (Operation::Write(remote), value),
                1 => (Operation::Read(remote), before),
                2 => (Operation::FetchAdd { remote, add: value }, before + value),
                _ => (
                    Operation::CompareSwap { remote, compare: 1, swap: value },
                    if before == 1 { value } else { before },
                ),
            };
            pair.a.set(word, value);
            pair.a.post(word, operation);
            fetched.push(if operation.fetches() { before } else { value });
            model[index] = after;
            match random.u8(0..100) {
                0 => pair.run_only_a_for(WHILE),
                1..40 => _ = pair.b.poll(),
                _ => {}
            }
        }
        pair.run_for(WHILE);
        assert_eq!(pair.a.outcomes(), successes(100..400), "seed {seed}");
        assert_eq!((100..400).map(|word| pair.a.get(word)).collect::<Vec<_>>(), fetched, "seed {seed}");
        assert_eq!([0, 1, 2, 3].map(|word| pair.b.get(word)), model, "seed {seed}");
    }
}
