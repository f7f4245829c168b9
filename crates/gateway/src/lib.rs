//! A gateway between a fabric and an Ethernet, in one IPv4 subnet. It is a process that uses a host's first port.
//!
//! | Traffic | Way |
//! |---|---|
//! | ARP | The gateway answers on the Ethernet for the hosts. Its host's kernel answers on the fabric for everyone else |
//! | IP | Through a TAP on that host, whose kernel forwards it |
//! | A QP's requests | Its own device makes the packets and keeps the timers. The gateway only frames them as RoCE v2 |
//! | Requests for a QP | The gateway is their responder, and enters the QP as any sender would |
//! | The connection manager's MADs | Through the daemon, with their addresses translated |
//!
//! QP numbers, keys and PSNs are the same on both sides, so an ACK always comes from the far end.
//!
//! The wire is untrusted. Every table that it can add to has a limit.

mod addresses;
mod clients;
mod connecting;
mod forwarder;
mod frames;
mod host_link;
mod neighbours;
mod serving;
mod wire;

pub use forwarder::{Forwarder, Outlets};
pub use frames::{Ends, frame_batch};
pub use serving::Gateway;
pub use wire::Wire;
