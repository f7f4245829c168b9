//! The first message on a connection, which gives it its role. If it is refused, the connection has no role yet.
//!
//! `program` is the name under which the log shows the client.

use serde::{Deserialize, Serialize};

use crate::device::Identity;
use crate::gateway::Place;
use crate::guest::Adapter;
use crate::requests::role;
use crate::ucma::OpenedChannel;

role!(Opening {
    OpenCommands,
    OpenDevice => Identity,
    OpenDriverDevice => DriverDevice,
    OpenUmad => (),
    OpenVantage => Vantage,
    OpenIssm => Issm,
    OpenChannel => OpenedChannel,
    OpenRdmaCm,
    OpenCapture => (),
    OpenGuest => Adapter,
    OpenGuestDevice => Identity,
    OpenSdpDevice => Identity,
    OpenGateway => Place,
});

/// Opens a connection for [`crate::command`].
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenCommands;

/// Opens a host's `device`th adapter, for [`crate::device`]. The device is closed when the connection is.
///
/// The request carries the process's files. The reply carries the fabric's file, the switchboard's, the device's
/// segment and the provider's ring.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenDevice {
    pub host: String,
    pub device: u32,
    pub program: String,
}

/// As [`OpenDevice`], for the driver of the host's network interfaces.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenDriverDevice {
    pub host: String,
    pub device: u32,
}

/// The reply to [`OpenDriverDevice`].
#[derive(Debug, Serialize, Deserialize)]
pub enum DriverDevice {
    Opened(Identity),
    HostIsDown,
}

/// As [`OpenDevice`], for the driver of SDP sockets.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenSdpDevice {
    pub host: String,
    pub device: u32,
}

/// Opens the umad device of a host's `port`th port, for [`crate::umad`].
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenUmad {
    pub host: String,
    pub port: u32,
    pub program: String,
}

/// As [`OpenUmad`], on the switch where a built-in manager would run, so that no host's cable cuts it off.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenVantage {
    /// Which of the subnets that routers join, from 0. Every fabric has a vantage 0.
    pub subnet: u16,
}

/// The reply to [`OpenVantage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vantage {
    Opened,
    NoSwitchHasPower,
    NoSuchSubnet,
}

/// Marks a host's `port`th port as a subnet manager's, until the connection closes. No request may follow.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenIssm {
    pub host: String,
    pub port: u32,
    pub program: String,
    /// While another connection holds the port, the reply is put off.
    pub may_wait: bool,
}

/// The reply to [`OpenIssm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Issm {
    Held,
    Busy,
}

/// Makes the connection an rdma_cm event channel, on which [tokens](crate::ucma::Token) arrive. No request may follow.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenChannel {
    pub host: String,
    pub program: String,
}

/// Opens a connection for [`crate::ucma`].
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenRdmaCm;

/// Starts a [capture](crate::capture) of these hosts' packets, or of all if it names none.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenCapture {
    pub hosts: Vec<String>,
}

/// Claims a host's `device`th adapter for a [guest](crate::guest). The request carries a socket for later replies.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenGuest {
    pub host: String,
    pub device: u32,
}

/// As [`OpenDevice`], for the process that holds the adapter by [`OpenGuest`]. This client has all the guest's QPs.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenGuestDevice {
    pub host: String,
    pub device: u32,
}

/// Makes a host's first port the fabric's [gateway](crate::gateway), until the connection closes.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenGateway {
    pub host: String,
    /// The codes of the MTU that connections ask for, and of the most that the wire carries.
    pub mtus: [u8; 2],
    /// How many bytes a QP may have on the wire.
    pub window: u32,
}
