//! Local addresses and port numbers. Each host has its own numbers in each port space.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use rustix::io::Errno;
use softib_verbs::{ROCE_ADVICE, VerbError};
use softib_wire::Pkey;

use super::{Attachment, Handle, Id, Job, Output, PortSpace, RdmaCm, State};
use crate::link_layer::{require_af_ib, unalias};
use crate::{HostId, Network, Port, SocketAddress};

/// Linux's default `ip_local_port_range`.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;
const FIRST_UNPRIVILEGED: u16 = 1024;
/// Linux's default `net.rdma_ucm.max_backlog`.
const MAX_BACKLOG: u32 = 1024;

impl Id {
    /// Whether the id's wildcard address covers only its own family. IPv6's covers IPv4 too, unless told not to.
    pub(super) fn keeps_to_family(&self) -> bool {
        let is_ipv4 = matches!(self.location.source.and_then(|source| source.ip()), Some(IpAddr::V4(_)));
        self.is_family_only.unwrap_or(is_ipv4)
    }
}

/// An interface belongs to the partition of its port's first P_Key, unless it is a child.
pub(super) fn interface_of(network: &impl Network, port: &Port, address: &SocketAddress) -> Attachment {
    let first = || network.pkeys(port.id).first().map_or(Pkey::DEFAULT, |pkey| pkey.as_full());
    Attachment::new(port, port.child_of.unwrap_or_else(first), address)
}

impl RdmaCm {
    pub fn bind(
        &mut self,
        network: &impl Network,
        handle: Handle,
        address: SocketAddress,
    ) -> Result<(), VerbError> {
        let id = self.id_mut(handle);
        id.expect(&[State::Idle])?;
        let address = unalias(network, id.host, address);
        let attachment = (!address.is_any()).then(|| locate(network, id.host, &address)).transpose()?;
        id.location.source = Some(address);
        let (space, number) = self.choose_port_number(network, handle, address).inspect_err(|_| {
            self.id_mut(handle).location.source = None;
        })?;
        let id = self.id_mut(handle);
        id.location.source = Some(match address {
            SocketAddress::Ip(mut address) => {
                address.set_port(number);
                SocketAddress::Ip(address)
            }
            SocketAddress::Ib(mut address) => {
                (address.service_id, address.service_mask) = (space.service_id(number), u64::MAX);
                SocketAddress::Ib(address)
            }
        });
        (id.location.destination, id.location.attachment) = (Some(address.wildcard()), attachment);
        (id.binding, id.state) = (Some((space, number)), State::Bound);
        let host = id.host;
        self.bindings.entry((space, number, host)).or_default().push(handle);
        Ok(())
    }

    pub fn listen(&mut self, network: &impl Network, handle: Handle, backlog: u32) -> Result<(), VerbError> {
        if self.id(handle).state != State::Bound {
            self.bind(network, handle, SocketAddress::Ip((Ipv4Addr::UNSPECIFIED, 0).into()))?;
        }
        // Addresses may be shared only by ids that do not listen.
        if let Some(binding) = self.id(handle).binding {
            self.check_sharing(network, handle, binding, false)?;
        }
        let id = self.id_mut(handle);
        id.backlog = if (1..MAX_BACKLOG).contains(&backlog) { backlog } else { MAX_BACKLOG };
        (id.state, id.reuses_address) = (State::Listening, false);
        let note =
            id.location.source.map(|source| Output::Note(id.channel, format!("rdma_cm listens at {source}")));
        self.outputs.extend(note);
        Ok(())
    }

    pub(super) fn unbind(&mut self, handle: Handle) {
        if let Some(&Job::Listen { service_id }) = self.id(handle).job.as_deref() {
            self.services.remove(&(self.id(handle).host, service_id));
        }
        let id = self.id_mut(handle);
        let Some(key) = id.binding.take().map(|(space, number)| (space, number, id.host)) else { return };
        let holders = self.bindings.entry(key).or_default();
        holders.retain(|holder| *holder != handle);
        if holders.is_empty() {
            self.bindings.remove(&key);
        }
    }

    /// Every host's listeners on a service id, or one host's.
    pub(super) fn listeners(
        &self,
        service_id: u64,
        host: Option<HostId>,
    ) -> impl Iterator<Item = (Handle, &Id)> {
        let (first, last) = (host.unwrap_or(HostId(0)), host.unwrap_or(HostId(usize::MAX)));
        let number = service_id as u16;
        PortSpace::from_code(service_id >> 16)
            .into_iter()
            .flat_map(move |space| self.bindings.range((space, number, first)..=(space, number, last)))
            .flat_map(|(_, holders)| holders)
            .chain(host.and_then(|host| self.services.get(&(host, service_id))))
            .map(|handle| (*handle, self.id(*handle)))
            .filter(|(_, id)| id.state == State::Listening)
    }

    fn choose_port_number(
        &mut self,
        network: &impl Network,
        handle: Handle,
        address: SocketAddress,
    ) -> Result<(PortSpace, u16), VerbError> {
        let id = self.id(handle);
        let (space, host) = (space_of(id.space, &address)?, id.host);
        match address.port() {
            0 => {}
            number if number < FIRST_UNPRIVILEGED && !self.channels[&id.channel].is_privileged => {
                return Err(VerbError::new(
                    Errno::ACCESS,
                    format!("port {number} is below 1024, and so is root's"),
                ));
            }
            number => {
                return self
                    .check_sharing(network, handle, (space, number), id.reuses_address)
                    .map(|()| (space, number));
            }
        }
        // All hosts share one cursor, so that two of them seldom listen on the same number by chance.
        let last = self.last_port_number;
        let mut numbers =
            (last.saturating_add(1).max(*EPHEMERAL.start())..=*EPHEMERAL.end()).chain(EPHEMERAL);
        self.last_port_number = numbers
            .find(|number| !self.bindings.contains_key(&(space, *number, host)))
            .ok_or_else(|| {
            VerbError::new(Errno::ADDRNOTAVAIL, format!("all {} ephemeral ports are in use", EPHEMERAL.len()))
        })?;
        Ok((space, self.last_port_number))
    }

    fn check_sharing(
        &self,
        network: &impl Network,
        handle: Handle,
        (space, number): (PortSpace, u16),
        may_reuse: bool,
    ) -> Result<(), VerbError> {
        let id = self.id(handle);
        let others = self.bindings.get(&(space, number, id.host)).into_iter().flatten();
        for other in others.filter(|other| **other != handle).map(|other| self.id(*other)) {
            let Some((ours, theirs)) = id.location.source.zip(other.location.source) else { continue };
            let are_apart = id.keeps_to_family() && other.keeps_to_family() && !ours.is_same_family(&theirs);
            let errno = match () {
                () if are_apart || may_reuse && other.reuses_address => continue,
                // Unlike a socket's bind, Linux's says EADDRINUSE only for the very same address.
                () if ours.is_any() || theirs.is_any() => Errno::ADDRNOTAVAIL,
                () if ours.is_same_place(&theirs) => Errno::ADDRINUSE,
                () => continue,
            };
            return Err(VerbError::new(
                errno,
                format!("another id on {} is bound to {theirs}", network.host_name(id.host)),
            ));
        }
        Ok(())
    }
}

/// The advice to add to an error when an address leads nowhere, but would have worked on RoCE.
pub(super) fn advice_on(network: &impl Network, address: IpAddr) -> String {
    match address {
        IpAddr::V4(ip) if network.is_the_machines(ip) => {
            format!(". {ip} is the machine's own. {ROCE_ADVICE}")
        }
        _ => String::new(),
    }
}

/// The port of this host that has an address.
fn locate(network: &impl Network, host: HostId, address: &SocketAddress) -> Result<Attachment, VerbError> {
    let name = network.host_name(host);
    let ip = match address {
        SocketAddress::Ip(address) => address.ip(),
        SocketAddress::Ib(native) => {
            require_af_ib(network, host)?;
            let port = network.ports(host).into_iter().find(|port| port.gid == native.gid);
            let missing =
                || VerbError::new(Errno::NODEV, format!("no port of {name} has the GID {}", native.gid));
            return port.map(|port| Attachment::new(&port, native.pkey, address)).ok_or_else(missing);
        }
    };
    let interface = network.first_interface_name();
    if address.scope() == Some(0) {
        return Err(VerbError::invalid(format!(
            "{ip} is link-local, and needs its interface as the scope: {ip}%{interface}"
        )));
    }
    match network.port_at(ip) {
        Some(port) if port.host != host => {
            let owner = network.host_name(port.host);
            Err(VerbError::new(
                Errno::ADDRNOTAVAIL,
                format!("{ip} is an address of {owner}, and this is {name}"),
            ))
        }
        Some(port) if address.scope().is_none_or(|scope| scope == port.interface_index) => {
            Ok(interface_of(network, &port, address))
        }
        _ if address.scope().is_some() => Err(VerbError::new(
            Errno::NODEV,
            format!("{address} is not on an RDMA device; use an address of {interface}"),
        )),
        _ => Err(VerbError::new(
            Errno::ADDRNOTAVAIL,
            format!("softib gave no interface of {name} the address {ip}{}", advice_on(network, ip)),
        )),
    }
}

/// An AF_IB address may name a port space in its service id, or leave that open.
fn space_of(own: PortSpace, address: &SocketAddress) -> Result<PortSpace, VerbError> {
    let SocketAddress::Ib(address) = address else { return Ok(own) };
    let mask = address.service_mask & !0xffff;
    let spaces = [PortSpace::Ib, PortSpace::Tcp, PortSpace::Udp].into_iter();
    spaces
        .filter(|space| own == PortSpace::Ib || own == *space)
        .find(|space| space.service_id(0) & mask == address.service_id & mask)
        .ok_or_else(|| {
            let why = format!("the service id {:#x} is not in the id's port space", address.service_id);
            VerbError::new(Errno::PROTONOSUPPORT, why)
        })
}
