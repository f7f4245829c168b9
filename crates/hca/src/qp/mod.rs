//! Queue pairs: a device's table of them, and the verbs that name one by its handle.

mod buffers;
mod dependencies;
mod description;
mod failure;
mod held;
mod lateness;
mod modify;
mod multicast;
mod pair;
mod post;
mod resources;
mod sending;
mod stall;
mod streaming;

use std::time::Duration;

use rustix::io::Errno;
use softib_shm::doorbell::Message;
use softib_shm::place::Place;
use softib_shm::receive_pages::Mark;
use softib_sys::spin::SpinLock;
use softib_sys::tools::{self, Handoff};
use softib_wire::transport::Qpn;

pub use self::description::{Capacity, QpDescription, QpRequest};
pub(crate) use self::lateness::Release;
use self::multicast::Attachments;
use self::pair::{Caller, Qp};
pub use self::post::Poster;
pub(crate) use self::resources::Resources;
use crate::attributes::{AttributeMask, QpAttributes};
use crate::limits::MAX_QP;
use crate::queues::QpQueues;
use crate::request::CallSite;
use crate::schedule::Holder;
use crate::table::{Live, Table};
use crate::timers::Timer;
use crate::tools::publish_post;
use crate::verbs::{CqHandle, Group, QpHandle, QpState, Sge, VerbError};

/// How long `ibv_destroy_qp` waits for requests that a busy peer holds up.
const LINGER: Duration = Duration::from_secs(2);
/// How long a process that is ending waits for QPs that other threads are using.
const EXIT_PATIENCE: Duration = Duration::from_millis(100);

pub struct Qps {
    env: Resources,
    table: Table<QpHandle, Slot>,
    attachments: Attachments,
}

#[derive(Default)]
#[repr(align(128))]
struct Slot(SpinLock<Option<Qp>>);

impl Qps {
    pub(crate) fn new(env: Resources) -> Self {
        Self { env, table: Table::new(MAX_QP), attachments: Attachments::default() }
    }

    pub fn create(&self, request: &QpRequest) -> Result<QpHandle, VerbError> {
        self.create_in(
            self.env.device.queues.qps.allocate_with(|block, slots| self.number(block, slots))?,
            request,
        )
    }

    /// For a guest, which chooses its QPs' numbers.
    pub fn create_numbered(&self, qpn: Qpn, request: &QpRequest) -> Result<QpHandle, VerbError> {
        let device = &self.env.device;
        let (handle, queues) = device.queues.qps.allocate()?;
        if let Err(error) = device.allocate(|segment, arena| segment.list_chosen(arena, qpn, handle)) {
            device.queues.qps.release(handle);
            return Err(error);
        }
        queues.set_qpn(qpn);
        self.create_in((handle, queues), request).inspect_err(|_| device.own.segment.unlist_chosen(qpn))
    }

    fn create_in(
        &self,
        (handle, queues): (QpHandle, &QpQueues),
        request: &QpRequest,
    ) -> Result<QpHandle, VerbError> {
        let (_alone, handles) = (self.env.cqs.exclude_inbox_changes(), &self.env.device.queues.qps);
        // The device's thread may look at the QP as soon as senders can see it.
        let mut slot = self.table.slot_for(handle).0.lock();
        *slot =
            Some(Qp::create(&self.env, request, (handle, queues)).inspect_err(|_| handles.release(handle))?);
        Ok(handle)
    }

    fn number(&self, block: u32, slots: &[QpQueues]) -> Result<(), VerbError> {
        let first = self.env.device.services.claim_qpns(block);
        let first = first.map_err(|error| VerbError::system("reach the fabric", error))?;
        let first =
            first.ok_or_else(|| VerbError::new(Errno::NOMEM, "the fabric has run out of QP numbers"))?;
        (first.get()..).zip(slots).for_each(|(qpn, slot)| slot.set_qpn(Qpn::new(qpn)));
        Ok(())
    }

    /// The number of a QP, for messages.
    pub fn qpn(&self, handle: QpHandle) -> Option<Qpn> {
        self.env.device.queues.qps.get(handle).map(QpQueues::qpn)
    }

    /// `ibv_query_qp`.
    pub fn query(&self, handle: QpHandle) -> Result<QpDescription, VerbError> {
        self.catch_up();
        self.describe(handle)
    }

    /// As [`Self::query`], but what is held stays so.
    pub fn describe(&self, handle: QpHandle) -> Result<QpDescription, VerbError> {
        let qp = self.lock(handle)?;
        let attributes = qp.current_attributes();
        Ok(QpDescription {
            qpn: qp.requester.qpn,
            user_handle: qp.user_handle,
            capacity: qp.capacity,
            signal_all: qp.signal_all,
            draining: attributes.state == QpState::Sqd && qp.has_begun(),
            attributes,
        })
    }

    /// `assumed` is the state that the program believes the QP to be in, if it says.
    pub fn modify(
        &self,
        handle: QpHandle,
        mask: AttributeMask,
        new: &QpAttributes,
        assumed: Option<QpState>,
    ) -> Result<(), VerbError> {
        self.lock(handle)?.modify(&self.env, mask, new, assumed)
    }

    /// Returns how many of the QP's events the program has read.
    pub fn destroy(&self, handle: QpHandle) -> Result<u32, VerbError> {
        let mut qp = self.lock(handle)?;
        qp.end_held(&self.env, "its QP was destroyed");
        qp.finish_streaming(&self.env);
        drop(qp);
        self.linger(handle);
        let (device, mut qp) = (&self.env.device, self.lock(handle)?);
        if let Some(group) = qp.groups.iter().next() {
            let why = format!("QP {} is still attached to {group}; detach it first", qp.requester.qpn);
            return Err(VerbError::new(Errno::BUSY, why));
        }
        qp.reset(&self.env);
        let user_handle = qp.user_handle;
        if device.is_guest {
            device.own.segment.unlist_chosen(qp.requester.qpn);
        }
        qp.remove().destroy(device);
        device.queues.qps.release(handle);
        Ok(device.events.retire(user_handle, 0))
    }

    pub fn attach(&self, handle: QpHandle, group: Group) -> Result<(), VerbError> {
        self.attachments.add(&self.env.device, &mut *self.lock(handle)?, group)
    }

    pub fn detach(&self, handle: QpHandle, group: Group) -> Result<(), VerbError> {
        // The port may be about to leave the group, and the switches would then drop what is still held up.
        self.lock(handle)?.run_all_held(&self.env);
        self.linger(handle);
        self.attachments.remove(&self.env.device, &mut *self.lock(handle)?, group)
    }

    /// Keeps a QP that has just been created from receiving what it sends to a group.
    pub fn block_own_multicast(&self, handle: QpHandle) -> Result<(), VerbError> {
        self.lock(handle)?.requester.blocks_own_multicast = true;
        Ok(())
    }

    #[inline]
    pub fn post_send(&self, handle: QpHandle, site: CallSite) -> Option<Poster<'_>> {
        Some(Poster::new(&self.env, self.find(handle)?, site))
    }

    /// Posts each `(wr_id, scatter list)`, stopping at the first that is refused.
    #[inline]
    pub fn post_recv<'a>(
        &self,
        handle: QpHandle,
        requests: impl Iterator<Item = (u64, &'a [Sge])>,
    ) -> Result<(), Errno> {
        const VERB: &str = "ibv_post_recv";
        let device = &*self.env.device;
        let (queues, mut state) = (device.queues.qps.get(handle).ok_or(Errno::INVAL)?, QpState::Reset);
        let explain = |text: &str| device.explain_qp(queues.qpn(), text);
        if tools::is_present() {
            publish_post(Handoff::Qp(queues.qpn().get()));
        }
        let check_state = || {
            state = queues.responder.get().map_or(QpState::Reset, QpState::of);
            match state {
                QpState::Reset => Err(VerbError::invalid("the QP is in state RESET; move it to INIT first")),
                _ => Ok(()),
            }
        };
        let Some(posted) = queues.receives.post(
            (&device.own.directory().receive_pages, Mark::of(queues.recv_cq())),
            (VERB, explain),
            check_state,
            requests,
        ) else {
            explain(
                &VerbError::invalid("the QP takes its receives from an SRQ; post them there").explain(VERB),
            );
            return Err(Errno::INVAL);
        };
        if state == QpState::Error && !self.nudge(handle) {
            device.own.doorbell.ring(Message::Qp(handle));
        }
        posted
    }

    /// An adapter would have sent at once what waits here only for a peer to get a processor. Programs
    /// count on that, and destroy a QP with its last datagrams unsignalled. The device's thread sends them.
    fn linger(&self, handle: QpHandle) {
        let scheduler = &self.env.device.scheduler;
        let end = scheduler.now() + LINGER;
        // A guest's adapter has no such thread, and waits by itself.
        while !self.env.device.is_guest && self.is_held_up(handle) && scheduler.now() < end {
            scheduler.pause(Duration::from_millis(1));
        }
    }

    /// Whether a QP's first request waits only for a peer to get a processor.
    pub fn is_held_up(&self, handle: QpHandle) -> bool {
        self.find(handle).is_some_and(|qp| qp.is_held_up())
    }

    #[inline]
    fn lock(&self, handle: QpHandle) -> Result<Live<'_, Qp>, VerbError> {
        self.table.lock(handle, |slot| &slot.0)
    }

    #[inline]
    fn find(&self, handle: QpHandle) -> Option<Live<'_, Qp>> {
        self.table.find(handle, |slot| &slot.0)
    }

    /// `None` also while another thread has the QP.
    #[inline]
    fn try_find(&self, handle: QpHandle) -> Option<Live<'_, Qp>> {
        Live::new(self.table.get(handle)?.0.try_lock()?)
    }

    fn each(&self) -> impl Iterator<Item = Live<'_, Qp>> {
        self.table.slots().filter_map(|(_, slot)| Live::new(slot.0.lock()))
    }
}

/// What pollers and the device's thread do for QPs.
impl Qps {
    /// Retries or flushes a QP's requests, and returns whether it could: a thread may be posting.
    pub(crate) fn nudge(&self, handle: QpHandle) -> bool {
        self.try_find(handle).map(|mut qp| qp.advance(&self.env)).is_some()
    }

    pub(crate) fn review(&self, handle: QpHandle) {
        self.find(handle).into_iter().for_each(|mut qp| qp.review(&self.env));
    }

    pub(crate) fn retry(&self, handle: QpHandle) {
        self.find(handle).into_iter().for_each(|mut qp| qp.retry(&self.env));
    }

    /// For a poll of its CQ. A thread that is posting to the QP does the same.
    #[inline]
    pub(crate) fn poll_mailbox(&self, handle: QpHandle) {
        if let Some(mut qp) = self.try_find(handle) {
            qp.caller = Caller::Poller;
            qp.advance(&self.env);
            qp.caller = Caller::Other;
        }
    }

    /// For a QP that has been taken out of the schedule.
    pub(crate) fn run_held(&self, handle: QpHandle, release: Release) {
        self.with_held(handle, |qp| qp.run_held(&self.env, release));
    }

    pub(crate) fn run_held_for_poll(&self, handle: QpHandle) {
        self.run_held_in_call(handle, Release::OneCompletion);
    }

    /// Runs all that is held, but for what has been overtaken.
    pub(crate) fn run_ready(&self) {
        self.env
            .device
            .schedule
            .take_ready()
            .into_iter()
            .for_each(|qp| self.run_held_in_call(qp, Release::All));
    }

    /// For a verb that reports on queues. On an adapter it is a system call, which by default gives requests time to finish.
    pub(crate) fn catch_up(&self) {
        if !self.env.device.schedule.is_strict() {
            self.run_ready();
        }
    }

    fn run_held_in_call(&self, handle: QpHandle, release: Release) {
        self.with_held(handle, |qp| {
            qp.caller = Caller::Poller;
            qp.run_held(&self.env, release);
            qp.caller = Caller::Other;
        });
    }

    /// The calling thread may itself have the QP, between `ibv_wr_start` and `ibv_wr_complete`, so it must not wait.
    /// A QP that is in use goes back into the schedule.
    fn with_held(&self, handle: QpHandle, work: impl FnOnce(&mut Qp)) {
        let device = &self.env.device;
        match self.table.get(handle).map(|slot| slot.0.try_lock()) {
            Some(Some(mut slot)) => slot.iter_mut().next().map_or((), work),
            Some(None) => {
                let now = device.scheduler.now();
                device.schedule_held(
                    Holder { qp: handle, cq: None, peer: None, since: now, bytes: 0 },
                    false,
                    now,
                );
            }
            None => {}
        }
    }

    /// For a device that is going for good. `ending` says how.
    pub(crate) fn end_held(&self, ending: &'static str) {
        let scheduler = &self.env.device.scheduler;
        let end = scheduler.now() + EXIT_PATIENCE;
        for (_, slot) in self.table.slots() {
            // The device's thread may be running the QP's requests at this moment.
            let mut tries =
                std::iter::repeat_with(|| slot.0.try_lock().ok_or_else(|| scheduler.pause(Duration::ZERO)));
            if let Some(mut qp) =
                tries.find(|it| it.is_ok() || scheduler.now() > end).and_then(|it| Live::new(it.ok()?))
            {
                qp.end_held(&self.env, ending);
                qp.finish_streaming(&self.env);
            }
        }
    }

    pub(crate) fn await_mailbox(&self, handle: QpHandle) {
        self.find(handle).into_iter().for_each(|mut qp| qp.await_mailbox(&self.env));
    }

    pub(crate) fn check_on_mailbox(&self, handle: QpHandle) {
        let (device, qp) = (&self.env.device, self.table.get(handle).and_then(|slot| slot.0.try_lock()));
        if qp.is_none_or(|mut qp| qp.as_mut().is_some_and(|qp| qp.check_on_mailbox(&self.env))) {
            device.set_timer(Timer::Mailbox(handle), Some(device.scheduler.now() + streaming::CHECK));
        }
    }

    pub(crate) fn fail_all(&self, cause: &str) {
        self.each().for_each(|mut qp| qp.fail_if_working(&self.env, cause));
    }

    pub(crate) fn fail_users_of(&self, cq: CqHandle, cause: &str) {
        let users = self.each().filter(|qp| qp.send_cq.handle == cq || qp.recv_cq.handle == cq);
        users.for_each(|mut qp| qp.fail_if_working(&self.env, cause));
    }

    /// Shows senders the new inbox of a CQ. Once this returns, none is in the old one.
    pub(crate) fn redirect(&self, cq: CqHandle, inbox: Place) {
        let users = self.env.device.queues.qps.slots().filter(|(_, queues)| queues.recv_cq() == cq);
        for mut qp in users.filter_map(|(handle, _)| self.find(handle)) {
            qp.inbox = inbox;
            qp.publish(&qp.enter(&self.env.device));
        }
    }

    /// Makes every QP unreachable, and waits for the senders that are inside.
    pub(crate) fn withdraw_all(&self) {
        let device = &self.env.device;
        let responders = device.queues.qps.slots().filter_map(|(_, queues)| queues.responder.get());
        responders.filter(|it| it.settings().is_some()).for_each(|it| pair::enter(device, it).publish(None));
        device.wait_for_memory_users();
    }
}
