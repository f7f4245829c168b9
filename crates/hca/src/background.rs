//! What an adapter does while the program is not looking: timers, events, the effects of remote errors, and the
//! work that senders hand over. A thread of its own does it, and sleeps until its doorbell rings or a timer is due.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_fabric::PortStatus;
use softib_shm::doorbell::Message;
use softib_sys::thread::Thread;
use softib_wire::PortState;

use crate::cq::Cqs;
use crate::device::Device;
use crate::events::AsyncEvent;
use crate::qp::{Qps, Release};
use crate::serving::Server;
use crate::timers::Timer;
use crate::transport::ArrivedMads;
use crate::verbs::QpHandle;

/// The timers of many QPs then go off together.
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
/// A request that is held this long also waits until a program that wants a processor has had one for a turn.
const LONG_DELAY: Duration = Duration::from_millis(1);
const PROGRAMS_TURN: Duration = Duration::from_micros(200);
const LONGEST_OVERDUE: Duration = Duration::from_millis(100);

/// A device's background work. Call [`Self::turn`] when its doorbell rings, and at the time that it last gave.
pub struct Background {
    device: Arc<Device>,
    cqs: Arc<Cqs>,
    qps: Arc<Qps>,
    server: Arc<Server>,
    /// Each port as the program was last told of it.
    ports: Vec<PortStatus>,
    /// Since when held requests have been due, and the program's processor time then.
    overdue: Option<(Instant, Duration)>,
    /// A guest's QPs on which senders have found no receive.
    unsupplied: Vec<QpHandle>,
    mads: ArrivedMads,
}

impl Background {
    pub(crate) fn new(device: &Arc<Device>, cqs: &Arc<Cqs>, qps: &Arc<Qps>, server: &Arc<Server>) -> Self {
        let ports = (1..=device.node().port_count).filter_map(|number| Some(device.port(number).ok()?.0));
        Self {
            device: Arc::clone(device),
            cqs: Arc::clone(cqs),
            qps: Arc::clone(qps),
            server: Arc::clone(server),
            ports: ports.collect(),
            overdue: None,
            unsupplied: Vec::new(),
            mads: ArrivedMads::default(),
        }
    }

    pub(crate) fn spawn(mut self) -> io::Result<Thread> {
        // A channel would leave a handle in the program's thread, which valgrind takes for a leak.
        let started = Arc::new(Barrier::new(2));
        let has_started = Arc::clone(&started);
        let thread = Thread::spawn(c"softib", move || {
            let device = Arc::clone(&self.device);
            device.own.directory().process.lifeline.hold(|| {
                started.wait();
                if catch_unwind(AssertUnwindSafe(|| self.run())).is_err() {
                    self.fail_device();
                }
            });
        })?;
        // Until the lifeline is held, this process's death would not cut it.
        has_started.wait();
        Ok(thread)
    }

    fn run(&mut self) {
        let mut until = None;
        while !self.device.is_closing() {
            let (has_rung, is_cut_off) = self.sleep(until);
            if is_cut_off {
                self.report_ports();
                self.fail_device();
            }
            until = self.turn(has_rung);
        }
    }

    /// Returns whether the doorbell has rung, and whether the daemon has just ended.
    fn sleep(&self, until: Option<Instant>) -> (bool, bool) {
        let device = &*self.device;
        let wait = until.map(|until| until.saturating_duration_since(device.scheduler.now()));
        let wait = wait.map(|wait| if wait.is_zero() { wait } else { wait.max(SHORTEST_SLEEP) });
        let timeout = wait.and_then(|wait| Timespec::try_from(wait).ok());
        let connection = device.services.connection();
        let mut fds =
            [PollFd::new(&device.own.doorbell, PollFlags::IN), PollFd::new(&connection, PollFlags::RDHUP)];
        let watched = if device.has_failed() { 1 } else { 2 };
        softib_sys::tools::while_asleep(|| _ = poll(&mut fds[..watched], timeout.as_ref()));
        (!fds[0].revents().is_empty(), !fds[1].revents().is_empty())
    }

    /// Does all that is due, and returns when there will next be more.
    pub fn turn(&mut self, has_rung: bool) -> Option<Instant> {
        let device = Arc::clone(&self.device);
        // A device that has failed stays so, whatever its ports do.
        if !device.has_failed() {
            self.report_ports();
            if !device.own.segment.is_intact() {
                device.explain(&format!("the device has failed, because {}", device.fatal_cause()));
                self.fail_device();
            }
        }
        let mut has_more = false;
        for message in device.messages.take(&device.own.doorbell, device.queues.qps.extent(), has_rung) {
            has_more |= self.handle_message(message);
        }
        for timer in device.timers.take_due(device.scheduler.now()) {
            match timer {
                Timer::Retry(qp) => self.qps.retry(qp),
                Timer::Mailbox(qp) => self.qps.check_on_mailbox(qp),
                Timer::Held => self.run_held(),
                Timer::Mads => self.mads.deliver(&device),
                Timer::Event(cq) => self.cqs.find(cq).into_iter().for_each(|mut cq| cq.remind(&device)),
            }
        }
        let serving = self.server.listen();
        [has_more.then(|| device.scheduler.now()), serving, device.timers.next()].into_iter().flatten().min()
    }

    pub(crate) fn take_unsupplied(&mut self) -> Vec<QpHandle> {
        std::mem::take(&mut self.unsupplied)
    }

    /// A delay is to give the program time for its next step. That counts only once it has had a processor.
    fn run_held(&mut self) {
        let (device, now) = (&*self.device, self.device.scheduler.now());
        let is_long = device.schedule.longest_due(now).is_some_and(|delay| delay >= LONG_DELAY);
        if let Some(used) = is_long.then(|| device.scheduler.program_time()).flatten() {
            let (since, used_then) = *self.overdue.get_or_insert((now, used));
            if used.saturating_sub(used_then) < PROGRAMS_TURN && now - since < LONGEST_OVERDUE {
                // Each look takes time from the programs that are waiting, so the looks thin out.
                return device.set_timer(Timer::Held, Some(now + (now - since).max(2 * PROGRAMS_TURN)));
            }
        }
        self.overdue = None;
        let _running = device.schedule.enter_timer();
        let (due, next) = device.schedule.take_due(now);
        // Running them may set the timer again, but only if this leaves it unset.
        next.inspect(|next| device.set_timer(Timer::Held, Some(*next)));
        due.into_iter().for_each(|(qp, time)| self.qps.run_held(qp, Release::PostedBy(time)));
    }

    fn fail_device(&self) {
        self.device.fail();
        self.qps.fail_all(self.device.fatal_cause());
    }

    fn report_ports(&mut self) {
        for before in &mut self.ports {
            let Ok((now, _)) = self.device.port(before.number) else { continue };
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
                    self.device.raise(event, now.number.into());
                }
            }
            *before = now;
        }
    }

    /// Returns whether it has left work for the next turn.
    fn handle_message(&mut self, message: Message) -> bool {
        let (device, qps) = (&*self.device, &self.qps);
        let service_cq = |cq| {
            if let Some(cause) = self.cqs.service(cq) {
                qps.fail_users_of(cq, cause);
            }
        };
        let make_up_events = |cq| self.cqs.find(cq).into_iter().for_each(|mut cq| cq.make_up_events(device));
        match message {
            Message::Wake | Message::InUse(_) => {}
            Message::Mads => self.mads.fetch(device),
            // An invitation that was lost is harmless, since its sender goes on alone.
            Message::PeerDied | Message::Overflow => {
                device.forget_departed_peers();
                self.mads.fetch(device);
                device.queues.qps.slots().for_each(|(qp, _)| qps.review(qp));
                self.cqs.handles().for_each(service_cq);
                self.cqs.handles().for_each(make_up_events);
                if device.is_guest {
                    self.unsupplied.extend(device.queues.qps.slots().map(|(qp, _)| qp));
                }
            }
            Message::NoReceive(qp) => self.unsupplied.extend(device.is_guest.then_some(qp)),
            Message::Qp(qp) => qps.review(qp),
            Message::Answered(qp) => qps.retry(qp),
            Message::Cq(cq) => service_cq(cq),
            Message::Unraised(cq) => make_up_events(cq),
            Message::Invited(qp) => self.server.attend(qp),
            Message::Assist(qp) if self.server.assist(qp) => {
                device.messages.repeat(message);
                return true;
            }
            Message::Assist(_) => {}
        }
        false
    }
}
