//! Sends each request to the service that it is for.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use softib_control::command::{self, PreparedHost, Status};
use softib_control::opening::{
    self, DriverDevice, OpenDevice, OpenDriverDevice, OpenGuestDevice, OpenSdpDevice,
};
use softib_control::{Call, Incoming, capture, device, gateway, guest, ucma, umad};
use softib_hca::ClientId;
use softib_netdev::protocol::FromNetdev;
use softib_topo::NodeId;
use softib_wire::message::QpMad;

use super::Daemon;
use crate::clients::{ClientKind, Opener};
use crate::connections::ucma::takes_port_number;
use crate::faults::Targets;
use crate::log::{Kind, Level};
use crate::sessions::{Role, SessionId};
use crate::{descriptors, guests, paths};

/// A request of any role.
pub(super) enum Request {
    Opening(opening::Request),
    Command(command::Request),
    Device(ClientId, device::Request),
    Umad(umad::Request),
    RdmaCm(ucma::Request),
    Capture(capture::Request),
    Driver(usize, FromNetdev),
    Guest(NodeId, guest::Request),
    Gateway(gateway::Request),
}

impl Request {
    pub fn decode(role: Role, incoming: &Incoming) -> io::Result<Self> {
        Ok(match role {
            Role::Opening => Self::Opening(incoming.decode()?),
            Role::Command => Self::Command(incoming.decode()?),
            Role::Device(client) => Self::Device(client, incoming.decode()?),
            Role::Umad => Self::Umad(incoming.decode()?),
            Role::RdmaCm => Self::RdmaCm(incoming.decode()?),
            Role::Capture => Self::Capture(incoming.decode()?),
            Role::Driver(host) => Self::Driver(host, incoming.decode()?),
            Role::Guest(node) => Self::Guest(node, incoming.decode()?),
            Role::Gateway => Self::Gateway(incoming.decode()?),
            Role::Issm | Role::Channel => return Err(incoming.out_of_place()),
        })
    }

    /// Whether the request's sender goes on without waiting, so that it may be older than another client's call.
    pub fn is_taken_at_once(&self) -> bool {
        matches!(
            self,
            Self::Opening(opening::Request::OpenCommands(_) | opening::Request::OpenRdmaCm(_))
                | Self::Command(command::Request::HostLog(_) | command::Request::GidSearch(_))
                | Self::Device(_, device::Request::Log(_) | device::Request::Captured(_))
                | Self::Device(_, device::Request::ReportHazard(_) | device::Request::SendMad(_))
                | Self::Umad(umad::Request::SendMad(_))
                | Self::Driver(..)
                | Self::Gateway(_)
                | Self::Guest(_, guest::Request::SendMad(_))
        )
    }

    /// Whether the request asks for what only one client may hold: a port number, a management method, an issm
    /// device or a guest's adapter.
    pub fn wants_what_may_be_freed(&self) -> bool {
        match self {
            Self::RdmaCm(ucma::Request::Command(command)) => takes_port_number(command),
            _ => matches!(
                self,
                Self::Umad(umad::Request::Register(_))
                    | Self::Opening(
                        opening::Request::OpenIssm(_)
                            | opening::Request::OpenGateway(_)
                            | opening::Request::OpenGuest(_)
                            | opening::Request::OpenGuestDevice(_)
                    )
            ),
        }
    }

    pub fn stops_fabric(&self) -> bool {
        matches!(self, Self::Command(command::Request::Down(_)))
    }
}

impl Daemon {
    pub(super) fn route(&mut self, id: SessionId, request: Request, fds: Vec<OwnedFd>) {
        // The session may have been closed since the request was read.
        if self.env.sessions.get(id).is_none() {
            return;
        }
        let routed = match request {
            Request::Opening(request) => self.route_opening(id, request, fds),
            Request::Command(request) => self.route_command(id, request),
            Request::Device(client, request) => self.route_device(id, client, request),
            Request::RdmaCm(ucma::Request::Command(call)) => {
                self.answer(id, call, |own, call| Ok(own.connections.handle_command(&mut own.env, &call)))
            }
            Request::RdmaCm(ucma::Request::ReaderCameBack(call)) => self.answer(id, call, |own, call| {
                own.connections.handle_reader_back(&mut own.env, call.0);
                Ok(())
            }),
            Request::RdmaCm(ucma::Request::DestroyWaits(call)) => self.answer(id, call, |own, call| {
                let memory = fds.into_iter().next().context("the request lacks its file")?;
                own.connections.handle_waiting_destroy(call, memory, own.env.now());
                Ok(())
            }),
            Request::Umad(request) => {
                return self.umad.handle_request(
                    &mut self.env,
                    &mut self.management.layer,
                    id,
                    request,
                    &fds,
                );
            }
            Request::Capture(capture::Request::EndCapture(_)) => {
                return self.captures.handle_end(&mut self.env.cluster.fabric, id);
            }
            Request::Driver(host, message) => return self.route_driver(id, host, message, fds),
            Request::Gateway(gateway::Request::ExternalMad(mad)) => {
                return self.gateway.handle_mad(&mut self.env, mad);
            }
            Request::Gateway(gateway::Request::Found(found)) => {
                return self.connections.handle_found(&self.env, found.0);
            }
            Request::Guest(node, request) => {
                let Self { guests, env, clients, management, .. } = self;
                return guests.handle_request(env, clients, management, node, request);
            }
        };
        if let Err(error) = routed {
            self.env.sessions.refuse(id, format!("{error:#}"));
        }
    }

    /// For a call whose reply is ready at once, and carries no descriptor.
    fn answer<C: Call>(
        &mut self,
        id: SessionId,
        call: C,
        work: impl FnOnce(&mut Self, C) -> Result<C::Reply>,
    ) -> Result<()> {
        work(self, call).map(|reply| self.env.sessions.reply::<C>(id, reply))
    }

    fn route_opening(&mut self, id: SessionId, request: opening::Request, fds: Vec<OwnedFd>) -> Result<()> {
        use opening::Request as R;
        self.require_descriptors(&request)?;
        match request {
            R::OpenCommands(_) => self.env.sessions.set_role(id, Role::Command),
            R::OpenRdmaCm(_) => self.env.sessions.set_role(id, Role::RdmaCm),
            R::OpenDevice(OpenDevice { host, device, program }) => {
                let opener =
                    Opener { host: &host, device, kind: ClientKind::Program, program: &program, fds };
                self.clients.handle_open::<OpenDevice>(&mut self.env, id, opener, |identity| identity)?
            }
            R::OpenDriverDevice(call) if self.env.cluster.running_host(&call.host).is_err() => {
                self.env.sessions.reply::<OpenDriverDevice>(id, DriverDevice::HostIsDown)
            }
            R::OpenDriverDevice(OpenDriverDevice { host, device }) => {
                let opener =
                    Opener { host: &host, device, kind: ClientKind::Driver, program: "IPoIB and EoIB", fds };
                self.clients.handle_open::<OpenDriverDevice>(
                    &mut self.env,
                    id,
                    opener,
                    DriverDevice::Opened,
                )?
            }
            R::OpenSdpDevice(OpenSdpDevice { host, device }) => {
                let opener = Opener { host: &host, device, kind: ClientKind::Sdp, program: "SDP", fds };
                self.clients.handle_open::<OpenSdpDevice>(&mut self.env, id, opener, |identity| identity)?
            }
            R::OpenGuest(call) => self.answer(id, call, |own, call| {
                own.guests.handle_open(&mut own.env, &mut own.clients, &own.sdp, id, call, fds)
            })?,
            R::OpenGuestDevice(OpenGuestDevice { host, device }) => {
                self.guests.require_holder(&self.env, id, &host, device)?;
                let opener =
                    Opener { host: &host, device, kind: ClientKind::Guest, program: guests::PROGRAM, fds };
                self.clients.handle_open::<OpenGuestDevice>(&mut self.env, id, opener, |identity| identity)?
            }
            R::OpenGateway(call) => {
                self.answer(id, call, |own, call| own.gateway.handle_open(&mut own.env, id, call))?
            }
            R::OpenUmad(call) => {
                self.answer(id, call, |own, call| own.umad.handle_open(&mut own.env, id, call))?
            }
            R::OpenVantage(call) => self.answer(id, call, |own, call| {
                Ok(own.umad.handle_open_vantage(
                    &mut own.env,
                    id,
                    call.subnet,
                    own.management.manager_ports(),
                ))
            })?,
            R::OpenIssm(call) => self.issm.handle_open(&mut self.env, id, call)?,
            R::OpenChannel(call) => self
                .answer(id, call, |own, call| own.connections.handle_open_channel(&mut own.env, id, call))?,
            R::OpenCapture(call) => {
                self.answer(id, call, |own, call| own.captures.handle_open(&mut own.env, id, call))?
            }
        }
        Ok(())
    }

    /// Programs' devices may not take the daemon's last descriptors, which are for softib's own commands.
    fn require_descriptors(&mut self, request: &opening::Request) -> Result<()> {
        use opening::Request as R;
        let is_device =
            !matches!(request, R::OpenCommands(_) | R::OpenRdmaCm(_) | R::OpenVantage(_) | R::OpenCapture(_));
        if !is_device || !descriptors::are_short(self.as_fd()) {
            return Ok(());
        }
        let why = descriptors::shortage();
        // libibverbs' caller logs the reason, along with the verb.
        if !matches!(request, R::OpenDevice(_)) {
            let text = format!("a program could not open an rdma_cm or umad device: {why}");
            self.env.log.failure(Kind::Fabric, &text);
        }
        Err(anyhow::Error::msg(why))
    }

    fn route_command(&mut self, id: SessionId, request: command::Request) -> Result<()> {
        use command::Request as R;
        match request {
            R::GetStatus(call) => self.answer(id, call, |own, _| Ok(own.status()))?,
            R::ListHosts(call) => self.answer(id, call, |own, _| {
                Ok(own.env.cluster.hosts.iter().map(|host| host.name.clone()).collect())
            })?,
            R::GetCounters(call) => {
                self.clients.fold_traffic(&mut self.env.cluster.fabric);
                self.answer(id, call, |own, _| Ok(own.env.cluster.traffic()))?
            }
            R::ListFaults(call) => {
                self.answer(id, call, |own, _| Ok(own.targets().faults(own.scenarios.steps_waiting())))?
            }
            R::TracePath(call) => {
                self.answer(id, call, |own, call| paths::trace(&own.env.cluster, &call.from, &call.to))?
            }
            R::ListAdapters(call) => {
                self.answer(id, call, |own, call| guests::adapters(&own.env.cluster, &call.0))?
            }
            R::DescribeSubnet(call) => self.answer(id, call, |own, _| {
                let is_connected = own.drivers.as_ref().is_some_and(|drivers| drivers.setup.is_connected);
                let has_manager =
                    own.management.manager_ports().next().is_some() || own.env.cluster.fabric.has_manager();
                Ok(command::SubnetForGuest { has_manager, is_connected })
            })?,
            R::PrepareHost(call) => self.answer(id, call, |own, call| own.prepare_host(&call.0))?,
            R::ExportSysfs(call) => self.answer(id, call, |own, call| {
                own.exports.add(own.env.cluster.hosts.find(&call.0)?.0);
                Ok(())
            })?,
            R::EnterHost(call) => self.enter_host(id, &call.0)?,
            R::StartSdp(call) => self.answer(id, call, |own, _| own.sdp.start(&own.directory))?,
            R::ClaimPort(call) => self.answer(id, call, |own, call| Ok(own.addresses.claim_port(call.0)))?,
            R::Play(call) => {
                let targets =
                    Targets { cluster: &self.env.cluster, management: &self.management, flaps: &self.flaps };
                self.scenarios.handle_play(&targets, id, call, self.moment())?
            }
            R::HostLog(command::HostLog { host, line }) => {
                let (level, text) = level_and_text(line);
                self.env.log.write(level, Kind::Host, Some(&host), &text)
            }
            R::GidSearch(notice) => self.gid_searches.handle_notice(&mut self.env, id, notice),
            R::LogGidSearch(_) => {
                self.gid_searches.log_last(&mut self.env);
                self.env.sessions.reply::<command::LogGidSearch>(id, ())
            }
            R::Down(_) => unreachable!("it ends the turn"),
        }
        Ok(())
    }

    fn route_device(&mut self, id: SessionId, client: ClientId, request: device::Request) -> Result<()> {
        use device::Request as R;
        if matches!(request, R::FindPeer(_) | R::ClaimQpns(_)) {
            self.gid_searches.handle_use(&self.env, id);
        }
        match request {
            R::FindPeer(call) => self.clients.handle_find_peer(&mut self.env, id, client, call)?,
            R::ClaimQpns(call) => {
                self.answer(id, call, |own, call| Ok(own.clients.handle_claim_qpns(client, call)))?
            }
            R::Attach(call) => {
                self.clients.handle_attach(client, call);
                self.env.sessions.reply::<device::Attach>(id, ())
            }
            R::ListMembers(call) => self.answer(id, call, |own, call| Ok(own.clients.members(call)))?,
            // The reply is sent as this turn ends, after the steps that are due.
            R::BytesReached(call) => self.answer(id, call, |_, _| Ok(()))?,
            R::Captured(notice) => self.captures.handle_frames(notice.0),
            R::Log(notice) => {
                let (level, text) = level_and_text(notice.0);
                self.env.log_for(id, level, Kind::Verbs, &text)
            }
            R::SendMad(notice) => self.send_ud_mad(id, client, notice.0),
            R::TakeMads(call) => self.answer(id, call, |own, _| Ok(own.management.ud_mads.take(client)))?,
            R::FindGateway(_) => self.gateway.handle_find(&mut self.env, id, client)?,
            R::ReportHazard(report) => self.hazards.handle_report(&mut self.env, id, report),
        }
        Ok(())
    }

    fn send_ud_mad(&mut self, id: SessionId, client: ClientId, mad: QpMad) {
        let Some(node) = self.env.sessions.get(id).and_then(|session| session.node) else { return };
        let (fabric, now) = (&mut self.env.cluster.fabric, self.env.clock.now());
        match self.management.ud_mads.handle_send(fabric, (client, node), mad) {
            Ok((port, packet)) => {
                self.clients.prepare_for(fabric, &packet.mad);
                fabric.send(port, packet, now);
            }
            Err(why) => self.env.log_for(id, Level::Failure, Kind::Mad, &format!("a MAD was dropped: {why}")),
        }
    }

    fn route_driver(&mut self, id: SessionId, host: usize, message: FromNetdev, fds: Vec<OwnedFd>) {
        let drivers = self.drivers.as_mut().expect("only `drivers` makes a session of this role");
        match message {
            FromNetdev::Ready => drivers.handle_ready(&mut self.env, host, fds),
            FromNetdev::Failed(why) => drivers.handle_failure(host, why),
            FromNetdev::Order(order) => self.connections.handle_order(&self.env, id, order),
        }
    }

    fn targets(&self) -> Targets<'_> {
        Targets { cluster: &self.env.cluster, management: &self.management, flaps: &self.flaps }
    }

    fn status(&mut self) -> Status {
        self.clients.fold_traffic(&mut self.env.cluster.fabric);
        let cluster = &self.env.cluster;
        Status {
            hosts: cluster.hosts.len(),
            adapters: cluster.size.adapters,
            switches: cluster.size.switches,
            routers: cluster.size.routers,
            links: cluster.size.links,
            link_layer: cluster.plan.link_layer(),
            netns: self.drivers.is_some(),
            mode: cluster.view().policy().mode,
            seed: cluster.view().policy().seed,
            subnet_up: cluster.view().subnet_is_up(),
            has_faults: self.targets().has_faults(),
            engine: self.management.engine().map(str::to_owned),
            open_devices: self.clients.count(),
            data_packets: self.clients.rdma.packets.saturating_add(self.clients.ip.packets),
            rdma_packets: self.clients.rdma.packets,
            rdma_bytes: self.clients.rdma.payload,
            ip_bytes: self.clients.ip.payload,
            hazards: self.hazards.tally().total,
            pid: std::process::id(),
        }
    }

    fn prepare_host(&mut self, name: &str) -> Result<PreparedHost> {
        self.clients.fold_traffic(&mut self.env.cluster.fabric);
        let (position, host) = self.env.cluster.hosts.find(name)?;
        self.env.cluster.require_no_guest(host)?;
        self.trees
            .update(&self.env.cluster, position)
            .with_context(|| format!("cannot write {}'s files in {}", host.name, self.directory.display()))?;
        Ok(PreparedHost { name: host.name.clone(), has_namespaces: self.drivers.is_some() })
    }

    fn enter_host(&mut self, id: SessionId, name: &str) -> Result<()> {
        let (host, found) = self.env.cluster.hosts.find(name)?;
        let drivers = self.drivers.as_mut().context("the fabric was started without --netns")?;
        self.env.cluster.require_no_guest(found)?;
        if !drivers.is_running(host) {
            drivers.require_room()?;
            self.clients.fold_traffic(&mut self.env.cluster.fabric);
            let started =
                self.trees.update(&self.env.cluster, host).and_then(|()| drivers.start(&mut self.env, host));
            let session = started.with_context(|| format!("cannot start the network of {name}"))?;
            self.connections.handle_new_driver(session, host);
        }
        drivers.handle_enter(&self.env.sessions, id, host);
        Ok(())
    }
}

fn level_and_text(line: command::Log) -> (Level, String) {
    match line {
        command::Log::Failure(text) => (Level::Failure, text),
        command::Log::Event(text) => (Level::Event, text),
    }
}
