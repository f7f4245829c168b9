//! Subnet management packets and their attributes (IBA 14.2).

mod lanes;
mod manager;
mod node;
pub mod notice;
mod port;

pub use lanes::{SlToVlTable, VlArbitrationBlock, VlWeight, data_vls};
pub use manager::{SmInfo, SmState, sm_control};
pub use node::{LinearForwardingBlock, MulticastForwardingBlock, NodeDescription, NodeInfo, SwitchInfo};
pub use notice::Notice;
pub use port::{GuidBlock, MlnxExtPortInfo, PkeyBlock, PortInfo, PortInfoExtended, capability, capability2};

use crate::Lid;
use crate::layout::layout;
use crate::mad::{AttributeId, BASE_VERSION, Class, MAD_SIZE, Method, Status};

pub const CLASS_VERSION: u8 = 1;
pub const DATA_SIZE: usize = 64;
/// The most links that a directed route can cross.
pub const MAX_HOPS: usize = 63;

/// An attribute, as an SMP carries it.
pub type Data = [u8; DATA_SIZE];

/// The numbers of the subnet management attributes.
pub mod attribute {
    use crate::mad::AttributeId;

    pub const NOTICE: AttributeId = AttributeId::NOTICE;
    pub const NODE_DESCRIPTION: AttributeId = AttributeId(0x10);
    pub const NODE_INFO: AttributeId = AttributeId(0x11);
    pub const SWITCH_INFO: AttributeId = AttributeId(0x12);
    pub const GUID_INFO: AttributeId = AttributeId(0x14);
    pub const PORT_INFO: AttributeId = AttributeId(0x15);
    pub const PKEY_TABLE: AttributeId = AttributeId(0x16);
    pub const SL_TO_VL_TABLE: AttributeId = AttributeId(0x17);
    pub const VL_ARBITRATION_TABLE: AttributeId = AttributeId(0x18);
    pub const LINEAR_FORWARDING_TABLE: AttributeId = AttributeId(0x19);
    pub const MULTICAST_FORWARDING_TABLE: AttributeId = AttributeId(0x1b);
    pub const SM_INFO: AttributeId = AttributeId(0x20);
    pub const PORT_INFO_EXTENDED: AttributeId = AttributeId(0x33);
    pub const MLNX_EXT_PORT_INFO: AttributeId = AttributeId(0xff90);
}

layout! {
    /// An SMP of either class (IBA 14.2.1). A LID-routed one leaves the fields of the route zero.
    pub struct Smp[MAD_SIZE] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        /// The direction bit.
        returning: bool = (32, 1),
        status: Status = (33, 15),
        hop_pointer: u8 = (48, 8),
        hop_count: u8 = (56, 8),
        transaction: u64 = (64, 64),
        attribute: AttributeId = (128, 16),
        modifier: u32 = (160, 32),
        m_key: u64 = (192, 64),
        /// The requester's LID if a LID-routed part precedes the directed one, else permissive.
        dr_slid: Lid = (256, 16),
        /// The responder's LID if a LID-routed part follows the directed one, else permissive.
        dr_dlid: Lid = (272, 16),
        data: Data = (512, 512),
        /// The port by which each hop leaves, from index 1 on.
        initial_path: [u8; 64] = (1024, 512),
        /// The port by which each hop arrived, from index 1 on.
        return_path: [u8; 64] = (1536, 512),
    }
}

impl Smp {
    /// A LID-routed request with no data.
    pub fn request(method: Method, attribute: AttributeId, modifier: u32) -> Self {
        Self {
            base_version: BASE_VERSION,
            class: Class::SUBNET_LID_ROUTED,
            class_version: CLASS_VERSION,
            method,
            attribute,
            modifier,
            ..Self::default()
        }
    }

    /// The same request, directed all the way.
    pub fn along(self, path: &DirectedPath) -> Self {
        Self {
            class: Class::SUBNET_DIRECTED,
            hop_count: path.hops,
            dr_slid: Lid::PERMISSIVE,
            dr_dlid: Lid::PERMISSIVE,
            initial_path: path.ports,
            ..self
        }
    }
}

/// The ports by which a directed-route SMP leaves each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirectedPath {
    hops: u8,
    ports: [u8; MAX_HOPS + 1],
}

impl DirectedPath {
    /// The path to the sender's own node.
    pub const LOCAL: DirectedPath = DirectedPath { hops: 0, ports: [0; MAX_HOPS + 1] };

    /// This path and one more hop, or `None` if that exceeds [`MAX_HOPS`].
    pub fn then(mut self, port: u8) -> Option<Self> {
        self.hops += 1;
        *self.ports.get_mut(usize::from(self.hops))? = port;
        Some(self)
    }

    /// The port by which each hop leaves.
    pub fn ports(&self) -> &[u8] {
        &self.ports[1..=usize::from(self.hops)]
    }
}
