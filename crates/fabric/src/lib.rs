//! Live state of switches and ports, forwarding, and the agents that answer MADs.
//!
//! The daemon owns a [`Fabric`] and is its only writer. Every client maps the same file as a
//! [`FabricView`], and resolves routes from it without asking the daemon.

mod agent;
mod counters;
mod delivery;
mod fabric;
mod forward;
mod memory;
mod port;
mod view;

pub use counters::{PortCounters, Traffic};
pub use fabric::Fabric;
pub use forward::{NoRoute, Route};
pub use view::{FabricView, NodeFacts, PortId, PortStatus};

/// The entries in the P_Key table of an adapter's port or a switch's port 0.
pub const PKEY_TABLE_LEN: u16 = 32;
