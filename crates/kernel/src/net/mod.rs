//! A host's place on the network: its names, interfaces and addresses.

mod plan;

pub use plan::{Interface, Plan};
