//! Plays scenarios: each step when its time or its count of bytes has come.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use softib_control::command::{Play, Played};
use softib_control::faults::{Fault, Mark, When};

use super::flaps::{Flaps, ScenarioId};
use super::targets::{Selection, Targets};
use crate::sessions::{SessionId, Sessions};

const MAX_SCENARIOS: usize = 1024;
/// A command waits for the built-in manager to deal with its faults, but no longer than this.
const SETTLING: Duration = Duration::from_secs(30);

/// The scenarios that are being played, and the commands that wait for them.
#[derive(Default)]
pub struct Scenarios {
    playbacks: Vec<Playback>,
    waiters: Vec<Waiter>,
    last_id: u64,
}

/// A scenario that is being played.
struct Playback {
    id: ScenarioId,
    steps: VecDeque<(When, Fault<Selection>)>,
    /// How many steps are due at a count of bytes. While any is left, senders count bytes.
    steps_by_bytes: usize,
    rng: fastrand::Rng,
    start: Moment,
    last_step: Moment,
    /// The command whose end also ends the scenario, unless the scenario runs in the background.
    owner: Option<SessionId>,
    is_file: bool,
}

/// The present, by both of the measures that steps are timed in.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: Instant,
    /// Bytes of payload, sent by all programs while some scenario was counting.
    pub bytes: u64,
}

/// A step that is to be applied now.
pub struct DueStep<'a> {
    pub scenario: ScenarioId,
    pub fault: Fault<Selection>,
    /// Decides what `random` picks, and which packets are lost.
    pub rng: &'a mut fastrand::Rng,
    pub is_last_of_file: bool,
}

/// A command that has not had its last reply.
struct Waiter {
    session: SessionId,
    scenario: ScenarioId,
    waits_for_end: bool,
    /// Set once only the manager is waited for.
    deadline: Option<Instant>,
}

impl Playback {
    /// The time or the count of bytes at which its next step is due.
    fn due(&self) -> (Option<Instant>, Option<u64>) {
        let (from, mark) = match self.steps.front() {
            Some((When::At(mark), _)) => (self.start, mark),
            Some((When::After(mark), _)) => (self.last_step, mark),
            None => return (None, None),
        };
        match *mark {
            Mark::Time(wait) => (from.time.checked_add(wait), None),
            Mark::Bytes(bytes) => (None, Some(from.bytes.saturating_add(bytes))),
        }
    }

    fn take_due(&mut self, now: Moment) -> Option<Fault<Selection>> {
        let (time, bytes) = self.due();
        if time.is_none_or(|time| time > now.time) && bytes.is_none_or(|bytes| bytes > now.bytes) {
            return None;
        }
        self.last_step = now;
        self.steps_by_bytes -= usize::from(bytes.is_some());
        self.steps.pop_front().map(|(_, fault)| fault)
    }

    fn bytes_awaited(&self) -> Option<u64> {
        self.due().1.or((self.steps_by_bytes != 0).then_some(u64::MAX))
    }
}

impl Scenarios {
    /// Starts a scenario. The command's replies are sent later, as the steps are taken.
    pub fn handle_play(
        &mut self,
        targets: &Targets<'_>,
        session: SessionId,
        call: Play,
        now: Moment,
    ) -> Result<()> {
        let Play { scenario, waits } = call;
        ensure!(self.playbacks.len() < MAX_SCENARIOS, "{MAX_SCENARIOS} scenarios are running already");
        let steps =
            scenario.steps.iter().map(|step| step.when).zip(targets.resolve_all(&scenario)?).collect();
        let is_by_bytes = |when| matches!(when, When::At(Mark::Bytes(_)) | When::After(Mark::Bytes(_)));
        self.last_id += 1;
        let id = ScenarioId(self.last_id);
        let is_file = scenario.steps.iter().any(|step| step.line.is_some());
        // Each single command gets its own seed, yet the same commands do the same on another fabric.
        let seed = scenario.seed.wrapping_add(if is_file { 0 } else { id.0 });
        self.playbacks.push(Playback {
            id,
            steps,
            steps_by_bytes: scenario.steps.iter().filter(|step| is_by_bytes(step.when)).count(),
            rng: fastrand::Rng::with_seed(seed),
            start: now,
            last_step: now,
            owner: waits.then_some(session),
            is_file,
        });
        self.waiters.push(Waiter { session, scenario: id, waits_for_end: waits, deadline: None });
        Ok(())
    }

    /// A scenario that a command waits for ends with that command, and so do its flaps.
    pub fn handle_close(&mut self, flaps: &mut Flaps, session: SessionId, now: Instant) {
        for waiter in self.waiters.extract_if(.., |waiter| waiter.session == session) {
            waiter.waits_for_end.then(|| flaps.finish(waiter.scenario, now));
        }
        self.playbacks.retain(|playback| playback.owner != Some(session));
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let steps = self.playbacks.iter().filter_map(|playback| playback.due().0);
        steps.chain(self.waiters.iter().filter_map(|waiter| waiter.deadline)).min()
    }

    /// Takes the next step that is due, from the oldest scenario that has one.
    pub fn poll_step(&mut self, sessions: &mut Sessions, now: Moment) -> Option<DueStep<'_>> {
        self.playbacks.retain(|playback| !playback.steps.is_empty());
        let (scenario, fault) =
            self.playbacks.iter_mut().find_map(|playback| Some((playback.id, playback.take_due(now)?)))?;
        if let Fault::Restore = fault {
            self.end_all_but(sessions, scenario);
        }
        let playback = self.playbacks.iter_mut().find(|playback| playback.id == scenario)?;
        Some(DueStep {
            scenario,
            fault,
            is_last_of_file: playback.is_file && playback.steps.is_empty(),
            rng: &mut playback.rng,
        })
    }

    fn end_all_but(&mut self, sessions: &mut Sessions, survivor: ScenarioId) {
        for playback in self.playbacks.extract_if(.., |playback| playback.id != survivor) {
            for waiter in self.waiters.extract_if(.., |waiter| waiter.scenario == playback.id) {
                let left = playback.steps.len();
                sessions.refuse(
                    waiter.session,
                    format!("another command's `restore` ended it, with {left} of its steps left"),
                );
            }
        }
    }

    /// Tells a scenario's command what a step has done.
    pub fn report(&self, sessions: &mut Sessions, scenario: ScenarioId, line: String) {
        if let Some(waiter) = self.waiters.iter().find(|waiter| waiter.scenario == scenario) {
            sessions.send_if_room(waiter.session, Played::Fault(line));
        }
    }

    /// Gives their last reply to the commands that have nothing more to wait for.
    pub fn release_waiters(
        &mut self,
        sessions: &mut Sessions,
        flaps: &Flaps,
        is_subnet_settled: bool,
        now: Instant,
    ) {
        let is_playing =
            |id| self.playbacks.iter().any(|playback| playback.id == id) || flaps.has_scenario(id);
        let is_over = |waiter: &mut Waiter| {
            !(waiter.waits_for_end && is_playing(waiter.scenario))
                && (is_subnet_settled || *waiter.deadline.get_or_insert(now + SETTLING) <= now)
        };
        for waiter in self.waiters.extract_if(.., is_over) {
            sessions.reply::<Play>(waiter.session, Played::Finished);
        }
    }

    /// The count of bytes at which senders are to wake the daemon, if they are to count at all.
    pub fn bytes_awaited(&self) -> Option<u64> {
        self.playbacks.iter().filter_map(Playback::bytes_awaited).min()
    }

    pub fn steps_waiting(&self) -> usize {
        self.playbacks.iter().map(|playback| playback.steps.len()).sum()
    }
}
