//! From an address to a port, and from a port to a path.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use softib_verbs::VerbError;
use softib_wire::mad::Method;
use softib_wire::roce::HOP_LIMIT;
use softib_wire::sa::{PathRecord, Selector};
use softib_wire::{Gid, Mtu};

use super::bind::{advice_on, interface_of};
use super::external::next_hop;
use super::{Answer, Attachment, Handle, Id, Location, PortSpace, Purpose, RdmaCm, State, port_of};
use crate::link_layer::{require_af_ib, unalias};
use crate::{Event, EventKind, HostId, IbAddress, Network, Port, SocketAddress};

/// Why an IP address leads to no port.
enum Unresolved {
    /// No adapter's interface leads there.
    Elsewhere(String),
    /// ARP would get no answer, as things are now.
    Silent(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Try {
    Early,
    /// The gateway has found the address.
    Answered,
    Last,
}

/// A host's first port that is up, or else its first.
fn usual_port(network: &impl Network, host: HostId) -> Port {
    let ports = network.ports(host);
    *ports.iter().find(|port| port.is_active).unwrap_or(&ports[0])
}

impl RdmaCm {
    pub fn resolve_address(
        &mut self,
        network: &impl Network,
        handle: Handle,
        source: Option<SocketAddress>,
        destination: SocketAddress,
        deadline: Instant,
    ) -> Result<(), VerbError> {
        let destination = unalias(network, self.id(handle).host, destination);
        if self.id(handle).state != State::Bound {
            let unspecified = match destination {
                SocketAddress::Ib(IbAddress { pkey, .. }) => {
                    SocketAddress::Ib(IbAddress { pkey, ..Default::default() })
                }
                SocketAddress::Ip(_) => destination.wildcard(),
            };
            self.bind(network, handle, source.unwrap_or(unspecified))?;
        }
        let id = self.id_mut(handle);
        if !id.location.source.is_some_and(|source| source.is_same_family(&destination)) {
            return Err(VerbError::invalid(format!(
                "{destination} is not of the family that the id is bound to"
            )));
        }
        id.location.destination = Some(destination);
        match destination {
            _ if destination.is_any() => self.resolve_loopback(network, handle, &destination),
            SocketAddress::Ib(address) => resolve_gid(network, id, &address)?,
            SocketAddress::Ip(_) => {
                self.set_state(handle, State::ResolvingAddress(deadline));
                self.resolve_ip(network, handle, Try::Early);
                return Ok(());
            }
        }
        self.set_state(handle, State::AddressResolved);
        self.post(handle, Event::new(EventKind::AddressResolved));
        Ok(())
    }

    /// Loopback leads to the id's own port. As with TCP, it also leads to the one other host, if there is
    /// just one, that listens there for any address.
    fn resolve_loopback(&mut self, network: &impl Network, handle: Handle, destination: &SocketAddress) {
        let id = self.id(handle);
        let mut hosts: Vec<_> = (self.listeners(id.service_id(destination), None))
            .filter(|(_, listener)| listener.location.attachment.is_none() && !listener.is_native())
            .map(|(_, listener)| listener.host)
            .collect();
        hosts.dedup();
        let other = match hosts[..] {
            _ if id.is_native() || hosts.contains(&id.host) => None,
            [] => None,
            [only] => Some(usual_port(network, only).gid_for(destination)),
            [one, two, ..] => {
                let [one, two] = [one, two].map(|host| network.host_name(host));
                let why = format!(
                    "{destination} means this host, because both {one} and {two} listen there; connect to one by name"
                );
                self.explain(handle, why);
                None
            }
        };
        let id = self.id_mut(handle);
        let (host, location) = (id.host, &mut id.location);
        if location.attachment.is_none() {
            location.source = location.source.map(|source| source.loopback());
        }
        let own = location
            .attachment
            .get_or_insert_with(|| interface_of(network, &usual_port(network, host), destination));
        location.destination_gid = other.unwrap_or(own.gid);
    }

    pub(super) fn resolve_ip(&mut self, network: &impl Network, handle: Handle, attempt: Try) {
        let (errno, why) = match neighbours(network, self.id(handle), attempt) {
            Ok((own, gid)) => {
                let location = &mut self.id_mut(handle).location;
                location.source = location.source.map(|source| match source {
                    SocketAddress::Ip(SocketAddr::V6(old)) => {
                        SocketAddress::on(&own, own.ipv6.into(), old.port()).with_flow(old.flowinfo())
                    }
                    _ => SocketAddress::on(&own, own.ipv4.into(), source.port()),
                });
                location.attachment = location.source.map(|source| interface_of(network, &own, &source));
                location.destination_gid = gid;
                self.set_state(handle, State::AddressResolved);
                return self.post(handle, Event::new(EventKind::AddressResolved));
            }
            Err(Unresolved::Elsewhere(why)) => (Errno::NODEV, why),
            Err(Unresolved::Silent(why)) if attempt == Try::Last => (Errno::TIMEDOUT, why),
            Err(Unresolved::Silent(_)) if attempt == Try::Early => return self.seek(network, handle),
            Err(Unresolved::Silent(_)) => return,
        };
        self.explain(
            handle,
            format!("rdma_resolve_addr gave ADDR_ERROR for {}: {why}", self.id(handle).destination()),
        );
        self.set_state(handle, State::Bound);
        self.post(handle, Event::failure(EventKind::AddressError, errno));
    }

    pub(super) fn resolve_waiting(&mut self, network: &impl Network) {
        for (_, handle) in self.resolving.clone() {
            self.resolve_ip(network, handle, Try::Early);
        }
    }

    pub(super) fn give_up_resolving(&mut self, network: &impl Network, now: Instant) {
        while let Some(&(_, handle)) = self.resolving.first().filter(|(deadline, _)| *deadline <= now) {
            self.resolve_ip(network, handle, Try::Last);
        }
    }

    pub fn resolve_route(
        &mut self,
        network: &impl Network,
        handle: Handle,
        timeout: Duration,
    ) -> Result<(), VerbError> {
        let id = self.id(handle);
        let own = id.attachment()?;
        if timeout.is_zero() {
            return Err(VerbError::invalid("timeout_ms is 0"));
        }
        id.expect(&[State::AddressResolved])?;
        let port = port_of(network, &own);
        if !port.has_administrator() {
            self.take_path(handle, self.via_gateway(network, handle, local_path(id, &own, port.mtu)));
            return Ok(());
        }
        if !port.sm_lid.is_unicast() {
            return Err(VerbError::new(Errno::AGAIN, "no subnet manager has brought the port up"));
        }
        let mut record = PathRecord {
            service_id: id.location.destination.map_or(0, |address| id.service_id(&address)),
            sgid: own.gid,
            dgid: next_hop(network, id.location.destination_gid),
            pkey: own.pkey,
            path_count: 1,
            reversible: true,
            ..PathRecord::default()
        };
        let flow = match id.location.source {
            Some(SocketAddress::Ip(SocketAddr::V6(source))) => Some(source.flowinfo()),
            Some(SocketAddress::Ib(source)) => Some(source.flow),
            _ => None,
        };
        match flow {
            Some(flow) => record.traffic_class = (flow >> 20) as u8,
            None => record.qos_class = id.type_of_service.into(),
        }
        let mask = PathRecord::SERVICE_ID
            | PathRecord::SGID
            | PathRecord::DGID
            | PathRecord::PKEY
            | PathRecord::PATH_COUNT
            | PathRecord::REVERSIBLE
            | if flow.is_some() { PathRecord::TRAFFIC_CLASS } else { PathRecord::QOS_CLASS };
        let query = self.query(network, &port, (Method::GET, record, mask), timeout, Purpose::Route(handle));
        self.set_state(handle, State::ResolvingRoute(query));
        Ok(())
    }

    pub(super) fn finish_route(
        &mut self,
        network: &impl Network,
        handle: Handle,
        answer: Answer<PathRecord>,
    ) {
        self.set_state(handle, State::AddressResolved);
        match answer {
            Ok(path) => {
                // An administrator sees only as far as the router, and a connection would take a minute to fail.
                if let Some(why) = self.id(handle).obstacle_beyond(network) {
                    let to = self.id(handle).destination();
                    self.explain(handle, format!("the path to {to} leads no further than a router: {why}"));
                }
                self.take_path(handle, self.via_gateway(network, handle, path))
            }
            Err((errno, why)) => {
                let id = self.id(handle);
                let (name, pkey) = (network.host_name(id.host), id.location.attachment.map(|own| own.pkey));
                let route = format!(
                    "a path from {name} to {} in partition {}",
                    id.destination(),
                    pkey.unwrap_or_default()
                );
                let is_foreign = |own: Attachment| {
                    ![own.gid.prefix, Gid::DEFAULT_PREFIX].contains(&id.location.destination_gid.prefix)
                };
                let why = match id.obstacle_beyond(network) {
                    Some(obstacle) => format!("{why}. {obstacle}"),
                    None if id.location.attachment.is_some_and(is_foreign) => format!(
                        "{why}. That is in another subnet, for which OpenSM needs --prefix_routes_file, and -F to read it"
                    ),
                    None => why.to_string(),
                };
                self.explain(
                    handle,
                    format!("rdma_resolve_route gave ROUTE_ERROR when it asked for {route}: {why}"),
                );
                self.post(handle, Event::failure(EventKind::RouteError, errno));
            }
        }
    }

    /// Uses a path that the program has found for itself.
    pub fn set_path(&mut self, handle: Handle, path: PathRecord) -> Result<(), VerbError> {
        self.id(handle).expect(&[State::AddressResolved]).map(|()| self.take_path(handle, path))
    }

    fn take_path(&mut self, handle: Handle, path: PathRecord) {
        self.id_mut(handle).location.path = Some(path);
        self.set_state(handle, State::RouteResolved);
        self.post(handle, Event::new(EventKind::RouteResolved));
    }
}

impl Id {
    /// Why the destination cannot be reached, if it is in another subnet and that is known.
    pub(super) fn obstacle_beyond(&self, network: &impl Network) -> Option<String> {
        network.obstacle_beyond(self.location.attachment?.port, self.location.destination_gid)
    }
}

/// With no subnet administrator to ask, a host makes the path itself.
fn local_path(id: &Id, own: &Attachment, mtu: Mtu) -> PathRecord {
    const LIFETIME: u8 = 18;
    const FLOW_LABEL: u32 = 0xf_ffff;
    let Location { source, destination, destination_gid, .. } = id.location;
    let [from, to] = [source, destination].map(|end| end.map_or(0, |end| u32::from(end.port())));
    let flow = match source {
        Some(SocketAddress::Ip(SocketAddr::V6(own))) if own.flowinfo() & FLOW_LABEL != 0 => own.flowinfo(),
        // A flow label made from the port numbers spreads connections over a network's paths.
        _ => from * 31 + to,
    };
    PathRecord {
        sgid: own.gid,
        dgid: destination_gid,
        pkey: own.pkey,
        reversible: true,
        flow_label: flow & FLOW_LABEL,
        hop_limit: HOP_LIMIT,
        traffic_class: id.type_of_service,
        mtu_selector: Selector::Exactly,
        mtu: mtu as u8,
        rate_selector: Selector::Exactly,
        lifetime_selector: Selector::Exactly,
        lifetime: id.ack_timeout.and_then(|timeout| timeout.min(31).checked_sub(1)).unwrap_or(LIFETIME),
        ..PathRecord::default()
    }
}

/// A GID needs no looking up, only a port in its subnet and partition to start from.
fn resolve_gid(network: &impl Network, id: &mut Id, destination: &IbAddress) -> Result<(), VerbError> {
    require_af_ib(network, id.host)?;
    let IbAddress { gid, pkey, .. } = *destination;
    if let (None, Some(SocketAddress::Ib(source))) = (id.location.attachment, &mut id.location.source) {
        let leads_there = |port: &Port| port.gid == gid || port.is_active && port.gid.prefix == gid.prefix;
        let port = (network.ports(id.host).into_iter())
            .find(|port| leads_there(port) && network.pkey_index(port.id, pkey).is_some())
            .ok_or_else(|| {
                VerbError::new(
                    Errno::NODEV,
                    format!("no active port is in the subnet of {gid} and in partition {pkey}; to cross a router, give one of the host's own GIDs as the source"),
                )
            })?;
        source.gid = port.gid;
        id.location.attachment = Some(Attachment::new(&port, source.pkey, &SocketAddress::Ib(*source)));
    }
    id.location.destination_gid = gid;
    Ok(())
}

/// The port that leads to an id's IP destination, and the GID there.
fn neighbours(network: &impl Network, id: &Id, attempt: Try) -> Result<(Port, Gid), Unresolved> {
    let destination = id.location.destination.expect("an id that resolves has a destination");
    let address = destination.ip().expect("only IP addresses are looked for");
    let ports = network.ports(id.host);
    let chosen = match (id.location.attachment, destination.scope()) {
        (Some(own), _) => {
            let bound = id.location.source.and_then(|source| network.port_at(source.ip()?));
            Some(bound.filter(|port| port.id == own.port).unwrap_or_else(|| port_of(network, &own)))
        }
        (None, None | Some(0)) => None,
        (None, Some(scope)) => {
            Some(*ports.iter().find(|port| port.interface_index == scope).ok_or_else(|| {
                Unresolved::Elsewhere(format!("its scope, interface {scope}, is not on an RDMA device"))
            })?)
        }
    };
    if address.is_multicast() {
        // A group's address maps to its MGID, so nobody need answer for it.
        let own = chosen.unwrap_or_else(|| usual_port(network, id.host));
        let pkey = interface_of(network, &own, &destination).pkey;
        return Ok((own, own.mgid(&destination, PortSpace::Ipoib, pkey)));
    }
    let gateway =
        network.gateway_to(Gid::from_ip(address)).filter(|_| address.is_ipv4()).map(|(port, _)| port);
    let Some(other) = network.port_at(address).or(gateway) else {
        let why = format!(
            "no host has that address; that of {} is {}{}",
            network.host_name(id.host),
            ports[0].ipv4,
            advice_on(network, address)
        );
        return Err(if network.is_on_link(address) {
            Unresolved::Silent(why)
        } else {
            Unresolved::Elsewhere(why)
        });
    };
    // Rails may be separate subnets, so the same rail as the other end's is the best.
    let rail = network.ports(other.host).iter().position(|port| port.id == other.id);
    let same_rail =
        rail.and_then(|rail| ports.get(rail)).filter(|port| port.is_active || port.id == other.id);
    let own = chosen.or(same_rail.copied()).unwrap_or_else(|| usual_port(network, id.host));
    let own = match other.child_of.filter(|_| chosen.is_none()) {
        Some(pkey) => network.child(own.id, pkey).ok_or_else(|| {
            Unresolved::Elsewhere(format!(
                "it is in partition {pkey}, and {} is not",
                network.host_name(id.host)
            ))
        })?,
        None => own,
    };
    match [own, other].into_iter().find(|port| !port.is_active).filter(|_| own.id != other.id) {
        Some(down) => Err(Unresolved::Silent(format!(
            "port {} of {} is not Active",
            down.number,
            network.host_name(down.host)
        ))),
        None if gateway.is_none() => Ok((own, other.gid_for(&destination))),
        None if own.gid.prefix != other.gid.prefix => Err(Unresolved::Elsewhere(
            "it is beyond the gateway, which is in another InfiniBand subnet".to_owned(),
        )),
        None if attempt == Try::Answered => Ok((own, Gid::from_ip(address))),
        None => Err(Unresolved::Silent(
            "no host has that address, and nothing beyond the gateway answers for it".to_owned(),
        )),
    }
}
