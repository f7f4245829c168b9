//! A daemon on a thread of its own.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_daemon::{Clock, Daemon, Settings};
use softib_fabric::Policy;
use softib_sm::config::Config;
use softib_wire::roce::LinkLayer;
use tempfile::TempDir;

/// The daemon's time passes so much faster, since a guest that resets its adapter waits for its link to train, and for
/// the manager to repeat what was lost.
const HASTE: u32 = 100;

struct FastClock(Instant);

impl Clock for FastClock {
    fn now(&self) -> Instant {
        self.0 + HASTE * self.0.elapsed()
    }

    fn sleep_until(&self, time: Instant) {
        thread::sleep(time.saturating_duration_since(self.now()) / HASTE);
    }
}

pub struct Fabric {
    /// The daemon ends when the first is closed.
    running: Option<(UnixStream, JoinHandle<()>)>,
    directory: TempDir,
}

impl Fabric {
    pub fn start() -> Self {
        let (directory, (ours, theirs)) = (TempDir::new().unwrap(), UnixStream::pair().unwrap());
        let (path, (started, has_started)) = (directory.path().to_owned(), mpsc::channel());
        let thread = thread::spawn(move || {
            let (manager, clock) =
                (Config { mad_retries: 10_000, ..Config::default() }, Rc::new(FastClock(Instant::now())));
            let settings = Settings {
                manager: Some(manager),
                link_layer: LinkLayer::InfiniBand,
                policy: Policy::LENIENT,
                allowed: &[],
                is_for_run: false,
                device_names: &["hca".to_owned()],
                health: None,
                netns: None,
                captures: false,
                log_copy: None,
            };
            let topology = softib_topo::build("fat-tree:hosts=4,radix=4").unwrap();
            let mut daemon = Daemon::start(topology, settings, &path, clock.clone()).unwrap();
            started.send(()).unwrap();
            loop {
                let wait =
                    daemon.poll_timeout().map(|due| due.saturating_duration_since(clock.now()) / HASTE);
                let (wait, work) = (wait.map(|wait| Timespec::try_from(wait).unwrap()), daemon.as_fd());
                let mut fds = [PollFd::new(&theirs, PollFlags::IN), PollFd::new(&work, PollFlags::IN)];
                let _ = poll(&mut fds, wait.as_ref());
                if !fds[0].revents().is_empty() || daemon.turn().unwrap().is_break() {
                    return;
                }
            }
        });
        has_started.recv().unwrap();
        Self { running: Some((ours, thread)), directory }
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let (socket, thread) = self.running.take().unwrap();
        drop(socket);
        assert!(thread.join().is_ok() || thread::panicking(), "the daemon panicked");
    }
}
