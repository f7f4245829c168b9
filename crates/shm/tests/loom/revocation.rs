//! Once a key has been revoked and its owner has waited, nothing more lands through it.

use std::sync::atomic::Ordering::Relaxed;

use loom::thread::spawn;
use softib_verbs::Key;

use crate::keys::{Changes, KeyEntry, Lookup};
use crate::model;
use crate::segment::Segment;
use crate::switchboard::Member;
use crate::sync::{AtomicU64, shared};

const KEY: Key = Key(0x1a5);

/// The sender's last visit used the key with the index `earlier`, and this one first uses those in `others`.
fn revoke_beside_a_write(earlier: u32, others: &'static [u32]) {
    model(move || {
        let ([owner, sender], entry, buffer) =
            (Member::several(), shared::<KeyEntry>(), shared::<AtomicU64>());
        let segment = Segment::new(&owner);
        entry.publish(KEY, [3; _], Changes::NONE);
        segment.qps[0].try_enter(&sender, &segment).unwrap().touch(Key::new(earlier, 0));
        let (its, its_entry, its_buffer) = (segment.clone(), entry.clone(), buffer.clone());
        let sender = spawn(move || {
            let entered = its.qps[0].try_enter(&sender, &its).unwrap();
            others.iter().map(|index| Key::new(*index, 0)).chain([KEY]).for_each(|key| entered.touch(key));
            if let Lookup::Valid(grant, _) = its_entry.look_up(KEY) {
                assert_eq!(grant, [3; _]);
                its_buffer.store(1, Relaxed);
            }
        });
        entry.revoke(KEY);
        segment.qps[0].wait_until_unused(&owner, &[KEY]);
        buffer.store(2, Relaxed);
        sender.join().unwrap();
        assert_eq!(buffer.load(Relaxed), 2);
    });
}

#[test]
fn of_a_key_that_is_new_to_the_qp() {
    revoke_beside_a_write(9, &[]);
}

#[test]
fn of_the_key_that_the_qp_last_used() {
    revoke_beside_a_write(KEY.index(), &[]);
}

#[test]
fn of_one_key_among_several() {
    revoke_beside_a_write(9, &[9]);
}
