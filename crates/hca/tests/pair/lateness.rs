//! Requests that run late, and the hazards that this shows.

use std::time::Duration;

use softib_fabric::Mode;
use softib_hca::{Operation, SendFlags, Status};

use crate::rig::{Pair, successes};

const LONGEST_DELAY: Duration = Duration::from_millis(20);

#[test]
fn a_request_runs_at_the_second_empty_poll_and_sees_its_buffer_as_it_is_then() {
    let pair = Pair::under(Mode::Default);
    for word in 0..2 {
        pair.a.set(word, 1);
        pair.a.post(word, Operation::Write(pair.b.remote(word)));
    }
    assert_eq!((pair.a.outcomes(), pair.b.get(0)), (vec![], 0));
    assert_eq!((pair.a.outcomes(), pair.b.get(0), pair.b.get(1)), (successes([0]), 1, 0));
    assert_eq!(pair.log(), "");
    pair.a.set(1, 2);
    assert_eq!((pair.a.await_outcomes(1), pair.b.get(1)), (successes([1]), 2));
    let log = pair.log();
    assert!(log.contains("(wr_id 1) of 8 bytes at 0x") && log.ends_with("[changed-source]"), "{log}");
}

#[test]
fn a_program_that_never_polls_loses_a_small_share_of_its_time() {
    let (mut pair, step) = (Pair::under(Mode::Default), Duration::from_micros(25));
    let mut waited = Duration::ZERO;
    for round in 1..=64 {
        pair.a.set(0, round);
        pair.a.post(0, Operation::Write(pair.b.remote(0)));
        while pair.b.get(0) != round {
            pair.run_for(step);
            waited += step;
        }
    }
    assert!((Duration::from_millis(10)..LONGEST_DELAY).contains(&waited), "{waited:?}");
    assert_eq!(pair.log(), "");
}

#[test]
fn a_write_passes_the_read_of_its_target_unless_it_has_a_fence() {
    for (flags, fetched, is_hazard) in [(SendFlags::empty(), 2, true), (SendFlags::FENCE, 1, false)] {
        let pair = Pair::under(Mode::Default);
        pair.b.set(5, 1);
        pair.a.set(1, 2);
        pair.a.post(0, Operation::Read(pair.b.remote(5)));
        pair.a.post_with(1, Operation::Write(pair.b.remote(5)), flags);
        pair.a.post(2, Operation::Write(pair.b.remote(6)));
        assert_eq!((pair.a.await_outcomes(3), pair.a.get(0), pair.b.get(5)), (successes(0..3), fetched, 2));
        assert_eq!(pair.log().contains("[unfenced]"), is_hazard);
    }
}

#[test]
fn a_request_that_would_fail_passes_no_read() {
    let mut pair = Pair::under(Mode::Strict);
    pair.b.set(5, 1);
    pair.a.post(0, Operation::Read(pair.b.remote(5)));
    pair.a.post(1, Operation::Write(pair.b.remote(1 << 20)));
    pair.run_for(2 * LONGEST_DELAY);
    assert_eq!(
        (pair.a.outcomes(), pair.a.get(0)),
        (vec![(0, Status::Success), (1, Status::RemoteAccess)], 1)
    );
}

#[test]
fn under_the_strict_policy_a_read_is_poisoned_and_waits_behind_a_later_send() {
    let mut pair = Pair::under(Mode::Strict);
    pair.b.set(5, 1);
    pair.b.post_receive(6);
    pair.a.post(0, Operation::Read(pair.b.remote(5)));
    pair.a.post(1, Operation::Send);
    assert!((0..10).all(|_| pair.a.outcomes().is_empty()));
    assert_eq!((pair.b.await_outcomes(1), pair.a.get(0)), (successes([6]), u64::from_ne_bytes([0xdb; 8])));
    pair.b.set(5, 2);
    pair.run_for(LONGEST_DELAY);
    assert_eq!((pair.a.outcomes(), pair.a.get(0), pair.log()), (successes(0..2), 2, String::new()));
}

#[test]
fn a_qp_that_is_destroyed_sends_its_last_request_only_by_default() {
    for (mode, landed) in [(Mode::Default, 7), (Mode::Strict, 0)] {
        let pair = Pair::under(mode);
        pair.a.set(0, 7);
        pair.a.post(0, Operation::Write(pair.b.remote(0)));
        pair.a.destroy_queues();
        assert_eq!(pair.b.get(0), landed);
        assert!(pair.log().ends_with("had not been sent when its QP was destroyed [unsent-requests]"));
    }
}

#[test]
fn a_sleeper_on_an_earlier_completion_is_woken_by_default_and_explained_under_the_strict_policy() {
    for (mode, events) in [(Mode::Default, 1), (Mode::Strict, 0)] {
        let mut pair = Pair::under(mode);
        pair.b.post_receive(0);
        pair.a.post(0, Operation::Send);
        pair.a.await_outcomes(1);
        pair.b.arm();
        pair.run_for(Duration::from_millis(200));
        assert_eq!((pair.b.take_events(), pair.log()), (0, String::new()));
        pair.run_for(Duration::from_millis(100));
        assert_eq!(pair.b.take_events(), events);
        assert_eq!(
            pair.log().contains("holds 1 completion from before ibv_req_notify_cq"),
            mode == Mode::Strict
        );
    }
}

#[test]
fn a_sleeper_is_woken_when_a_poll_leaves_completions_in_the_inbox() {
    let mut pair = Pair::under(Mode::Default);
    pair.b.arm();
    for word in 0..2 {
        pair.b.post_receive(word);
        pair.a.post(word, Operation::Send);
        pair.a.await_outcomes(1);
        pair.run_for(Duration::from_millis(1));
    }
    assert_eq!(pair.b.take_events(), 1);
    pair.b.arm();
    assert_eq!(pair.b.poll_up_to(1).len(), 1);
    pair.run_for(Duration::from_millis(20));
    assert_eq!(pair.b.take_events(), 1);
}

#[test]
fn under_the_strict_policy_the_first_poll_of_a_cq_with_a_channel_finds_nothing() {
    let pair = Pair::under(Mode::Strict);
    pair.b.post_receive(0);
    pair.a.post(0, Operation::Send);
    pair.a.await_outcomes(1);
    assert_eq!([pair.b.outcomes(), pair.b.outcomes()], [vec![], successes([0])]);
}
