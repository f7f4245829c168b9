//! The hazards that adapters report: their lines in the log, and a tally that outlasts the log's rotation.

mod module;
mod places;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use softib_control::device::ReportHazard;
use softib_verbs::Hazard;

use self::places::Places;
use crate::env::Env;
use crate::log::{Kind, Level, one_line};
use crate::sessions::SessionId;

/// Hazards at any further places are only counted.
const MOST_EXAMPLES: usize = 40;

/// The hazards that were not allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HazardTally {
    pub total: u64,
    /// The first line of each kind and place, in order, and how many of that kind came from there.
    pub examples: Vec<(String, u64)>,
}

pub struct Hazards {
    allowed: Vec<Hazard>,
    places: Places,
    tally: HazardTally,
    /// Positions in the tally's examples.
    seen: HashMap<(Hazard, Option<String>), usize>,
}

impl Hazards {
    pub fn new(allowed: &[Hazard]) -> Self {
        Self {
            allowed: allowed.to_vec(),
            places: Places::default(),
            tally: HazardTally::default(),
            seen: HashMap::new(),
        }
    }

    pub fn tally(&self) -> &HazardTally {
        &self.tally
    }

    pub fn handle_report(&mut self, env: &mut Env, id: SessionId, report: ReportHazard) {
        let ReportHazard { kind, text, cure, places } = report;
        let place = self.places.describe(&places);
        let posted = place.as_ref().map(|place| format!("; posted at {place}")).unwrap_or_default();
        let line = format!("{text}{posted}. {cure} [{kind}]");
        if self.allowed.contains(&kind) {
            return env.log_for(id, Level::Event, Kind::Hazard(kind), &line);
        }
        env.log_for(id, Level::Hazard, Kind::Hazard(kind), &line);
        self.tally.total += 1;
        let (key, examples) = ((kind, place), &mut self.tally.examples);
        match (self.seen.get(&key), env.sessions.get(id)) {
            (Some(&position), _) => examples[position].1 += 1,
            (None, Some(session)) if examples.len() < MOST_EXAMPLES => {
                self.seen.insert(key, examples.len());
                examples.push((one_line(&session.signed(&line)), 1));
            }
            _ => {}
        }
    }
}
