//! The crate's algorithms under loom, which tries each interleaving of threads and each value that a load may return.
//!
//! The modules are the library's own files. Only `sync`, `segment` and `switchboard` are replaced.

#![allow(dead_code, reason = "the models use only part of each module")]

#[path = "../../src/arming.rs"]
mod arming;
#[path = "../../src/assist.rs"]
mod assist;
#[path = "../../src/atomics.rs"]
mod atomics;
#[path = "../../src/inbox.rs"]
mod inbox;
#[path = "../../src/keys.rs"]
mod keys;
#[path = "../../src/lock.rs"]
mod lock;
#[path = "../../src/looks.rs"]
mod looks;
#[path = "../../src/mailbox.rs"]
mod mailbox;
#[path = "../../src/place.rs"]
mod place;
#[path = "../../src/record.rs"]
mod record;
#[path = "../../src/responder.rs"]
mod responder;
#[path = "../../src/ring.rs"]
mod ring;
#[path = "../../src/seal.rs"]
mod seal;
#[path = "../../src/srq.rs"]
mod srq;

mod segment;
mod switchboard;
mod sync;

mod deaths;
mod events;
mod handing_over;
mod locks;
mod queues;
mod revocation;

/// Few faults need more than three switches of thread, and the bound keeps each model to seconds.
fn model(run: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(3), 10_000);
    builder.check(run);
}
