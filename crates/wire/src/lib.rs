//! The vocabulary of the InfiniBand architecture. Nothing here does I/O.

mod address;
pub mod cm;
pub mod congestion;
mod lane;
#[doc(hidden)]
pub mod layout;
mod link;
pub mod mad;
pub mod message;
pub mod packet;
pub mod perf;
mod port_counter;
pub mod rmpp;
pub mod roce;
pub mod sa;
pub mod smp;
pub mod transport;

pub use address::{Gid, Guid, Lid, Pkey, PortId};
pub use lane::{Sl, Vl};
pub use link::{Mtu, PhysicalState, PortState, Rate, Speed, Width};
pub use port_counter::PortCounter;
