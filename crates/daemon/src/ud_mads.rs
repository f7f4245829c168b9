//! MADs between clients' ordinary UD QPs and the fabric's QP1s. A QP gets MADs once it has sent one.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use softib_fabric::{Fabric, FabricView, Packet, PortId};
use softib_hca::ClientId;
use softib_topo::NodeId;
use softib_wire::message::{Message, QpMad};
use softib_wire::transport::Qpn;

use crate::management::{packet_to, sender_of};

/// More are dropped, until the client has taken these.
const MOST_UNTAKEN: usize = 256;

#[derive(Default)]
pub struct UdMads {
    owners: HashMap<(PortId, Qpn), ClientId>,
    untaken: HashMap<ClientId, Vec<QpMad>>,
}

impl UdMads {
    /// Returns the packet to send, and its port.
    pub fn handle_send(
        &mut self,
        fabric: &Fabric,
        (client, node): (ClientId, NodeId),
        QpMad { port, qpn, message }: QpMad,
    ) -> Result<(PortId, Packet)> {
        let port = fabric.view().port_id(node, port).context("the adapter has no such port")?;
        let mad = message.bytes.try_into().map_err(|_| anyhow!("it is no whole MAD"))?;
        if ![Qpn::SUBNET, Qpn::GENERAL].contains(&qpn) {
            self.owners.insert((port, qpn), client);
        }
        Ok((port, Packet { source_qpn: qpn, ..packet_to(fabric.view(), port, message.peer, mad) }))
    }

    /// Keeps a packet if it is for such a QP, and returns the client to wake.
    pub fn accept(&mut self, view: &FabricView, port: PortId, packet: &Packet) -> Option<ClientId> {
        let client = *self.owners.get(&(port, packet.dest_qpn))?;
        let message = Message { peer: sender_of(view, port, packet), bytes: packet.mad.to_vec() };
        let untaken = self.untaken.entry(client).or_default();
        if untaken.len() < MOST_UNTAKEN {
            untaken.push(QpMad { port: view.port(port).number, qpn: packet.dest_qpn, message });
        }
        Some(client)
    }

    pub fn take(&mut self, client: ClientId) -> Vec<QpMad> {
        self.untaken.remove(&client).unwrap_or_default()
    }

    pub fn handle_close(&mut self, client: ClientId) {
        self.owners.retain(|_, owner| *owner != client);
        self.untaken.remove(&client);
    }
}
