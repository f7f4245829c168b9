//! The daemon and its clients in one thread, on a clock that only the test moves.

mod costs;
mod deaths;
mod gid_searches;
mod guests;
mod hazards;
mod protocol;
mod rig;
mod scenarios;
mod sysfs;
mod umad;
