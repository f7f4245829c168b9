//! A daemon on the default fat tree, and clients that speak its real protocol.

use std::cell::Cell;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use softib_control::command::{self, Play};
use softib_control::device::Identity;
use softib_control::faults::{Fault, LinkChange, Mark, Scenario, Step, When};
use softib_control::opening::OpenDevice;
use softib_control::{Answer, Call, Connection, packets, receive_reply, send_request};
use softib_daemon::log::{self, Level};
use softib_daemon::{Clock, Daemon, HazardTally, PortChangeWork, Settings};
use softib_fabric::{Mode, Policy};
use softib_sm::config::Config;
use softib_topo::Topology;
use softib_verbs::Hazard;
use softib_wire::roce::LinkLayer;
use tempfile::TempDir;

struct TestClock(Cell<Instant>);

impl Clock for TestClock {
    fn now(&self) -> Instant {
        self.0.get()
    }

    fn sleep_until(&self, time: Instant) {
        self.0.set(self.now().max(time));
    }
}

pub struct Rig {
    daemon: Daemon,
    clock: Rc<TestClock>,
    directory: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        Self::on("fat-tree:hosts=8,radix=4")
    }

    pub fn on(recipe: &str) -> Self {
        Self::allowing(recipe, &[])
    }

    pub fn allowing(recipe: &str, allowed: &[Hazard]) -> Self {
        Self::start(softib_topo::build(recipe).unwrap(), Some(Config::default()), allowed)
    }

    pub fn with_manager(recipe: &str, manager: Option<Config>) -> Self {
        Self::start(softib_topo::build(recipe).unwrap(), manager, &[])
    }

    pub fn with_topology(topology: Topology) -> Self {
        Self::start(topology, Some(Config::default()), &[])
    }

    fn start(topology: Topology, manager: Option<Config>, allowed: &[Hazard]) -> Self {
        let (clock, directory) = (Rc::new(TestClock(Cell::new(Instant::now()))), TempDir::new().unwrap());
        let settings = Settings {
            manager,
            link_layer: LinkLayer::InfiniBand,
            policy: Policy { mode: Mode::Default, ..Policy::LENIENT },
            allowed,
            is_for_run: false,
            device_names: &["hca".to_owned()],
            health: None,
            netns: None,
            captures: false,
            log_copy: None,
        };
        let daemon = Daemon::start(topology, settings, directory.path(), clock.clone()).unwrap();
        Self { daemon, clock, directory }
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Lets the daemon work until it would sleep.
    pub fn settle(&mut self) {
        self.advance(Duration::ZERO);
    }

    /// Moves the clock. The daemon gets a turn only when it has asked for one, as under the real server.
    pub fn advance(&mut self, time: Duration) {
        let end = self.clock.now() + time;
        loop {
            if !is_readable(self.daemon.as_fd()) {
                let Some(due) = self.daemon.poll_timeout().filter(|due| *due <= end) else { break };
                self.clock.sleep_until(due);
            }
            assert!(self.daemon.turn().unwrap().is_continue());
        }
        self.clock.sleep_until(end);
    }

    /// Lets the daemon work while a client that waits for its replies runs on another thread.
    pub fn serve<T: Send>(&mut self, client: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let client = scope.spawn(client);
            while !client.is_finished() {
                self.settle();
                std::thread::yield_now();
            }
            self.settle();
            client.join().unwrap()
        })
    }

    /// A connection with no role. A reply that is missing fails the test, and is not waited for.
    pub fn connect(&self) -> Connection {
        non_blocking(Connection::to(self.directory()).unwrap())
    }

    pub fn commands(&self) -> Connection {
        non_blocking(Connection::for_commands(self.directory()).unwrap())
    }

    pub fn call_with<C: Call>(
        &mut self,
        on: &Connection,
        call: C,
        fds: &[BorrowedFd<'_>],
    ) -> (C::Reply, Vec<OwnedFd>) {
        send_request(on.as_fd(), call, fds).unwrap();
        self.settle();
        receive_reply::<C>(on.as_fd()).unwrap()
    }

    pub fn call<C: Call>(&mut self, on: &Connection, call: C) -> C::Reply {
        self.call_with(on, call, &[]).0
    }

    pub fn command<C: Call<Role = command::Request>>(&mut self, call: C) -> C::Reply {
        self.call(&self.commands(), call)
    }

    /// Starts a scenario, and returns the connection of the command that waits for it.
    pub fn play(&mut self, steps: Vec<(When, Fault<String>)>) -> Connection {
        let steps = steps.into_iter().map(|(when, fault)| Step { line: None, when, fault }).collect();
        let command = self.commands();
        send_request(command.as_fd(), Play { scenario: Scenario { seed: 1, steps }, waits: true }, &[])
            .unwrap();
        self.settle();
        command
    }

    pub fn apply(&mut self, fault: Fault<String>) {
        self.play(vec![(When::NEXT, fault)]);
    }

    pub fn has_timer(&self) -> bool {
        self.daemon.poll_timeout().is_some()
    }

    pub fn take_work(&mut self) -> PortChangeWork {
        self.daemon.take_port_change_work()
    }

    pub fn finish(&mut self) -> HazardTally {
        self.daemon.finish()
    }

    pub fn failures(&self) -> Vec<String> {
        log::messages(self.directory(), Level::Failure)
    }

    pub fn events(&self) -> Vec<String> {
        log::messages(self.directory(), Level::Event)
    }
}

/// An open verbs device, with the pipe through which the daemon wakes it.
pub struct Device {
    pub connection: Connection,
    pub identity: Identity,
    pub doorbell: OwnedFd,
}

pub fn open(rig: &mut Rig, host: &str) -> Device {
    let (connection, memory) = (rig.connect(), File::open("/dev/null").unwrap());
    let (doorbell, ringer) = rustix::pipe::pipe().unwrap();
    let call = OpenDevice { host: host.to_owned(), device: 0, program: "test".to_owned() };
    let (identity, _) = rig.call_with(&connection, call, &[memory.as_fd(), ringer.as_fd()]);
    Device { connection, identity, doorbell }
}

fn non_blocking(connection: Connection) -> Connection {
    rustix::io::ioctl_fionbio(&connection, true).unwrap();
    connection
}

pub fn is_readable(fd: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())).unwrap() != 0
}

pub fn is_closed(connection: &Connection) -> bool {
    packets::receive::<()>(connection.as_fd()).is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof)
}

/// All that the daemon has sent on a connection.
pub fn received<T: DeserializeOwned>(connection: &Connection) -> Vec<Answer<T>> {
    std::iter::from_fn(|| Some(packets::receive(connection.as_fd()).ok()?.0)).collect()
}

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn at(milliseconds: u64) -> When {
    When::At(Mark::Time(ms(milliseconds)))
}

pub fn link(host: &str, change: LinkChange) -> Fault<String> {
    Fault::Link(host.to_owned(), change)
}
