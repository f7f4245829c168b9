//! Each time that a CQ is armed gives one event, and no completion that comes later is left without it.

use loom::thread::spawn;

use crate::arming::Arming;
use crate::inbox::Pushed;
use crate::model;
use crate::segment::Segment;
use crate::switchboard::Member;

/// Returns whether the sender is to raise the event.
fn send_and_claim(segment: &Segment, sender: &Member) -> bool {
    matches!(segment.send(sender, 0, 1), Ok(Pushed::Awaited(request)) if segment.inbox.trigger().claim(request))
}

/// Returns whether the owner is to raise the event.
fn poll_and_claim(segment: &Segment, owner: &Member) -> bool {
    !segment.poll(owner).is_empty() && !segment.inbox.trigger().disarm()
}

#[test]
fn either_the_sender_or_the_owner_that_arms_raises_it() {
    model(|| {
        let [owner, sender] = Member::several();
        let segment = Segment::new(&owner);
        let its = segment.clone();
        let sender = spawn(move || send_and_claim(&its, &sender));
        segment.inbox.trigger().arm(Arming::Everything, 1);
        let by_owner = poll_and_claim(&segment, &owner);
        assert_ne!(sender.join().unwrap(), by_owner);
    });
}

#[test]
fn a_slow_sender_does_not_use_up_the_next_request() {
    model(|| {
        let [owner, sender] = Member::several();
        let segment = Segment::new(&owner);
        segment.inbox.trigger().arm(Arming::Everything, 1);
        let its = segment.clone();
        let sender = spawn(move || send_and_claim(&its, &sender));
        if poll_and_claim(&segment, &owner) {
            segment.inbox.trigger().arm(Arming::Everything, 2);
            assert!(!sender.join().unwrap());
        }
    });
}

#[test]
fn a_request_for_solicited_completions_is_left_by_any_other() {
    model(|| {
        let [owner, sender] = Member::several();
        let segment = Segment::new(&owner);
        segment.inbox.trigger().arm(Arming::Solicited, 1);
        assert_eq!(segment.send(&sender, 0, 1), Ok(Pushed::Quietly));
    });
}
