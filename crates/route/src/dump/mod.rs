//! Forwarding tables as text: OpenSM's dumps, and the output of `dump_fts`, `ibroute` and ibdiagnet.

mod join;
mod lines;
mod read;
mod write;

pub use join::Loaded;
pub use read::{Dump, DumpError};
pub use write::write_dump;

/// The most that is read of one file. A dump of 20,000 hosts' tables takes 5 GiB.
pub const MAX_DUMP_BYTES: u64 = 16 << 30;

/// Starts a dump that has SLs. To OpenSM it is a table's heading that lacks its GUID.
const LANES_HEADING: &str = "Unicast lids with SLs, softib format";
const LANES_VERSION: u64 = 1;
