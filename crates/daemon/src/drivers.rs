//! Hosts' network namespaces, and the processes that drive their interfaces.
//!
//! For each host in use the daemon starts a driver, which makes the host's namespaces, and sends them here as
//! descriptors, which go on to each program that is to enter them. A driver is an ordinary verbs client. It is a
//! process and not a thread, because each client holds descriptors for every one of its peers.

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use softib_control::command::EnterHost;
use softib_control::{Answer, Connection, folder, packets};
use softib_hostnet::{Plan, host_ports, namespaces, taps};
use softib_netdev::protocol::{Setup, ToNetdev};

use crate::descriptors;
use crate::env::Env;
use crate::interface_mtus::InterfaceMtus;
use crate::log::{Kind, Level};
use crate::sessions::{Role, SessionId, Sessions};

/// Each host's driver is a process, and a broadcast reaches them all.
const MOST_HOSTS: usize = 512;
/// The hidden command that a driver is started with.
pub const DRIVER_COMMAND: &str = "netdev";

/// The running drivers, one for each host in use.
pub struct Drivers {
    pub setup: Setup,
    directory: PathBuf,
    /// By the host's position.
    drivers: HashMap<usize, Driver>,
    ever_used: HashSet<usize>,
    /// Watches the folders of `mode` files.
    modes: OwnedFd,
    /// The driver's session, for each folder that is watched.
    watches: HashMap<i32, SessionId>,
    mtus: InterfaceMtus,
    /// An epoll instance that holds `modes` and `mtus`.
    alarm: OwnedFd,
}

struct Driver {
    process: Child,
    watch: i32,
    namespaces: Option<Vec<OwnedFd>>,
    /// The sessions that asked for the namespaces before they were ready.
    waiters: Vec<SessionId>,
    failure: Option<String>,
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Drop for Drivers {
    /// The kernel takes tens of milliseconds to remove a driver's TAPs, so all drivers are killed at once.
    fn drop(&mut self) {
        self.drivers.values_mut().for_each(|driver| _ = driver.process.kill());
    }
}

impl Drivers {
    pub fn new(setup: Setup, fabric: &Path, plan: &Plan) -> Result<Self> {
        namespaces::write_mount_sources(fabric, plan).context("cannot write the hosts' names")?;
        let modes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .context("--netns needs an inotify instance; see the sysctl fs.inotify.max_user_instances")?;
        let (mtus, alarm) = (InterfaceMtus::new()?, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        for source in [modes.as_fd(), mtus.as_fd()] {
            epoll::add(&alarm, source, EventData::new_u64(0), EventFlags::IN)?;
        }
        Ok(Self {
            setup,
            directory: fabric.to_owned(),
            watches: HashMap::new(),
            drivers: HashMap::new(),
            ever_used: HashSet::new(),
            modes,
            mtus,
            alarm,
        })
    }

    /// A descriptor that is readable once [`Self::handle_alarm`] has something to do.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    pub fn is_running(&self, host: usize) -> bool {
        self.drivers.contains_key(&host)
    }

    pub fn require_room(&self) -> Result<()> {
        ensure!(self.drivers.len() < MOST_HOSTS, "with --netns, at most {MOST_HOSTS} hosts can be in use");
        ensure!(!descriptors::are_short(self.as_fd()), descriptors::shortage());
        Ok(())
    }

    /// The host's tree must exist. Returns the driver's session.
    pub fn start(&mut self, env: &mut Env, position: usize) -> io::Result<SessionId> {
        let host = env.cluster.host(position);
        let modes = folder::host_root(&self.directory, &host.name).join(taps::MODES);
        let watch = inotify::add_watch(&self.modes, modes, WatchFlags::CLOSE_WRITE)?;
        let (ours, theirs) = Connection::pair()?;
        let number = |node| host.devices.iter().position(|device| device.node == node).unwrap_or(0) as u32;
        let start = ToNetdev::Start {
            fabric: self.directory.as_os_str().as_bytes().to_vec(),
            host: host.name.clone(),
            devices: host_ports(env.cluster.view(), &host.devices).map(|(on, _)| number(on.node)).collect(),
            setup: self.setup.clone(),
            is_restart: !self.ever_used.insert(position),
        };
        packets::send(ours.as_fd(), &Answer::Ok(start), &[])?;
        // By this name the executable is found even after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("softib").arg(DRIVER_COMMAND).stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
        let driver =
            Driver { process: command.spawn()?, watch, namespaces: None, waiters: Vec::new(), failure: None };
        let session = env.sessions.add(ours, Role::Driver(position))?;
        self.watches.insert(watch, session);
        self.drivers.insert(position, driver);
        Ok(session)
    }

    /// Sends the reply itself, now or once the running driver has the namespaces ready.
    pub fn handle_enter(&mut self, sessions: &Sessions, id: SessionId, host: usize) {
        self.drivers.entry(host).and_modify(|driver| {
            driver.waiters.push(id);
            driver.answer_waiters(sessions);
        });
    }

    pub fn handle_ready(&mut self, env: &mut Env, host: usize, namespaces: Vec<OwnedFd>) {
        if let [_, network, _] = &namespaces[..]
            && env.cluster.view().is_ethernet()
            && let Err(error) = self.mtus.follow(&mut env.cluster, host, network.as_fd())
        {
            let name = env.cluster.plan.host_name(host);
            env.log
                .failure(Kind::Host, &format!("{name}: active_mtu will not follow the interfaces: {error}"));
        }
        self.drivers.entry(host).and_modify(|driver| {
            driver.namespaces = Some(namespaces);
            driver.answer_waiters(&env.sessions);
        });
    }

    /// Keeps the reason for when the driver's connection closes.
    pub fn handle_failure(&mut self, host: usize, why: String) {
        self.drivers.entry(host).and_modify(|driver| driver.failure = Some(why));
    }

    pub fn handle_alarm(&self, env: &mut Env) {
        self.handle_written_modes(&mut env.sessions);
        self.mtus.handle_changes(&mut env.cluster);
    }

    /// Tells the drivers whose `mode` files have been written.
    fn handle_written_modes(&self, sessions: &mut Sessions) {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(&self.modes, &mut buffer);
        while let Ok(event) = events.next() {
            if let Some(&session) = self.watches.get(&event.wd()) {
                sessions.send(session, ToNetdev::ReadModes);
                sessions.flush_one(session);
            }
        }
    }

    /// Programs that are on the host lose its interfaces. The next one to start gets a new namespace.
    pub fn handle_close(&mut self, env: &mut Env, host: usize) {
        let Some(mut driver) = self.drivers.remove(&host) else { return };
        self.watches.remove(&driver.watch);
        self.mtus.forget(host);
        let why = driver.failure.take().unwrap_or_else(|| "its process has ended".to_owned());
        let name = env.cluster.plan.host_name(host);
        let text = format!("the network of {name} has failed: {why}");
        env.log.write(Level::Failure, Kind::Host, Some(name), &text);
        driver.waiters.iter().for_each(|&waiter| env.sessions.refuse(waiter, text.clone()));
    }
}

impl Driver {
    fn answer_waiters(&mut self, sessions: &Sessions) {
        let Some(namespaces) = &self.namespaces else { return };
        let fds: Vec<_> = namespaces.iter().map(AsFd::as_fd).collect();
        for waiter in self.waiters.drain(..) {
            // A closed connection is noticed when it is read.
            let _ = sessions.reply_with_fds::<EnterHost>(waiter, (), &fds);
        }
    }
}
