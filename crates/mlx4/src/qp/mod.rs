//! The guest's RC, UC and UD QPs, and which of them have work.

pub mod attributes;
mod pair;
pub mod queues;
mod sending;

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use softib_hca::{Completion, QpHandle, QpState, Status};
use softib_wire::transport::Qpn;

use self::attributes::{Transition, context_of};
use self::pair::Qp;
use self::queues::Receives;
use crate::abi::contexts::QpContext;
use crate::abi::entries::event;
use crate::error::Result;
use crate::multicast::Groups;
use crate::objects::Objects;

/// The least and the most time between two looks at the QPs that are in error.
const FLUSH_INTERVALS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(50)];

#[derive(Default)]
pub struct Qps {
    /// Those that are not in state RESET.
    table: HashMap<Qpn, Qp>,
    /// Those that may have sends to start.
    ready: BTreeSet<Qpn>,
    /// The last of those to have had a turn.
    last: Qpn,
    /// Those in error. A receive that is posted to one must be flushed, and rings no doorbell, so they are polled.
    failed: BTreeSet<Qpn>,
    /// When a QP last failed or was flushed, and when they are next polled.
    flushing: Option<(Instant, Instant)>,
    completions: Vec<Completion>,
}

impl Qps {
    pub fn modify(
        &mut self,
        (objects, groups): (&mut Objects, &Groups),
        (qpn, context): (Qpn, &QpContext),
        transition: Transition,
        notifies: bool,
    ) -> Result<()> {
        let state = self.table.get(&qpn).map_or(QpState::Reset, |qp| qp.state(objects));
        transition.check(state)?;
        if transition.to == QpState::Reset {
            self.destroy(objects, qpn);
            return Ok(());
        }
        let mut qp = self.table.remove(&qpn).map_or_else(|| Qp::create(objects, qpn, context), Ok)?;
        let mut outcome = qp.modify(objects, context, transition.to, notifies);
        if state == QpState::Reset {
            outcome = outcome.and_then(|()| qp.join(objects, groups.membership(qpn)));
            if outcome.is_err() {
                qp.destroy(objects);
                return outcome;
            }
        }
        self.table.insert(qpn, qp);
        self.review(objects, qpn);
        outcome
    }

    /// The driver then takes the QP's completions out of its CQs, and gives their entries back to an SRQ. So each
    /// entry that the QP has taken from there must have its completion first.
    fn destroy(&mut self, objects: &mut Objects, qpn: Qpn) {
        let sharer = self.table.get(&qpn).filter(|qp| matches!(qp.queues.receives, Receives::Shared(_)));
        sharer.inspect(|qp| qp.fail(objects));
        self.pass_completions(objects);
        self.table.remove(&qpn).into_iter().for_each(|qp| qp.destroy(objects));
        self.failed.remove(&qpn);
    }

    pub fn clear(&mut self, objects: &Objects) {
        std::mem::take(self).table.into_values().for_each(|qp| qp.destroy(objects));
    }

    pub fn query(&self, objects: &Objects, qpn: Qpn) -> Result<QpContext> {
        let description =
            self.table.get(&qpn).map(|qp| objects.verbs.context.qps.describe(qp.handle)).transpose()?;
        Ok(description.as_ref().map(context_of).unwrap_or_default())
    }

    pub fn update_groups(&mut self, (objects, groups): (&Objects, &Groups), qpn: Qpn) -> Result<()> {
        self.table.get_mut(&qpn).map_or(Ok(()), |qp| qp.join(objects, groups.membership(qpn)))
    }

    pub fn contains(&self, qpn: Qpn) -> bool {
        self.table.contains_key(&qpn)
    }

    /// Whether a QP has sends that an adapter would have put on the wire by now.
    pub fn is_behind(&self, objects: &Objects, qpn: Qpn) -> bool {
        let is_held_up = |qp: &Qp| objects.verbs.context.qps.is_held_up(qp.handle);
        self.ready.contains(&qpn) || self.table.get(&qpn).is_some_and(is_held_up)
    }

    pub fn ring(&mut self, qpn: Qpn, uar: u32) {
        self.ready.extend(self.table.get(&qpn).filter(|qp| qp.queues.uar == uar).map(|_| qpn));
    }

    /// For when a QP may have changed its state.
    pub fn review(&mut self, objects: &Objects, qpn: Qpn) {
        let Some(qp) = self.table.get(&qpn) else { return };
        self.ready.insert(qpn);
        if matches!(qp.queues.receives, Receives::Own(_)) && qp.state(objects) == QpState::Error {
            self.failed.insert(qpn);
            self.flushing = Some((Instant::now(), Instant::now() + FLUSH_INTERVALS[0]));
        }
    }

    /// For a sender that has found no receive.
    pub fn supply(&mut self, objects: &mut Objects, handle: QpHandle) {
        let qp = objects.verbs.context.qps.qpn(handle).and_then(|qpn| self.table.get_mut(&qpn));
        if let Some(look) = objects.verbs.begin_look(handle) {
            qp.into_iter().for_each(|qp| qp.supply(objects));
            objects.verbs.end_look(look);
        }
    }

    /// Gives each QP that has work a turn, as far as there is time. Returns when there will be more.
    pub fn work(&mut self, objects: &mut Objects, until: Instant) -> Option<Instant> {
        self.poll_failed(objects);
        let mut has_started = false;
        loop {
            self.pass_completions(objects);
            let next = self.ready.range(self.last..).find(|qpn| **qpn != self.last).or(self.ready.first());
            let Some(&qpn) = next else { return self.flushing.map(|(_, next)| next) };
            if has_started && Instant::now() >= until {
                return Some(until);
            }
            (self.last, has_started) = (qpn, true);
            self.ready.remove(&qpn);
            if let Some(qp) = self.table.get_mut(&qpn) {
                // The answer to a send needs a receive.
                qp.supply(objects);
                self.ready.extend(qp.send(objects).then_some(qpn));
            }
        }
    }

    fn poll_failed(&mut self, objects: &mut Objects) {
        let now = Instant::now();
        let Some((since, _)) = self.flushing.filter(|(_, next)| *next <= now) else { return };
        for qpn in &self.failed {
            self.table.get_mut(qpn).into_iter().for_each(|qp| qp.supply(objects));
        }
        let interval = ((now - since) / 4).clamp(FLUSH_INTERVALS[0], FLUSH_INTERVALS[1]);
        self.flushing = (!self.failed.is_empty()).then_some((since, now + interval));
    }

    /// Passes on those that there are. A QP for which more may follow is left ready.
    pub fn pass_completions(&mut self, objects: &mut Objects) {
        let mut completions = std::mem::take(&mut self.completions);
        objects.verbs.take_completions(&mut completions);
        for completion in completions.drain(..) {
            let Some(qp) = self.table.get_mut(&completion.qpn) else { continue };
            qp.complete(objects, &completion);
            self.ready.extend(qp.is_waiting.then_some(completion.qpn));
            if completion.status != Status::Success {
                self.review(objects, completion.qpn);
            }
        }
        self.completions = completions;
        std::mem::take(&mut objects.failed_cqs).into_iter().for_each(|cq| self.fail_users_of(objects, cq));
    }

    /// IBA 11.6.3.2.
    fn fail_users_of(&mut self, objects: &mut Objects, cq: u32) {
        for (qpn, qp) in &self.table {
            if [qp.queues.send_cq, qp.queues.recv_cq].contains(&cq) && qp.state(objects) != QpState::Error {
                objects.raise(event::QP_FATAL, qpn.get());
                qp.fail(objects);
                self.ready.insert(*qpn);
            }
        }
    }
}
