//! What an adapter does while the program is not looking: timers, events, the effects of remote errors, and the
//! work that senders hand over. A thread of its own does it, and sleeps until its doorbell rings or a timer is due.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_fabric::PortStatus;
use softib_shm::doorbell::Message;
use softib_sys::thread::Thread;
use softib_wire::PortState;

use crate::events::AsyncEvent;
use crate::table::lock;
use crate::timers::Timer;
use crate::{Context, serving};

/// The timers of many QPs then go off together.
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);

/// A device's background work. Call [`Self::turn`] when its doorbell rings, and at the time that it last gave.
pub struct Background {
    context: Arc<Context>,
    ports: Vec<PortStatus>,
}

impl Background {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        let ports = (1..=context.node().port_count).filter_map(|number| Some(context.port(number).ok()?.0));
        Self { context: Arc::clone(context), ports: ports.collect() }
    }

    pub(crate) fn spawn(mut self) -> io::Result<Thread> {
        // A channel would leave a handle in the program's thread, which valgrind takes for a leak.
        let started = Arc::new(Barrier::new(2));
        let has_started = Arc::clone(&started);
        let thread = Thread::spawn(c"softib", move || {
            let context = Arc::clone(&self.context);
            context.own.directory().process.lifeline.hold(|| {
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
        while !self.context.closing.load(Acquire) {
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
        let context = &*self.context;
        let wait = until.map(|until| until.saturating_duration_since(context.scheduler.now()));
        let wait = wait.map(|wait| if wait.is_zero() { wait } else { wait.max(SHORTEST_SLEEP) });
        let timeout = wait.and_then(|wait| Timespec::try_from(wait).ok());
        let connection = context.services.connection();
        let mut fds =
            [PollFd::new(&context.own.doorbell, PollFlags::IN), PollFd::new(&connection, PollFlags::RDHUP)];
        let watched = if context.has_failed.load(Relaxed) { 1 } else { 2 };
        softib_sys::tools::while_asleep(|| _ = poll(&mut fds[..watched], timeout.as_ref()));
        (!fds[0].revents().is_empty(), !fds[1].revents().is_empty())
    }

    /// Does all that is due, and returns when there will next be more.
    pub fn turn(&mut self, has_rung: bool) -> Option<Instant> {
        let context = Arc::clone(&self.context);
        // A device that has failed stays so, whatever its ports do.
        if !context.has_failed.load(Relaxed) {
            self.report_ports();
            if !context.own.segment.is_intact() {
                context.explain(&format!("the device has failed, because {}", context.fatal_cause()));
                self.fail_device();
            }
        }
        let mut has_more = false;
        for message in context.messages.take(&context.own.doorbell, context.qps.extent(), has_rung) {
            has_more |= handle_message(&context, message);
        }
        for timer in context.timers.take_due(context.scheduler.now()) {
            match timer {
                Timer::Retry(qp) => context.retry_qp(qp),
                Timer::Mailbox(qp) => context.check_on_mailbox(qp),
                Timer::Event(cq) => context.remind_of_events(cq),
            }
        }
        let serving = serving::listen(&context);
        [has_more.then(|| context.scheduler.now()), serving, context.timers.next()]
            .into_iter()
            .flatten()
            .min()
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

/// Returns whether it has left work for the next turn.
fn handle_message(context: &Context, message: Message) -> bool {
    let service_cq = |cq| {
        if let Some(cause) = context.service_cq(cq) {
            context.fail_qps(cause, |qp| qp.uses_cq(cq));
        }
    };
    match message {
        Message::Wake | Message::InUse(_) => {}
        // An invitation that was lost is harmless, since its sender goes on alone.
        Message::PeerDied | Message::Overflow => {
            lock(&context.peers).retain(|_, peer| peer.is_answering(&context.member));
            (0..context.qps.extent()).for_each(|qp| context.review_qp(qp));
            (0..context.cqs.extent()).for_each(service_cq);
            (0..context.cqs.extent()).for_each(|cq| context.make_up_events(cq));
        }
        Message::Qp(qp) => context.review_qp(qp),
        Message::Cq(cq) => service_cq(cq),
        Message::Unraised(cq) => context.make_up_events(cq),
        Message::Invited(qp) => serving::attend(context, qp),
        Message::Assist(qp) if serving::assist(context, qp) => {
            context.messages.repeat(message);
            return true;
        }
        Message::Assist(_) => {}
    }
    false
}
