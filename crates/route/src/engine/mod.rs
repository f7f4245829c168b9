//! The engines, and the choice among them.
//!
//! Most are a rule for the next hops towards a switch (`shortest`, `updown`, `grid`). `balance` shares
//! LIDs among those hops quickly, and `refine` then improves the shares where a fabric is uneven.
//! `acyclic` has no such rule, and tracks the dependencies between channels itself.
//! Where cables differ in rate, `relief` shares routes by rate, and `slow` decides which cables to use at all.

mod acyclic;
mod auto;
mod balance;
mod error;
mod forest;
mod grid;
mod refine;
mod relief;
mod shortest;
mod slow;
mod staged;
pub(crate) mod subnet;
mod traffic;
mod updown;

use std::fmt;
use std::str::FromStr;

use softib_topo::{NodeId, Tiers, Topology};
use softib_wire::smp::LinearForwardingBlock;

use crate::{Progress, Silent, Tables};
pub use error::RouteError;
pub use slow::spare_slow_cables;
use subnet::{Channel, Subnet};

/// The data VLs that a port can have.
pub const MAX_VLS: u8 = 15;

/// A routing algorithm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    /// The best of the engines that suit the fabric. It never gives a credit loop or loses a pair.
    #[default]
    Auto,
    /// Shortest paths, which may have a credit loop.
    MinHop,
    /// Up*/down* routing, which is free of credit loops on any graph with one VL.
    UpDown,
    /// Up*/down* routing by the tiers of a tree.
    FatTree,
    /// Dimension by dimension on a grid, with each ring cut so that one VL is enough. More VLs shorten routes.
    DimensionOrder,
    /// Any graph, free of credit loops within the VLs that it is given.
    Acyclic,
}

/// A rule for routes, worked out for one target switch at a time.
trait NextHops {
    fn aim_at(&mut self, target: usize);
    /// Every switch but the target, each before all of its next hops.
    fn farthest_first(&self) -> &[usize];
    /// A switch's next hops. Any choice among them obeys the rule.
    fn next_hops(&self, switch: usize) -> &[Channel];
}

/// An engine, and what it may use.
#[derive(Clone, Copy)]
pub struct Router<'a> {
    pub engine: Engine,
    /// The most VLs to use, from 1 to [`MAX_VLS`]. [`Tables::vls`] says how many were needed.
    pub vls: u8,
    pub progress: &'a dyn Progress,
}

/// The routing of one connected part of a fabric.
struct Job<'a> {
    subnet: &'a Subnet,
    /// By switch: the old table, whose entries are kept if they fit. All are empty for a fresh routing.
    old: Vec<&'a [u8]>,
    /// The order of the switches for up/down routes, if the caller's roots fix it.
    top_down: Option<Vec<usize>>,
    /// Whether a cable is slower than it was when the old tables were made.
    has_slowed: bool,
    progress: &'a dyn Progress,
}

impl Engine {
    pub const ALL: [Engine; 6] = {
        use Engine::*;
        [Auto, MinHop, UpDown, FatTree, DimensionOrder, Acyclic]
    };

    /// Whether more than one VL can change its routes.
    pub fn can_use_vls(self) -> bool {
        matches!(self, Self::Auto | Self::DimensionOrder | Self::Acyclic)
    }

    /// Whether the roots of [`Router::reroute_below`] can change its routes.
    pub fn can_use_roots(self) -> bool {
        matches!(self, Self::Auto | Self::UpDown | Self::FatTree)
    }

    pub fn name(self) -> &'static str {
        ["auto", "minhop", "updn", "ftree", "dor", "acyclic"][self as usize]
    }

    /// Routes on one VL.
    pub fn route(self, topology: &Topology) -> Result<Tables, RouteError> {
        self.reroute(topology, |_| None)
    }

    /// Reroutes on one VL, as [`Router::reroute`] does.
    pub fn reroute<'a>(
        self,
        topology: &Topology,
        old: impl Fn(NodeId) -> Option<&'a [u8]>,
    ) -> Result<Tables, RouteError> {
        Router { engine: self, vls: 1, progress: &Silent }.reroute(topology, old)
    }
}

impl Router<'_> {
    /// Routes every LID of the topology from every switch that is cabled to it through switches.
    /// The same topology always gives the same tables.
    pub fn route(self, topology: &Topology) -> Result<Tables, RouteError> {
        self.reroute(topology, |_| None)
    }

    /// As [`route`](Self::route), but keeps each entry of a switch's `old` table that the engine
    /// could have chosen itself. Few entries change, and none moves to a cable that has been added.
    pub fn reroute<'a>(
        self,
        topology: &Topology,
        old: impl Fn(NodeId) -> Option<&'a [u8]>,
    ) -> Result<Tables, RouteError> {
        self.reroute_below(&[], topology, old)
    }

    /// As [`reroute`](Self::reroute), with these switches at the top of up/down routes. With any, `auto` is `updn`.
    pub fn reroute_below<'a>(
        self,
        roots: &[NodeId],
        topology: &Topology,
        old: impl Fn(NodeId) -> Option<&'a [u8]>,
    ) -> Result<Tables, RouteError> {
        self.mend(roots, topology, &old, false)
    }

    /// As [`reroute_below`](Self::reroute_below), once a cable between switches has slowed down. Routes that work
    /// leave it too, as far as that helps.
    pub fn rebalance<'a>(
        self,
        roots: &[NodeId],
        topology: &Topology,
        old: impl Fn(NodeId) -> Option<&'a [u8]>,
    ) -> Result<Tables, RouteError> {
        self.mend(roots, topology, &old, true)
    }

    fn mend<'a>(
        self,
        roots: &[NodeId],
        topology: &Topology,
        old: &dyn Fn(NodeId) -> Option<&'a [u8]>,
        has_slowed: bool,
    ) -> Result<Tables, RouteError> {
        let subnets = subnet::split(topology);
        subnets.iter().try_for_each(|subnet| error::check_lids(topology, subnet))?;
        // Where rates have become equal, nothing else would bring routes back to the cables that were the slow ones.
        let starts_afresh = has_slowed && !subnets.iter().any(|subnet| subnet.is_mixed);
        let old = |node| old(node).filter(|_| !starts_afresh).unwrap_or_default();
        let route = |topology: &Topology, subnets: &[Subnet]| {
            let job = |subnet| {
                let old = Subnet::nodes(subnet).map(old).collect();
                let top_down = updown::below_roots(topology, subnet, roots);
                Job { subnet, old, top_down, has_slowed, progress: self.progress }
            };
            let (jobs, tiers): (Vec<_>, _) = (subnets.iter().map(job).collect(), Tiers::of(topology));
            let run = |engine, vls| run(engine, vls, topology, &tiers, &jobs);
            match (self.engine, self.vls.clamp(1, MAX_VLS)) {
                (Engine::Auto, _) if !roots.is_empty() => run(Engine::UpDown, 1),
                (Engine::Auto, vls) => auto::choose(topology, &tiers, &jobs, vls, run),
                (engine, vls) => run(engine, vls),
            }
        };
        let is_repair = !has_slowed && topology.switches().any(|switch| !old(switch).is_empty());
        let moves_nothing =
            |tables: &Tables| is_repair && !topology.switches().any(|it| has_moved(old(it), tables.of(it)));
        slow::choose(topology, &subnets, route, moves_nothing)
    }
}

/// Whether a LID that both tables route leaves by another port.
fn has_moved(old: &[u8], new: &[u8]) -> bool {
    old.iter().zip(new).any(|(old, new)| old != new && *old.max(new) != LinearForwardingBlock::NO_PORT)
}

fn run(
    engine: Engine,
    vls: u8,
    topology: &Topology,
    tiers: &Tiers,
    jobs: &[Job],
) -> Result<Tables, RouteError> {
    if let Some((end, link)) = tiers.obstacle().filter(|_| engine == Engine::FatTree) {
        return Err(error::not_a_tree(topology, end, link.peer));
    }
    let mut tables = Tables::empty(topology, engine);
    for job in jobs {
        let tables = &mut tables;
        match engine {
            Engine::MinHop => {
                tables.set_order(job.subnet.nodes());
                job.share(&mut shortest::Shortest::new(job.subnet), tables);
            }
            Engine::UpDown | Engine::Auto => updown::fill(job, None, tables),
            Engine::FatTree => updown::fill(job, Some(tiers), tables),
            Engine::DimensionOrder => {
                grid::fill(job, vls, tables).map_err(|flaw| error::not_a_grid(topology, job.subnet, flaw))?;
            }
            Engine::Acyclic => {
                // It has no rule by which to move some routes off a cable that has slowed, so it starts afresh.
                let old = job.old.iter().map(|&table| if job.has_slowed { &[] } else { table }).collect();
                acyclic::fill(&Job { old, top_down: None, ..*job }, vls, tables)
                    .map_err(|at| error::too_dense(topology, at))?
            }
        }
    }
    Ok(tables)
}

impl Job<'_> {
    fn is_fresh(&self) -> bool {
        self.old.iter().all(|table| table.is_empty())
    }

    /// Fills the tables from a rule.
    fn share(&self, rule: &mut impl NextHops, tables: &mut Tables) {
        balance::fill(self, rule, tables);
        if self.is_fresh() {
            refine::improve(self, rule, tables);
        }
        // A change that has moved no route, such as a new host, is no reason to move any.
        let is_disturbed =
            || self.subnet.nodes().zip(&self.old).any(|(switch, old)| has_moved(old, tables.of(switch)));
        if self.subnet.is_mixed && (self.is_fresh() || self.has_slowed || is_disturbed()) {
            relief::improve(self, rule, tables);
        }
    }
}

/// Whether the switches form a whole torus, mesh, hypercube or HyperX.
pub fn is_grid(topology: &Topology) -> bool {
    subnet::split(topology).iter().all(grid::fits)
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The error for a name that is no engine's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no routing engine named {0:?}; the engines are {names}", names = Engine::ALL.map(Engine::name).join(", "))]
pub struct UnknownEngine(String);

impl FromStr for Engine {
    type Err = UnknownEngine;

    fn from_str(name: &str) -> Result<Self, UnknownEngine> {
        let engine = Self::ALL.into_iter().find(|engine| engine.name().eq_ignore_ascii_case(name));
        engine.ok_or_else(|| UnknownEngine(name.to_owned()))
    }
}
