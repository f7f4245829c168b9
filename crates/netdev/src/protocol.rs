//! What passes between the daemon and the process that drives a host's network interfaces.
//!
//! The daemon makes the connection as it starts the process, so there is no opening message.

use serde::{Deserialize, Serialize};
use softib_cm::{Order, Progress};
use softib_control::{Notice, Request, Role, RoleKind};
use softib_hostnet::AddressRange;

/// How a fabric with network namespaces sets its hosts' interfaces up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// Whether IPoIB interfaces start in connected mode.
    pub is_connected: bool,
    /// The VLANs that get an interface on top of EoIB's.
    pub vlans: Vec<u16>,
    /// The addresses that the user has chosen.
    pub addresses: Option<AddressRange>,
}

/// What a driver tells the daemon.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromNetdev {
    /// The interfaces are up. The message carries the descriptors of the host's namespaces.
    Ready,
    /// Why the driver is about to exit.
    Failed(String),
    Order(Order),
}

impl Role for FromNetdev {
    const KIND: RoleKind = RoleKind::Driver;
}

impl Request for FromNetdev {
    type Role = Self;
}

impl Notice for FromNetdev {}

/// What the daemon tells a driver.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToNetdev {
    /// The first message. It has the fabric's folder, and the device of each of the host's ports, by number.
    Start {
        fabric: Vec<u8>,
        host: String,
        devices: Vec<u32>,
        setup: Setup,
        /// The host has had a driver before. Only then must its neighbours hear of this one.
        is_restart: bool,
    },
    Progress(u64, Progress),
    /// A `mode` file has been written.
    ReadModes,
}
