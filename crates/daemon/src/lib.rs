//! Runs one fabric: its clients, clean-up and event log.
//!
//! [`Server`] is the process: its folder, its signals, and the loop that sleeps. [`Daemon`] does one turn of work
//! whenever it is called, by the [`Clock`] that it was given. It only routes: the state is in these services, none
//! of which knows the daemon.
//!
//! | Service | Owns |
//! |---|---|
//! | `sessions` | The connections, and the replies that wait to be sent |
//! | `clients` | Open verbs devices, their multicast attachments and their traffic |
//! | `management` | The MAD layer and the built-in subnet managers |
//! | `umad` | Programs' umad and issm devices |
//! | `ud_mads` | MADs between ordinary UD QPs and QP1 |
//! | `guests` | The adapters that virtual machines hold |
//! | `connections` | Every host's connection manager |
//! | `faults` | Scenarios and flapping cables |
//! | `captures` | Packets on their way to `softib capture` |
//! | `hazards` | What adapters have found wrong with programs |
//! | `gid_searches` | Processes that may have failed for want of RoCE |
//! | `trees` | Hosts' sysfs files |
//! | `drivers` | The processes that hold hosts' network namespaces |
//! | `sdp` | The process that drives SDP sockets |

mod addresses;
mod captures;
mod clients;
mod clock;
mod cluster;
pub mod confinement;
mod connections;
mod daemon;
pub mod descriptors;
mod drivers;
mod env;
mod exports;
mod faults;
mod gateway;
mod gid_searches;
mod guests;
mod hazards;
pub mod installation;
mod interface_mtus;
pub mod log;
mod management;
mod paths;
pub mod processes;
mod removal;
pub mod runtime;
mod sdp;
mod server;
mod sessions;
mod trees;
mod ud_mads;
mod umad;

pub use clock::Clock;
pub use daemon::{Daemon, PortChangeWork, Settings};
pub use drivers::DRIVER_COMMAND;
pub use faults::percent;
pub use hazards::HazardTally;
pub use management::registration;
pub use sdp::SDP_COMMAND;
pub use server::{Server, ServerSettings, is_abandoned};
