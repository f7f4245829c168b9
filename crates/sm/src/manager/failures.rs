//! What a heavy sweep does about a request that is refused, or is not answered.
//!
//! A node that stops answering may be dead, or the route to it may have lost a cable. So the sweep
//! starts again, and leaves the node out only if it fails twice. What was loaded is not sent again.

use std::collections::HashSet;
use std::time::Instant;

use softib_wire::Guid;
use softib_wire::mad::Status;

use super::{SubnetManager, Work};
use crate::Error;
use crate::request::{Request, Task};
use crate::survey::Load;

impl SubnetManager {
    pub(super) fn handle_refusal(&mut self, request: Request, status: Status) {
        let error = self.refusal(request, status);
        match request.task {
            // Older hardware does not know the FDR10 attribute, and a port can claim a manager that has not started.
            Task::GetFdr10 | Task::GetSmInfo { .. } | Task::NameDuplicate | Task::GetRoutes(_) => {}
            Task::SetPort { state: Some(state), .. } if status == Status::INVALID_VALUE => {
                self.exchange.queue_first(Request { task: Task::CheckState(state), ..request });
            }
            Task::SetPort { .. } => self.sweep.problems.push(error),
            task if task.is_essential() => self.exclude(request, error),
            _ => self.do_without(request, error),
        }
    }

    pub(super) fn handle_sweep_silence(&mut self, requests: &[Request], now: Instant) {
        let mut last_essential = None;
        let mut silent = HashSet::new();
        for &request in requests {
            let error = self.no_answer(request);
            match (request.task, &mut self.work) {
                (Task::Identify, _) => return self.fail(error, now),
                (Task::Acknowledge | Task::NameDuplicate | Task::GetSmInfo { is_presumed_dead: true }, _) => {
                }
                (task, _) if task.is_essential() => {
                    let guid = self.agent_of(request);
                    if silent.insert(guid) && !self.sweep.suspects.insert(guid) {
                        self.exclude(request, error.clone());
                    }
                    last_essential = Some(error);
                }
                (task, work) => {
                    match (task, work) {
                        (Task::Probe, Work::Discovering(discovery)) => {
                            discovery.survey.unanswered.insert(request.end, None);
                        }
                        (Task::GetSmInfo { .. }, Work::Discovering(discovery)) => {
                            discovery.survey.silent_managers.push(request.end);
                            self.sweep.problems.push(error);
                        }
                        (Task::GetFdr10, _) => self.withdraw_alike(request),
                        _ => self.do_without(request, error),
                    }
                    // Read the port again. An answer tells a silent node from a dead link, and no answer shows a broken
                    // route.
                    self.exchange.queue_first(Request { task: Task::RecheckPort, ..request });
                }
            }
        }
        if let Some(error) = last_essential {
            self.sweep.problems.push(error);
            self.restart(now);
        }
    }

    fn agent_of(&self, request: Request) -> Guid {
        let survey = self.survey().filter(|survey| survey.find_port(request.end).is_some());
        survey.map_or(self.guid, |survey| survey.end_port(request.end).guid)
    }

    /// Leaves a node out of the attempts that follow.
    fn exclude(&mut self, request: Request, reason: Error) {
        self.sweep.is_incomplete |= matches!(reason, Error::NoAnswer { .. });
        self.sweep.excluded.entry(self.agent_of(request)).or_insert(reason);
        self.sweep.must_restart = true;
    }

    /// Goes on without a table or a fact that a node does not support.
    fn do_without(&mut self, request: Request, reason: Error) {
        if let (Work::Reading(survey), Task::GetSlToVl { .. } | Task::GetArbitration(_)) =
            (&mut self.work, request.task)
        {
            survey.lane_samples.remove(&request.end);
            return;
        }
        self.sweep.problems.push(reason);
        let survey = match (&mut self.work, &mut self.plan) {
            (Work::Reading(survey), _) => survey,
            (Work::Loading { .. }, Some(plan)) => &mut plan.survey,
            _ => return,
        };
        let end = request.end;
        match request.task {
            Task::GetPkeys(_) | Task::SetPkeys(_) => survey.port_mut(end).pkey_load = Load::Refused,
            Task::SetSlToVl { .. } | Task::SetArbitration(_) => {
                survey.port_mut(end).lane_load = Load::Refused
            }
            Task::SetMulticast { block, position } => {
                survey.switch_mut(end.node).multicast.confirm((block, position))
            }
            _ => {}
        }
        if let Task::SetSlToVl { .. } | Task::GetSlToVl { .. } | Task::GetRoutes(_) = request.task {
            self.exchange.withdraw(|other| other.end == end && other.header().1 == request.header().1);
        }
    }

    fn withdraw_alike(&mut self, request: Request) {
        self.exchange.withdraw(|other| other.end.node == request.end.node && other.task == request.task);
    }
}
