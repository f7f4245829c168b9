//! What passes between the daemon and a gateway to Ethernet: the connection manager's MADs, its questions about
//! addresses, and a connection for each device that sends data there.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::guest::MadBytes;
use crate::requests::role;

role!(Gateway { ExternalMad, Found });

/// A MAD between a port of the fabric and a node on the Ethernet.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExternalMad {
    pub port: u32,
    pub external: Ipv4Addr,
    pub mad: MadBytes,
}

/// An address that the daemon asked for is some node's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Found(pub Ipv4Addr);

/// What the daemon tells a gateway.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToGateway {
    Mad(ExternalMad),
    Find(Ipv4Addr),
    /// The message carries a socket, whose other end this client has.
    Client(u32),
}

/// Where a gateway is on its host.
#[derive(Debug, Serialize, Deserialize)]
pub struct Place {
    pub device: u32,
    /// The adapter's number for the port.
    pub port: u8,
}
