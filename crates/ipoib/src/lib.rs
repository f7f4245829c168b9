//! IP over InfiniBand (RFC 4391 and 4755), and Ethernet over InfiniBand, with no I/O.
//!
//! Both take Ethernet frames from a host, because Linux lets no program make an interface with 20-byte
//! addresses. [`Ipoib`] translates them, so the host's own ARP and neighbour discovery keep time for it.

mod address;
mod eoib;
mod frame;
mod ip;
mod resolution;
mod too_big;
mod ways;

pub use address::LinkAddress;
pub use eoib::Eoib;
pub use frame::{
    Arrival, Departure, HEADER, IN_PLACE, Mac, Sender, is_idle_report, reports_membership, solicited,
};
pub use ip::{Ipoib, Mode};
pub use ways::{Destination, Output, WayId, Ways};
