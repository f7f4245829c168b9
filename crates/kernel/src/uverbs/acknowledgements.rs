//! Explains a destroy that will not return.
//!
//! Once the command has succeeded, libibverbs waits until the program has acknowledged exactly as many of the object's
//! events as it has read.

use std::time::{Duration, Instant};

use softib_hca::EventCounts;
use softib_topo::count;

use super::{Call, ObjectKind};

/// How long another thread has to acknowledge, before the log calls the wait a failure.
const PATIENCE: Duration = Duration::from_millis(250);

/// For an object that has just been destroyed, of whose events the program has `read` so many.
pub(super) fn watch(call: &Call<'_>, kind: ObjectKind, user_handle: u64, read: EventCounts) {
    let (acknowledged, start) = (|| call.program.acknowledged(kind, user_handle), Instant::now());
    while acknowledged() != read && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
    let done = acknowledged();
    for (read, done, noun, get, acknowledge) in [
        (read.completion, done.completion, "completion event", "ibv_get_cq_event", "ibv_ack_cq_events"),
        (
            read.asynchronous,
            done.asynchronous,
            "asynchronous event",
            "ibv_get_async_event",
            "ibv_ack_async_event",
        ),
    ] {
        if read != done {
            call.explain(&format!(
                "{} is still waiting, because the program has read {} of the object and acknowledged {done}. \
                 Before destroying it, pass each event from {get} to {acknowledge}, exactly once",
                call.verb,
                count(read, noun)
            ));
        }
    }
}
