//! All that the algorithms take from the machine. The model checker's tests put their own in its place.

pub use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};

pub use softib_sys::cpu::{prefetch, prefetch_for_write};
pub use softib_sys::shared_struct;
pub use softib_sys::shm::Shared;
pub use softib_sys::spin::{SPINS, back_off};
