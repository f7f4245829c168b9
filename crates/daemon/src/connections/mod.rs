//! The daemon's end of the rdma_cm device: joins the connection manager to programs and to the fabric.
//!
//! The daemon runs every host's connection manager, as the host's kernel would. So the peers of a killed program get
//! their disconnect requests, and a host with nothing running on it still rejects a request. The manager's MADs cross
//! the fabric like any others, and it asks whichever subnet administrator is there for paths and multicast groups.
//!
//! An event channel is a connection to the daemon. The events stay here, so that `rdma_destroy_id` can withdraw those
//! that were not read. Only a token for each is put on the channel, which makes `poll` on it exact. Commands come over
//! another connection, and each reply says how many tokens the program is to take off.

mod graces;
mod held_disconnects;
mod hosts;
mod stuck_destroys;
pub mod ucma;

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::time::Instant;

use anyhow::Result;
use softib_cm::{ChannelId, Handle, HostId, Order, Output, RdmaCm};
use softib_control::opening::OpenChannel;
use softib_control::ucma::{ChannelNumber, Command, DestroyWaits, OpenedChannel, Outcome, Token};
use softib_fabric::{Mode, PortId};
use softib_hca::ClientId;
use softib_kernel::ucma::abi;
use softib_mad::{AgentId, MadLayer, Registration, Retry, Rmpp};
use softib_netdev::protocol::ToNetdev;
use softib_verbs::VerbError;
use softib_wire::message::Message;
use softib_wire::transport::Qpn;

use self::graces::{Grace, GraceLog};
use self::held_disconnects::HeldDisconnects;
use self::hosts::Interfaces;
use self::stuck_destroys::StuckDestroys;
use crate::env::Env;
use crate::log::{Kind, Level};
use crate::management::{CmPacket, Delivery};
use crate::sessions::{Role, SessionId};

/// Each event has a token, which gives `epoll` its edge, until a channel has this many unread.
const MAX_TOKENS: usize = 64;

/// The connection manager of every host, with its channels and its MAD agents.
#[derive(Default)]
pub struct Connections {
    manager: RdmaCm,
    /// Programs' event channels, each under its session's id. The manager's other channels belong to drivers.
    channels: HashMap<ChannelId, Channel>,
    has_graces: bool,
    graces: GraceLog,
    held: HeldDisconnects,
    stuck_destroys: StuckDestroys,
    /// The agent through which each port asks the subnet administrator.
    port_agents: HashMap<PortId, AgentId>,
    agents: HashSet<AgentId>,
    interfaces: Interfaces,
    /// The addresses that the gateway is to look for.
    sought: Vec<Ipv4Addr>,
    /// The fabric's epoch when the manager last looked at the ports.
    epoch: u64,
}

struct Channel {
    host: usize,
    /// How many tokens are unread on the channel's connection.
    tokens: usize,
    /// An id with unread events, whose destruction has been put off for the channel's reader.
    spared: Option<Handle>,
}

impl Connections {
    pub fn new(mode: Mode) -> Self {
        let has_graces = mode != Mode::Strict;
        let manager = if has_graces { RdmaCm::default() } else { RdmaCm::without_graces() };
        Self { manager, has_graces, ..Self::default() }
    }

    pub fn handle_open_channel(
        &mut self,
        env: &mut Env,
        id: SessionId,
        call: OpenChannel,
    ) -> Result<OpenedChannel> {
        let (position, host) = env.cluster.running_host(&call.host)?;
        env.sessions.set_device(id, Role::Channel, host.devices[0].node, Some(&host.name), &call.program);
        self.channels.insert(ChannelId(id.0), Channel { host: position, tokens: 0, spared: None });
        self.manager.open_channel(ChannelId(id.0), HostId(position), rustix::process::geteuid().is_root());
        Ok(OpenedChannel { number: ChannelNumber(id.0), has_graces: self.has_graces })
    }

    pub fn handle_new_driver(&mut self, id: SessionId, host: usize) {
        self.manager.open_channel(ChannelId(id.0), HostId(host), true);
    }

    /// Closes a program's event channel, or a driver's.
    pub fn handle_close(&mut self, env: &Env, id: SessionId) {
        self.channels.remove(&ChannelId(id.0));
        self.graces.forget(id);
        self.stuck_destroys.forget(id);
        self.manager.close_channel(&self.interfaces.of(&env.cluster), ChannelId(id.0), env.now());
    }

    pub fn handle_command(&mut self, env: &mut Env, command: &Command) -> Outcome {
        self.follow_destroy(env, command);
        let result = ucma::execute(&mut self.manager, &self.interfaces.of(&env.cluster), command, env.now());
        if let Some(error) = result.as_ref().err().filter(|error| !ucma::is_expected(command, error.errno()))
        {
            let text = error.explain(abi::function(command.number));
            self.log_for(env, ChannelId(command.channel.0), Level::Failure, &text);
        }
        let spent_tokens = [Some(command.channel), command.other_channel]
            .map(|channel| channel.map_or(0, |channel| self.spend_tokens(ChannelId(channel.0))));
        Outcome { result: result.map_err(|error| error.errno().raw_os_error()), spent_tokens }
    }

    /// Notes a destroy that gives way to a reader, and logs it once the reader has taken the id's events.
    fn follow_destroy(&mut self, env: &mut Env, command: &Command) {
        let Some(id) = ucma::id_to_destroy(&self.manager, command) else { return };
        let Some(channel) = self.channels.get_mut(&ChannelId(command.channel.0)) else { return };
        let was_spared = channel.spared.take_if(|spared| *spared == id).is_some();
        match (command.lets_reader_first, self.manager.has_unread_events(id)) {
            (true, true) => channel.spared = Some(id),
            (true, false) if was_spared => {
                self.graces.note(env, SessionId(command.channel.0), Grace::ReaderBeforeDestroy)
            }
            _ => {}
        }
    }

    pub fn handle_reader_back(&mut self, env: &mut Env, channel: ChannelNumber) {
        self.graces.note(env, SessionId(channel.0), Grace::ReaderBeforeClose);
    }

    pub fn handle_waiting_destroy(&mut self, call: DestroyWaits, memory: OwnedFd, now: Instant) {
        self.stuck_destroys.watch(call, memory, now);
    }

    pub fn handle_order(&mut self, env: &Env, driver: SessionId, order: Order) {
        self.manager.take_order(&self.interfaces.of(&env.cluster), ChannelId(driver.0), order, env.now());
    }

    pub fn take_sought(&mut self) -> Vec<Ipv4Addr> {
        std::mem::take(&mut self.sought)
    }

    pub fn handle_found(&mut self, env: &Env, address: Ipv4Addr) {
        self.manager.handle_found(&self.interfaces.of(&env.cluster), address);
    }

    pub fn has_agent(&self, agent: AgentId) -> bool {
        self.agents.contains(&agent)
    }

    /// Takes the outcome of a query to the subnet administrator.
    pub fn handle_delivery(&mut self, env: &Env, Delivery { message, timed_out, .. }: Delivery) {
        let response = Some(&message.bytes[..]).filter(|_| !timed_out);
        self.manager.handle_answer(&self.interfaces.of(&env.cluster), query_number(&message.bytes), response);
    }

    /// Takes the MADs that have arrived, and attends to ports that have changed and timers that are due.
    ///
    /// `slow_owner` gives the program that has a QP, if it has yet to poll some of that QP's receives.
    pub fn handle_packets(
        &mut self,
        env: &mut Env,
        packets: Vec<CmPacket>,
        slow_owner: impl Fn(Qpn) -> Option<ClientId>,
    ) {
        let now = env.now();
        let packets = if self.has_graces { self.held.pass(packets, slow_owner, now) } else { packets };
        for client in self.held.take_helped() {
            let is_its = |role| matches!(role, Role::Device(own) if own == client);
            let device = env.sessions.iter().find(|(_, session)| is_its(session.role)).map(|(id, _)| id);
            device.inspect(|device| self.graces.note(env, *device, Grace::HeldDisconnect));
        }
        self.stuck_destroys.handle_timeout(env);
        let hosts = self.interfaces.of(&env.cluster);
        for (port, peer, mad) in packets {
            self.manager.handle_packet(&hosts, port, peer, &mad, now);
        }
        let epoch = env.cluster.view().epoch();
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.manager.handle_port_changes(&hosts);
        }
        self.manager.handle_timeout(&hosts, now);
    }

    pub fn handle_closed_device(&mut self, id: SessionId, client: ClientId) {
        self.graces.forget(id);
        self.held.forget(client);
    }

    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        [self.manager.poll_timeout(), self.held.poll_timeout(now), self.stuck_destroys.poll_timeout()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Carries out what the connection manager wants done. Returns whether it sent any MAD.
    pub fn drain_output(&mut self, env: &mut Env, layer: &mut MadLayer) -> bool {
        let mut has_sent = false;
        while let Some(output) = self.manager.poll_output() {
            has_sent |= matches!(output, Output::Packet { .. } | Output::Query { .. });
            match output {
                // What is left over from before a guest came must not be taken for the guest's own.
                Output::Packet { port, .. } if env.cluster.fabric.is_guests_port(port) => {}
                Output::Packet { port, peer, mad } => {
                    env.cluster.fabric.count_cm_sent(port, peer, &mad);
                    layer.send_alone(port, peer, mad)
                }
                Output::Query { port, peer, mad, timeout, retries } => {
                    let (query, retry) = (Message { peer, bytes: mad.to_vec() }, Retry { timeout, retries });
                    if env.cluster.fabric.is_guests_port(port)
                        || self
                            .agent_on(port, layer)
                            .and_then(|agent| layer.send(agent, query, retry, env.now()))
                            .is_err()
                    {
                        self.manager.handle_answer(
                            &self.interfaces.of(&env.cluster),
                            query_number(&mad),
                            None,
                        );
                    }
                }
                Output::Seek(address) => self.sought.push(address),
                Output::Wake(channel) => self.announce_events(env, channel),
                Output::Explain(channel, text) => self.log_for(env, channel, Level::Failure, &text),
                Output::Note(channel, text) => self.log_for(env, channel, Level::Event, &text),
                Output::ListenedLate(channel) => {
                    self.graces.note(env, SessionId(channel.0), Grace::LateListener)
                }
                Output::Refusal(host, text) => {
                    let host = env.cluster.plan.host_name(host.0);
                    env.log.write(Level::Failure, Kind::Connection, Some(host), &format!("{host}: {text}"))
                }
            }
        }
        has_sent
    }

    /// A program gets a token, and a driver the events themselves.
    fn announce_events(&mut self, env: &mut Env, id: ChannelId) {
        let session = SessionId(id.0);
        match self.channels.get_mut(&id) {
            Some(channel) if channel.tokens < MAX_TOKENS.min(self.manager.events_waiting(id)) => {
                channel.tokens += 1;
                // The token must arrive before the reply to the command that made the event.
                let _ = env.sessions.send_at_once(session, Token, &[]);
            }
            None if self.manager.is_open(id) => {
                let hosts = self.interfaces.of(&env.cluster);
                while let Some((tag, progress)) = self.manager.next_progress(&hosts, id, env.clock.now()) {
                    env.sessions.send(session, ToNetdev::Progress(tag, progress));
                }
            }
            _ => {}
        }
    }

    /// Returns how many of a channel's tokens no longer stand for events.
    fn spend_tokens(&mut self, id: ChannelId) -> usize {
        let Some(channel) = self.channels.get_mut(&id) else { return 0 };
        let spent = channel.tokens.saturating_sub(self.manager.events_waiting(id));
        channel.tokens -= spent;
        spent
    }

    fn log_for(&self, env: &mut Env, id: ChannelId, level: Level, text: &str) {
        if let Some(channel) = self.channels.get(&id) {
            env.log_for(
                SessionId(id.0),
                level,
                Kind::Connection,
                &format!("{}: {text}", env.cluster.plan.host_name(channel.host)),
            );
        }
    }

    fn agent_on(&mut self, port: PortId, layer: &mut MadLayer) -> Result<AgentId, VerbError> {
        const ASKS_ONLY: Registration = Registration {
            qp: 1,
            class: 0,
            class_version: 0,
            methods: 0,
            oui: 0,
            rmpp: Rmpp::Nobody,
            takes_every_response: false,
        };
        let agent =
            self.port_agents.get(&port).copied().map_or_else(|| layer.register(port, ASKS_ONLY), Ok)?;
        self.port_agents.insert(port, agent);
        self.agents.insert(agent);
        Ok(agent)
    }
}

/// The half of a transaction id that the MAD layer leaves alone.
fn query_number(mad: &[u8]) -> u32 {
    u32::from_be_bytes([12, 13, 14, 15].map(|index| mad[index]))
}
