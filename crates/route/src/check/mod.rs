//! Judges tables by what they do to packets. It shares nothing with the engines.
//!
//! [`check`] counts every end port as a sender, switches' own ports too. [`survey`] counts only adapters.
//!
//! One pass over the tables records the turns that routes take, and the LIDs that leave the fabric
//! at a wrong port. A packet that circles for ever makes a cycle of turns, so with no cycle and no
//! wrong exit every packet arrives. Routes are followed one by one only to describe a fault.

mod all_to_all;
mod bisection;
mod island;
mod losses;
mod survey;
mod turns;

use std::fmt;

use softib_topo::{End, Topology};
use softib_wire::{Guid, Lid, Vl};

use crate::Tables;
pub use all_to_all::{AllToAll, all_to_all};
pub use bisection::effective_bisection;
pub(crate) use bisection::sample_bisections;
pub use survey::{Survey, survey};
use turns::Turns;

/// The result of [`check`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Pairs of an end port and another's LID whose packets do not arrive, though cables join them.
    pub lost_pairs: u64,
    pub first_lost: Option<LostRoute>,
    /// Switches' outputs, each of which can wait for the next, and the last for the first.
    pub credit_loop: Option<Vec<Place>>,
}

/// A route that does not arrive, and where it goes wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LostRoute {
    /// Port 0 of the switch where the route starts.
    pub from: Place,
    pub to: Place,
    pub lid: Lid,
    /// The output that drops or misdelivers the packets, or one that they pass again and again.
    pub fault: Place,
    pub circles: bool,
}

/// A port, with what a person needs to find it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub end: End,
    pub node_guid: Guid,
    pub description: String,
}

/// Checks that every end port reaches every LID that it is cabled to, and that no credit loop can form.
pub fn check(topology: &Topology, tables: &Tables) -> Report {
    let mut report = Report::default();
    for island in island::all(topology, tables) {
        for lane in (0..tables.vls()).map(Vl::new) {
            let destinations: Vec<_> =
                island.destinations.iter().copied().filter(|it| tables.lane(it.lid) == lane).collect();
            let (turns, strays) = Turns::record(&island, &destinations);
            let cycle = turns.find_cycle(&island);
            losses::count(
                topology,
                &island,
                if cycle.is_some() { &destinations } else { &strays },
                &mut report,
            );
            if let (Some(cycle), None) = (cycle, &report.credit_loop) {
                report.credit_loop = Some(cycle.into_iter().map(|end| Place::of(topology, end)).collect());
            }
        }
    }
    report
}

impl Report {
    /// Whether every route arrives and there is no credit loop.
    pub fn is_sound(&self) -> bool {
        self.first_lost.is_none() && self.credit_loop.is_none()
    }
}

impl Place {
    fn of(topology: &Topology, end: End) -> Self {
        let node = topology.node(end.node);
        Self { end, node_guid: node.guid, description: node.description.clone() }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.first_lost {
            Some(route) => write!(f, "{} lost pairs ({route})", self.lost_pairs)?,
            None => write!(f, "no lost pair")?,
        }
        let Some(outputs) = &self.credit_loop else { return write!(f, " and no credit loop") };
        let outputs: Vec<_> = outputs.iter().map(Place::to_string).collect();
        write!(f, " and a credit loop: {}", outputs.join(" -> "))
    }
}

impl fmt::Display for LostRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, lid, fault, circles } = self;
        let fate = if *circles { "circles through" } else { "ends at" };
        write!(f, "the route from {from} to LID {lid} of {to} {fate} {fault}")
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({}) port {}", self.description, self.node_guid, self.end.port)
    }
}
