//! Cables that are pulled and plugged in again, over and over.

use std::time::{Duration, Instant};

use softib_fabric::PortId;

/// Names a scenario that is being played.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ScenarioId(pub u64);

/// The cables that are flapping.
#[derive(Default)]
pub struct Flaps(Vec<Flap>);

struct Flap {
    cable: PortId,
    /// Odd while the cable is out.
    moves_left: u32,
    interval: Duration,
    next: Instant,
    scenario: ScenarioId,
}

impl Flaps {
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.0.iter().map(|flap| flap.next).min()
    }

    /// Each cable that is due to move, and whether it is to be plugged in.
    pub fn handle_timeout(&mut self, now: Instant) -> Vec<(PortId, bool)> {
        let mut moves = Vec::new();
        for flap in self.0.iter_mut().filter(|flap| flap.next <= now) {
            flap.moves_left -= 1;
            flap.next = now + flap.interval;
            moves.push((flap.cable, flap.moves_left.is_multiple_of(2)));
        }
        self.0.retain(|flap| flap.moves_left != 0);
        moves
    }

    pub(super) fn start(
        &mut self,
        cable: PortId,
        count: u32,
        period: Duration,
        scenario: ScenarioId,
        now: Instant,
    ) {
        let moves_left = count.max(1).saturating_mul(2) & !1;
        self.0.push(Flap { cable, moves_left, interval: period / 2, next: now, scenario });
    }

    /// Stops a cable's flapping, and returns whether it was flapping.
    pub(super) fn stop(&mut self, cable: PortId) -> bool {
        self.0.extract_if(.., |flap| flap.cable == cable).count() != 0
    }

    /// Ends a scenario's flaps, with their cables plugged in.
    pub(super) fn finish(&mut self, scenario: ScenarioId, now: Instant) {
        for flap in self.0.iter_mut().filter(|flap| flap.scenario == scenario) {
            flap.moves_left = 1;
            flap.next = now;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_cable(&self, cable: PortId) -> bool {
        self.0.iter().any(|flap| flap.cable == cable)
    }

    pub(super) fn has_scenario(&self, scenario: ScenarioId) -> bool {
        self.0.iter().any(|flap| flap.scenario == scenario)
    }
}
