//! The cluster that a daemon emulates.

use anyhow::{Result, ensure};
use softib_control::command::PortTraffic;
use softib_fabric::{Fabric, FabricView, PortCounters, PortId};
use softib_hostnet::Plan;
use softib_topo::{Host, Hosts, NodeKind, Topology};

/// Only the fabric ever changes. Services name a host by its position in `hosts`, which is also that in `plan`.
pub struct Cluster {
    pub fabric: Fabric,
    pub topology: Topology,
    pub size: Size,
    pub hosts: Hosts,
    pub plan: Plan,
}

/// A topology's counts, which take a pass over every port to find.
#[derive(Clone, Copy)]
pub struct Size {
    pub adapters: usize,
    pub switches: usize,
    pub routers: usize,
    pub links: usize,
}

impl Size {
    pub fn of(topology: &Topology) -> Self {
        let (adapters, switches) = (topology.adapter_count(), topology.count(NodeKind::Switch));
        Self { adapters, switches, routers: topology.routers().len(), links: topology.link_count() }
    }
}

impl Cluster {
    pub fn view(&self) -> &FabricView {
        self.fabric.view()
    }

    pub fn host(&self, position: usize) -> &Host {
        self.hosts.get(position).expect("positions come from the list of hosts")
    }

    /// No program can open a device on a host that has failed, or that a guest holds.
    pub fn running_host(&self, name: &str) -> Result<(usize, &Host)> {
        let (position, host) = self.powered_host(name)?;
        self.require_no_guest(host).map(|()| (position, host))
    }

    pub fn has_guest(&self, host: &Host) -> bool {
        host.devices.iter().any(|device| self.fabric.has_guest(device.node))
    }

    pub fn require_no_guest(&self, host: &Host) -> Result<()> {
        let name = &host.name;
        ensure!(
            !self.has_guest(host),
            "{name} is a virtual machine; run the program in its guest, or on another host"
        );
        Ok(())
    }

    pub fn powered_host(&self, name: &str) -> Result<(usize, &Host)> {
        let (position, host) = self.hosts.find(name)?;
        let name = &host.name;
        ensure!(
            self.view().has_power(host.devices[0].node),
            "{name} is down; `softib host up {name}` brings it back"
        );
        Ok((position, host))
    }

    pub fn ports(&self) -> impl Iterator<Item = PortId> + use<> {
        (0..self.view().port_count() as u32).map(PortId)
    }

    /// The counters of each port that has counted anything.
    pub fn traffic(&self) -> Vec<PortTraffic> {
        self.ports().filter_map(|port| traffic(&self.fabric, port)).collect()
    }
}

fn traffic(fabric: &Fabric, port: PortId) -> Option<PortTraffic> {
    let counters = Some(fabric.totals(port)).filter(|counters| *counters != PortCounters::default())?;
    let status = fabric.view().port(port);
    let node = fabric.view().node(status.node);
    let kind = match node.kind {
        NodeKind::Switch => "switch",
        NodeKind::Adapter if fabric.view().is_router(status.node) => "router",
        NodeKind::Adapter => "adapter",
    };
    Some(PortTraffic {
        node: fabric.view().node_name(status.node),
        guid: node.guid.to_string(),
        kind: kind.to_owned(),
        port: status.number,
        xmit_bytes: counters.xmit_words * 4,
        rcv_bytes: counters.rcv_words * 4,
        xmit_packets: counters.xmit_packets,
        rcv_packets: counters.rcv_packets,
        xmit_discards: counters.xmit_discards,
        rcv_errors: counters.rcv_errors,
        rcv_switch_relay_errors: counters.rcv_switch_relay_errors,
    })
}
