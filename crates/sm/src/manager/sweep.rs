//! The heavy sweep: discover, elect, read, plan and load.

use std::collections::HashSet;
use std::mem::{replace, take};
use std::time::Instant;

use softib_wire::mad::{Method, Status};
use softib_wire::smp::{Data, PkeyBlock, SmState};
use softib_wire::{Guid, PortState};

use super::{SubnetManager, Work};
use crate::changes::Changes;
use crate::discovery::{Discovery, Excluded};
use crate::election::{Verdict, is_trusted};
use crate::loading::Step;
use crate::plan::Plan;
use crate::request::{Request, Task};
use crate::survey::Survey;
use crate::{DryRun, Error, Event, Sets, lanes, pkeys, routes, usual};

/// How many times a sweep starts again for nodes that fail, before it is given up.
const MAX_RESTARTS: u32 = 64;
/// How many times a sweep starts again for links that change, before it says that the subnet is up all the same.
const MAX_REPEATS: u32 = 3;

/// What lasts through the attempts at one sweep.
#[derive(Default)]
pub(super) struct Sweep {
    presumed_dead: Option<Guid>,
    restarts: u32,
    repeats: u32,
    /// The end ports that have failed to answer once.
    pub suspects: HashSet<Guid>,
    pub excluded: Excluded,
    /// What an attempt had found when it was cut short.
    abandoned: Option<Survey>,
    /// Problems are reported only at the end, since a cable that moves in mid-attempt can look like other faults.
    pub problems: Vec<Error>,
    /// Whether this attempt has left out a node that it had surveyed, and so must start again.
    pub must_restart: bool,
    /// Whether this attempt has seen a link change since the link was surveyed.
    is_outdated: bool,
    is_news: bool,
    sets: Sets,
    /// The exchange's counts of requests and retries at the start.
    counts: (u64, u64),
    /// The master that a dry run found, and whether it would hand over.
    master: Option<Guid>,
    is_heir: bool,
    changes: Changes,
    /// Whether only another heavy sweep can tell if what went wrong has passed.
    pub is_incomplete: bool,
}

impl SubnetManager {
    pub(super) fn begin_heavy_sweep(&mut self, presumed_dead: Option<Guid>) {
        self.told = [HashSet::new(), take(&mut self.told[0])];
        let counts = (self.exchange.sent, self.exchange.retries);
        self.sweep = Sweep { presumed_dead, counts, ..Sweep::default() };
        self.begin_attempt();
    }

    fn begin_attempt(&mut self) {
        let setbacks = self.due.setbacks;
        self.stop_work();
        self.due.setbacks = setbacks;
        self.administration.interrupt();
        self.sweep.problems.clear();
        (self.sweep.must_restart, self.sweep.is_outdated) = (false, false);
        self.work = Work::Discovering(Box::new(Discovery::new(&self.config, self.sweep.presumed_dead)));
        self.exchange.queue([Request::placeless(Task::Identify)]);
    }

    pub(super) fn restart(&mut self, now: Instant) {
        self.sweep.restarts += 1;
        if self.sweep.restarts > MAX_RESTARTS {
            let last = self.sweep.problems.pop().or_else(|| self.sweep.excluded.values().next().cloned());
            if let Some(last) = last {
                return self.fail(Error::Unsteady(Box::new(last)), now);
            }
        }
        match replace(&mut self.work, Work::Idle) {
            Work::Discovering(discovery) => self.sweep.abandoned = Some(discovery.survey),
            Work::Reading(survey) => self.sweep.abandoned = Some(*survey),
            _ => {}
        }
        self.begin_attempt();
    }

    pub(super) fn fail(&mut self, error: Error, now: Instant) {
        let setbacks = self.due.setbacks;
        self.stop_work();
        self.due.setbacks = setbacks;
        self.sweep = Sweep { is_incomplete: true, ..Sweep::default() };
        if self.config.dry_run {
            self.state = SmState::NotActive;
        } else if let Error::NoLink { .. } = error {
            // Whoever is master when the link returns has had the subnet to itself. No trap tells when.
            self.resign(SmState::Discovering);
            self.due.timer = Some(now + self.retry_interval());
        } else {
            self.schedule(matches!(error, Error::NoAnswer { .. } | Error::Unsteady(_)), now);
        }
        self.tell(Event::Failed(error));
    }

    pub(super) fn handle_sweep_answer(&mut self, request: Request, answer: Result<&Data, Status>) {
        let (Request { end, task }, data) = match answer {
            Ok(data) => (request, data),
            Err(status) => return self.handle_refusal(request, status),
        };
        match (&mut self.work, &mut self.plan, task) {
            (Work::Discovering(discovery), ..) => self.exchange.queue(discovery.record(request, data)),
            (Work::Reading(survey), _, Task::GetPkeys(block)) => {
                pkeys::record(survey.port_mut(end), block, &PkeyBlock::parse(data));
            }
            (Work::Reading(survey), _, Task::GetRoutes(block)) => {
                let switch = survey.switch_mut(end.node);
                switch.routes.record(block, data, switch.info.linear_fdb_top);
            }
            (Work::Reading(survey), _, Task::GetSlToVl { .. } | Task::GetArbitration(_)) => {
                lanes::record_sample(survey, request, data)
            }
            (Work::Loading { .. }, Some(plan), Task::GetSlToVl { .. } | Task::GetArbitration(_)) => {
                self.sweep.changes.compare_lanes(&plan.survey, &self.config, request, data)
            }
            (Work::Loading { .. }, Some(plan), _) => {
                if plan.record(request, data) {
                    self.sweep.is_outdated = true;
                } else if matches!(task, Task::CheckState(state) if plan.survey.port(end).info.state < state as u8)
                {
                    self.sweep.problems.push(self.refusal(request, Status::INVALID_VALUE));
                }
            }
            _ => {}
        }
    }

    /// Goes on from a round of discovery, or from reading tables, once all is answered.
    pub(super) fn continue_surveying(&mut self, now: Instant) {
        if self.sweep.must_restart {
            return match self.survey().is_some_and(|survey| survey.nodes.is_empty()) {
                true => self.give_up_on_own_node(now),
                false => self.restart(now),
            };
        }
        let result = match replace(&mut self.work, Work::Idle) {
            Work::Discovering(mut discovery) => discovery.next_round(&self.sweep.excluded).map(|requests| {
                self.note_own_port(&discovery.survey, now);
                if requests.is_empty() {
                    self.conclude_discovery(*discovery, now);
                } else {
                    self.exchange.queue(requests);
                    self.work = Work::Discovering(discovery);
                }
            }),
            Work::Reading(survey) => self.adopt_plan(*survey, now),
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.fail(error, now);
        }
    }

    fn note_own_port(&mut self, survey: &Survey, now: Instant) {
        let Some(own) = survey.end_ports.first() else { return };
        let port = survey.port(own.end);
        self.guid = own.guid;
        if survey.is_configured(own.end) {
            self.m_key_protection = port.info.m_key_protect_bits;
        }
        // A master of lower priority may hand over before this manager has finished looking for it.
        if self.watch.is_none()
            && !self.is_master()
            && port.is_in(PortState::Active)
            && port.info.sm_lid != port.info.lid
        {
            self.ask_for_groups(port.info.sm_lid, now);
        }
    }

    fn give_up_on_own_node(&mut self, now: Instant) {
        let reason = self.sweep.excluded.remove(&self.guid).expect("the refusal was noted");
        self.fail(reason, now);
    }

    fn conclude_discovery(&mut self, discovery: Discovery, now: Instant) {
        let abandoned = self.sweep.abandoned.take();
        let earlier = self.plan.as_ref().map(|plan| &plan.survey);
        let (mut survey, problems) = discovery.finish(earlier.or(abandoned.as_ref()), self.exchange.attempts);
        let mut lost: Vec<_> = earlier.iter().flat_map(|earlier| survey.lost_links(earlier)).collect();
        if let Some(abandoned) = abandoned.filter(|_| lost.is_empty()) {
            lost = survey.lost_links(&abandoned);
        }
        if let Some(earlier) = earlier {
            survey.inherit(earlier);
        }
        self.sweep.problems.extend(problems);
        lost.into_iter().for_each(|link| self.tell(Event::Problem(link)));

        match self.elect(&survey) {
            Verdict::StandBy(end) if self.config.dry_run => {
                let (own, other) = (self.sm_info(self.state), survey.managers.get(&end));
                self.sweep.master = Some(survey.end_port(end).guid);
                self.sweep.is_heir =
                    other.is_some_and(|other| is_trusted(&own, other) && own.priority > other.priority);
            }
            Verdict::Rule if self.config.dry_run => {}
            Verdict::Rule => self.become_master(),
            verdict => {
                self.sweep.is_incomplete = true;
                return self.give_way(verdict, &survey, now);
            }
        }
        if self.exclude_foreign_keys(&survey) {
            return self.restart(now);
        }
        let mut requests = Vec::from_iter(self.acknowledgement(&survey));
        for index in 0..survey.end_ports.len() {
            let end = survey.end_ports[index].end;
            pkeys::read(&mut survey, end, &mut requests);
            if end.port == 0 {
                routes::read(&mut survey, end, &mut requests);
            }
        }
        if self.config.qos.is_none()
            && usual::is_takeover(&survey, self.plan.as_ref().map(|plan| &plan.survey))
        {
            lanes::read_samples(&mut survey, &mut requests);
        }
        self.exchange.queue(requests);
        self.work = Work::Reading(Box::new(survey));
    }

    /// Leaves out each port that shows an M_Key other than this manager's, since it would drop every Set. Returns
    /// whether there were any.
    fn exclude_foreign_keys(&mut self, survey: &Survey) -> bool {
        let before = self.sweep.excluded.len();
        for port in &survey.end_ports {
            if ![0, self.config.m_key].contains(&survey.port(port.end).info.m_key) {
                self.sweep.excluded.insert(port.guid, Error::ForeignMKey { place: survey.name(port.end) });
            }
        }
        self.sweep.excluded.len() > before
    }

    fn adopt_plan(&mut self, survey: Survey, now: Instant) -> Result<(), Error> {
        let mut warnings = Vec::new();
        let held = self.config.dry_run.then(|| routes::held(&survey, self.plan.as_ref()));
        let plan = Plan::new(survey, self.plan.as_ref(), &mut self.lids, &self.config, &mut warnings)?;
        if let Some(held) = held {
            let would_rule = self.sweep.master.is_none() || self.sweep.is_heir;
            self.sweep.changes = Changes::new(&plan, &self.config, &held, would_rule);
        }
        // Reported now, since an attempt that starts again would find these ports known.
        warnings.into_iter().for_each(|warning| self.tell(Event::Problem(warning)));
        self.sweep.is_news |= plan.is_new;
        let previous = self.plan.replace(plan);
        self.show_administrator(previous, now);
        self.work = Work::Loading { step: Step::Tables, next: 0 };
        Ok(())
    }

    /// Makes the next requests of a step, or ends it. Returns false if there are answers to wait for.
    pub(super) fn continue_loading(&mut self, now: Instant) -> bool {
        let (Work::Loading { step, next }, Some(plan)) = (&mut self.work, &mut self.plan) else {
            return false;
        };
        let mut requests = Vec::new();
        while let Some(port) = plan.survey.end_ports.get(*next).filter(|_| requests.len() < 64) {
            plan.requests(&self.config, (*step, port.end), &mut requests, &mut self.sweep.problems);
            *next += 1;
        }
        if !requests.is_empty() {
            requests.iter().for_each(|&request| count(&mut self.sweep.sets, request));
            if self.config.dry_run {
                let pretend = |request| self.sweep.changes.pretend(&mut plan.survey, request);
                requests = requests.into_iter().filter_map(pretend).collect();
            }
            self.exchange.queue(requests);
            return true;
        }
        if !self.exchange.is_idle() {
            return false;
        }
        match step.next() {
            _ if self.sweep.must_restart => self.restart(now),
            Some(following) => (*step, *next) = (following, 0),
            None => self.end_heavy_sweep(now),
        }
        true
    }

    fn end_heavy_sweep(&mut self, now: Instant) {
        if self.sweep.is_outdated && self.sweep.repeats < MAX_REPEATS {
            self.sweep.repeats += 1;
            return self.begin_attempt();
        }
        self.work = Work::Idle;
        self.sweep.is_incomplete |= self.sweep.is_outdated;
        let mut problems: Vec<_> = take(&mut self.sweep.excluded).into_iter().collect();
        problems.sort_unstable_by_key(|&(guid, _)| guid);
        for problem in problems.into_iter().map(|(_, reason)| reason).chain(take(&mut self.sweep.problems)) {
            self.tell(Event::Problem(problem));
        }
        let changes = take(&mut self.sweep.changes);
        let (Some(plan), Sweep { sets, counts, master, is_heir, .. }) = (&self.plan, &self.sweep) else {
            return;
        };
        let outcome = plan.outcome(self.exchange.sent - counts.0, self.exchange.retries - counts.1);
        if self.config.dry_run {
            let dry_run = DryRun {
                outcome,
                changes: changes.finish(&plan.survey),
                sets: *sets,
                new_lids: plan.new_lids(),
                master: *master,
                is_heir: *is_heir,
            };
            self.events.push_back(Event::DryRun(dry_run));
            self.state = SmState::NotActive;
            return;
        }
        if self.sweep.is_news || sets.total() != 0 {
            self.events.push_back(Event::SubnetUp(outcome));
        }
        self.schedule(self.has_loose_ends(), now);
    }
}

fn count(sets: &mut Sets, request: Request) {
    *match request.task {
        Task::SetRoutes(_) | Task::SetMulticast { .. } => &mut sets.forwarding,
        Task::SetPkeys(_) => &mut sets.pkeys,
        Task::SetSlToVl { .. } | Task::SetArbitration(_) => &mut sets.lanes,
        _ if request.header().0 == Method::SET => &mut sets.settings,
        _ => return,
    } += 1;
}
