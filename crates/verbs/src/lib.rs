//! The values that calls on an adapter take and return.
//!
//! The adapter, the connection manager and the MAD layer all speak in these, and so need not know of each other.

mod address;
pub mod agent;
mod error;
mod flags;
mod handles;
mod hazard;
mod keys;

pub use address::{Address, GlobalRoute};
pub use error::{ROCE_ADVICE, VerbError};
pub use flags::{Access, AttributeMask, flag_names};
pub use handles::{AhHandle, CqHandle, Handle, MrHandle, MwHandle, PdHandle, QpHandle, SrqHandle};
pub use hazard::{CodePlace, Hazard, UnknownHazard};
pub use keys::{Key, Lkey, RemoteAddress, Rkey};

/// The adapter's `local_ca_ack_delay`, which the connection manager adds to a path's timeout.
pub const ACK_DELAY: u8 = 15;
