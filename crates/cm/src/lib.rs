//! What Linux does for every host's connections, with no I/O.
//!
//! `ib` speaks InfiniBand's connection protocol. [`RdmaCm`] sits on it, and adds addresses, port numbers,
//! routes, multicast groups and the queues of events that programs read.

mod address;
mod event;
mod ib;
mod link_layer;
mod network;
mod rdma;

pub use address::{IbAddress, SocketAddress};
pub use event::{Datagrams, Event, EventKind, Parameters, VendorOptions};
pub use ib::{QpSettings, Stage};
pub use network::{HostId, Network, Port};
pub use rdma::{
    Attachment, ChannelId, Handle, Job, Location, Offer, Order, Output, PortSpace, Progress, QpType, RdmaCm,
    Setting, Wiring,
};
