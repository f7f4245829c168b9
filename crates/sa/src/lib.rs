//! The subnet administrator (IBA 15): queries in, records out. Nothing here does I/O.

mod subnet;

pub use subnet::{Manager, Port, Subnet};
