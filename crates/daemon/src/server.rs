//! The daemon's loop: one thread, which never blocks on a client.

use std::io::{self, ErrorKind, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use softib_fabric::{Fabric, PortCounters, PortId};
use softib_hca::{ClientId, Identity, PeerFiles};
use softib_kernel::control::{Connection, Listener, PortTraffic, Reply, Request, Status};
use softib_kernel::{RUNTIME_VARIABLE, paths};
use softib_sm::Engine;
use softib_topo::{Hosts, NodeKind, Topology};

use crate::clients::Clients;
use crate::hosts::Trees;
use crate::log::Log;
use crate::runtime::{Claim, Runtime};
use crate::{manager, processes};

/// How many of one client's log lines are read before others get a turn. A socket holds fewer.
const LINES_PER_TURN: usize = 1024;

pub struct Settings<'a> {
    pub runtime: Runtime,
    pub name: &'a str,
    /// The built-in manager's engine, or `None` for no manager.
    pub engine: Option<Engine>,
    pub preload_library: &'a [u8],
    pub log_copy: Box<dyn Write>,
    /// The mark of the `softib run` whose processes are to end with the fabric.
    pub run: Option<String>,
}

struct Session {
    connection: Connection,
    client: Option<ClientId>,
    is_closed: bool,
}

pub struct Daemon {
    // It is dropped first, so that nothing is left when a client sees its connection close.
    claim: Claim,
    listener: Listener,
    sessions: Vec<Session>,
    signals: UnixStream,
    fabric: Fabric,
    hosts: Hosts,
    trees: Trees,
    clients: Clients,
    log: Log,
    status: Status,
    run: Option<String>,
}

impl Daemon {
    /// Builds a fabric and brings its subnet up.
    pub fn start(topology: Topology, settings: Settings<'_>) -> Result<Self> {
        let (signals, on_signal) = UnixStream::pair()?;
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::low_level::pipe::register(signal, on_signal.try_clone()?)?;
        }
        // Each open device costs four descriptors.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let claim = settings.runtime.claim(settings.name)?;
        furnish(&claim, settings.preload_library)
            .with_context(|| format!("cannot use {}", claim.directory.display()))?;
        let mut log = Log::create(&claim.directory, settings.log_copy)?;
        let mut fabric = Fabric::new(&topology).context("cannot get shared memory for the fabric")?;
        let hosts = Hosts::of(&topology);
        let (adapters, switches) = (topology.count(NodeKind::Adapter), topology.count(NodeKind::Switch));
        let links = topology.link_count();
        drop(topology);
        log.event(&format!(
            "fabric started: {} hosts, {adapters} adapters, {switches} switches, {links} links",
            hosts.len()
        ));
        let subnets = settings.engine.map_or(Ok(Vec::new()), |engine| manager::bring_up(&mut fabric, engine));
        let subnets = subnets.context("the subnet did not come up")?;
        for subnet in &subnets {
            log.event(&format!(
                "subnet up: routed by {}, with the manager at LID {} and LIDs up to {}",
                subnet.engine, subnet.sm_lid, subnet.top_lid
            ));
        }
        let engine = subnets.first().map(|subnet| subnet.engine.to_string());
        let (subnet_up, pid) = (engine.is_some(), std::process::id());
        Ok(Self {
            listener: Listener::bind(&claim.directory).context("cannot create the fabric's socket")?,
            sessions: Vec::new(),
            signals,
            trees: Trees::new(&claim.directory),
            clients: Clients::new(&fabric)?,
            status: Status {
                hosts: hosts.len(),
                adapters,
                switches,
                links,
                subnet_up,
                engine,
                open_devices: 0,
                pid,
            },
            run: settings.run,
            claim,
            fabric,
            hosts,
            log,
        })
    }

    /// Serves until told to stop, signalled, or the reader of the pipe `owner` is gone.
    pub fn serve(mut self, owner: Option<BorrowedFd<'_>>) -> Result<()> {
        let mut outcome = Ok(true);
        self.clients.duty()(&mut || {
            while let Ok(true) = outcome {
                outcome = self.turn(owner);
            }
        });
        self.log.event("fabric stopped");
        // A run that is still there does this itself, once its command has ended.
        if let Some(run) = self.run.as_ref().filter(|_| owner.is_some_and(is_abandoned)) {
            processes::end_strays(run);
        }
        outcome.map(drop)
    }

    /// Returns whether to go on.
    fn turn(&mut self, owner: Option<BorrowedFd<'_>>) -> Result<bool> {
        let mut fds = vec![PollFd::new(&self.listener, PollFlags::IN)];
        fds.extend(self.sessions.iter().map(|session| PollFd::new(&session.connection, PollFlags::IN)));
        fds.push(PollFd::new(&self.signals, PollFlags::IN));
        fds.extend(owner.map(|owner| PollFd::from_borrowed_fd(owner, PollFlags::empty())));
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        let ready: Vec<bool> = fds[1..].iter().map(|fd| !fd.revents().is_empty()).collect();
        let (ready, reasons_to_stop) = ready.split_at(self.sessions.len());
        while let Some(connection) = self.accept() {
            self.sessions.push(Session { connection, client: None, is_closed: false });
        }

        // Log lines and deaths come first, so that an answer takes in all that happened before it.
        let ready = (0..self.sessions.len()).filter(|index| ready.get(*index) != Some(&false));
        let requests: Vec<_> = ready.filter_map(|index| Some((index, self.next_request(index)?))).collect();
        let mut goes_on = !reasons_to_stop.contains(&true);
        for (index, (request, fds)) in requests {
            match request {
                Request::Down => goes_on = false,
                request => self.answer(index, request, fds),
            }
        }
        self.sessions.retain(|session| !session.is_closed);
        Ok(goes_on)
    }

    fn accept(&mut self) -> Option<Connection> {
        self.listener.accept().map(Some).unwrap_or_else(|error| {
            if error.kind() != ErrorKind::WouldBlock {
                self.log.failure(&format!("the daemon turned a connection away: {error}"));
                // With no descriptor left the connection stays queued, and would be tried without end.
                std::thread::sleep(Duration::from_millis(50));
            }
            None
        })
    }

    /// Logs a session's explanations, up to its next request that needs an answer.
    fn next_request(&mut self, index: usize) -> Option<(Request, Vec<OwnedFd>)> {
        for _ in 0..LINES_PER_TURN {
            let session = &self.sessions[index];
            let signed = |text| match session.client.and_then(|id| self.clients.get(id)) {
                Some(client) => format!("{text} [{}]", client.program),
                None => text,
            };
            match session.connection.receive() {
                Ok((Request::Explain(text), _)) => self.log.failure(&signed(text)),
                Ok((Request::Note(text), _)) => self.log.event(&signed(text)),
                Ok(request) => return Some(request),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => {
                    self.close(index, &error);
                    break;
                }
            }
        }
        None
    }

    fn close(&mut self, index: usize, error: &io::Error) {
        if !matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
        ) {
            self.log.failure(&format!("the daemon dropped a connection: {error}"));
        }
        let session = &mut self.sessions[index];
        session.is_closed = true;
        if let Some(client) = session.client.take().and_then(|id| self.clients.dismiss(id, &mut self.fabric))
        {
            self.log.event(&format!("{}: device closed [{}]", client.identity.label, client.program));
        }
    }

    fn answer(&mut self, index: usize, request: Request, fds: Vec<OwnedFd>) {
        let asker = self.sessions[index].client;
        let refused = |error: anyhow::Error| Reply::Refused(format!("{error:#}"));
        let (reply, files) = match (request, asker) {
            (Request::Open { host, device, program }, None) => {
                match self.open(index, &host, device, &program, fds) {
                    Ok(identity) => {
                        (introduction(identity), vec![self.fabric.file(), self.clients.switchboard()])
                    }
                    Err(error) => (refused(error), Vec::new()),
                }
            }
            (Request::Meet(other), Some(asker)) => match self.clients.introduce(asker, ClientId(other)) {
                Some(other) => (introduction(other.identity.clone()), other.watch.files().to_fds().into()),
                None => (Reply::Absent, Vec::new()),
            },
            (Request::ClaimQpns(block), Some(asker)) => (
                self.clients.grant_qpns(asker, block).map_or(Reply::Absent, |first| Reply::Qpns(first.get())),
                Vec::new(),
            ),
            (request, _) => (self.report(request).unwrap_or_else(refused), Vec::new()),
        };
        if let Err(error) = self.sessions[index].connection.send(&reply, &files) {
            self.close(index, &error);
        }
    }

    fn open(
        &mut self,
        index: usize,
        host: &str,
        device: u32,
        program: &str,
        fds: Vec<OwnedFd>,
    ) -> Result<Identity> {
        let (_, host) = self.hosts.find(host)?;
        let device = host
            .devices
            .get(device as usize)
            .with_context(|| format!("{} has no device {device}", host.name))?;
        let label =
            if host.devices.len() > 1 { format!("{} {}", host.name, device.name) } else { host.name.clone() };
        let files = PeerFiles::from_fds(fds).context("the request lacks its files")?;
        let session = &mut self.sessions[index];
        let program = format!("{program}, pid {}", session.connection.peer_pid);
        let identity =
            self.clients.admit(|id| Identity { id, node: device.node, label }, program.clone(), files)?;
        session.client = Some(identity.id);
        self.log.event(&format!("{}: device opened [{program}]", identity.label));
        Ok(identity)
    }

    fn report(&mut self, request: Request) -> Result<Reply> {
        Ok(match request {
            Request::PrepareHost(name) => {
                self.clients.fold_traffic(&mut self.fabric);
                let (_, host) = self.hosts.find(&name)?;
                let folder = self.claim.directory.display();
                self.trees
                    .update(host, &self.fabric)
                    .with_context(|| format!("cannot write {}'s files in {folder}", host.name))?;
                Reply::Host(host.name.clone())
            }
            Request::Status => {
                Reply::Status(Status { open_devices: self.clients.count(), ..self.status.clone() })
            }
            Request::Hosts => Reply::Hosts(self.hosts.iter().map(|host| host.name.clone()).collect()),
            Request::Counters => {
                self.clients.fold_traffic(&mut self.fabric);
                let ports = (0..self.fabric.view().port_count() as u32).map(PortId);
                Reply::Counters(ports.filter_map(|port| traffic(&self.fabric, port)).collect())
            }
            other => anyhow::bail!("{other:?} is out of place"),
        })
    }
}

fn is_abandoned(pipe: BorrowedFd<'_>) -> bool {
    let mut fds = [PollFd::from_borrowed_fd(pipe, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready != 0)
}

fn introduction(Identity { id, node, label }: Identity) -> Reply {
    Reply::Client { id: id.0, node: node.0, label }
}

fn traffic(fabric: &Fabric, port: PortId) -> Option<PortTraffic> {
    let counters = Some(fabric.counters(port)).filter(|counters| *counters != PortCounters::default())?;
    let status = fabric.view().port(port);
    let node = fabric.view().node(status.node);
    Some(PortTraffic {
        node: fabric.view().node_name(status.node),
        guid: node.guid.to_string(),
        kind: if node.kind == NodeKind::Switch { "switch" } else { "adapter" }.to_owned(),
        port: status.number,
        xmit_bytes: counters.xmit_words * 4,
        rcv_bytes: counters.rcv_words * 4,
        xmit_packets: counters.xmit_packets,
        rcv_packets: counters.rcv_packets,
        xmit_discards: counters.xmit_discards,
        rcv_errors: counters.rcv_errors,
        rcv_switch_relay_errors: counters.rcv_switch_relay_errors,
    })
}

/// Puts in a fabric's folder what its hosts' programs load and run.
fn furnish(claim: &Claim, preload_library: &[u8]) -> Result<()> {
    anyhow::ensure!(
        !statvfs(&claim.directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC),
        "it is mounted noexec, so programs could not load softib's library; set {RUNTIME_VARIABLE} to another folder"
    );
    fs::write(claim.directory.join(paths::LIBRARY), preload_library)?;
    let programs = claim.directory.join(paths::PROGRAMS);
    fs::create_dir(&programs)?;
    Ok(symlink(env::current_exe()?, programs.join("softib"))?)
}
