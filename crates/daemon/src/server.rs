//! The daemon's process: its folder, its signals, and the one thread that sleeps until there is work.

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use softib_topo::Topology;

use crate::clock::SystemClock;
use crate::daemon::{Daemon, Settings};
use crate::hazards::HazardTally;
use crate::installation::Installation;
use crate::runtime::{Claim, Runtime};
use crate::{confinement, processes};

/// The settings of the daemon's process, as opposed to its fabric.
pub struct ServerSettings<'a> {
    pub runtime: Runtime,
    pub name: &'a str,
    pub preload_library: &'a [u8],
    /// The mark of the `softib run` whose processes are to end with the fabric.
    pub run: Option<String>,
}

/// A [`Daemon`] with its folder and its signals.
pub struct Server {
    // The folder is dropped before the daemon, so that nothing is left when a client sees its connection close.
    claim: Claim,
    daemon: Daemon,
    _installation: Installation,
    signals: UnixStream,
    has_namespaces: bool,
    run: Option<String>,
}

impl Server {
    /// Builds a fabric in a folder of its own, and brings its subnet up.
    pub fn start(topology: Topology, settings: Settings<'_>, server: ServerSettings<'_>) -> Result<Self> {
        let (signals, on_signal) = UnixStream::pair()?;
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::low_level::pipe::register(signal, on_signal.try_clone()?)?;
        }
        // The daemon's descriptors and shared memory serve all the fabric's programs.
        for resource in [Resource::Nofile, Resource::Fsize] {
            let most = getrlimit(resource).maximum;
            let _ = setrlimit(resource, Rlimit { current: most, maximum: most });
        }

        let claim = server.runtime.claim(server.name)?;
        let installation = Installation::create(&claim, server.preload_library)
            .with_context(|| format!("cannot use {}", claim.directory.display()))?;
        let has_namespaces = settings.netns.is_some();
        let daemon = Daemon::start(topology, settings, &claim.directory, Rc::new(SystemClock))?;
        Ok(Self { claim, daemon, _installation: installation, signals, has_namespaces, run: server.run })
    }

    /// A warning about anything that this machine keeps from working.
    pub fn warning(&self) -> Option<String> {
        self.has_namespaces.then(|| confinement::try_mounts(&self.claim.directory)).flatten()
    }

    /// Serves until told to stop, signalled, or the reader of the pipe `owner` is gone. Also returns the hazards,
    /// unless a panic may have lost some.
    pub fn serve(mut self, owner: Option<BorrowedFd<'_>>) -> (Result<()>, Option<HazardTally>) {
        let (mut outcome, mut hazards) = (Ok(()), None);
        self.daemon.duty()(&mut || {
            let served = catch_unwind(AssertUnwindSafe(|| {
                let served = self.take_turns(owner);
                hazards = Some(self.daemon.finish());
                served
            }));
            outcome = served.unwrap_or_else(|panic| Err(anyhow!("a bug in softib: {}", text_of(&*panic))));
        });
        if let Err(error) = &outcome {
            self.daemon.log_event(&format!("the fabric failed: {error:#}"));
            // The log is removed with the fabric, and only `softib run` hears of the error directly.
            if self.run.is_none() {
                self.claim.leave_failure(&format!("{error:#}"));
            }
        }
        self.daemon.log_event("fabric stopped");
        // A `softib run` that is still there ends its processes itself, once its command has ended.
        if let Some(run) = self.run.as_ref().filter(|_| owner.is_some_and(is_abandoned)) {
            processes::end_strays(run);
        }
        // The drivers write in the folder, which is about to be removed.
        self.daemon.stop_drivers();
        (outcome, hazards)
    }

    fn take_turns(&mut self, owner: Option<BorrowedFd<'_>>) -> Result<()> {
        while self.wait_for_work(owner)? && self.daemon.turn()?.is_continue() {}
        Ok(())
    }

    /// Returns false if the daemon is to stop instead. It sleeps in `poll`, whose timeout is finer than epoll's.
    fn wait_for_work(&self, owner: Option<BorrowedFd<'_>>) -> Result<bool> {
        let wait = self.daemon.poll_timeout().map(|due| due.saturating_duration_since(Instant::now()));
        let wait = wait.and_then(|wait| Timespec::try_from(wait).ok());
        let mut fds =
            vec![PollFd::new(&self.daemon, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
        fds.extend(owner.map(|pipe| PollFd::from_borrowed_fd(pipe, PollFlags::empty())));
        rustix::io::retry_on_intr(|| poll(&mut fds, wait.as_ref()))?;
        Ok(fds[1..].iter().all(|stop| stop.revents().is_empty()))
    }
}

/// Whether the reader of a pipe has gone.
pub fn is_abandoned(pipe: BorrowedFd<'_>) -> bool {
    let mut fds = [PollFd::from_borrowed_fd(pipe, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready != 0)
}

fn text_of(panic: &(dyn std::any::Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied()).unwrap_or("a panic")
}
