//! Connections to nodes beyond a gateway to Ethernet.
//!
//! Such a node's GID is its IPv4 address. The gateway finds out whether it is there, and the path to it is the path to
//! the gateway, with that GID.

use std::net::{IpAddr, Ipv4Addr};

use softib_wire::Gid;
use softib_wire::roce::HOP_LIMIT;
use softib_wire::sa::PathRecord;

use super::{Handle, Output, RdmaCm};
use crate::Network;

/// Linux's for RoCE. It makes the timeout of an ACK about half a second.
const LIFETIME: u8 = 16;

impl RdmaCm {
    /// The gateway has had an answer from this address.
    pub fn handle_found(&mut self, network: &impl Network, address: Ipv4Addr) {
        for (_, handle) in self.resolving.clone() {
            if self.sought(network, handle) == Some(address) {
                self.resolve_ip(network, handle, super::resolve::Try::Answered);
            }
        }
    }

    /// Has the gateway look for an id's destination, if it may be there.
    pub(super) fn seek(&mut self, network: &impl Network, handle: Handle) {
        self.outputs.extend(self.sought(network, handle).map(Output::Seek));
    }

    fn sought(&self, network: &impl Network, handle: Handle) -> Option<Ipv4Addr> {
        let IpAddr::V4(address) = self.id(handle).location.destination?.ip()? else { return None };
        network.gateway_to(Gid::from_ip(address.into())).map(|_| address)
    }

    /// Makes a path lead on to an id's destination, if that is beyond the gateway.
    pub(super) fn via_gateway(&self, network: &impl Network, handle: Handle, path: PathRecord) -> PathRecord {
        let id = self.id(handle);
        let dgid = id.location.destination_gid;
        let Some((_, mtu)) = network.gateway_to(dgid) else { return path };
        let lifetime = if id.ack_timeout.is_some() { path.lifetime } else { LIFETIME };
        PathRecord { dgid, hop_limit: HOP_LIMIT, mtu: path.mtu.min(mtu as u8), lifetime, ..path }
    }
}

/// The GID of the port at which packets for `gid` leave the subnet, or else `gid` itself.
pub(super) fn next_hop(network: &impl Network, gid: Gid) -> Gid {
    network.gateway_to(gid).map_or(gid, |(port, _)| port.gid)
}
