//! The light sweep, which only looks for a reason to do more: one request to each switch and manager.

use std::mem::take;
use std::time::Instant;

use softib_wire::smp::{Data, NodeDescription, SmState, capability};

use super::{SubnetManager, Work};
use crate::election::{Verdict, is_in};
use crate::request::{Request, Task};

/// How many times the manager looks again at a fault before its sweep interval is up. Each wait is twice the last.
const MAX_SETBACKS: u32 = 4;

impl SubnetManager {
    /// Starts a light sweep, and returns whether anything was due. Ports that reported a change are read even if no
    /// whole sweep is due.
    pub(super) fn begin_light_sweep(&mut self) -> bool {
        let (is_whole, ports) = (take(&mut self.due.light), take(&mut self.due.ports));
        if !is_whole && ports.is_empty() {
            return false;
        }
        let Some(plan) = self.plan.as_ref().filter(|_| !self.sweep.is_incomplete) else {
            self.request_sweep();
            return true;
        };
        let survey = &plan.survey;
        if is_whole {
            self.exchange.queue(survey.switches().map(|end| Request { end, task: Task::RecheckSwitch }));
            let ends = survey.managers.keys().copied().chain([survey.own_port().end]);
            self.exchange.queue(ends.map(|end| Request { end, task: Task::RecheckPort }));
            self.exchange.queue(survey.unanswered.keys().map(|&end| Request { end, task: Task::Probe }));
        }
        for &end in ports.iter().filter_map(|guid| survey.by_port_guid.get(guid)) {
            self.exchange.queue([Task::RecheckPort, Task::GetDescription].map(|task| Request { end, task }));
        }
        self.work = Work::Checking;
        true
    }

    /// Takes the outcome of a light sweep's request. `data` is `None` if the request was refused or not answered.
    pub(super) fn handle_check(&mut self, request: Request, data: Option<&Data>) {
        let (Some(plan), Request { end, task }) = (&mut self.plan, request) else { return };
        match (task, data) {
            (Task::GetSmInfo { .. }, Some(data)) => plan.survey.record_manager(end, data),
            (Task::GetSmInfo { .. }, None) => {
                plan.survey.managers.remove(&end);
            }
            (Task::GetDescription, Some(data)) => {
                plan.survey.nodes[end.node.index()].description = NodeDescription::parse(data);
            }
            (_, Some(data)) => self.due.heavy |= plan.record(request, data),
            (_, None) => self.due.heavy |= task.is_essential(),
        }
        if task == Task::RecheckPort && end != plan.survey.own_port().end {
            if plan.survey.port(end).info.capability_mask & capability::IS_SM != 0 {
                self.exchange.queue_first(Request { end, task: Task::GetSmInfo { is_presumed_dead: false } });
            } else {
                plan.survey.managers.remove(&end);
            }
        }
    }

    pub(super) fn end_light_sweep(&mut self, now: Instant) {
        self.work = Work::Idle;
        let Some(plan) = self.plan.take() else { return };
        match self.elect(&plan.survey) {
            verdict @ Verdict::HandOver(_) => return self.give_way(verdict, &plan.survey, now),
            Verdict::Rule => {}
            // Another master has been at work, so the survey is out of date.
            _ => self.due.heavy = true,
        }
        self.plan = Some(plan);
        self.schedule(self.has_loose_ends(), now);
    }

    /// Whether something may change that no trap would tell of.
    pub(super) fn has_loose_ends(&self) -> bool {
        let Some(plan) = &self.plan else { return true };
        self.sweep.is_incomplete
            || !plan.survey.unanswered.is_empty()
            || plan.survey.managers.values().any(|manager| is_in(manager, SmState::Discovering))
    }

    /// Sets the timer of the next light sweep, unless it is set for sooner.
    pub(super) fn schedule(&mut self, has_loose_ends: bool, now: Instant) {
        let (retry_interval, due) = (self.retry_interval(), &mut self.due);
        let is_early = has_loose_ends && due.setbacks < MAX_SETBACKS;
        let early = is_early.then(|| retry_interval.saturating_mul(1 << due.setbacks));
        due.setbacks = if has_loose_ends { due.setbacks.saturating_add(1) } else { 0 };
        let times = [early, self.config.sweep_interval]
            .into_iter()
            .flatten()
            .filter_map(|wait| now.checked_add(wait));
        due.timer = times.chain(due.timer).min();
    }
}
