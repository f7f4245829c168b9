//! The daemon's loop: one thread, which never blocks on a client.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use softib_control::netdev::Setup;
use softib_control::{Listener, Reply, Request, Status};
use softib_fabric::Fabric;
use softib_hostnet::Plan;
use softib_sm::config::Config;
use softib_topo::{Hosts, NodeKind, Topology};
use softib_wire::roce::LinkLayer;

use crate::captures::Captures;
use crate::clients::Clients;
use crate::connections::Connections;
use crate::faults::Scenarios;
use crate::furnishing::Furnishing;
use crate::log::{Log, LogCopy};
use crate::management::Management;
use crate::namespaces::Namespaces;
use crate::network::Network;
use crate::runtime::{Claim, Runtime};
use crate::sessions::{Role, SessionId, Sessions};
use crate::trees::Trees;
use crate::umad::Devices;
use crate::{confinement, descriptors, processes};

/// How many of one client's log lines or MADs are read before others get a turn. A socket holds fewer.
const MESSAGES_PER_TURN: usize = 1024;
/// Nothing says when a full disk has room again.
const DISK_RETRY: Duration = Duration::from_millis(200);

pub struct Settings<'a> {
    pub runtime: Runtime,
    pub name: &'a str,
    /// The built-in subnet manager's, or `None` for no manager.
    pub manager: Option<Config>,
    pub link_layer: LinkLayer,
    /// What each host's first devices are called, in place of the topology's names.
    pub device_names: &'a [String],
    /// Gives hosts network namespaces. [`crate::confinement::claim_rights`] must have been called.
    pub netns: Option<Setup>,
    /// Keeps copies of packets from the start, for the first command that asks for a capture.
    pub captures: bool,
    pub preload_library: &'a [u8],
    pub log_copy: Option<LogCopy>,
    /// The mark of the `softib run` whose processes are to end with the fabric.
    pub run: Option<String>,
}

pub struct Daemon {
    // The drivers end first, since they write in the folder.
    pub(crate) namespaces: Option<Namespaces>,
    // It is dropped next, so that nothing is left when a client sees its connection close.
    pub(crate) claim: Claim,
    pub(crate) sessions: Sessions,
    pub(crate) fabric: Fabric,
    pub(crate) management: Management,
    pub(crate) devices: Devices,
    pub(crate) connections: Connections,
    pub(crate) scenarios: Scenarios,
    pub(crate) captures: Captures,
    pub(crate) topology: Topology,
    pub(crate) hosts: Hosts,
    pub(crate) network: Network,
    pub(crate) trees: Trees,
    pub(crate) clients: Clients,
    pub(crate) log: Log,
    /// The parts that never change.
    pub(crate) status: Status,
    _furnishing: Furnishing,
    signals: UnixStream,
    run: Option<String>,
}

impl Daemon {
    /// Builds a fabric and brings its subnet up.
    pub fn start(topology: Topology, settings: Settings<'_>) -> Result<Self> {
        let (signals, on_signal) = UnixStream::pair()?;
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::low_level::pipe::register(signal, on_signal.try_clone()?)?;
        }
        // Its descriptors and its shared memory are for all the fabric's programs.
        for resource in [Resource::Nofile, Resource::Fsize] {
            let most = getrlimit(resource).maximum;
            let _ = setrlimit(resource, Rlimit { current: most, maximum: most });
        }

        let claim = settings.runtime.claim(settings.name)?;
        let furnishing = Furnishing::of(&claim, settings.preload_library)
            .with_context(|| format!("cannot use {}", claim.directory.display()))?;
        let mut log = Log::create(&claim.directory, settings.log_copy)?;
        let mut fabric =
            Fabric::new(&topology, Instant::now()).context("cannot get shared memory for the fabric")?;
        let hosts = Hosts::of(&topology).with_device_names(settings.device_names).context("--device-name")?;
        let plan = Plan::of(&hosts, fabric.view(), settings.link_layer);
        let network =
            if settings.netns.is_some() { Network::in_namespaces(plan) } else { Network::claim(plan)? };
        let namespaces = settings
            .netns
            .map(|setup| Namespaces::new(setup, &claim.directory, &network.plan))
            .transpose()?;
        if settings.link_layer == LinkLayer::Ethernet {
            let plan = &network.plan;
            fabric.present_ethernet(
                (plan.subnet(), plan.subnet_size()),
                plan.all_interfaces().map(|own| own.port),
            );
        }
        network.plan.publish(&claim.directory).context("cannot write the hosts' addresses")?;
        let (adapters, switches) = (topology.count(NodeKind::Adapter), topology.count(NodeKind::Switch));
        let links = topology.link_count();
        log.event(&format!(
            "fabric started: {} hosts, {adapters} adapters, {switches} switches, {links} links",
            hosts.len()
        ));
        fabric.capture(|_| settings.captures);
        let mut management = Management::default();
        if let Some(config) = settings.manager {
            management.start_managers(&mut fabric, config, &mut log);
            management.settle(&mut fabric, &mut log).context("the subnet did not come up")?;
            // So that a fresh fabric shows nothing but what its user sends.
            fabric.clear_counters();
        }
        let pid = std::process::id();
        Ok(Self {
            sessions: Sessions::new(
                Listener::bind(&claim.directory).context("cannot create the fabric's socket")?,
                namespaces.as_ref().map(Namespaces::as_fd),
            )?,
            _furnishing: furnishing,
            signals,
            management,
            devices: Devices::default(),
            connections: Connections::default(),
            scenarios: Scenarios::default(),
            captures: if settings.captures { Captures::from_start() } else { Captures::default() },
            trees: Trees::new(&claim.directory, network.plan.clone()),
            clients: Clients::new().context("cannot get shared memory for the fabric")?,
            status: Status {
                hosts: hosts.len(),
                adapters,
                switches,
                links,
                link_layer: settings.link_layer,
                netns: namespaces.is_some(),
                subnet_up: false,
                has_faults: false,
                engine: None,
                open_devices: 0,
                data_packets: 0,
                pid,
            },
            run: settings.run,
            namespaces,
            claim,
            fabric,
            topology,
            hosts,
            network,
            log,
        })
    }

    /// What the machine keeps from working as it should.
    pub fn warning(&self) -> Option<String> {
        self.namespaces.as_ref().and_then(|_| confinement::try_mounts(&self.claim.directory))
    }

    /// Serves until told to stop, signalled, or the reader of the pipe `owner` is gone.
    pub fn serve(mut self, owner: Option<BorrowedFd<'_>>) -> Result<()> {
        let mut outcome = Ok(true);
        self.clients.duty()(&mut || {
            while let Ok(true) = outcome {
                let turn = catch_unwind(AssertUnwindSafe(|| self.turn(owner)));
                outcome = turn.unwrap_or_else(|panic| Err(anyhow!("a bug in softib: {}", text_of(&*panic))));
            }
        });
        if let Err(error) = &outcome {
            self.log.event(&format!("the fabric failed: {error:#}"));
            // The log goes with the fabric, and only a run is told directly.
            if self.run.is_none() {
                self.claim.leave_failure(&format!("{error:#}"));
            }
        }
        self.log.event("fabric stopped");
        // A run that is still there does this itself, once its command has ended.
        if let Some(run) = self.run.as_ref().filter(|_| owner.is_some_and(is_abandoned)) {
            processes::end_strays(run);
        }
        outcome.map(drop)
    }

    /// Returns whether to go on.
    fn turn(&mut self, owner: Option<BorrowedFd<'_>>) -> Result<bool> {
        let timers = [
            self.management.poll_timeout(&self.fabric),
            self.connections.poll_timeout(),
            self.scenarios.poll_timeout(),
            (self.trees.is_behind() || self.log.is_behind()).then(|| Instant::now() + DISK_RETRY),
        ];
        let until = timers.into_iter().flatten().min();
        let wait =
            until.and_then(|until| Timespec::try_from(until.saturating_duration_since(Instant::now())).ok());
        let mut fds =
            vec![PollFd::new(&self.sessions, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
        fds.extend(owner.map(|pipe| PollFd::from_borrowed_fd(pipe, PollFlags::empty())));
        rustix::io::retry_on_intr(|| poll(&mut fds, wait.as_ref()))?;
        if fds[1..].iter().any(|stop| !stop.revents().is_empty()) {
            return Ok(false);
        }
        let ready = self.sessions.ready(&mut self.log)?;
        self.log.catch_up();
        if ready.has_alarm {
            self.follow_modes();
        }
        let epoch = self.fabric.view().epoch();

        // Log lines, MADs and deaths come first, so that an answer takes in all that happened before it.
        let requests: Vec<_> =
            ready.sessions.into_iter().filter_map(|id| Some((id, self.next_request(id)?))).collect();
        self.clients.expect_traffic();
        self.move_mads();
        // What a program closed before it asked for the same again must be free by now.
        if requests.iter().any(|(_, (request, _))| match request {
            Request::Call(call) => crate::ucma::takes_port_number(call),
            other => matches!(other, Request::Register(..) | Request::OpenIssm { .. }),
        }) {
            for id in self.sessions.hung_up()? {
                while self.next_request(id).is_some() {}
            }
        }
        for (id, (request, fds)) in requests {
            match request {
                Request::Down => return Ok(false),
                request if opens_device(&request) && descriptors::are_short(self.signals.as_fd()) => {
                    self.turn_away(id, &request)
                }
                request => self.answer(id, request, fds),
            }
        }
        self.play_scenarios();
        // Faults and opening issm send traps, and many calls of rdma_cm send MADs.
        self.move_mads();
        let has_changed = self.fabric.view().epoch() != epoch;
        if has_changed {
            self.clients.announce_port_changes(self.fabric.view());
        }
        if has_changed || self.trees.is_behind() {
            self.update_trees();
        }
        self.release_waiters();
        self.feed_captures();
        self.sessions.flush();
        Ok(true)
    }

    fn update_trees(&mut self) {
        self.clients.fold_traffic(&mut self.fabric);
        match (self.trees.is_behind(), self.trees.follow_ports(&self.fabric)) {
            (false, Err(error)) => self
                .log
                .failure(&format!("hosts' sysfs files are out of date until they can be written: {error}")),
            (true, Ok(())) => self.log.event("hosts' sysfs files are up to date again"),
            _ => {}
        }
    }

    fn turn_away(&mut self, id: SessionId, request: &Request) {
        let why = descriptors::shortage();
        // libibverbs' caller logs the reason, along with the verb.
        if !matches!(request, Request::Open { .. }) {
            self.log.failure(&format!("a program could not open an rdma_cm or umad device: {why}"));
        }
        if let Some(session) = self.sessions.get(id) {
            session.queue(Reply::Refused(why));
        }
    }

    fn move_mads(&mut self) {
        self.drain_connections();
        loop {
            let fold_traffic = &mut |fabric: &mut Fabric| self.clients.fold_traffic(fabric);
            for delivery in self.management.run(&mut self.fabric, &mut self.log, fold_traffic) {
                if let Some(delivery) = self.offer_to_connections(delivery) {
                    self.deliver(delivery);
                }
            }
            self.receive_for_connections();
            if !self.drain_connections() {
                return;
            }
        }
    }

    /// Takes in a session's messages, up to its next request that needs an answer.
    fn next_request(&mut self, id: SessionId) -> Option<(Request, Vec<OwnedFd>)> {
        for _ in 0..MESSAGES_PER_TURN {
            let session = self.sessions.get(id)?;
            match session.connection.receive() {
                Ok((Request::Explain(text), _)) => self.log.failure(&session.signed(&text)),
                Ok((Request::Note(text), _)) => self.log.event(&session.signed(&text)),
                Ok((Request::Frames(frames), _)) => self.captures.add(frames),
                Ok((Request::Netdev(message), fds)) => self.serve_driver(id, message, fds),
                Ok((request @ Request::SendMad(_), fds)) => self.serve_umad(id, request, &fds),
                Ok(request) => return Some(request),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // A client that left replies unread is reported before its own last messages.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
                Err(error) => {
                    self.close(id, Some(error).filter(|error| error.kind() != ErrorKind::UnexpectedEof))
                }
            }
        }
        None
    }

    pub(crate) fn close(&mut self, id: SessionId, error: Option<io::Error>) {
        let Some(session) = self.sessions.remove(id) else { return };
        if let Some(error) = error {
            self.log.failure(&session.signed(&format!("the daemon dropped a connection: {error}")));
        }
        match &session.role {
            Role::Command => self.scenarios.forget(id),
            Role::Capture => self.forget_capture(id),
            Role::Verbs(client) => {
                if let Some(client) = self.clients.dismiss(*client, &mut self.fabric) {
                    self.log.event(&session.signed(&format!("{}: device closed", client.identity.label)));
                }
            }
            Role::Umad(_, agents) => agents.values().for_each(|agent| self.remove_agent(*agent)),
            Role::Issm(port) => self.close_issm(id, *port),
            Role::Channel { .. } => self.close_channel(id),
            Role::Netdev(host) => self.lose_driver(id, *host),
        }
    }
}

fn opens_device(request: &Request) -> bool {
    use Request::{Open, OpenChannel, OpenForDriver, OpenIssm, OpenUmad};
    matches!(
        request,
        Open { .. } | OpenForDriver { .. } | OpenChannel { .. } | OpenUmad { .. } | OpenIssm { .. }
    )
}

/// Whether the reader of a pipe has gone.
pub fn is_abandoned(pipe: BorrowedFd<'_>) -> bool {
    let mut fds = [PollFd::from_borrowed_fd(pipe, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready != 0)
}

fn text_of(panic: &(dyn std::any::Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied()).unwrap_or("a panic")
}
