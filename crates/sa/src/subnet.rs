//! What the administrator reads of the manager's knowledge.

use softib_topo::{End, NodeId};
use softib_wire::smp::{Data, NodeDescription, NodeInfo, PortInfo, SmInfo, SwitchInfo};
use softib_wire::{Guid, Lid, Pkey, Sl};

use crate::{QosLevel, QosQuery};

/// The subnet as the manager last saw or set it.
///
/// An *end port* is one with a LID: an adapter's port, or a switch's port 0. Ids need to hold only
/// for one call into the administrator, which remembers ports by GUID. Arguments may come from a
/// query, so one that names nothing gives `None` or an empty slice. No look-up should be a scan.
pub trait Subnet {
    /// The end port on which the manager runs.
    fn own_port(&self) -> End;

    /// Every node's id is below this.
    fn node_count(&self) -> u32;

    /// A node's NodeInfo. The fields that differ between a node's ports are ignored.
    fn node_info(&self, node: NodeId) -> Option<NodeInfo>;

    fn description(&self, node: NodeId) -> NodeDescription;

    /// `None` unless the node is a switch.
    fn switch_info(&self, node: NodeId) -> Option<SwitchInfo>;

    /// Any port of a switch, cabled or not, and those of an adapter that lie in this subnet.
    fn port(&self, end: End) -> Option<Port>;

    /// The end port that answers to this LID, which need not be its base LID.
    fn port_by_lid(&self, lid: Lid) -> Option<End>;

    /// The end port with this GUID.
    fn port_by_guid(&self, guid: Guid) -> Option<End>;

    fn node_by_guid(&self, guid: Guid) -> Option<NodeId>;

    /// The routers that have a port in this subnet.
    fn routers(&self) -> Vec<NodeId>;

    /// A port's P_Key table. Empty entries at its end may be left out.
    fn pkeys(&self, end: End) -> &[Pkey];

    /// The port by which a switch forwards a unicast LID.
    fn route(&self, switch: NodeId, lid: Lid) -> Option<u8>;

    /// The ports `16 * position..16 * position + 16` by which a switch forwards a multicast LID,
    /// with the lowest in bit 0.
    fn multicast_ports(&self, switch: NodeId, mlid: Lid, position: u8) -> u16;

    /// The SLtoVLMappingTable of packets that leave by `output`, if the manager has read or set it.
    /// `input` is 0 on an adapter.
    fn sl_to_vl(&self, output: End, input: u8) -> Option<[u8; 8]>;

    /// Block 1 to 4 of a port's VLArbitrationTable, if the manager has read or set it.
    fn vl_arbitration(&self, end: End, block: u8) -> Option<Data>;

    /// Every subnet manager that is known, this one included.
    fn managers(&self) -> Vec<SmInfo>;

    /// The SL of a partition's paths, where a query leaves it open.
    fn partition_sl(&self, pkey: Pkey) -> Sl;

    /// What the QoS policy makes of a path. `None` if there is no policy.
    fn qos_level(&self, query: &QosQuery) -> Option<&QosLevel>;

    /// How many MLIDs the smallest of the switches' multicast tables holds. It is asked each time a
    /// group is created.
    fn multicast_capacity(&self) -> u16;
}

/// A port, and the far end of its cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// The port's GUID. On a switch, the GUID of port 0.
    pub guid: Guid,
    pub info: PortInfo,
    pub peer: Option<End>,
}
