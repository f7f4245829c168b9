//! `auto`: tries the engines that suit a fabric, and keeps the tables with the most bandwidth.

use softib_topo::{Tiers, Topology};

use super::{Engine, Job, RouteError, grid, updown};
use crate::Tables;
use crate::check::sample_bisections;

/// Tables that need more VLs, or come from a later engine, must be better by this share.
const MARGIN: f64 = 0.004;
/// How many flows the candidates are compared on. The seed differs from that of the figure which `check` reports.
const FLOWS: usize = 100_000;
const SEED: u64 = 2;
/// `acyclic` is tried where one pass over all LIDs looks at no more channels than this. It seldom gains
/// on a whole grid, or on a tree that has kept its shortest paths, so there it must be nearly free.
const AFFORDABLE_STEPS: usize = 1_000_000_000;
const NEARLY_FREE_STEPS: usize = 3_000_000;
/// The stretch of routes up to which a tree counts as having kept its shortest paths.
const DIRECT: f64 = 1.01;

pub(super) fn choose(
    topology: &Topology,
    tiers: &Tiers,
    jobs: &[Job],
    vls: u8,
    run: impl Fn(Engine, u8) -> Result<Tables, RouteError>,
) -> Result<Tables, RouteError> {
    let first = if tiers.is_tree() { Engine::FatTree } else { Engine::UpDown };
    let tables = run(first, 1)?;
    let is_tree_that = |holds: &dyn Fn(&Job) -> bool| tiers.is_tree() && jobs.iter().all(holds);
    let is_direct = is_tree_that(&|job| updown::stretch(job.subnet, tiers, &tables) <= DIRECT);
    if is_direct && is_tree_that(&|job| updown::is_even(job.subnet, tiers)) {
        return Ok(tables);
    }
    let steps = jobs
        .iter()
        .map(|Job { subnet, .. }| (subnet.host_lids() + subnet.switches.len()) * subnet.channel_count);
    let is_grid = !is_direct && jobs.iter().all(|job| grid::fits(job.subnet));
    let is_affordable =
        steps.sum::<usize>() <= if is_direct || is_grid { NEARLY_FREE_STEPS } else { AFFORDABLE_STEPS };
    let engines = [(Engine::DimensionOrder, is_grid), (Engine::Acyclic, is_affordable)];
    let engines = engines.into_iter().filter(|&(_, is_worth_trying)| is_worth_trying);
    let lanes = [1, vls].into_iter().take(vls.into());
    let others: Vec<_> =
        lanes.flat_map(|vls| engines.clone().map(move |(engine, _)| (engine, vls))).collect();
    if others.is_empty() {
        return Ok(tables);
    }

    // Once a cable has slowed, the tables that have changed least are those that still use it.
    let wants_bandwidth = jobs.iter().all(|job| job.is_fresh() || job.has_slowed);
    let merit = |tables: &Tables| match wants_bandwidth {
        true => sample_bisections(topology, tables, FLOWS, SEED).unwrap_or(0.0),
        false => jobs.iter().map(|job| entries_kept(job, tables)).sum::<usize>() as f64,
    };
    let margin = if wants_bandwidth { MARGIN } else { 0.0 };
    let mut best = (merit(&tables), tables);
    for tables in others.into_iter().filter_map(|(engine, vls)| run(engine, vls).ok()) {
        let merit = merit(&tables);
        if merit > best.0 * (1.0 + margin) {
            best = (merit, tables);
        }
    }
    Ok(best.1)
}

fn entries_kept(job: &Job, tables: &Tables) -> usize {
    let kept =
        |(node, old): (_, &&[u8])| tables.of(node).iter().zip(*old).filter(|(new, old)| new == old).count();
    job.subnet.nodes().zip(&job.old).map(kept).sum()
}
