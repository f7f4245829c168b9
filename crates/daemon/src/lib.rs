//! Runs one fabric: its clients, clean-up and event log.

mod captures;
mod clients;
pub mod confinement;
mod connections;
pub mod descriptors;
mod farewells;
mod faults;
pub mod furnishing;
pub mod log;
mod management;
mod namespaces;
mod network;
pub mod processes;
mod removal;
mod requests;
pub mod runtime;
mod server;
mod sessions;
mod trees;
mod ucma;
mod umad;
mod ways;

pub use faults::percent;
pub use management::registration;
pub use namespaces::DRIVER_COMMAND;
pub use server::{Daemon, Settings, is_abandoned};
