//! Virtual machines on the fabric. The tests that boot one are ignored by default, and `make test-vm` runs them.

pub mod guest;
mod launching;
mod managers;
pub mod peers;
mod protocols;
mod routers;
mod soft_roce;
mod verbs;
