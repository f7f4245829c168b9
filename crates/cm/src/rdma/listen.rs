//! The passive side: from a request to a listener, and to a new id.

use std::time::Instant;

use softib_sdp::Hello;
use softib_wire::Gid;
use softib_wire::cm::{IpHeader, Reason};

use super::{Attachment, Handle, Id, Location, Output, PortSpace, QpType, RdmaCm, State};
use crate::ib::{Connection, ConnectionId};
use crate::{Event, EventKind, IbAddress, Network, Parameters, SocketAddress};

impl RdmaCm {
    pub(super) fn admit(
        &mut self,
        network: &impl Network,
        connection: ConnectionId,
        qp_type: QpType,
        mut theirs: Parameters,
        now: Instant,
    ) {
        let request = &self.connections[connection];
        let (host, space) = (request.port.host, PortSpace::from_code(request.path.service_id >> 16));
        let (header, header_size) = match space {
            Some(PortSpace::Sdp) => (Hello::parse(&theirs.private).ok().map(|hello| hello.addresses), 0),
            _ => (IpHeader::parse(&theirs.private), IpHeader::SIZE),
        };
        let refusal = |why: &str| {
            let sender =
                header.map_or(format!("LID {}", request.peer.lid), |header| header.source.to_string());
            Output::Refusal(
                host,
                format!(
                    "a connection request from {sender} to port {} {why}",
                    request.path.service_id as u16
                ),
            )
        };
        let listener = match self.choose_listener(network, request, qp_type, header) {
            Ok(listener) => listener,
            Err((reason, why)) => {
                self.outputs.push_back(refusal(&format!("was rejected, because {why}")));
                let _ = self.connections.reject(connection, reason, &[], now);
                return self.connections.forget(connection, now);
            }
        };
        let parent = self.id(listener);
        let header = header.filter(|_| !parent.is_native());
        let new = Id {
            state: State::Connecting,
            is_unannounced: true,
            location: location_of(request, qp_type, header),
            connection: Some(connection),
            type_of_service: parent.type_of_service,
            ..Id::new(parent.channel, host, parent.space, qp_type)
        };
        let tag = parent.tag;
        let fate = if qp_type == QpType::Ud { "was refused" } else { "must be sent again, in 6 s" };
        let why =
            if parent.backlog == 0 { "the listener's backlog is full" } else { "there are too many ids" };
        let full = refusal(&format!("{fate}, because {why}"));
        let Some(handle) = (parent.backlog != 0).then(|| self.add_id(new).ok()).flatten() else {
            self.outputs.push_back(full);
            // Linux drops a request, and refuses a lookup.
            return match qp_type {
                QpType::Ud => self.connections.destroy(connection, now),
                _ => self.connections.forget(connection, now),
            };
        };
        self.connections.give_to(connection, handle);
        self.id_mut(listener).backlog -= 1;
        theirs.private.drain(..header.map_or(0, |_| header_size));
        self.queue(
            listener,
            Event { tag, handle: handle.0, parameters: theirs, ..Event::new(EventKind::ConnectRequest) },
        );
    }

    fn choose_listener(
        &self,
        network: &impl Network,
        request: &Connection,
        qp_type: QpType,
        header: Option<IpHeader>,
    ) -> Result<Handle, (Reason, String)> {
        let port = &request.port;
        // A guest takes the gateway for the node that it answers ARP for.
        if let Some(header) =
            header.filter(|header| network.gateway_to(Gid::from_ip(header.destination)).is_some())
        {
            let why = format!(
                "it is for {}, and a guest reaches that through the gateway by IP alone",
                header.destination
            );
            return Err((Reason::INVALID_GID, why));
        }
        let all: Vec<_> = self.listeners(request.path.service_id, Some(port.host)).collect();
        let on_device = |id: &Id| id.location.attachment.is_none_or(|own| own.node_guid == port.node_guid);
        let takes = |id: &Id| match (id.location.source, header) {
            (Some(SocketAddress::Ib(_)), _) => id.location.attachment.is_none_or(|own| own.port == port.id),
            (Some(own), Some(header)) => {
                let wanted = SocketAddress::Ip((header.destination, 0).into());
                own.is_same_place(&wanted)
                    || own.is_any() && (own.is_same_family(&wanted) || !id.keeps_to_family())
            }
            _ => false,
        };
        let Some((handle, id)) = all.iter().find(|(_, id)| on_device(id) && takes(id)) else {
            let reason = if all.iter().any(|(_, id)| on_device(id)) {
                Reason::CONSUMER
            } else {
                Reason::INVALID_SERVICE_ID
            };
            let elsewhere = self.listeners(request.path.service_id, None).next();
            let why = match (all.first().and_then(|(_, id)| id.location.source), elsewhere) {
                (Some(bound), _) => format!("the listener is bound to {bound}"),
                (None, Some((_, other))) => {
                    format!("nothing listens there; something does on {}", network.host_name(other.host))
                }
                (None, None) => "nothing listens there".to_owned(),
            };
            return Err((reason, why));
        };
        match id.qp_type == qp_type || id.qp_type == QpType::Unspecified {
            true => Ok(*handle),
            false => Err((Reason::CONSUMER, "the listener is for another type of QP".to_owned())),
        }
    }
}

/// `header` is `None` for a listener of AF_IB.
fn location_of(request: &Connection, qp_type: QpType, header: Option<IpHeader>) -> Location {
    let Connection { port, path, .. } = request;
    let [source, destination] = match header {
        Some(header) => [(header.destination, path.service_id as u16), (header.source, header.source_port)]
            .map(|(address, number)| SocketAddress::on(port, address, number)),
        None => {
            let other =
                IbAddress { pkey: path.pkey, flow: path.flow_label, gid: path.dgid, ..IbAddress::default() };
            [IbAddress { gid: port.gid, service_id: path.service_id, service_mask: u64::MAX, ..other }, other]
                .map(SocketAddress::Ib)
        }
    };
    Location {
        source: Some(source),
        destination: Some(destination),
        attachment: Some(Attachment::new(port, path.pkey, &source)),
        destination_gid: request.peer.gid.unwrap_or(path.dgid),
        // A lookup carries no path.
        path: Some(*path).filter(|_| qp_type != QpType::Ud),
    }
}
