//! The requester's side of a [mailbox](softib_shm::mailbox): the way on which requests complete later.
//!
//! A QP opens one once its program posts small one-sided requests faster than they can be copied one by one. The first
//! requests of its send queue are then in flight, and any other waits behind them. If the responder does not keep
//! up, or meets anything unusual, the mailbox closes and what is left goes the direct way.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use softib_shm::arena::Block;
use softib_shm::doorbell::Message;
use softib_shm::mailbox::{Invitation, Mailbox, Phase, Status};
use softib_shm::responder::Responder;
use softib_shm::segment::Worker;
use softib_sys::cpu::prefetch_for_write;
use softib_sys::local::Local;
use softib_wire::transport::Psn;

use super::destination::{Destination, Target};
use super::halt::Halt;
use super::handed::{Handed, RESULT};
use super::local::{self, Locals};
use super::origin::Origin;
use super::packets::psn_count;
use crate::device::Device;
use crate::peer::Peer;
use crate::request::{Progress, Request};
use crate::rules::Sequence;
use crate::table::lock;
use crate::verbs::{Operation, QpKind, SendFlags};

/// A program that posts again this soon after its last post returned is limited by our speed.
const BACK_TO_BACK: Duration = Duration::from_nanos(600);
/// So many such requests open a mailbox. The number doubles each time that one does not pay.
const SHORTEST_RUN: u32 = 32;
const LONGEST_RUN: u32 = 1 << 16;
/// A mailbox has paid once it has carried this many.
const PAYS_AFTER: u32 = 1024;
/// How long requests may wait for a responder that is listening, and an invitation for its answer.
const PATIENCE: Duration = Duration::from_micros(100);
const INVITATION_PATIENCE: Duration = Duration::from_millis(2);
const MOST_MAILBOXES: u32 = 16;
/// Less than the slots of a mailbox.
const MOST_IN_FLIGHT: u16 = 240;

/// A device's mailboxes that are not in use.
#[derive(Default)]
pub struct Mailboxes {
    spare: Mutex<Vec<(Mailbox, Block)>>,
    in_use: AtomicU32,
    tickets: AtomicU32,
}

/// Decides when a QP opens a mailbox.
#[derive(Default)]
pub struct StreamDetector {
    run: u32,
    /// How often a mailbox has not paid, since one last did.
    failures: u32,
    last_post_ended: Option<Instant>,
}

impl StreamDetector {
    /// Counts a post of so many suitable requests. Returns whether it is time for a mailbox.
    pub fn note_post(&mut self, count: usize, began: Instant, ended: Instant) -> bool {
        let follows = self
            .last_post_ended
            .replace(ended)
            .is_some_and(|last| began - last <= BACK_TO_BACK * count as u32);
        // A poll between two posts does not end a run.
        self.run = if follows { self.run + count as u32 } else { self.run.saturating_sub(4) };
        let is_time = self.run >= (SHORTEST_RUN << self.failures);
        self.run = if is_time { 0 } else { self.run };
        is_time
    }

    pub fn note_outcome(&mut self, has_paid: bool) {
        self.failures =
            if has_paid { 0 } else { (self.failures + 1).min((LONGEST_RUN / SHORTEST_RUN).ilog2()) };
    }
}

/// An open mailbox.
pub struct Handover {
    mailbox: Mailbox,
    block: Block,
    invitation: Invitation,
    peer: Arc<Peer>,
    responder: Responder,
    /// How many requests have been handed over, and how many of those have been collected. They wrap.
    posted: u16,
    collected: u16,
    posted_at_last_check: u16,
    /// The PSN of the next request to be handed over.
    next_psn: Psn,
    /// Where the data of the last one end.
    data_end: u32,
    carried: u32,
    /// Since when nothing has moved, as far as anyone has looked.
    stalled_since: Option<Instant>,
    /// The responder was stopped in the middle of a batch, and may yet write to the mailbox.
    is_unsafe_to_reuse: bool,
}

/// What the responder has made of the requests so far.
#[derive(Clone, Copy)]
pub struct Report {
    /// `None` if the mailbox is damaged.
    status: Option<Status>,
    /// How many requests it has done that have not been collected.
    pub done: usize,
}

impl Report {
    pub fn is_closed(self) -> bool {
        self.status.is_none_or(|status| status.phase == Phase::Closed)
    }

    pub fn is_attended(self) -> bool {
        self.status.is_some_and(|status| matches!(status.phase, Phase::Listening | Phase::Busy))
    }
}

/// The QP that a link leads to, if requests to it need nothing but the responder's rules.
fn plain_target<'a>(device: &Device, destination: &'a Destination) -> Option<&'a Target> {
    let is_plain = destination.path.epoch == device.view.epoch() && !destination.path.is_probed;
    destination.cache.target().filter(|target| is_plain && target.lost_answer.is_none())
}

impl Handover {
    /// Asks the responder to attend a new mailbox.
    pub fn open(origin: &Origin<'_>, destination: &Destination, mailboxes: &Mailboxes) -> Option<Self> {
        let device = origin.device;
        let target =
            plain_target(device, destination).filter(|_| origin.kind != QpKind::Ud && !device.is_recorded)?;
        // Debugging tools must be told of each write as it lands. Only x86 keeps the order of a batch's copies.
        let is_watched = softib_sys::tools::is_present() || target.peer.journal.is_some();
        // A guest's adapter has one thread, which its guest must not find busy.
        if is_watched
            || device.is_guest
            || target.is_guest
            || target.peer.id == device.own.id
            || !cfg!(target_arch = "x86_64")
        {
            return None;
        }
        let (mailbox, block) = mailboxes.take(device)?;
        let ticket = mailboxes.tickets.fetch_add(1, Relaxed);
        let cpu = device.scheduler.processor();
        let invitation =
            Invitation { sender: device.own.id, place: mailbox.place, ticket, version: target.version, cpu };
        mailbox.invite(ticket);
        target.responder.activity.invitations.put(invitation);
        target.peer.doorbell.ring(Message::Invited(target.handle));
        Some(Self {
            mailbox,
            block,
            invitation,
            peer: Arc::clone(&target.peer),
            responder: target.responder.clone(),
            posted: 0,
            collected: 0,
            posted_at_last_check: 0,
            next_psn: Psn::default(),
            data_end: 0,
            carried: 0,
            stalled_since: None,
            is_unsafe_to_reuse: false,
        })
    }

    /// How many requests, from the first of the send queue on, have been handed over.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.posted.wrapping_sub(self.collected).into()
    }

    #[inline]
    pub fn report(&self) -> Report {
        let status = self.mailbox.status(self.invitation.ticket).ok();
        let done = status.map(|status| status.done.wrapping_sub(self.collected).into());
        match done.filter(|done| *done <= self.in_flight()) {
            Some(done) => Report { status, done },
            None => Report { status: None, done: 0 },
        }
    }

    /// Hands over the requests that follow those in flight, for as long as they are suitable and there is room.
    #[inline]
    pub fn push(&mut self, origin: &Origin<'_>, destination: &Destination, requests: &VecDeque<Request>) {
        let is_ours = |target: &&Target| {
            target.version == self.invitation.version && Arc::ptr_eq(&target.peer, &self.peer)
        };
        let Some(target) = plain_target(origin.device, destination).filter(is_ours) else { return };
        let before = self.posted;
        if self.in_flight() == 0 {
            (self.next_psn, self.data_end) = (origin.attributes.sq_psn, 0);
        }
        while self.in_flight() < MOST_IN_FLIGHT.into() && self.push_one(origin, target, requests).is_some() {}
        if self.posted != before {
            self.mailbox.post(self.posted);
        }
    }

    #[inline]
    fn push_one(&mut self, origin: &Origin<'_>, target: &Target, requests: &VecDeque<Request>) -> Option<()> {
        let request =
            requests.get(self.in_flight()).filter(|request| request.progress.get() == Progress::Fresh)?;
        let (length, mtu) = (request.length as u32, origin.attributes.mtu());
        let fits = mtu == target.settings.mtu && mtu <= target.link_mtu;
        // What follows a fence may send what an earlier read fetches, so it must not be copied yet.
        let is_fenced = request.flags.contains(SendFlags::FENCE) && self.in_flight() != 0;
        let is_welcome = !request.operation.fetches() || request.reads_ahead < target.settings.max_reads;
        (fits && is_welcome && !is_fenced && Handed::can_be(&request.operation, request.length))
            .then_some(())?;
        let mut local = Locals::new();
        local::resolve(origin, request, &mut local).ok().filter(|()| origin.is_plain())?;
        let offset = self.find_room(Handed::size(length), requests)?;
        let handed = Handed { operation: request.operation, length, psn: self.next_psn, offset };
        let data = &*self.mailbox.data;
        if let Operation::Write(_) = request.operation {
            local::gather(&local, Local::shared(data).after(offset));
        }
        let after = Sequence::after(handed.psn, psn_count(request, Some(mtu)));
        data[handed.end() as usize / 8 - 1].store(Responder::sequence_word(after.to_bits()), Relaxed);
        data.get(handed.end() as usize / 8 + 32).inspect(|ahead| prefetch_for_write(*ahead));
        handed.write(&self.mailbox, self.posted);
        request.progress.set(Progress::HandedOver(offset));
        (self.posted, self.next_psn, self.data_end) =
            (self.posted.wrapping_add(1), after.expected, handed.end());
        Some(())
    }

    /// The data of the requests in flight lie end to end, and start again from 0 when they reach the mailbox's end.
    #[inline]
    fn find_room(&self, size: u32, requests: &VecDeque<Request>) -> Option<u32> {
        let Progress::HandedOver(oldest) = requests[0].progress.get() else { return Some(0) };
        let (end, whole) = (self.data_end, size_of_val(&*self.mailbox.data) as u32);
        match end > oldest {
            true if end + size <= whole => Some(end),
            true => (size < oldest).then_some(0),
            false => (end + size < oldest).then_some(end),
        }
    }

    /// Gives the program what the first `count` requests have fetched, and counts their packets. It returns for how
    /// many it has, with the fault that stopped it. Unless the program `is_calling`, its buffers may be gone.
    #[inline]
    pub fn collect(
        &mut self,
        origin: &Origin<'_>,
        destination: Option<&Destination>,
        (requests, count): (&VecDeque<Request>, usize),
        is_calling: bool,
    ) -> (usize, Result<(), Halt>) {
        let (before, mut using_memory) = (self.collected, None);
        let outcome = requests.iter().take(count).try_for_each(|request| {
            destination.inspect(|destination| destination.count(origin, request, origin.kind == QpKind::Rc));
            if request.operation.fetches() {
                using_memory.get_or_insert_with(|| origin.device.use_memory());
                self.land(origin, request, is_calling)?;
            }
            self.collected = self.collected.wrapping_add(1);
            Ok(())
        });
        let collected = self.collected.wrapping_sub(before);
        (self.carried, self.stalled_since) = (self.carried.saturating_add(collected.into()), None);
        (collected.into(), outcome)
    }

    #[inline]
    fn land(&self, origin: &Origin<'_>, request: &Request, is_calling: bool) -> Result<(), Halt> {
        let words = match (request.operation, request.progress.get()) {
            (Operation::Read(_), Progress::HandedOver(offset)) => &self.mailbox.data[offset as usize / 8..],
            _ => &self.mailbox.slot(self.collected)[RESULT..],
        };
        let mut local = Locals::new();
        local::resolve(origin, request, &mut local)?;
        let fetched = Local::shared(words).first(request.length as u32);
        if !is_calling || !origin.is_plain() {
            return local::store_by_kernel(origin, &local, fetched);
        }
        local::scatter(fetched, &local);
        Ok(())
    }

    /// Whether nothing has been handed over since this was last asked.
    pub fn has_gone_quiet(&mut self) -> bool {
        std::mem::replace(&mut self.posted_at_last_check, self.posted) == self.posted
            && self.report().is_attended()
    }

    /// Whether the responder has kept us waiting too long.
    pub fn is_overdue(&mut self, report: Report, now: Instant) -> bool {
        now - *self.stalled_since.get_or_insert(now)
            > if report.is_attended() { PATIENCE } else { INVITATION_PATIENCE }
    }

    /// Returns how many requests were done and have not been collected. `None` if the responder is in the middle of
    /// a batch, or has just moved on.
    pub fn try_close(&mut self, origin: &Origin<'_>, requests: &VecDeque<Request>) -> Option<usize> {
        let Report { status, done } = self.report();
        match status {
            Some(Status { phase: Phase::Closed, .. }) => Some(done),
            Some(status) if status.phase != Phase::Busy => {
                self.mailbox.shift(status, Phase::Closed, status.done).map(|_| done)
            }
            Some(status) => {
                let is_gone = !self.peer.is_answering(&origin.device.member);
                (is_gone || self.peer.segment.withdraw_permit(Worker::Responder)).then_some(())?;
                self.mailbox.shift(status, Phase::Closed, status.done)?;
                Some(self.count_by_sequence(origin, requests))
            }
            None => Some(self.count_by_sequence(origin, requests)),
        }
    }

    /// For a responder that has not said how many requests it has done.
    fn count_by_sequence(&mut self, origin: &Origin<'_>, requests: &VecDeque<Request>) -> usize {
        self.is_unsafe_to_reuse = true;
        let (sequence, mut psn) = (self.responder.sequence(), origin.attributes.sq_psn);
        let mut afters = requests.iter().take(self.in_flight()).map(|request| {
            let after = Sequence::after(psn, psn_count(request, origin.attributes.path_mtu));
            psn = after.expected;
            after.to_bits()
        });
        afters.position(|after| Ok(after) == sequence).map_or(0, |last| last + 1)
    }

    /// Gives a closed mailbox back, and returns whether it was worth opening.
    pub fn finish(self, device: &Device, mailboxes: &Mailboxes) -> bool {
        let has_paid = self.carried >= PAYS_AFTER && !self.is_unsafe_to_reuse;
        mailboxes.in_use.fetch_sub(1, Relaxed);
        match self.is_unsafe_to_reuse {
            true => device.own.segment.abandon(self.block),
            false => lock(&mailboxes.spare).push((self.mailbox, self.block)),
        }
        has_paid
    }
}

impl Mailboxes {
    fn take(&self, device: &Device) -> Option<(Mailbox, Block)> {
        let mut spare = lock(&self.spare);
        (self.in_use.load(Relaxed) < MOST_MAILBOXES).then_some(())?;
        let taken =
            spare.pop().or_else(|| device.allocate(|segment, arena| segment.create_mailbox(arena)).ok())?;
        self.in_use.fetch_add(1, Relaxed);
        Some(taken)
    }
}
