//! Holding requests back and letting them run, and the hazards that this brings to light.

use std::time::Instant;

use softib_sys::frees;
use softib_sys::tools::Handoff;

use super::held::{Chosen, Held};
use super::pair::{Caller, Qp};
use super::resources::Resources;
use super::{buffers, dependencies};
use crate::finding::{Dependence, Finding};
use crate::limits::MAX_MESSAGE;
use crate::request::{Progress, Request};
use crate::schedule::Holder;
use crate::transport::{self, Attempt};
use crate::verbs::{QpKind, QpState, SendFlags};

/// A new request is compared with at most this many earlier ones.
const LOOK_BACK: usize = 256;

/// How many of a QP's held requests are to run.
#[derive(Clone, Copy)]
pub enum Release {
    /// Enough for one completion.
    OneCompletion,
    PostedBy(Instant),
    All,
}

impl Qp {
    /// Takes those of the last `count` requests that are to run late off the send queue.
    #[cold]
    pub fn hold_back(&mut self, env: &Resources, count: usize) {
        let is_sending = self.state() == QpState::Rts;
        let new = self.sends.requests.split_off(self.sends.requests.len() - count);
        for request in new {
            let is_chosen = self.held.chooses_next() && is_sending;
            match is_chosen || !self.held.requests.is_empty() {
                true => self.hold(env, request, is_chosen),
                false => self.sends.requests.push_back(request),
            }
        }
        self.schedule(env, false);
    }

    fn hold(&mut self, env: &Resources, mut request: Request, is_chosen: bool) {
        let (device, pd) = (&*env.device, self.requester.pd);
        let earlier = || self.held.requests.iter().rev().take(LOOK_BACK).map(|held| &held.request);
        let mut overtakes = false;
        if self.held.fetches != 0 {
            let found =
                dependencies::of(&request, earlier(), self.requester.attributes.max_rd_atomic, |pair| {
                    buffers::share_memory(device, pd, pair)
                });
            let sends = !request.operation.fetches() && !request.operation.is_local();
            overtakes = device.schedule.is_strict() && sends && found.in_flight != 0 && found.are_reads;
            if let Some((fetch, dependence)) = found.broken {
                overtakes |= dependence != Dependence::InlinesItsResult;
                self.report(
                    env,
                    &request,
                    &Finding::Unfenced { earlier: format!("the {}", fetch.describe()), dependence },
                );
            }
            request.reads_ahead = if request.operation.fetches() { found.in_flight } else { 0 };
        }
        let chosen = is_chosen.then(|| {
            // A source may rightly be filled by a read in front of it, or be the buffer of a read behind it.
            let is_shared = || {
                self.sends.requests.len() + self.held.requests.len() > LOOK_BACK
                    || earlier()
                        .chain(&self.sends.requests)
                        .any(|other| dependencies::fills_source(&request, other))
            };
            let has_buffers = !request.sges.is_empty() && request.length <= MAX_MESSAGE.into();
            let mut checksum = None;
            if request.operation.fetches() {
                if has_buffers && device.schedule.is_strict() && !is_shared() {
                    buffers::poison(device, pd, &request);
                }
            } else if has_buffers
                && (self.held.fetches == 0 && self.sends.requests.is_empty() || !is_shared())
            {
                buffers::check_source(device, pd, &request);
                checksum = buffers::checksum(device, pd, &request, true);
            }
            let is_lent = checksum.is_some() || has_buffers && request.operation.fetches();
            let loan = is_lent.then(|| buffers::lend(device, pd, &request, &self.held)).flatten();
            Chosen {
                checksum,
                frees: checksum.map(|_| frees::Watch::begin()),
                loan,
                since: device.scheduler.now(),
            }
        });
        self.held.push(Held { request, chosen, overtakes });
    }

    /// Gives the QP a place in the device's schedule, if it needs one and has none.
    fn schedule(&mut self, env: &Resources, is_overtaken: bool) {
        let Some(first) = self.held.requests.front().filter(|_| !self.held.is_scheduled) else { return };
        let (address, now) = (self.requester.attributes.address, env.device.scheduler.now());
        let peer = (self.requester.kind != QpKind::Ud)
            .then(|| (address.dlid, address.global.unwrap_or_default().dgid));
        let since = first.chosen.as_ref().filter(|_| !is_overtaken).map_or(now, |chosen| chosen.since);
        let holder = Holder {
            qp: self.handle,
            cq: Some(self.send_cq.handle),
            peer,
            since,
            bytes: first.request.length,
        };
        self.held.is_scheduled = true;
        env.device.schedule_held(holder, is_overtaken, now);
    }

    /// For a QP that has just been taken out of the schedule.
    pub fn run_held(&mut self, env: &Resources, release: Release) {
        self.held.is_scheduled = false;
        let mut is_overtaken = false;
        let mut has_signalled = false;
        while let Some(first) = self.held.requests.front() {
            let stays = first.chosen.as_ref().is_some_and(|chosen| match release {
                Release::OneCompletion => has_signalled,
                Release::PostedBy(time) => chosen.since > time,
                Release::All => false,
            });
            if stays {
                break;
            }
            // Whoever gets a request that has gone ahead needs time to act on it.
            if first.request.operation.fetches() && self.overtake(env) && env.device.schedule.is_strict() {
                is_overtaken = true;
                break;
            }
            has_signalled |= self.release_first(env);
        }
        self.advance(env);
        if self.is_awaited {
            self.drain_mailbox(env);
        }
        self.schedule(env, is_overtaken);
    }

    /// Moves the first held request to the send queue. Returns whether it is signalled.
    fn release_first(&mut self, env: &Resources) -> bool {
        let Some(mut held) = self.held.pop() else { return false };
        self.examine(env, &mut held, 0);
        let is_signalled = held.request.flags.contains(SendFlags::SIGNALED);
        self.sends.requests.push_back(held.request);
        is_signalled
    }

    /// For when the adapter is about to read the source of a request, which has been taken from this `place` in the queue.
    fn examine(&self, env: &Resources, held: &mut Held, place: usize) {
        let Some(chosen) = &mut held.chosen else { return };
        let in_call = self.caller != Caller::Other;
        let next = self.held.requests.get(place).map(|next| &next.request);
        let fate = buffers::fate(&env.device, self.requester.pd, &held.request, chosen, next, in_call);
        if let Some(finding) = &fate {
            self.report(env, &held.request, finding);
            // It may have been unmapped by a way that no hook sees.
            if matches!(finding, Finding::SourceFreed) {
                held.request.buffers().for_each(|buffer| env.keys.distrust(&buffer));
            }
        }
        if let Some(loan) = chosen.loan.take() {
            let owner = (self.requester.pd, self.requester.qpn);
            buffers::end_loan(&env.device, owner, loan, &held.request, &self.held, fate.as_ref());
        }
        (chosen.checksum, chosen.frees) = (None, None);
    }

    /// Carries out the requests that are to pass the reads and atomics at the front. They still complete in order.
    /// Returns whether there were any. None passes unless all would succeed, so that errors come in order too.
    fn overtake(&mut self, env: &Resources) -> bool {
        let is_passed = |held: &Held| held.request.operation.fetches() && !held.overtakes;
        let window = usize::from(self.requester.attributes.max_rd_atomic.max(1));
        let passed = self.held.requests.iter().take(window).take_while(|held| is_passed(held)).count();
        if !self.held.requests.get(passed).is_some_and(|held| held.overtakes) {
            return false;
        }
        self.close_mailbox(env);
        self.advance(env);
        let mut next = 0;
        while self.sends.requests.is_empty() && self.state() == QpState::Rts {
            let Some(held) = self.held.requests.get(next).filter(|held| next < passed || held.overtakes)
            else {
                break;
            };
            let origin = self.requester.on(&env.device, true);
            if !transport::would_succeed(&origin, &mut self.destinations, &held.request)
                || next >= passed && !self.run_ahead(env, next)
            {
                break;
            }
            next += 1;
        }
        self.held
            .requests
            .iter_mut()
            .skip(passed)
            .take(next.max(passed + 1) - passed)
            .for_each(|held| held.overtakes = false);
        next > passed
    }

    /// Carries out one held request, which stays in its place. Returns whether it could.
    fn run_ahead(&mut self, env: &Resources, index: usize) -> bool {
        let Some(mut held) = self.held.requests.remove(index) else { return false };
        self.examine(env, &mut held, index);
        self.sends.requests.push_back(held.request);
        let is_done = self.try_first(env, Attempt::Early).is_ok();
        let Some(request) = self.sends.requests.pop_back() else { return false };
        if is_done {
            let attributes = &mut self.requester.attributes;
            attributes.sq_psn = attributes.sq_psn.after(transport::psn_count(&request, attributes.path_mtu));
            request.progress.set(Progress::Done);
        }
        self.held.requests.insert(index, Held { request, ..held });
        is_done
    }

    /// Runs everything that is held, before a change that an adapter would most likely have sent it before.
    pub fn run_all_held(&mut self, env: &Resources) {
        if !self.held.requests.is_empty() {
            while !self.held.requests.is_empty() {
                self.release_first(env);
            }
            self.advance(env);
        }
    }

    /// For a QP that is about to stop sending. The strict policy sends only the unsignalled inline requests at the
    /// front, since libraries let a program forget those as soon as they are posted.
    pub fn run_last_held(&mut self, env: &Resources) {
        if !env.device.schedule.is_strict() || self.requester.kind == QpKind::Ud {
            return self.run_all_held(env);
        }
        while let Some(Held { request, .. }) = self.held.requests.front()
            && !request.flags.contains(SendFlags::SIGNALED)
        {
            if !request.sges.is_empty() {
                let text = format!(
                    "unsignalled {} was never sent, since the QP stopped first. Wait for a later completion",
                    request.describe()
                );
                return env.device.note_qp(self.requester.qpn, &text);
            }
            self.release_first(env);
            self.advance(env);
        }
    }

    /// For a QP that is being moved to ERR. That is a fair way to give requests up, if their completions are then polled.
    pub fn cut_off_held(&mut self, env: &Resources) {
        let first = self
            .unsent()
            .next()
            .map(|(index, request)| (request.clone(), self.sends.posted().wrapping_add(index)));
        self.held.cut_off = first.map(Box::new).or(self.held.cut_off.take());
        self.run_last_held(env);
    }

    /// For a QP that is going for good. `ending` says how.
    pub fn end_held(&mut self, env: &Resources, ending: &'static str) {
        let is_unpolled =
            |place: u32| self.sends.posted().wrapping_sub(place) <= self.unpolled_sends(&env.device);
        if let Some((_, first)) = self.unsent().next() {
            self.report(env, first, &Finding::Unsent { ending, others: self.unsent().count() - 1 });
        } else if let Some((request, _)) =
            self.held.cut_off.as_deref().filter(|(_, place)| is_unpolled(*place))
        {
            let ending = "its QP was disconnected or moved to ERR, and its completion was never polled";
            self.report(env, request, &Finding::Unsent { ending, others: 0 });
        }
        self.held.cut_off = None;
        self.run_last_held(env);
        Handoff::Fetches(self.requester.qpn.get()).observe();
    }

    /// The held requests whose completion the program has asked for, with their places. A datagram may be lost in any
    /// case, and so is left out.
    fn unsent(&self) -> impl Iterator<Item = (u32, &Request)> {
        let counts = self.requester.kind != QpKind::Ud && self.state() == QpState::Rts;
        (0..).zip(self.held.requests.iter().map(|held| &held.request)).filter(move |(_, request)| {
            counts
                && request.flags.contains(SendFlags::SIGNALED)
                && request.progress.get() != Progress::Done
                && !request.operation.is_local()
        })
    }

    /// Puts the held requests on the send queue unread, for a QP that will send no more.
    pub fn give_up_held(&mut self) {
        Handoff::Fetches(self.requester.qpn.get()).observe();
        self.sends.requests.extend(std::iter::from_fn(|| self.held.pop()).map(|held| held.request));
    }

    pub fn report(&self, env: &Resources, request: &Request, finding: &Finding) {
        env.device.report_hazard(self.requester.qpn, request, finding);
    }
}
