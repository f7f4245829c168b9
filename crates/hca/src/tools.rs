//! Tells debugging tools what posting and polling mean. See [`softib_sys::tools`].
//!
//! A completion orders threads through locks that no tool knows, so posting and polling annotate one address for each QP.

use softib_sys::tools::Handoff;

/// A thread has posted to a queue, and hands its work to whoever polls the result.
#[inline]
pub(crate) fn publish_post(queue: Handoff) {
    queue.publish();
    Handoff::OtherEvent.publish();
}
