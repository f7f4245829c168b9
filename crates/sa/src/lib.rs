//! The subnet administrator (IBA 15): queries in, records out. Nothing here does I/O.
//!
//! It reads the subnet through [`Subnet`], and itself holds only what clients register: multicast
//! groups, services and subscriptions. Where the architecture leaves a choice it answers as OpenSM
//! does, so that a client that works here works there.

mod administrator;
mod demand;
mod events;
mod groups;
mod nodes;
mod paths;
mod qos;
mod reply;
mod request;
mod services;
mod subnet;
mod tables;
mod view;

pub use administrator::{Administrator, Config, METHODS};
pub use groups::{GroupChange, GroupDefinition, GroupError, Member};
pub use qos::{QosLevel, QosQuery};
pub use softib_wire::sa::JoinState;
pub use subnet::{Port, Subnet};
