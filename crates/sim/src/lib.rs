//! A packet-level simulator. It replays traffic through a fabric's own tables, with InfiniBand's credits,
//! virtual lanes and acknowledgements.
//!
//! Times are whole picoseconds, and nothing depends on a clock, so the same input gives the same output.

mod engine;
mod error;
pub mod model;
mod network;
pub mod report;
mod results;
pub mod traffic;

use softib_route::{Progress, Tables};
use softib_topo::Topology;

pub use error::SimError;
pub use model::Model;
pub use results::{Deadlock, Outcome, Spread, Summary, Waiting};
pub use traffic::Workload;

/// Picoseconds.
pub type Time = u64;

pub(crate) const NANOSECOND: f64 = 1e3;
pub(crate) const MICROSECOND: f64 = 1e6;

/// A fabric with its tables, and what its hardware is like.
#[derive(Clone, Copy)]
pub struct Fabric<'a> {
    /// Every end port has a LID.
    pub topology: &'a Topology,
    pub tables: &'a Tables,
    pub model: &'a Model,
}

/// Whether to record each port's use over time. Sampling changes no result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sampling {
    Off,
    On,
}

/// Runs until every message has arrived or nothing can move. Traffic that would exceed the limits is refused before the
/// run.
pub fn simulate<'a>(
    fabric: Fabric<'a>,
    workload: &'a Workload,
    sampling: Sampling,
    progress: &dyn Progress,
) -> Result<Outcome<'a>, SimError> {
    let network = network::Network::new(fabric, workload)?;
    let trace = engine::run(&network, workload, sampling, progress);
    Ok(Outcome::new(network, workload, trace))
}

/// Makes the checks of [`simulate`], and runs nothing.
pub fn admit(fabric: Fabric, workload: &Workload) -> Result<(), SimError> {
    network::Network::new(fabric, workload).map(drop)
}
