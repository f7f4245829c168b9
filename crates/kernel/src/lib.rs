//! What Linux shows a process: sysfs and the uverbs device.

pub mod control;
mod host;
pub mod paths;
pub mod sysfs;
pub mod uverbs;

pub use host::{FABRIC_VARIABLE, HOST_VARIABLE, Host, RUNTIME_VARIABLE};
