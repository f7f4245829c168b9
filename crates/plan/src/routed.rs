//! A fabric with tables, and the figures of its routes.

use serde::Serialize;
use softib_route::{Engine, Progress, RouteError, Router, Survey, Tables, effective_bisection, survey};
use softib_topo::Topology;

pub struct Routed {
    /// Every end port has a LID.
    pub topology: Topology,
    pub tables: Tables,
    pub survey: Survey,
    pub routes: Routes,
}

/// Figures for the routes between adapters' ports, aggregation nodes included. `ebb` counts only hosts.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Routes {
    /// The engine's name, or `file` for tables that were given.
    pub engine: &'static str,
    pub vls: u8,
    pub unreachable_pairs: u64,
    pub credit_loop: bool,
    pub max_switch_hops: usize,
    pub mean_switch_hops: f64,
    /// The most routes in one direction of a cable between switches.
    pub max_routes_per_link: u64,
    /// Directions of cables between switches that no route takes.
    pub unused_links: usize,
    /// The effective bisection bandwidth, from 0 to 1. `None` with fewer than two hosts' ports.
    pub ebb: Option<f64>,
}

impl Routed {
    /// Routes a fabric. Ports keep their LIDs where those are valid.
    pub fn by(router: Router, topology: &Topology) -> Result<Self, RouteError> {
        let mut topology = topology.clone();
        topology.assign_lids();
        let tables = router.route(&topology)?;
        Ok(Self::with(topology, tables, router.progress))
    }

    /// Measures the routes of existing tables.
    pub fn with(topology: Topology, tables: Tables, progress: &dyn Progress) -> Self {
        let survey = survey(&topology, &tables, progress);
        let routes = Routes {
            engine: if tables.engine() == Engine::Auto { "file" } else { tables.engine().name() },
            vls: tables.vls(),
            unreachable_pairs: survey.unreachable_pairs,
            credit_loop: survey.credit_loop.is_some(),
            max_switch_hops: survey.max_switch_hops(),
            mean_switch_hops: rounded(survey.mean_switch_hops()),
            max_routes_per_link: survey.busiest().map_or(0, |(_, routes)| routes),
            unused_links: survey.loads.iter().filter(|(_, routes)| *routes == 0).count(),
            ebb: effective_bisection(&topology, &tables).map(rounded),
        };
        Self { topology, tables, survey, routes }
    }

    /// Whether the tables came from a file, and not from an engine.
    pub fn is_given(&self) -> bool {
        self.tables.engine() == Engine::Auto
    }
}

pub(crate) fn rounded(figure: f64) -> f64 {
    (figure * 1e4).round() / 1e4
}
