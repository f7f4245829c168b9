//! Which addresses of the subnet are the fabric's, and which may be external.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use softib_hostnet::Plan;
use softib_wire::PortId;

pub struct Addresses {
    plan: Plan,
    by_port: HashMap<PortId, Ipv4Addr>,
}

impl Addresses {
    pub fn new(plan: Plan) -> Self {
        Self { by_port: plan.all_interfaces().map(|own| (own.port, own.ipv4)).collect(), plan }
    }

    pub fn of(&self, port: PortId) -> Option<Ipv4Addr> {
        self.by_port.get(&port).copied()
    }

    pub fn port_at(&self, address: Ipv4Addr) -> Option<PortId> {
        self.plan.interface_at(address.into()).map(|interface| interface.port)
    }

    pub fn is_external(&self, address: Ipv4Addr) -> bool {
        self.plan.is_spare(address)
    }

    /// The host's port, if one end is a host and the other is external. Nothing else crosses the gateway.
    pub fn crossing(&self, own: Ipv4Addr, external: Ipv4Addr) -> Option<PortId> {
        self.port_at(own).filter(|_| self.is_external(external))
    }
}
