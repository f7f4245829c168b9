//! Routes requests, MADs and time between the services. It never waits, and never blocks on a client.

mod requests;

use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use softib_control::{Incoming, Listener};
use softib_fabric::{Fabric, Policy};
use softib_hostnet::{Plan, host_ports};
use softib_netdev::protocol::Setup;
use softib_sm::config::Config;
use softib_topo::health::Health;
use softib_topo::{Hosts, NodeId, Topology};
use softib_verbs::Hazard;
use softib_wire::roce::{LinkLayer, RoceDriver};

use self::requests::Request;
use crate::addresses::AddressClaims;
use crate::captures::Captures;
use crate::clients::Clients;
use crate::clock::Clock;
use crate::cluster::{Cluster, Size};
use crate::connections::Connections;
use crate::drivers::Drivers;
use crate::env::Env;
use crate::exports::Exports;
use crate::faults::{Flaps, Injector, Moment, Scenarios};
use crate::gateway::Gateway;
use crate::gid_searches::GidSearches;
use crate::guests::Guests;
use crate::hazards::{HazardTally, Hazards};
use crate::log::{Kind, Level, Log, LogCopy};
use crate::management::Management;
use crate::sdp::SdpDriver;
use crate::sessions::{Role, SessionId, Sessions};
use crate::trees::Trees;
use crate::umad::{IssmDevices, UmadDevices};

/// How many of one client's log lines or MADs are read before others get a turn. A socket holds fewer.
const MESSAGES_PER_TURN: usize = 1024;
/// Nothing says when a full disk has room again.
const DISK_RETRY: Duration = Duration::from_millis(200);

/// How a fabric is to be run.
pub struct Settings<'a> {
    /// The built-in subnet manager's configuration, or `None` for no manager.
    pub manager: Option<Config>,
    pub link_layer: LinkLayer,
    pub policy: Policy,
    /// The kinds of hazard that are logged as events, and not counted.
    pub allowed: &'a [Hazard],
    /// Whether the fabric lasts for one command, whose outcome decides what is worth explaining.
    pub is_for_run: bool,
    /// What each host's first devices are called, in place of the topology's names.
    pub device_names: &'a [String],
    /// The firmware and counters that a scan of the real fabric found.
    pub health: Option<Health>,
    /// Gives hosts network namespaces. [`crate::confinement::claim_rights`] must have been called.
    pub netns: Option<Setup>,
    /// Keeps copies of packets from the start, for the first command that asks for a capture.
    pub captures: bool,
    pub log_copy: Option<LogCopy>,
}

/// Counts of what the daemon has done about changes to ports. They do not grow with the size of the fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortChangeWork {
    pub changed_nodes: usize,
    pub woken_clients: usize,
    pub updated_trees: usize,
}

/// One fabric's services. Call [`turn`](Self::turn) whenever the daemon's descriptor is readable, or
/// [`poll_timeout`](Self::poll_timeout) has passed.
pub struct Daemon {
    env: Env,
    directory: PathBuf,
    addresses: AddressClaims,
    captures: Captures,
    clients: Clients,
    connections: Connections,
    drivers: Option<Drivers>,
    exports: Exports,
    flaps: Flaps,
    gateway: Gateway,
    gid_searches: GidSearches,
    guests: Guests,
    hazards: Hazards,
    issm: IssmDevices,
    management: Management,
    scenarios: Scenarios,
    sdp: SdpDriver,
    trees: Trees,
    umad: UmadDevices,
    work: PortChangeWork,
}

impl Daemon {
    /// Builds a fabric that keeps its files in `directory`, and brings its subnet up.
    pub fn start(
        topology: Topology,
        settings: Settings<'_>,
        directory: &Path,
        clock: Rc<dyn Clock>,
    ) -> Result<Self> {
        let mut log = Log::create(directory, settings.log_copy, clock.clone())?;
        let mut fabric =
            Fabric::new(&topology, clock.now()).context("cannot get shared memory for the fabric")?;
        fabric.set_policy(settings.policy);
        let hosts = Hosts::of(&topology).with_device_names(settings.device_names).context("--device-name")?;
        let hosts = hosts.with_driver_names();
        let plan = Plan::of(&hosts, fabric.view(), settings.link_layer);
        let (addresses, plan) = match settings.netns {
            Some(Setup { addresses: Some(range), .. }) => (
                AddressClaims::default(),
                plan.place_in_range(range).map_err(anyhow::Error::msg).context("--addresses")?,
            ),
            Some(_) => (AddressClaims::default(), plan.place_in_namespaces()),
            None => AddressClaims::claim(plan)?,
        };
        let drivers = settings.netns.map(|setup| Drivers::new(setup, directory, &plan)).transpose()?;
        if settings.link_layer == LinkLayer::Ethernet {
            anyhow::ensure!(
                plan.all_interfaces().all(|own| fabric.view().subnet(own.port).is_none()),
                "--link-layer ethernet cannot go with a fabric of several subnets: its routers forward only InfiniBand"
            );
            fabric.present_ethernet(
                (plan.range().subnet(), plan.range().size()),
                plan.range().first(),
                plan.all_interfaces().map(|own| own.port),
            );
            let ports = hosts.iter().flat_map(|host| host_ports(fabric.view(), &host.devices));
            for (device, port) in Vec::from_iter(ports.map(|(device, port)| (device.name.clone(), port))) {
                fabric.set_roce_driver(port, RoceDriver::of_device(device.as_bytes()));
            }
        }
        plan.publish(directory).context("cannot write the hosts' addresses")?;
        let size = Size::of(&topology);
        let Size { adapters, switches, links, .. } = size;
        log.event(
            Kind::Fabric,
            &format!(
                "fabric started: {} hosts, {adapters} adapters, {switches} switches, {links} links",
                hosts.len()
            ),
        );
        fabric.capture(|_| settings.captures);
        let mut management = Management::new(clock.clone());
        if let Some(config) = settings.manager {
            management.start_managers(&mut fabric, config, &mut log);
            management.settle(&mut fabric, &mut log).context("the subnet did not come up")?;
            // So that a fresh fabric shows nothing but what its user sends.
            fabric.clear_counters();
        }
        settings.health.into_iter().for_each(|health| fabric.take_on(&topology, &health));
        // No client and no sysfs tree has seen the ports as they were before.
        fabric.take_changed_nodes();
        let sessions = Listener::bind(directory)
            .and_then(|listener| Sessions::new(listener, drivers.as_ref().map(Drivers::as_fd)))
            .context("cannot create the fabric's socket")?;
        Ok(Self {
            env: Env { cluster: Cluster { fabric, topology, size, hosts, plan }, sessions, log, clock },
            directory: directory.to_owned(),
            addresses,
            captures: if settings.captures { Captures::from_start() } else { Captures::default() },
            clients: Clients::new().context("cannot get shared memory for the fabric")?,
            connections: Connections::new(settings.policy.mode),
            drivers,
            exports: Exports::default(),
            flaps: Flaps::default(),
            gateway: Gateway::default(),
            gid_searches: GidSearches::new(!settings.is_for_run),
            guests: Guests::default(),
            hazards: Hazards::new(settings.allowed),
            issm: IssmDevices::default(),
            management,
            scenarios: Scenarios::default(),
            sdp: SdpDriver::default(),
            trees: Trees::new(directory),
            umad: UmadDevices::default(),
            work: PortChangeWork::default(),
        })
    }

    /// When there is work to do even if no client sends anything.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let now = self.env.now();
        let timers = [
            self.management.poll_timeout(&self.env.cluster.fabric),
            self.connections.poll_timeout(now),
            self.scenarios.poll_timeout(),
            self.flaps.poll_timeout(),
            self.guests.poll_timeout(),
            self.exports.poll_timeout(),
            (self.trees.is_behind() || self.env.log.is_behind()).then(|| now + DISK_RETRY),
        ];
        timers.into_iter().flatten().min()
    }

    /// Does what is due, and answers at most one call of each client. Returns `Break` when a client stops the fabric.
    pub fn turn(&mut self) -> Result<ControlFlow<()>> {
        // Log lines, MADs and deaths come first, so that an answer takes in all that happened before its call.
        let calls = self.read_sessions()?;
        self.clients.expect_traffic();
        self.move_mads();
        // What a program closed before it asked for the same again must be free by now.
        if calls.iter().any(|(_, request, _)| request.wants_what_may_be_freed()) {
            for id in self.env.sessions.hung_up()? {
                while self.next_call(id).is_some() {}
            }
        }
        for (id, request, fds) in calls {
            if request.stops_fabric() {
                return Ok(ControlFlow::Break(()));
            }
            self.route(id, request, fds);
        }
        self.play_faults();
        self.guests.handle_timeout(&mut self.env);
        // Faults and opening issm send traps, and many commands of rdma_cm send MADs.
        self.move_mads();
        self.gateway.forward(&mut self.env, self.connections.take_sought());
        self.look_at_exports();
        // Replies and MADs are still queued, so a program that hears of a change finds it in sysfs too.
        self.show_port_changes();
        let (is_settled, now) = (self.management.is_settled(), self.env.now());
        self.scenarios.release_waiters(&mut self.env.sessions, &self.flaps, is_settled, now);
        self.captures.send_frames(&mut self.env);
        self.env.sessions.flush();
        Ok(ControlFlow::Continue(()))
    }

    /// Takes in what devices have sent and no turn has read, and returns the hazards. Call it after the last turn.
    pub fn finish(&mut self) -> HazardTally {
        let devices = self.env.sessions.iter().filter(|(_, session)| matches!(session.role, Role::Device(_)));
        for id in Vec::from_iter(devices.map(|(id, _)| id)) {
            // Calls go unanswered, so each thread of a program has at most one here.
            while self.next_call(id).is_some() {}
        }
        self.hazards.tally().clone()
    }

    /// The work that changes to ports have caused since the last call.
    pub fn take_port_change_work(&mut self) -> PortChangeWork {
        std::mem::take(&mut self.work)
    }

    /// Gives a function that runs the daemon's turns, during which clients count on it to record deaths.
    pub(crate) fn duty(&self) -> impl FnOnce(&mut dyn FnMut()) + use<> {
        self.clients.duty()
    }

    pub(crate) fn log_event(&mut self, text: &str) {
        self.env.log.event(Kind::Fabric, text);
    }

    pub(crate) fn stop_drivers(&mut self) {
        (self.drivers, self.sdp) = (None, SdpDriver::default());
    }

    /// Takes in what clients have sent, and returns the requests that are put off until all have been read.
    fn read_sessions(&mut self) -> io::Result<Vec<(SessionId, Request, Vec<OwnedFd>)>> {
        let ready = self.env.sessions.ready(&mut self.env.log)?;
        self.env.log.catch_up();
        if let Some(drivers) = self.drivers.as_ref().filter(|_| ready.has_alarm) {
            drivers.handle_alarm(&mut self.env);
        }
        Ok(ready.sessions.into_iter().filter_map(|id| self.next_call(id)).collect())
    }

    /// Takes in a session's messages, up to its next request that is put off.
    fn next_call(&mut self, id: SessionId) -> Option<(SessionId, Request, Vec<OwnedFd>)> {
        for _ in 0..MESSAGES_PER_TURN {
            let session = self.env.sessions.get(id)?;
            let received = Incoming::receive(session.connection.as_fd())
                .and_then(|incoming| Ok((Request::decode(session.role, &incoming)?, incoming.fds)));
            match received {
                Ok((request, fds)) if request.is_taken_at_once() => self.route(id, request, fds),
                Ok((request, fds)) => return Some((id, request, fds)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // A client that left replies unread is reported before its own last messages.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.close(id),
                Err(error) => {
                    let text = format!("the daemon dropped a connection: {error}");
                    self.env.log_for(id, Level::Failure, Kind::Fabric, &text);
                    self.close(id);
                }
            }
        }
        None
    }

    fn close(&mut self, id: SessionId) {
        let env = &mut self.env;
        let Some(session) = env.sessions.remove(id) else { return };
        match session.role {
            Role::Opening | Role::RdmaCm => {}
            Role::Command => self.scenarios.handle_close(&mut self.flaps, id, env.now()),
            Role::Capture => self.captures.handle_close(&mut env.cluster.fabric, id),
            Role::Device(client) => {
                self.exports.look_at_once(env.now());
                self.connections.handle_closed_device(id, client);
                self.management.ud_mads.handle_close(client);
                if let Some(label) = self.clients.handle_close(&mut env.cluster.fabric, client) {
                    let text = session.signed(&format!("{label}: device closed"));
                    env.log.write(Level::Event, Kind::Device, session.host.as_deref(), &text);
                }
            }
            Role::Guest(node) => {
                self.clients.expect_traffic();
                self.clients.fold_traffic(&mut env.cluster.fabric);
                self.guests.handle_close(env, &self.management, node);
                let text =
                    session.signed(&format!("{}: the guest has left", env.cluster.view().node_name(node)));
                env.log.write(Level::Event, Kind::Device, session.host.as_deref(), &text);
            }
            Role::Gateway => self.gateway.handle_close(env, session.host.as_deref()),
            Role::Umad => self.umad.handle_close(&mut self.management.layer, id),
            Role::Issm => self.issm.handle_close(env, id),
            Role::Channel => self.connections.handle_close(env, id),
            Role::Driver(host) => {
                self.connections.handle_close(env, id);
                self.drivers.iter_mut().for_each(|drivers| drivers.handle_close(env, host));
            }
        }
    }

    /// Carries MADs between the fabric, programs and the connection manager, until that manager has no more to send.
    fn move_mads(&mut self) {
        let Self { env, clients, connections, guests, management, umad, .. } = self;
        connections.drain_output(env, &mut management.layer);
        loop {
            let arrivals = management
                .run(&mut env.cluster.fabric, &mut env.log, &mut |fabric| clients.fold_traffic(fabric));
            for delivery in arrivals.deliveries {
                match connections.has_agent(delivery.agent) {
                    true => connections.handle_delivery(env, delivery),
                    false => umad.handle_delivery(env, delivery),
                }
            }
            arrivals.clients.into_iter().for_each(|client| clients.report_mads(client));
            for (port, packet) in arrivals.for_guests {
                guests.handle_arrival(env, port, packet);
            }
            for (port, peer, mad) in &arrivals.cm_packets {
                env.cluster.fabric.count_cm_received(*port, *peer, mad);
            }
            connections
                .handle_packets(env, arrivals.cm_packets, |qpn| clients.owner_with_unpolled_receives(qpn));
            if !connections.drain_output(env, &mut management.layer) {
                return;
            }
        }
    }

    /// Steps that are due together happen together, before any manager hears of one.
    fn play_faults(&mut self) {
        let now = self.moment();
        while let Some(step) = self.scenarios.poll_step(&mut self.env.sessions, now) {
            // The meters are read again, since a fault may come at an exact count of bytes.
            self.clients.expect_traffic();
            self.clients.fold_traffic(&mut self.env.cluster.fabric);
            let (scenario, is_last_of_file) = (step.scenario, step.is_last_of_file);
            let applied = Injector::new(
                &mut self.env.cluster,
                &mut self.management,
                &mut self.flaps,
                scenario,
                now.time,
            )
            .apply(&step.fault, step.rng);
            // The nodes' links are down by now, so no peer gets a disconnect request from a host that has failed.
            self.close_devices_on(&applied.lost_power);
            self.management.place_managers(&mut self.env.cluster.fabric, &mut self.env.log);
            for line in applied.lines {
                self.env.log.event(Kind::Fault, &format!("fault: {line}"));
                self.scenarios.report(&mut self.env.sessions, scenario, line);
            }
            if is_last_of_file {
                self.env.log.event(Kind::Fault, "a scenario has taken its last step");
            }
        }
        let (now, fabric) = (self.env.now(), &mut self.env.cluster.fabric);
        fabric.await_bytes(self.scenarios.bytes_awaited());
        for (cable, is_plugged) in self.flaps.handle_timeout(now) {
            self.clients.fold_traffic(fabric);
            fabric.set_cable(cable, is_plugged, now);
        }
    }

    fn moment(&self) -> Moment {
        Moment { time: self.env.now(), bytes: self.env.cluster.view().bytes_counted() }
    }

    fn close_devices_on(&mut self, nodes: &[NodeId]) {
        let mut closed = Vec::new();
        for (id, session) in self.env.sessions.iter() {
            match session.role {
                _ if session.node.is_none_or(|node| !nodes.contains(&node)) => {}
                // The program may be in the middle of a copy, so it counts as alive until it closes the device.
                Role::Device(_) => session.connection.hang_up(),
                Role::Guest(_) | Role::Gateway => {
                    self.env.sessions.refuse_at_once(id, "its host has lost power");
                    closed.push(id)
                }
                _ => closed.push(id),
            }
        }
        closed.into_iter().for_each(|id| self.close(id));
    }

    fn look_at_exports(&mut self) {
        if self.exports.take_due(self.env.now(), self.clients.count() != 0) {
            self.clients.fold_traffic(&mut self.env.cluster.fabric);
            self.exports
                .take_changed(&self.env.cluster)
                .for_each(|host| self.trees.handle_counter_change(host));
        }
    }

    /// Tells the clients and the sysfs trees of the nodes whose ports have changed, and looks at no others.
    fn show_port_changes(&mut self) {
        for node in self.env.cluster.fabric.take_changed_nodes() {
            self.work.changed_nodes += 1;
            self.work.woken_clients += self.clients.handle_port_change(node);
            self.trees.handle_port_change(node);
        }
        if self.trees.needs_update() {
            self.clients.fold_traffic(&mut self.env.cluster.fabric);
            self.work.updated_trees += self.trees.update_stale(&self.env.cluster, &mut self.env.log);
        }
    }
}

impl AsFd for Daemon {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.env.sessions.as_fd()
    }
}
