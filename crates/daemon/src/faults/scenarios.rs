//! Plays scenarios: each step when its time or its count of bytes has come.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use softib_control::Reply;
use softib_control::faults::{Fault, Mark, Scenario, When};
use softib_fabric::PortId;
use softib_topo::Names;

use super::targets::Victims;
use crate::server::Daemon;
use crate::sessions::SessionId;

const MAX_SCENARIOS: usize = 1024;
/// A command waits for the built-in manager to deal with its faults, but no longer than this.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Scenarios {
    players: Vec<Player>,
    flaps: Vec<Flap>,
    waiters: Vec<Waiter>,
    last_id: u64,
}

struct Player {
    id: u64,
    steps: VecDeque<(When, Fault<Victims>)>,
    /// While any of these is left, bytes are counted.
    steps_by_bytes: usize,
    rng: fastrand::Rng,
    start: Moment,
    last_step: Moment,
    /// The command that it ends with, unless it is in the background.
    owner: Option<SessionId>,
    is_file: bool,
}

#[derive(Clone, Copy)]
struct Moment {
    time: Instant,
    bytes: u64,
}

struct Flap {
    cable: PortId,
    /// Odd while the cable is out.
    moves_left: u32,
    interval: Duration,
    next: Instant,
    player: u64,
}

/// A command that has not had its last reply.
struct Waiter {
    session: SessionId,
    player: u64,
    waits_for_end: bool,
    /// Set once only the manager is waited for.
    deadline: Option<Instant>,
}

impl Player {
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

    fn take_due(&mut self, now: Moment) -> Option<Fault<Victims>> {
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
    pub fn poll_timeout(&self) -> Option<Instant> {
        let steps = self.players.iter().filter_map(|player| player.due().0);
        let waits = self.waiters.iter().filter_map(|waiter| waiter.deadline);
        steps.chain(self.flaps.iter().map(|flap| flap.next)).chain(waits).min()
    }

    pub fn steps_waiting(&self) -> usize {
        self.players.iter().map(|player| player.steps.len()).sum()
    }

    /// Its flaps end, with their cables plugged in.
    pub fn forget(&mut self, session: SessionId) {
        let own = self.waiters.iter().find(|waiter| waiter.session == session && waiter.waits_for_end);
        for flap in self.flaps.iter_mut().filter(|flap| own.is_some_and(|own| own.player == flap.player)) {
            (flap.moves_left, flap.next) = (1, Instant::now());
        }
        self.players.retain(|player| player.owner != Some(session));
        self.waiters.retain(|waiter| waiter.session != session);
    }

    pub(super) fn start_flapping(&mut self, cable: PortId, count: u32, period: Duration, player: u64) {
        let moves_left = count.max(1).saturating_mul(2) & !1;
        self.flaps.push(Flap { cable, moves_left, interval: period / 2, next: Instant::now(), player });
    }

    /// Returns whether it was flapping.
    pub(super) fn stop_flapping(&mut self, cable: PortId) -> bool {
        self.flaps.extract_if(.., |flap| flap.cable == cable).count() != 0
    }

    pub(super) fn is_flapping(&self, cable: PortId) -> bool {
        self.flaps.iter().any(|flap| flap.cable == cable)
    }

    fn is_playing(&self, id: u64) -> bool {
        self.players.iter().any(|player| player.id == id) || self.flaps.iter().any(|flap| flap.player == id)
    }
}

impl Daemon {
    /// Refuses the whole scenario if any step names what is not there.
    pub(crate) fn accept_scenario(
        &mut self,
        session: SessionId,
        scenario: Scenario,
        waits: bool,
    ) -> Result<()> {
        ensure!(
            self.scenarios.players.len() < MAX_SCENARIOS,
            "{MAX_SCENARIOS} scenarios are running already"
        );
        let names = Names::of(&self.topology);
        let steps = scenario.steps.iter().map(|step| {
            let fault = self.resolve(&step.fault, &names);
            Ok((
                step.when,
                if let Some(line) = step.line { fault.context(format!("line {line}")) } else { fault }?,
            ))
        });
        let (steps, now) = (steps.collect::<Result<_>>()?, self.moment());
        let is_by_bytes = |when| matches!(when, When::At(Mark::Bytes(_)) | When::After(Mark::Bytes(_)));
        let scenarios = &mut self.scenarios;
        scenarios.last_id += 1;
        let is_file = scenario.steps.iter().any(|step| step.line.is_some());
        // Each single command draws afresh, yet the same commands do the same on another fabric.
        let seed = scenario.seed.wrapping_add(if is_file { 0 } else { scenarios.last_id });
        scenarios.players.push(Player {
            id: scenarios.last_id,
            steps,
            steps_by_bytes: scenario.steps.iter().filter(|step| is_by_bytes(step.when)).count(),
            rng: fastrand::Rng::with_seed(seed),
            start: now,
            last_step: now,
            owner: waits.then_some(session),
            is_file,
        });
        scenarios.waiters.push(Waiter {
            session,
            player: scenarios.last_id,
            waits_for_end: waits,
            deadline: None,
        });
        Ok(())
    }

    /// Steps that are due together happen together, before any manager hears of one.
    pub(crate) fn play_scenarios(&mut self) {
        let mut pending = VecDeque::from(std::mem::take(&mut self.scenarios.players));
        while let Some(mut player) = pending.pop_front() {
            let now = self.moment();
            while let Some(fault) = player.take_due(now) {
                if let Fault::Restore = fault {
                    let others: Vec<_> = pending.drain(..).chain(self.scenarios.players.drain(..)).collect();
                    others.iter().for_each(|other| self.cut_short(other));
                }
                self.clients.expect_traffic();
                self.clients.fold_traffic(&mut self.fabric);
                for line in self.apply(&fault, &mut player.rng, player.id) {
                    self.report(player.id, line);
                }
            }
            match player.steps.is_empty() {
                true if player.is_file => self.log.event("a scenario has taken its last step"),
                true => {}
                false => self.scenarios.players.push(player),
            }
        }
        self.fabric.await_bytes(self.scenarios.players.iter().filter_map(Player::bytes_awaited).min());
        let now = Instant::now();
        for flap in self.scenarios.flaps.iter_mut().filter(|flap| flap.next <= now) {
            self.clients.fold_traffic(&mut self.fabric);
            (flap.moves_left, flap.next) = (flap.moves_left - 1, now + flap.interval);
            self.fabric.set_cable(flap.cable, flap.moves_left.is_multiple_of(2), now);
        }
        self.scenarios.flaps.retain(|flap| flap.moves_left != 0);
    }

    fn cut_short(&mut self, player: &Player) {
        for waiter in self.scenarios.waiters.extract_if(.., |waiter| waiter.player == player.id) {
            let why = format!(
                "another command's `restore` ended it, with {} of its steps left",
                player.steps.len()
            );
            self.sessions
                .get(waiter.session)
                .into_iter()
                .for_each(|own| own.queue(Reply::Refused(why.clone())));
        }
    }

    /// Gives their last reply to the commands that have nothing more to wait for.
    pub(crate) fn release_waiters(&mut self) {
        let now = Instant::now();
        for mut waiter in std::mem::take(&mut self.scenarios.waiters) {
            let is_over = !(waiter.waits_for_end && self.scenarios.is_playing(waiter.player))
                && (self.management.is_settled() || *waiter.deadline.get_or_insert(now + SETTLING) <= now);
            match self.sessions.get(waiter.session) {
                Some(session) if is_over => session.queue(Reply::Done),
                _ => self.scenarios.waiters.push(waiter),
            }
        }
    }

    fn report(&mut self, player: u64, line: String) {
        self.log.event(&format!("fault: {line}"));
        let waiter = self.scenarios.waiters.iter().find(|waiter| waiter.player == player);
        if let Some(session) = waiter.and_then(|waiter| self.sessions.get(waiter.session)) {
            session.queue(Reply::Happened(line));
        }
    }

    fn moment(&self) -> Moment {
        Moment { time: Instant::now(), bytes: self.fabric.view().bytes_counted() }
    }
}
