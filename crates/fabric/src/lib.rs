//! Live state of switches and ports, forwarding, and the agents that answer MADs.
//!
//! The daemon owns a [`Fabric`] and is its only writer. Every client maps the same file as a
//! [`FabricView`], and resolves routes from it without asking the daemon.

mod addressing;
mod agent;
mod cm_counters;
mod counters;
mod delivery;
mod directed;
mod ethernet;
mod fabric;
mod faults;
mod forward;
mod gateway;
mod guests;
mod link;
mod loss;
mod manager_ports;
mod memory;
mod multicast;
mod neighbours;
mod policy;
mod port;
mod routers;
mod tables;
mod taps;
mod timers;
mod transport_counters;
mod traps;
mod view;

pub use addressing::Addressee;
pub use cm_counters::{CM_MESSAGES, CmGroup};
pub use counters::{PortCounters, Traffic};
pub use delivery::Packet;
pub use ethernet::{GidEntry, GidType};
pub use fabric::Fabric;
pub use faults::Damage;
pub use forward::{Flow, NoRoute, Route, Trace};
pub use gateway::{DepartingMad, Gateway};
pub use neighbours::NoNeighbour;
pub use policy::{Memlock, Mode, Policy};
pub use routers::{Global, Leg};
pub use softib_topo::NodeId;
pub use softib_topo::health::Firmware;
pub use softib_wire::PortId;
pub use taps::Frame;
pub use transport_counters::TransportCounter;
pub use view::{FabricView, NodeFacts, PortStatus, Violation};

/// The entries in every port's P_Key table.
pub const PKEY_TABLE_LEN: u16 = 32;
/// One block of GUIDInfo. Only the first entry, the port's own GUID, is ever assigned; RoCE uses two or four.
pub const GID_TABLE_LEN: u8 = 8;
