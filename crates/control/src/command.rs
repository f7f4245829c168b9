//! The requests of softib's commands, and of processes that need something once.

use serde::{Deserialize, Serialize};

use crate::faults::{Faults, Scenario, TracedPath};
use crate::requests::role;

role!(Command {
    GetStatus => Status,
    ListHosts => Vec<String>,
    GetCounters => Vec<PortTraffic>,
    ListFaults => Faults,
    TracePath => TracedPath,
    PrepareHost => PreparedHost,
    ExportSysfs => (),
    EnterHost => (),
    ClaimPort => PortClaim,
    Play => Played,
    HostLog,
    GidSearch,
    LogGidSearch => (),
    Down,
    ListAdapters => Vec<crate::guest::Adapter>,
    DescribeSubnet => SubnetForGuest,
    StartSdp => (),
});

/// Asks for the fabric's [`Status`].
#[derive(Debug, Serialize, Deserialize)]
pub struct GetStatus;

/// Asks for the hosts' names.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListHosts;

/// Asks for the ports' counters. Ports that have counted nothing are left out.
#[derive(Debug, Serialize, Deserialize)]
pub struct GetCounters;

/// Asks for all that is broken now.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListFaults;

/// Asks for the route between two hosts or ports.
#[derive(Debug, Serialize, Deserialize)]
pub struct TracePath {
    pub from: String,
    pub to: String,
}

/// Brings a host's sysfs tree up to date.
#[derive(Debug, Serialize, Deserialize)]
pub struct PrepareHost(pub String);

/// Has the daemon keep a prepared host's counter files current from now on, for programs that bypass our library.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExportSysfs(pub String);

/// The reply comes once the host's interfaces are up, and carries its namespaces.
#[derive(Debug, Serialize, Deserialize)]
pub struct EnterHost(pub String);

/// Starts the driver that takes [calls on SDP sockets](crate::sdp), unless it is running.
#[derive(Debug, Serialize, Deserialize)]
pub struct StartSdp;

/// Claims a TCP port of the machine's loopback address for this fabric.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClaimPort(pub u16);

/// Which fabric holds a port of the machine's loopback address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortClaim {
    Ours,
    AnotherFabrics,
}

/// Plays a scenario. The call has a reply for each fault, and a last one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Play {
    pub scenario: Scenario,
    /// Whether the command waits for every step. If not, the last reply comes after the steps that are due at once, and
    /// the other steps outlast the connection.
    pub waits: bool,
}

/// One of the replies to [`Play`].
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Played {
    Fault(String),
    /// The built-in manager has dealt with the faults.
    Finished,
}

/// A line for the fabric's log.
#[derive(Debug, Serialize, Deserialize)]
pub enum Log {
    Failure(String),
    Event(String),
}

/// A line about a host, which belongs to no open device.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostLog {
    pub host: String,
    pub line: Log,
}

/// News of a process that searches an InfiniBand port's GID table, as one that is written for RoCE would.
#[derive(Debug, Serialize, Deserialize)]
pub enum GidSearch {
    Made { host: String, program: String },
    Exited { has_failed: bool },
}

/// A command has failed, so the daemon is to log a [`GidSearch`] that led to nothing, if there was one.
#[derive(Debug, Serialize, Deserialize)]
pub struct LogGidSearch;

/// Stops the fabric. The connection closes once nothing is left.
#[derive(Debug, Serialize, Deserialize)]
pub struct Down;

/// A summary of a running fabric.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub hosts: usize,
    pub adapters: usize,
    pub switches: usize,
    pub routers: usize,
    pub links: usize,
    pub link_layer: softib_wire::roce::LinkLayer,
    /// Whether hosts have network namespaces.
    pub netns: bool,
    pub mode: softib_fabric::Mode,
    pub seed: u64,
    pub subnet_up: bool,
    /// Whether `softib faults` has anything to list.
    pub has_faults: bool,
    /// The routing engine in use, if the built-in manager runs the subnet.
    pub engine: Option<String>,
    pub open_devices: usize,
    /// The packets that have crossed the fabric, of RDMA and of IP. MADs and acknowledgements are left out.
    pub data_packets: u64,
    /// Those of them that are not IP.
    pub rdma_packets: u64,
    /// The payload of programs' sends, writes, reads and atomics.
    pub rdma_bytes: u64,
    /// The payload of hosts' interfaces, which is IP with its headers. Their multicasts are left out.
    pub ip_bytes: u64,
    /// Those that were allowed are left out.
    pub hazards: u64,
    pub pid: u32,
}

/// A host that is ready for programs.
#[derive(Debug, Serialize, Deserialize)]
pub struct PreparedHost {
    /// The host's name, as the fabric spells it.
    pub name: String,
    pub has_namespaces: bool,
}

/// One port's counters since the fabric started.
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

/// Asks for a host's adapters, as a virtual machine would have them.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListAdapters(pub String);

#[derive(Debug, Serialize, Deserialize)]
pub struct DescribeSubnet;

/// What decides how a guest sets its interfaces up.
#[derive(Debug, Serialize, Deserialize)]
pub struct SubnetForGuest {
    /// Some port has a subnet manager, built in or not.
    pub has_manager: bool,
    /// Hosts' IPoIB is in connected mode.
    pub is_connected: bool,
}
