//! What Linux shows a process: sysfs, and the uverbs, umad, issm and rdma_cm devices.

pub mod control;
mod host;
pub mod launchers;
pub mod mad;
pub mod net;
pub mod opensm;
pub mod paths;
pub mod recording;
pub mod site_settings;
pub mod sysfs;
pub mod ucma;
pub mod umad;
pub mod uverbs;

use host::program_name;
pub use host::{FABRIC_VARIABLE, HOST_VARIABLE, Host, RUNTIME_VARIABLE, hop_variables};
