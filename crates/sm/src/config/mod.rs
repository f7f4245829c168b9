//! What an operator can tell the manager, and OpenSM's files that say it.

mod mistakes;
mod opensm_defaults;
mod options_file;
mod partitions;
mod partitions_file;
mod qos;
mod qos_policy;
mod qos_policy_file;
mod roots;
mod text;

use std::sync::Arc;
use std::time::Duration;

use softib_route::Engine;

use crate::GivenTables;
pub use mistakes::Mistakes;
pub use options_file::Options;
pub use partitions::{EndPort, Group, Membership, Partition, Partitions, PortKind};
pub use partitions_file::read_partitions;
pub use qos::{Arbitration, PortQos, Qos};
pub(crate) use qos_policy::PathEnd;
pub use qos_policy::QosPolicy;
pub use roots::Roots;
pub use text::{FileError, MAX_FILE_BYTES, MAX_LINE_BYTES, Warning};

/// The manager's settings. A setting of the subnet that is `None` was not given. The manager then keeps what it finds,
/// and on a subnet that nobody has configured it uses OpenSM's default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub engine: Engine,
    /// The top of up/down routes. With none, the engine chooses.
    pub roots: Roots,
    /// Tables to load in place of the engine's.
    pub given_tables: Option<Arc<GivenTables>>,
    /// From 0 to 15. The highest priority is elected master, and in a tie the lowest GUID.
    pub priority: u8,
    /// Discover and plan, but send no Set.
    pub dry_run: bool,
    pub subnet_prefix: Option<u64>,
    /// The LMC of adapters' ports. A switch has one LID.
    pub lmc: Option<u8>,
    pub m_key: u64,
    /// PortInfo's M_KeyProtectBits, from 0 to 3.
    pub m_key_protection: Option<u8>,
    /// The M_Key's lease period in seconds; 0 is for ever.
    pub m_key_lease: Option<u16>,
    /// The SM_Key, by which managers recognise each other.
    pub sm_key: u64,
    /// The key that makes a request to the administrator a trusted one.
    pub sa_key: u64,
    /// The time between light sweeps. With none, only traps start a sweep.
    pub sweep_interval: Option<Duration>,
    /// How long to wait for one response.
    pub mad_timeout: Duration,
    /// How many times to send a request again, after the first time.
    pub mad_retries: u32,
    /// The most requests in flight; at least 1. By default, [`Config::HARDWARE_WINDOW`].
    pub mad_window: Option<usize>,
    /// The time between a standby's polls of the master. The default depends on whether the master is softib's too.
    pub polling_interval: Option<Duration>,
    /// How many more polls must go unanswered, after the first, for the master to count as dead.
    pub polling_retries: Option<u32>,
    /// PortInfo's SubnetTimeOut: 4.096 µs times two to this power.
    pub subnet_timeout: Option<u8>,
    /// SwitchInfo's LifeTimeValue, encoded like `subnet_timeout`.
    pub packet_life_time: Option<u8>,
    /// PortInfo's HOQLife for switches' ports that lead to switches, encoded like `subnet_timeout`.
    pub hoq_life: Option<u8>,
    /// HOQLife for switches' ports that lead to adapters.
    pub leaf_hoq_life: Option<u8>,
    /// The limit on PortInfo's OperationalVLs, in its code: 1 is VL 0 alone, and 5 is VLs 0 to 14.
    pub max_operational_vls: Option<u8>,
    /// Ignore the LIDs that ports have when this manager first becomes master.
    pub reassign_lids: bool,
    pub partitions: Option<Partitions>,
    /// Becomes [`Partitions::allow_both`] of the partitions that are adopted.
    pub allow_both_pkeys: bool,
    pub enforcement: Option<Enforcement>,
    pub qos: Option<Qos>,
    pub qos_policy: Option<QosPolicy>,
}

/// Whether switches check the P_Keys of packets from adapters, and of those to adapters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Enforcement {
    pub inbound: bool,
    pub outbound: bool,
}

impl Enforcement {
    pub const BOTH: Self = Self { inbound: true, outbound: true };
    pub const OFF: Self = Self { inbound: false, outbound: false };
}

impl Config {
    pub const MAX_PRIORITY: u8 = 15;
    /// OpenSM's `max_wire_smps`. VL15 has no flow control, so a switch drops the SMPs that it has no room for.
    pub const HARDWARE_WINDOW: usize = 4;
    /// For a manager inside one of our own fabrics, whose agents drop nothing.
    pub const BUILT_IN_WINDOW: usize = 64;

    /// Adopts a file's partitions under these options: with QoS off, their SLs become 0.
    pub fn set_partitions(&mut self, mut partitions: Partitions) {
        partitions.allow_both = self.allow_both_pkeys;
        if self.qos.is_none() {
            partitions.clear_sls();
        }
        self.partitions = Some(partitions);
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            engine: Engine::Auto,
            roots: Roots::default(),
            given_tables: None,
            priority: 0,
            dry_run: false,
            subnet_prefix: None,
            lmc: None,
            m_key: 0,
            m_key_protection: None,
            m_key_lease: None,
            sm_key: 1,
            sa_key: 1,
            sweep_interval: Some(Duration::from_secs(10)),
            mad_timeout: Duration::from_millis(200),
            mad_retries: 7,
            mad_window: None,
            polling_interval: None,
            polling_retries: None,
            subnet_timeout: None,
            packet_life_time: None,
            hoq_life: None,
            leaf_hoq_life: None,
            max_operational_vls: None,
            reassign_lids: false,
            partitions: None,
            allow_both_pkeys: false,
            enforcement: None,
            qos: None,
            qos_policy: None,
        }
    }
}
