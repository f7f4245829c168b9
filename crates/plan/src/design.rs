//! For a number of hosts: builds every topology that fits, routes it, and measures it.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use softib_route::{Engine, Progress, Router};
use softib_topo::pcie::{Slot, USUAL_MAX_PAYLOAD, link_payload_gbps};
use softib_topo::{Latencies, NodeId, NodeKind, RecipeError, Topology};
use softib_wire::Rate;

use crate::routed::rounded;
use crate::{Routed, parallel};

/// Each recipe, with the keys that set it apart.
const CANDIDATES: [(&str, &str); 11] = [
    ("fat-tree", ""),
    ("fat-tree", ",oversubscription=2"),
    ("fat-tree", ",oversubscription=3"),
    ("fastree", ""),
    ("thintree", ""),
    ("thintree", ",wiring=b"),
    ("dragonfly+", ""),
    ("slim-fly", ""),
    ("hyperx", ""),
    ("hypercube", ""),
    ("torus", ""),
];

/// What a cluster that is being designed must have.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub hosts: usize,
    pub host_rate: Rate,
    /// Of links between switches.
    pub uplink_rate: Rate,
    pub radix: usize,
    /// Adapters in each host. Above one, only trees are compared.
    pub rails: usize,
    pub vls: u8,
    pub slot: Option<Slot>,
    pub prices: Option<Prices>,
}

/// The price of one of each part, in any currency.
#[derive(Clone, Copy, Debug)]
pub struct Prices {
    pub switch: f64,
    pub cable: f64,
    pub adapter: f64,
}

/// One candidate fabric, with its size, bandwidth, latency and cost.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Design {
    pub recipe: String,
    pub switches: usize,
    /// All cables, including those to hosts.
    pub cables: usize,
    pub switch_cables: usize,
    pub engine: &'static str,
    pub vls: u8,
    pub max_switch_hops: usize,
    pub mean_switch_hops: f64,
    pub ebb: Option<f64>,
    /// What an adapter can expect to send under random traffic.
    pub adapter_gbps: f64,
    /// Estimated one-way latencies of a small message.
    pub mean_latency_us: f64,
    pub max_latency_us: f64,
    pub cost: Option<f64>,
}

/// The designs that fit, cheapest first, or without prices by fewest switches. If none fits, the error is the fat
/// tree's.
pub fn designs(needs: Needs, progress: &dyn Progress) -> Result<Vec<Design>, RecipeError> {
    let (mut recipes, mut refusal, mut seen) = (Vec::new(), None, HashSet::new());
    for recipe in candidates(needs) {
        match softib_topo::build(&recipe) {
            // Small fabrics come out the same under several names.
            Ok(topology) => recipes.extend(seen.insert(cabling(&topology)).then_some(recipe)),
            Err(error) => _ = refusal.get_or_insert(error),
        }
    }
    if let Some(refusal) = refusal.filter(|_| recipes.is_empty()) {
        return Err(refusal);
    }

    let started = AtomicUsize::new(0);
    let mut designs = parallel::map(&recipes, None, |recipe| {
        started.fetch_add(1, Relaxed);
        let among = Among { progress, started: &started, total: recipes.len() };
        softib_topo::build(recipe).map(|topology| measure(recipe, &topology, needs, &among))
    })?;
    designs.sort_by(|a, b| {
        a.cost
            .unwrap_or(0.0)
            .total_cmp(&b.cost.unwrap_or(0.0))
            .then((a.switches, a.cables).cmp(&(b.switches, b.cables)))
    });
    Ok(designs)
}

/// Every recipe that might fit, the plain fat tree first.
fn candidates(needs: Needs) -> impl Iterator<Item = String> {
    let Needs { hosts, host_rate, uplink_rate, radix, rails, .. } = needs;
    let by_rail =
        CANDIDATES[..3].iter().filter(move |_| rails > 1).map(|&(_, keys)| ("rail-optimised", keys));
    let rails = if rails > 1 { format!(",rails={rails}") } else { String::new() };
    let host_rate = if host_rate == uplink_rate { String::new() } else { format!(",host-rate={host_rate}") };
    let shapes = CANDIDATES.into_iter().chain(by_rail);
    shapes.flat_map(move |(name, keys)| {
        ["", ",split=yes"].map(|split| {
            format!("{name}:hosts={hosts}{rails}{keys}{split},radix={radix},rate={uplink_rate}{host_rate}")
        })
    })
}

/// Which nodes each cable joins. Fabrics with equal counts and figures may still differ in this, as a rail-optimised
/// tree does from a plain one.
fn cabling(topology: &Topology) -> Vec<(NodeId, NodeId)> {
    let mut cables: Vec<_> = topology.cables().map(|(end, link)| (end.node, link.peer.node)).collect();
    cables.sort();
    cables
}

/// Reports how many designs have been started, in place of the progress of any one design.
struct Among<'a> {
    progress: &'a dyn Progress,
    started: &'a AtomicUsize,
    total: usize,
}

impl Progress for Among<'_> {
    fn at(&self, _: &str, _: usize, _: usize) {
        self.progress.at("routing the designs", self.started.load(Relaxed).min(self.total) - 1, self.total);
    }
}

fn measure(recipe: &str, topology: &Topology, needs: Needs, progress: &dyn Progress) -> Design {
    let router = Router { engine: Engine::Auto, vls: needs.vls, progress };
    let Routed { routes, .. } = Routed::by(router, topology).expect("auto routes any fabric");
    let (switches, adapters, cables) =
        (topology.count(NodeKind::Switch), topology.count(NodeKind::Adapter), topology.link_count());

    let link = link_payload_gbps(needs.host_rate);
    let slot = needs.slot.map_or(link, |slot| slot.payload_gbps(USUAL_MAX_PAYLOAD));
    let switch = Latencies::of(needs.host_rate.speed.max(needs.uplink_rate.speed)).switch;
    let latencies = Latencies { switch, ..Latencies::of(needs.host_rate.speed) };
    let latency = |hops| rounded(latencies.through(hops) / 1000.0);
    let cost = |prices: Prices| {
        switches as f64 * prices.switch + cables as f64 * prices.cable + adapters as f64 * prices.adapter
    };
    Design {
        recipe: recipe.to_owned(),
        switches,
        cables,
        switch_cables: cables - adapters,
        engine: routes.engine,
        vls: routes.vls,
        max_switch_hops: routes.max_switch_hops,
        mean_switch_hops: routes.mean_switch_hops,
        ebb: routes.ebb,
        adapter_gbps: rounded((routes.ebb.unwrap_or(1.0) * link).min(slot)),
        mean_latency_us: latency(routes.mean_switch_hops),
        max_latency_us: latency(routes.max_switch_hops as f64),
        cost: needs.prices.map(cost),
    }
}
