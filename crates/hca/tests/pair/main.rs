//! Two adapters and the cable between them, with no other process, no thread and no real clock.

mod events;
mod lateness;
mod ordering;
mod retries;
mod rig;
mod rnr;
mod services;
mod streams;
