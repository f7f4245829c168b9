//! The daemon's end of the rdma_cm device: joins the connection manager to programs and to the fabric.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::Instant;

use anyhow::{Context, Result};
use softib_cm::{ChannelId, HostId, Network, Output, Port, RdmaCm};
use softib_control::Reply;
use softib_control::ucma::{Call, Outcome};
use softib_fabric::{FabricView, PortId};
use softib_hostnet::{Interface, Plan, Subnet};
use softib_mad::{AgentId, Registration, Retry, Rmpp};
use softib_wire::mad::Mad;
use softib_wire::message::{Message, Peer};
use softib_wire::{Pkey, PortState};

use crate::farewells::Farewells;
use crate::log::Log;
use crate::management::Delivery;
use crate::requests::running_host;
use crate::server::Daemon;
use crate::sessions::{Role, SessionId};
use crate::ucma;

/// Each event has a token, which gives `epoll` its edge, until a channel has this many unread.
const MAX_TOKENS: usize = 64;

#[derive(Default)]
pub struct Connections {
    manager: RdmaCm,
    farewells: Farewells,
    /// Through which each port asks the subnet administrator.
    agents: HashMap<PortId, AgentId>,
    ours: HashSet<AgentId>,
    interfaces: OnceCell<HashMap<PortId, Interface>>,
    /// The fabric's, when the manager last looked at the ports.
    epoch: u64,
}

impl Connections {
    pub fn poll_timeout(&self) -> Option<Instant> {
        [self.manager.poll_timeout(), self.farewells.poll_timeout()].into_iter().flatten().min()
    }
}

/// The hosts as they are now.
pub(crate) struct Hosts<'a> {
    plan: &'a Plan,
    view: &'a FabricView,
    interfaces: &'a OnceCell<HashMap<PortId, Interface>>,
}

impl Hosts<'_> {
    fn describe(&self, interface: Interface) -> Port {
        let port = self.view.presented(interface.port);
        Port {
            id: interface.port,
            host: HostId(interface.host),
            node_guid: self.view.node(port.node).guid,
            number: port.number,
            station: self.view.station(interface.port),
            gid: self.view.gids(interface.port)[0],
            lid: port.lid,
            lmc: port.lmc,
            sm_lid: port.sm_lid,
            sm_sl: port.sm_sl,
            is_active: port.state == PortState::Active,
            registration: u32::from(port.link_downs) << 16 | u32::from(port.reregistrations),
            interface_index: interface.ifindex,
            ipv4: interface.ipv4,
            ipv6: interface.link_local(),
            child_of: None,
        }
    }

    fn interface(&self, id: PortId) -> Option<Interface> {
        let all = || self.plan.all_interfaces().map(|own| (own.port, own)).collect();
        self.interfaces.get_or_init(all).get(&id).copied()
    }
}

impl Network for Hosts<'_> {
    fn host_name(&self, host: HostId) -> &str {
        self.plan.host_name(host.0)
    }

    fn ports(&self, host: HostId) -> Vec<Port> {
        self.plan.interfaces(host.0).map(|interface| self.describe(interface)).collect()
    }

    fn port(&self, id: PortId) -> Option<Port> {
        self.interface(id).map(|interface| self.describe(interface))
    }

    fn child(&self, id: PortId, pkey: Pkey) -> Option<Port> {
        let is_child = self.view.partitions(id).iter().skip(1).any(|(own, _)| *own == pkey);
        let interface = self.interface(id).filter(|_| is_child)?;
        let ipv4 = self.plan.address_on(Subnet::Partition(pkey), interface)?;
        Some(Port { ipv4, child_of: Some(pkey), ..self.describe(interface) })
    }

    fn port_at(&self, address: IpAddr) -> Option<Port> {
        if let IpAddr::V4(address) = address
            && let Some((Subnet::Partition(pkey), interface)) = self.plan.on_further_subnet(address)
        {
            return self.child(interface.port, pkey);
        }
        // Linux has no route to an IPv4 address in IPv6's form.
        let interface = self.plan.interface_at(address).filter(|_| address.to_canonical() == address);
        interface.map(|interface| self.describe(interface))
    }

    fn is_on_link(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => self.plan.is_in_subnet(address),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }

    /// Only a local address can be both a socket's source and its destination. Nothing is sent.
    fn is_the_machines(&self, address: Ipv4Addr) -> bool {
        let reaches_itself = |socket: UdpSocket| socket.connect(socket.local_addr()?);
        !(self.plan.has_namespaces()
            || address.is_loopback()
            || address.is_unspecified()
            || address.is_multicast())
            && UdpSocket::bind((address, 0)).and_then(reaches_itself).is_ok()
    }

    fn pkeys(&self, id: PortId) -> Vec<Pkey> {
        (0..self.view.pkey_table_len()).map_while(|index| self.view.pkey(id, index)).collect()
    }
}

impl Daemon {
    pub(crate) fn with_connections<T>(&mut self, work: impl FnOnce(&mut RdmaCm, &Hosts<'_>) -> T) -> T {
        let Connections { manager, interfaces, .. } = &mut self.connections;
        work(manager, &Hosts { plan: &self.network.plan, view: self.fabric.view(), interfaces })
    }

    pub(crate) fn open_channel(&mut self, id: SessionId, host: &str, program: &str) -> Result<Reply> {
        let (host, _) = running_host(&self.hosts, &self.fabric, host)?;
        self.sessions
            .get(id)
            .context("the session is closed")?
            .assume(Role::Channel { host, tokens: 0 }, program);
        self.connections.manager.open_channel(
            ChannelId(id.0),
            HostId(host),
            rustix::process::geteuid().is_root(),
        );
        Ok(Reply::Channel(id.0))
    }

    pub(crate) fn close_channel(&mut self, id: SessionId) {
        self.with_connections(|manager, hosts| manager.close_channel(hosts, ChannelId(id.0), Instant::now()));
    }

    pub(crate) fn serve_call(&mut self, call: &Call) -> Reply {
        let result =
            self.with_connections(|manager, hosts| ucma::execute(manager, hosts, call, Instant::now()));
        if let Some(error) = result.as_ref().err().filter(|error| !ucma::expects(call, error.errno())) {
            self.log_for(
                ChannelId(call.channel),
                Log::failure,
                &error.explain(softib_kernel::ucma::abi::function(call.command)),
            );
        }
        let spent_tokens = [Some(call.channel), call.other_channel].map(|channel| {
            let Some((tokens, waiting)) = channel.and_then(|channel| self.tokens(ChannelId(channel))) else {
                return 0;
            };
            let spent = tokens.saturating_sub(waiting);
            *tokens -= spent;
            spent
        });
        Reply::Outcome(Outcome { result: result.map_err(|error| error.errno().raw_os_error()), spent_tokens })
    }

    /// How many tokens a channel has, and how many events.
    fn tokens(&mut self, channel: ChannelId) -> Option<(&mut usize, usize)> {
        let Role::Channel { tokens, .. } = &mut self.sessions.get(SessionId(channel.0))?.role else {
            return None;
        };
        Some((tokens, self.connections.manager.events_waiting(channel)))
    }

    fn wake(&mut self, channel: ChannelId) {
        let Some((tokens, _)) =
            self.tokens(channel).filter(|(tokens, waiting)| **tokens < MAX_TOKENS.min(*waiting))
        else {
            return;
        };
        *tokens += 1;
        // Not queued, since it must be there before the reply to the call that made the event.
        let _ =
            self.sessions.get(SessionId(channel.0)).map(|session| session.connection.send(&Reply::Done, &[]));
    }

    fn log_for(&mut self, channel: ChannelId, write: fn(&mut Log, &str), text: &str) {
        if let Some(session) = self.sessions.get(SessionId(channel.0))
            && let Role::Channel { host, .. } = session.role
        {
            write(&mut self.log, &session.signed(&format!("{}: {text}", self.network.plan.host_name(host))));
        }
    }

    /// Carries out what the connection manager wants done. Returns whether it sent any MAD.
    pub(crate) fn drain_connections(&mut self) -> bool {
        let mut has_sent = false;
        while let Some(output) = self.connections.manager.poll_output() {
            has_sent |= matches!(output, Output::Packet { .. } | Output::Query { .. });
            match output {
                Output::Packet { port, peer, mad } => self.management.layer.send_alone(port, peer, mad),
                Output::Query { port, peer, mad, timeout, retries } => {
                    self.ask(port, peer, mad, Retry { timeout, retries })
                }
                Output::Wake(channel) if self.report_progress(channel) => {}
                Output::Wake(channel) => self.wake(channel),
                Output::Explain(channel, text) => self.log_for(channel, Log::failure, &text),
                Output::Note(channel, text) => self.log_for(channel, Log::event, &text),
                Output::Refusal(host, text) => {
                    self.log.failure(&format!("{}: {text}", self.network.plan.host_name(host.0)))
                }
            }
        }
        has_sent
    }

    fn ask(&mut self, port: PortId, peer: Peer, mad: Mad, retry: Retry) {
        const ASKS_ONLY: Registration = Registration {
            qp: 1,
            class: 0,
            class_version: 0,
            methods: 0,
            oui: 0,
            rmpp: Rmpp::Nobody,
            takes_every_response: false,
        };
        let layer = &mut self.management.layer;
        let agent =
            self.connections.agents.get(&port).copied().map_or_else(|| layer.register(port, ASKS_ONLY), Ok);
        let sent = agent.and_then(|agent| {
            self.connections.agents.insert(port, agent);
            self.connections.ours.insert(agent);
            layer.send(agent, Message { peer, bytes: mad.to_vec() }, retry, Instant::now())
        });
        if sent.is_err() {
            self.with_connections(|manager, hosts| manager.handle_answer(hosts, query_number(&mad), None));
        }
    }

    /// Gives back a delivery that is a program's.
    pub(crate) fn offer_to_connections(&mut self, delivery: Delivery) -> Option<Delivery> {
        if !self.connections.ours.contains(&delivery.agent) {
            return Some(delivery);
        }
        let bytes = &delivery.message.bytes[..];
        let response = Some(bytes).filter(|_| !delivery.timed_out);
        self.with_connections(|manager, hosts| manager.handle_answer(hosts, query_number(bytes), response));
        None
    }

    pub(crate) fn receive_for_connections(&mut self) {
        for (port, peer, mad) in
            self.connections.farewells.take_due(&mut self.management.for_connections, &mut self.clients)
        {
            self.with_connections(|manager, hosts| {
                manager.handle_packet(hosts, port, peer, &mad, Instant::now())
            });
        }
        let epoch = self.fabric.view().epoch();
        if std::mem::replace(&mut self.connections.epoch, epoch) != epoch {
            self.with_connections(|manager, hosts| manager.handle_port_changes(hosts));
        }
        self.with_connections(|manager, hosts| manager.handle_timeout(hosts, Instant::now()));
    }
}

/// The half of a transaction id that the MAD layer leaves alone.
fn query_number(mad: &[u8]) -> u32 {
    u32::from_be_bytes([12, 13, 14, 15].map(|index| mad[index]))
}
