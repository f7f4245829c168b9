//! A lock admits one holder at a time, which sees what the last one wrote.

use std::sync::atomic::Ordering::Relaxed;

use loom::thread::spawn;

use crate::atomics::{Locker, WordLock};
use crate::lock::Lock;
use crate::model;
use crate::segment::{Segment, Worker};
use crate::switchboard::Member;
use crate::sync::{AtomicU64, shared};

/// It loses a count unless something keeps others out.
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

#[test]
fn a_lock_has_one_holder() {
    model(|| {
        let (lock, counter, [owner, sender]) = (shared::<Lock>(), shared::<AtomicU64>(), Member::several());
        let (its_lock, its_counter) = (lock.clone(), counter.clone());
        let sender = spawn(move || its_lock.try_take(&sender).inspect(|_| count(&its_counter)).is_some());
        let held = lock.take(&owner);
        assert!(!held.needs_repair);
        count(&counter);
        drop(held);
        let others = u64::from(sender.join().unwrap());
        assert_eq!(counter.load(Relaxed), 1 + others);
    });
}

#[test]
fn a_word_has_one_atomic_at_a_time() {
    model(|| {
        let (lock, counter) = (shared::<WordLock>(), shared::<AtomicU64>());
        let threads = Member::several::<2>().map(|member| {
            let (lock, counter) = (lock.clone(), counter.clone());
            let locker = Locker { client: member.id, worker: Worker::Requester, attempt: 0 };
            spawn(move || lock.try_take(&member, locker, |_, _| false).inspect(|_| count(&counter)).is_some())
        });
        let done: u64 = threads.map(|thread| u64::from(thread.join().unwrap())).iter().sum();
        assert!(done >= 1 && counter.load(Relaxed) == done);
    });
}

#[test]
fn a_sender_that_finds_the_version_unchanged_has_whole_settings() {
    model(|| {
        let [owner, sender] = Member::several();
        let segment = Segment::new(&owner);
        let its = segment.clone();
        let sender = spawn(move || {
            let qp = &its.qps[0];
            let (version, (_, settings)) = (qp.version(), qp.settings().unwrap());
            if let Ok(_entered) = qp.try_enter(&sender, &its)
                && qp.version() == version
            {
                assert_eq!(settings, [u64::from(version - 1); _]);
            }
        });
        let queues = segment.qps[0].settings().unwrap().0;
        segment.qps[0].enter(&owner, &segment, || unreachable!()).publish(Some((queues, [1; _])));
        sender.join().unwrap();
    });
}
