//! What adapters share between processes: locks, queues, keys and counts. Layouts are fixed, and hold offsets in
//! place of pointers. This crate stores and orders; what a request may do is for `softib-hca` to say.
//!
//! Three things can happen to any process that takes part:
//!
//! - **It is killed,** between any two instructions. So each update takes effect with one store, and whoever next
//!   takes the dead process's lock finishes the bookkeeping.
//! - **It is stopped,** in a debugger. So a sender never waits for a lock; it comes back later.
//! - **It has a bug,** and stores anywhere. So others map a device's [`segment`] read-only, except for the queues that
//!   they send to, and what they read there carries a check ([`seal`]).
//!
//! `tests/loom` runs the algorithms under a model checker.

pub mod arena;
pub mod arming;
mod array;
pub mod assist;
pub mod atomics;
mod chunks;
pub mod doorbell;
pub mod holes;
pub mod inbox;
pub mod journal;
pub mod keys;
pub mod lock;
pub mod looks;
pub mod mailbox;
pub mod meter;
pub mod place;
pub mod receive_pages;
pub mod record;
pub mod responder;
pub mod ring;
pub mod seal;
pub mod segment;
pub mod srq;
pub mod switchboard;
mod sync;
