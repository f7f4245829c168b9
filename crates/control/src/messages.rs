//! What clients ask of the daemon, and its replies.

use std::io;

use serde::{Deserialize, Serialize};
use softib_verbs::agent::Registration;

use super::Frame;
use super::faults::{Faults, Scenario, Way};
use super::netdev::{FromNetdev, ToNetdev};
use crate::ucma::{Call, Outcome};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Opens a host's `device`th adapter, and carries the process's files. Gets `Client`, with the fabric's file, the
    /// switchboard's, the device's segment and the provider's ring. The device is closed when the connection is.
    Open {
        host: String,
        device: u32,
        program: String,
    },
    /// Gets `Client` with that client's files, or `Absent`.
    Meet(u32),
    /// Gets `Qpns`, or `Absent` if none are left.
    ClaimQpns(u32),
    /// Attaches a QP to a multicast group, or detaches it. Gets `Done`.
    Attach {
        qpn: u32,
        mlid: u16,
        mgid: [u8; 16],
        is_attached: bool,
    },
    /// Gets `Members`.
    Members {
        mlid: u16,
        mgid: [u8; 16],
    },
    /// Makes the connection a umad device for a host's `port`th port. Gets `Done`, and then MADs.
    OpenUmad {
        host: String,
        port: u32,
        program: String,
    },
    /// Makes the connection an issm device. Gets `Done` once it holds the port, or `Failed`.
    OpenIssm {
        host: String,
        port: u32,
        program: String,
        may_wait: bool,
    },
    /// Each of these two carries the socket for its reply.
    Register(u32, Registration),
    Unregister(u32),
    /// It has a reply only if it too carries a socket.
    SendMad(Envelope),
    /// Logs a failure. It has no reply.
    Explain(String),
    /// Logs an event. It has no reply.
    Note(String),
    /// Brings a host's sysfs tree up to date. Gets `Host`.
    PrepareHost(String),
    Status,
    Hosts,
    Counters,
    /// The connection closes, with no reply, once nothing is left.
    Down,
    /// Makes the connection an rdma_cm event channel. Gets `Channel`, and then a `Done` as each token.
    OpenChannel {
        host: String,
        program: String,
    },
    /// Gets `Outcome`.
    Call(Call),
    /// Claims a TCP port of the machine's loopback address. Gets `Done`, or `Absent` if another fabric has it.
    ClaimPort(u16),
    /// Gets a `Happened` for each fault, and `Done` once the manager has dealt with them. Unless it `waits`, that
    /// is after the steps that are due at once, and the others outlast the connection.
    Play {
        scenario: Scenario,
        waits: bool,
    },
    /// A sender has reached the count of bytes that a scenario waits for. Gets `Done`.
    BytesReached,
    Faults,
    /// Gets `Way`.
    Way(String, String),
    /// Of these hosts' packets, or of all. Gets `Done`, and then `Frames`.
    Capture(Vec<String>),
    /// Gets `Done` after the last `Frames`.
    EndCapture,
    /// Copies of a sender's packets. It has no reply.
    Frames(Vec<Frame>),
    /// Makes the connection a umad device where a built-in manager would sit, so that no host's cable cuts it
    /// off. Gets `Done`, or `Absent` if no such node has power.
    OpenVantage,
    /// Gets `Done` with a host's namespaces, once its interfaces are up.
    Enter(String),
    /// It has no reply.
    Netdev(FromNetdev),
    /// As `Open`, for a host's driver. Gets `Absent` while the host is down.
    OpenForDriver {
        host: String,
        device: u32,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Client {
        id: u32,
        node: u32,
        label: String,
    },
    Qpns(u32),
    Absent,
    Done,
    /// An errno.
    Failed(i32),
    /// The node and number of each attached QP.
    Members(Vec<(u32, u32)>),
    Mad(Envelope),
    MadTimedOut(Envelope),
    Host(PreparedHost),
    Status(Status),
    Hosts(Vec<String>),
    Counters(Vec<PortTraffic>),
    Refused(String),
    /// An agent asked for QP0, on a RoCE port.
    NoSubnetQp,
    Channel(u64),
    Outcome(Outcome),
    Happened(String),
    Faults(Faults),
    Way(Box<Way>),
    Frames {
        frames: Vec<Frame>,
        /// Those that there was no room for since the last reply.
        lost: u64,
        /// Those that are still to come.
        behind: u64,
    },
    Netdev(ToNetdev),
}

/// A message to or from a umad device, with the other end's address.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Envelope {
    /// The descriptor's own number for the agent.
    pub agent: u32,
    pub timeout_ms: u32,
    pub retries: u32,
    pub lid: u16,
    pub qpn: u32,
    pub sl: u8,
    pub pkey_index: u16,
    pub path_bits: u8,
    pub gid: Option<[u8; 16]>,
    pub bytes: Vec<u8>,
}

impl Reply {
    /// The error for a reply of the wrong kind.
    pub fn unexpected(self) -> io::Error {
        match self {
            Self::Refused(why) => io::Error::other(why),
            other => io::Error::other(format!("the daemon sent an unexpected reply: {other:?}")),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub hosts: usize,
    pub adapters: usize,
    pub switches: usize,
    pub links: usize,
    pub link_layer: softib_wire::roce::LinkLayer,
    /// Whether hosts have network namespaces.
    pub netns: bool,
    pub subnet_up: bool,
    /// Whether `softib faults` has anything to list.
    pub has_faults: bool,
    /// The routing engine in use, if the built-in manager runs the subnet.
    pub engine: Option<String>,
    pub open_devices: usize,
    /// The packets of verbs programs that have crossed the fabric. MADs are left out.
    pub data_packets: u64,
    pub pid: u32,
}

/// A host that is ready for programs.
#[derive(Debug, Serialize, Deserialize)]
pub struct PreparedHost {
    /// As the fabric spells it.
    pub name: String,
    pub has_namespaces: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PortTraffic {
    pub node: String,
    pub guid: String,
    pub kind: String,
    pub port: u8,
    pub xmit_bytes: u64,
    pub rcv_bytes: u64,
    pub xmit_packets: u64,
    pub rcv_packets: u64,
    pub xmit_discards: u64,
    pub rcv_errors: u64,
    pub rcv_switch_relay_errors: u64,
}
