//! What runs on top of the fabric: IP and Ethernet with `--netns`, sockets and storage.

mod addresses;
pub mod cluster;
mod ip;
mod namespaces;
mod outages;
mod sdp;
mod sockets;
pub mod storage;
