//! The thread that does what an adapter does while the program is not looking: timers, events, the
//! effects of remote errors, and help with large copies. It sleeps until its doorbell rings or a timer is due.

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use smallvec::SmallVec;
use softib_fabric::PortStatus;
use softib_sys::thread::Thread;
use softib_wire::PortState;

use crate::Context;
use crate::events::AsyncEvent;
use crate::table::lock;

/// The QPs whose next request is waiting for something, and the CQs that have been left unfinished.
#[derive(Default)]
pub(crate) struct Stalls {
    book: Mutex<StallBook>,
    /// How many of them are hopeful, for pollers to read with no lock.
    hopeful: AtomicUsize,
}

#[derive(Default)]
struct StallBook {
    alarms: BTreeMap<Sleeper, Alarm>,
    /// When the progress thread will next wake by itself.
    next_wake: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sleeper {
    Qp(u32),
    Cq(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Alarm {
    pub at: Option<Instant>,
    /// An earlier attempt might succeed, so a thread that has nothing else to do should make one.
    pub hopeful: bool,
}

impl Context {
    pub(crate) fn set_alarm(&self, sleeper: Sleeper, alarm: Option<Alarm>) {
        let mut book = lock(&self.stalls.book);
        let before = match alarm {
            Some(alarm) => book.alarms.insert(sleeper, alarm),
            None => book.alarms.remove(&sleeper),
        };
        let hope = |alarm: Option<Alarm>| usize::from(alarm.is_some_and(|alarm| alarm.hopeful));
        self.stalls.hopeful.store(self.stalls.hopeful.load(Relaxed) + hope(alarm) - hope(before), Relaxed);
        if let Some(at) = alarm.and_then(|alarm| alarm.at)
            && book.next_wake.is_none_or(|next| at < next)
        {
            book.next_wake = Some(at);
            self.own.wake();
        }
    }

    fn stalled(&self, chosen: impl Fn(&Alarm) -> bool) -> SmallVec<[Sleeper; 8]> {
        lock(&self.stalls.book)
            .alarms
            .iter()
            .filter(|(_, alarm)| chosen(alarm))
            .map(|(sleeper, _)| *sleeper)
            .collect()
    }

    #[inline]
    pub(crate) fn retry_hopeful_stalls(&self) {
        if self.stalls.hopeful.load(Relaxed) != 0 {
            self.retry_stalls();
        }
    }

    #[cold]
    fn retry_stalls(&self) {
        for sleeper in self.stalled(|alarm| alarm.hopeful) {
            if let Sleeper::Qp(qp) = sleeper {
                self.nudge_qp(qp);
            }
        }
    }
}

pub(crate) fn start(context: Arc<Context>) -> io::Result<Thread> {
    let ports =
        (1..=context.node().port_count).filter_map(|number| Some(context.port(number).ok()?.0)).collect();
    let mut progress = DeviceThread { context: Arc::clone(&context), ports };
    // A channel would leave a handle in the program's thread, which valgrind takes for a leak.
    let started = Arc::new(Barrier::new(2));
    let has_started = Arc::clone(&started);
    let thread = Thread::spawn(c"softib", move || {
        context.own.directory().process.lifeline.hold(|| {
            started.wait();
            while !context.closing.load(Acquire) {
                if catch_unwind(AssertUnwindSafe(|| progress.turn())).is_err() {
                    progress.fail_device();
                    return;
                }
            }
        });
    })?;
    // Until the lifeline is held, this process's death would not cut it.
    has_started.wait();
    Ok(thread)
}

struct DeviceThread {
    context: Arc<Context>,
    ports: Vec<PortStatus>,
}

impl DeviceThread {
    fn turn(&mut self) {
        let is_busy = self.context.assist();
        if self.sleep(is_busy) {
            self.report_ports();
            self.fail_device();
        }
        // A device that has failed stays so, whatever its ports do.
        if !self.context.has_failed.load(Relaxed) {
            self.report_ports();
        }
        let context = &*self.context;
        let directory = context.own.directory();
        if context.own.segment.take_bereavement() {
            lock(&context.peers).retain(|_, peer| peer.is_answering(&context.member));
            (0..context.cqs.extent()).for_each(|cq| directory.flagged_cqs.raise(cq));
            (0..context.qps.extent()).for_each(|qp| context.mourn(qp));
        }
        for cq in directory.flagged_cqs.take(context.cqs.extent()) {
            if context.service_cq(cq) {
                context.fail_qps("its CQ overran", |qp| qp.uses_cq(cq));
            }
        }
        directory.flagged_qps.take(context.qps.extent()).for_each(|qp| context.service_qp(qp));
        let now = Instant::now();
        for sleeper in context.stalled(|alarm| alarm.at.is_some_and(|at| at <= now)) {
            match sleeper {
                Sleeper::Qp(qp) => context.service_qp(qp),
                Sleeper::Cq(cq) => context.remind_of_events(cq),
            }
        }
    }

    /// Returns whether the daemon has just ended.
    fn sleep(&self, is_busy: bool) -> bool {
        let context = &*self.context;
        let timeout = {
            let mut book = lock(&context.stalls.book);
            book.next_wake = book.alarms.values().filter_map(|alarm| alarm.at).min();
            book.next_wake.map(|at| at.saturating_duration_since(Instant::now()))
        };
        let timeout = timeout.and_then(|wait| Timespec::try_from(wait.max(Duration::from_micros(20))).ok());
        let timeout = if is_busy { Some(Timespec::default()) } else { timeout };
        let connection = context.services.connection();
        let mut fds =
            [PollFd::new(&context.own.doorbell, PollFlags::IN), PollFd::new(&connection, PollFlags::RDHUP)];
        let watched = if context.has_failed.load(Relaxed) { 1 } else { 2 };
        softib_sys::tools::while_asleep(|| _ = poll(&mut fds[..watched], timeout.as_ref()));
        if !fds[0].revents().is_empty() {
            let _ = rustix::io::read(&context.own.doorbell, &mut [0; 8]);
        }
        !fds[1].revents().is_empty()
    }

    fn fail_device(&self) {
        self.context.has_failed.store(true, Release);
        self.context.raise(AsyncEvent::DeviceFatal, 0);
        self.context.fail_qps(self.context.fatal_cause(), |_| true);
    }

    fn report_ports(&mut self) {
        for before in &mut self.ports {
            let Ok((now, _)) = self.context.port(before.number) else { continue };
            let is_active = |port: &PortStatus| port.state == PortState::Active;
            // The link may have gone down and come up again since we last looked.
            let has_dropped = now.link_downs != before.link_downs;
            for (happened, event) in [
                (is_active(before) && (has_dropped || !is_active(&now)), AsyncEvent::PortError),
                (now.lid != before.lid, AsyncEvent::LidChange),
                (now.sm_lid != before.sm_lid, AsyncEvent::SmChange),
                (now.gid_prefix != before.gid_prefix, AsyncEvent::GidChange),
                (now.pkey_changes != before.pkey_changes, AsyncEvent::PkeyChange),
                (now.reregistrations != before.reregistrations, AsyncEvent::Reregister),
                (is_active(&now) && (has_dropped || !is_active(before)), AsyncEvent::PortActive),
            ] {
                if happened {
                    self.context.raise(event, now.number.into());
                }
            }
            *before = now;
        }
    }
}
