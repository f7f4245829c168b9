//! Hosts' network namespaces. Each is made by a process that then drives the host's interfaces, as a verbs client.

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use softib_cm::{ChannelId, HostId};
use softib_control::netdev::{FromNetdev, Setup, ToNetdev};
use softib_control::{Connection, Reply, folder};
use softib_hostnet::{Plan, host_ports, namespaces, taps};

use crate::descriptors;
use crate::server::Daemon;
use crate::sessions::{Role, SessionId};

/// Each is a process, and a broadcast reaches them all.
const MOST_HOSTS: usize = 512;
/// The hidden command that a driver is started with.
pub const DRIVER_COMMAND: &str = "netdev";

pub struct Namespaces {
    setup: Setup,
    /// By the host's position.
    drivers: HashMap<usize, Driver>,
    ever_used: HashSet<usize>,
    /// Watches the folders of `mode` files.
    modes: OwnedFd,
}

struct Driver {
    process: Child,
    session: SessionId,
    watch: i32,
    namespaces: Option<Vec<OwnedFd>>,
    /// The sessions that have asked for them too soon.
    waiters: Vec<SessionId>,
    failure: Option<String>,
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Drop for Namespaces {
    /// The kernel takes tens of milliseconds over a driver's TAPs, so all end at once.
    fn drop(&mut self) {
        self.drivers.values_mut().for_each(|driver| _ = driver.process.kill());
    }
}

impl Namespaces {
    pub fn new(setup: Setup, fabric: &Path, plan: &Plan) -> Result<Self> {
        namespaces::furnish(fabric, plan).context("cannot write the hosts' names")?;
        let modes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .context("--netns needs an inotify instance; see the sysctl fs.inotify.max_user_instances")?;
        Ok(Self { setup, drivers: HashMap::new(), ever_used: HashSet::new(), modes })
    }

    /// It is readable once a `mode` file has been written.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.modes.as_fd()
    }
}

impl Daemon {
    /// Sends the host's namespaces, now or once they are ready.
    pub(crate) fn enter(&mut self, id: SessionId, name: &str) -> Result<()> {
        let (position, _) = self.hosts.find(name)?;
        let drivers = &self.namespaces.as_ref().context("the fabric was started without --netns")?.drivers;
        if !drivers.contains_key(&position) {
            ensure!(drivers.len() < MOST_HOSTS, "with --netns, at most {MOST_HOSTS} hosts can be in use");
            ensure!(!descriptors::are_short(self.claim.as_fd()), descriptors::shortage());
            self.start_driver(position).with_context(|| format!("cannot start the network of {name}"))?;
        }
        self.driver(position).into_iter().for_each(|driver| driver.waiters.push(id));
        self.admit_waiters(position);
        Ok(())
    }

    fn driver(&mut self, host: usize) -> Option<&mut Driver> {
        self.namespaces.as_mut()?.drivers.get_mut(&host)
    }

    fn start_driver(&mut self, position: usize) -> io::Result<()> {
        let (Some(namespaces), Some(host)) = (&mut self.namespaces, self.hosts.get(position)) else {
            return Ok(());
        };
        self.clients.fold_traffic(&mut self.fabric);
        self.trees.update(position, host, &self.fabric)?;
        let modes = folder::host_root(&self.claim.directory, &host.name).join(taps::MODES);
        let watch = inotify::add_watch(&namespaces.modes, modes, WatchFlags::CLOSE_WRITE)?;
        let (ours, theirs) = Connection::pair()?;
        let number = |node| host.devices.iter().position(|device| device.node == node).unwrap_or(0) as u32;
        let start = ToNetdev::Start {
            fabric: self.claim.directory.as_os_str().as_bytes().to_vec(),
            host: host.name.clone(),
            devices: host_ports(self.fabric.view(), &host.devices).map(|(on, _)| number(on.node)).collect(),
            setup: namespaces.setup.clone(),
            is_restart: !namespaces.ever_used.insert(position),
        };
        ours.send(&Reply::Netdev(start), &[])?;
        // By this name it is found even after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("softib").arg(DRIVER_COMMAND).stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.spawn()?;
        let session = self.sessions.add(ours, Role::Netdev(position))?;
        let driver = Driver { process, session, watch, namespaces: None, waiters: Vec::new(), failure: None };
        namespaces.drivers.insert(position, driver);
        self.with_connections(|manager, _| {
            manager.open_channel(ChannelId(session.0), HostId(position), true)
        });
        Ok(())
    }

    fn admit_waiters(&mut self, host: usize) {
        let driver = self.namespaces.as_mut().and_then(|all| all.drivers.get_mut(&host));
        let Some(Driver { namespaces: Some(fds), waiters, .. }) = driver else { return };
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        for waiter in waiters.drain(..) {
            // A closed connection is noticed when it is read.
            let _ = self.sessions.get(waiter).map(|session| session.connection.send(&Reply::Done, &fds));
        }
    }

    pub(crate) fn serve_driver(&mut self, id: SessionId, message: FromNetdev, fds: Vec<OwnedFd>) {
        let Some(&mut Role::Netdev(host)) = self.sessions.get(id).map(|session| &mut session.role) else {
            return;
        };
        let Some(driver) = self.driver(host) else { return };
        match message {
            FromNetdev::Ready => {
                driver.namespaces = Some(fds);
                self.admit_waiters(host);
            }
            FromNetdev::Failed(why) => driver.failure = Some(why),
            FromNetdev::Order(order) => self.with_connections(|manager, hosts| {
                manager.take_order(hosts, ChannelId(id.0), order, Instant::now())
            }),
        }
    }

    /// Returns false unless the channel is a driver's.
    pub(crate) fn report_progress(&mut self, channel: ChannelId) -> bool {
        let id = SessionId(channel.0);
        if !self.sessions.get(id).is_some_and(|session| matches!(session.role, Role::Netdev(_))) {
            return false;
        }
        while let Some((tag, progress)) =
            self.with_connections(|manager, hosts| manager.next_progress(hosts, channel, Instant::now()))
            && let Some(session) = self.sessions.get(id)
        {
            session.queue(Reply::Netdev(ToNetdev::Progress(tag, progress)));
        }
        true
    }

    /// Tells the drivers whose `mode` files have been written.
    pub(crate) fn follow_modes(&mut self) {
        let Some(Namespaces { modes, drivers, .. }) = &self.namespaces else { return };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(modes, &mut buffer);
        while let Ok(event) = events.next() {
            let driver = drivers.values().find(|driver| driver.watch == event.wd());
            if let Some(session) = driver.and_then(|driver| self.sessions.get(driver.session)) {
                session.queue(Reply::Netdev(ToNetdev::ReadModes));
            }
        }
    }

    /// Programs that are on the host lose its interfaces. The next one to start gets a new namespace.
    pub(crate) fn lose_driver(&mut self, id: SessionId, host: usize) {
        self.close_channel(id);
        let Some(mut driver) = self.namespaces.as_mut().and_then(|all| all.drivers.remove(&host)) else {
            return;
        };
        let why = driver.failure.take().unwrap_or_else(|| "its process has ended".to_owned());
        let text = format!("the network of {} has failed: {why}", self.network.plan.host_name(host));
        self.log.failure(&text);
        for waiter in &driver.waiters {
            self.sessions
                .get(*waiter)
                .into_iter()
                .for_each(|session| session.queue(Reply::Refused(text.clone())));
        }
    }
}
