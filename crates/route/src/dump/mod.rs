//! Forwarding tables as text: OpenSM's dumps, and the output of `dump_fts`, `ibroute` and ibdiagnet.

mod join;
mod lines;
mod read;
mod write;

pub use join::Loaded;
pub use read::{Dump, DumpError};
pub use write::write_dump;

/// Starts a dump that has SLs. To OpenSM it is a table's heading that lacks its GUID.
const LANES_HEADING: &str = "Unicast lids with SLs, softib format";
const LANES_VERSION: u64 = 1;
