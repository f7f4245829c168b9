//! The RDMA devices that Linux shows a process: uverbs, umad, issm and rdma_cm. Also SDP's sockets.
//!
//! This runs inside the process. What the kernel keeps for all processes is in the daemon.

pub mod attributes;
pub mod device_numbers;
pub mod gid_lookups;
pub mod paths;
pub mod polling;
pub mod recording;
pub mod sdp;
pub mod ucma;
pub mod umad;
pub mod uverbs;
