//! The plan, as the administrator reads it.

use softib_sa::{Port, QosLevel, QosQuery, Subnet};
use softib_topo::{End, NodeId};
use softib_wire::smp::{Data, LinearForwardingBlock, NodeDescription, NodeInfo, SmInfo, SwitchInfo};
use softib_wire::{Guid, Lid, Pkey, Sl};

use crate::config::PathEnd;
use crate::known_groups::KnownGroups;
use crate::plan::Plan;
use crate::survey::{Load, Switch};
use crate::{Config, lanes};

pub(crate) struct View<'a> {
    pub plan: &'a Plan,
    pub config: &'a Config,
    pub known_groups: &'a KnownGroups,
    pub own: SmInfo,
}

impl View<'_> {
    fn switch(&self, node: NodeId) -> Option<&Switch> {
        self.plan.survey.nodes.get(node.index())?.switch.as_deref()
    }

    fn with_lanes(&self, end: End) -> Option<End> {
        (self.plan.survey.find_port(end)?.lane_load == Load::Done).then_some(end)
    }
}

impl Subnet for View<'_> {
    fn own_port(&self) -> End {
        self.plan.survey.own_port().end
    }

    fn node_count(&self) -> u32 {
        self.plan.survey.nodes.len() as u32
    }

    fn node_info(&self, node: NodeId) -> Option<NodeInfo> {
        Some(self.plan.survey.nodes.get(node.index())?.info)
    }

    fn description(&self, node: NodeId) -> NodeDescription {
        self.plan.survey.nodes.get(node.index()).map(|node| node.description).unwrap_or_default()
    }

    fn switch_info(&self, node: NodeId) -> Option<SwitchInfo> {
        Some(self.switch(node)?.info)
    }

    fn port(&self, end: End) -> Option<Port> {
        let peer = self.plan.survey.find_port(end)?.peer;
        Some(Port { guid: self.plan.survey.end_port(end).guid, info: self.plan.addressed(end), peer })
    }

    fn port_by_lid(&self, lid: Lid) -> Option<End> {
        self.plan.owner(lid)
    }

    fn port_by_guid(&self, guid: Guid) -> Option<End> {
        self.plan.survey.by_port_guid.get(&guid).copied()
    }

    fn node_by_guid(&self, guid: Guid) -> Option<NodeId> {
        self.plan.survey.by_guid.get(&guid).copied()
    }

    fn routers(&self) -> Vec<NodeId> {
        self.plan.topology.routers().collect()
    }

    fn pkeys(&self, end: End) -> &[Pkey] {
        self.plan.survey.find_port(end).map_or(&[], |port| &port.pkeys)
    }

    fn route(&self, switch: NodeId, lid: Lid) -> Option<u8> {
        self.switch(switch)?;
        let port = *self.plan.tables.of(switch).get(usize::from(lid.0))?;
        (port != LinearForwardingBlock::NO_PORT).then_some(port)
    }

    fn multicast_ports(&self, switch: NodeId, mlid: Lid, position: u8) -> u16 {
        self.switch(switch).map_or(0, |switch| switch.multicast.mask(mlid, position))
    }

    fn sl_to_vl(&self, output: End, input: u8) -> Option<[u8; 8]> {
        let node = self.plan.survey.node(self.with_lanes(output)?.node);
        let last_input = if node.is_switch() { node.info.port_count } else { 0 };
        let table =
            lanes::sl_to_vl(&self.plan.survey, self.config, output).filter(|_| input <= last_input)?;
        Some(table.packed.to_be_bytes())
    }

    fn vl_arbitration(&self, end: End, block: u8) -> Option<Data> {
        Some(lanes::arbitration(&self.plan.survey, self.config, self.with_lanes(end)?, block)?.emit())
    }

    fn partition_sl(&self, pkey: Pkey) -> Sl {
        let Some(partitions) = &self.config.partitions else { return self.known_groups.sl_of(pkey) };
        partitions.get(pkey).filter(|_| self.config.qos.is_some()).map_or(Sl::ZERO, |partition| partition.sl)
    }

    fn qos_level(&self, query: &QosQuery) -> Option<&QosLevel> {
        let policy = self.config.qos_policy.as_ref()?;
        let ends = [query.source, query.destination].map(|end| PathEnd {
            port: self.plan.survey.subject(end),
            name: (self.plan.topology.node(end.node).description.trim().to_owned(), end.port),
            pkeys: self.pkeys(end),
        });
        Some(policy.level(query, &ends, self.config.partitions.as_ref()))
    }

    fn multicast_capacity(&self) -> u16 {
        self.plan.multicast_capacity
    }

    fn managers(&self) -> Vec<SmInfo> {
        std::iter::once(&self.own).chain(self.plan.survey.managers.values()).copied().collect()
    }
}
