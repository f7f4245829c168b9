//! The responder's side of work that senders hand over: [mailboxes](softib_shm::mailbox) of small requests, and
//! [shares](softib_shm::assist) of large copies.
//!
//! A program that polls serves the mailboxes as it does so. Otherwise the device's thread does, if it is not on the
//! sender's processor. Nothing depends on either: a sender that is not served does the work itself.

mod assist;
mod batch;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use softib_shm::mailbox::{Invitation, Mailbox, Phase};
use softib_shm::responder::Responder;
use softib_shm::segment::Worker;
use softib_sys::shm::file_size_limit;
use softib_wire::transport::Qpn;

pub(crate) use self::assist::assist;
use crate::Context;
use crate::peer::Peer;
use crate::rules::Settings;
use crate::table::lock;

/// A mailbox that stays empty this long is closed.
const LONGEST_IDLE: Duration = Duration::from_micros(100);
/// The device's thread goes back to its other work this often.
const LONGEST_TURN: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct Server {
    /// Whoever holds it holds the responder's permit.
    mailboxes: Mutex<Vec<Attended>>,
    has_mailboxes: AtomicBool,
    /// How often pollers have come, since the device's thread last looked.
    polls: AtomicU32,
}

struct Attended {
    qp: u32,
    qpn: Qpn,
    responder: Responder,
    settings: Settings,
    cq: u32,
    sender: Arc<Peer>,
    invitation: Invitation,
    mailbox: Mailbox,
    /// `None` if it had requests at the last look.
    idle_since: Option<Instant>,
}

/// Takes up the invitation that a QP's sender has left.
pub(crate) fn attend(context: &Context, qp: u32) {
    if let Some(attended) = Attended::open(context, qp) {
        lock(&context.server.mailboxes).push(attended);
        context.server.has_mailboxes.store(true, Relaxed);
    }
}

/// For a program's thread that has found nothing to poll.
#[inline]
pub(crate) fn serve_while_polling(context: &Context) {
    let server = &context.server;
    if server.has_mailboxes.load(Relaxed) {
        server.polls.store(1, Relaxed);
        if let Ok(mut mailboxes) = server.mailboxes.try_lock() {
            server.serve(context, &mut mailboxes);
        }
    }
}

/// For the device's thread. Returns when it is to come again.
pub(crate) fn listen(context: &Context) -> Option<Instant> {
    let (server, scheduler) = (&context.server, &context.scheduler);
    let start = server.has_mailboxes.load(Relaxed).then(|| scheduler.now())?;
    loop {
        let mut mailboxes = lock(&server.mailboxes);
        server.serve(context, &mut mailboxes);
        let is_spare = |attended: &Attended| attended.invitation.cpu != scheduler.processor();
        let is_needed = mailboxes.iter().any(is_spare) && server.polls.swap(0, Relaxed) == 0;
        let now = (!mailboxes.is_empty()).then(|| scheduler.now())?;
        drop(mailboxes);
        if !is_needed || now - start > LONGEST_TURN {
            return Some(if is_needed { now } else { now + 10 * LONGEST_IDLE });
        }
        scheduler.pause(Duration::ZERO);
    }
}

impl Server {
    fn serve(&self, context: &Context, mailboxes: &mut Vec<Attended>) {
        mailboxes.retain_mut(|attended| attended.serve(context).is_some());
        if mailboxes.is_empty() {
            self.has_mailboxes.store(false, Relaxed);
        }
    }
}

impl Attended {
    fn open(context: &Context, qp: u32) -> Option<Self> {
        let slot = context.qps.get(qp)?;
        let responder = slot.responder.get()?.clone();
        let invitation = responder.activity.invitations.get()?;
        let settings = Settings::from_words(responder.settings()?.1)?;
        let sender = context.peer(invitation.sender).ok()??;
        let mailbox = sender.segment.open_mailbox(invitation.place).ok()?;
        // Reads are answered by writing to the sender's file.
        let end = sender.segment.data_of(&mailbox).1 + size_of_val(&*mailbox.data) as u64;
        let status =
            mailbox.status(invitation.ticket).ok().filter(|status| status.phase == Phase::Invited)?;
        (end <= file_size_limit()).then(|| mailbox.shift(status, Phase::Listening, 0))??;
        let (qpn, cq) = (slot.qpn(), slot.recv_cq());
        Some(Self { qp, qpn, responder, settings, cq, sender, invitation, mailbox, idle_since: None })
    }

    /// Carries out one batch. `None` once the mailbox is closed.
    fn serve(&mut self, context: &Context) -> Option<()> {
        let status = self
            .mailbox
            .status(self.invitation.ticket)
            .ok()
            .filter(|status| status.phase == Phase::Listening)?;
        let waiting = self.mailbox.waiting(status);
        if waiting == 0 {
            let now = context.scheduler.now();
            let is_over = now - *self.idle_since.get_or_insert(now) > LONGEST_IDLE;
            return (!is_over || self.mailbox.shift(status, Phase::Closed, status.done).is_none())
                .then_some(());
        }
        self.idle_since = None;
        // These requests must not overtake an earlier send whose payload is still in the inbox.
        if context.own.segment.has_unread_receives(self.qp) {
            context.service_cq(self.cq);
        }
        let _using_memory = context.memory_users.read().unwrap_or_else(PoisonError::into_inner);
        context.own.segment.permit(Worker::Responder).grant();
        let busy = self.mailbox.shift(status, Phase::Busy, status.done)?;
        // Whatever is out of the ordinary is left to the sender, which can explain it.
        let done = batch::carry_out(context, self, status.done, waiting).unwrap_or(0);
        let phase = if done == 0 { Phase::Closed } else { Phase::Listening };
        self.mailbox.shift(busy, phase, status.done.wrapping_add(done)).filter(|_| done != 0).map(drop)
    }
}
