//! For a number of hosts: builds every topology that fits, routes it, and measures it.

use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use softib_route::{Engine, Progress, Router};
use softib_topo::pcie::{Slot, USUAL_MAX_PAYLOAD, link_payload_gbps};
use softib_topo::{Latencies, NodeKind, RecipeError};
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
    pub rate: Rate,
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
    let Needs { hosts, rate, radix, rails, .. } = needs;
    let rails = if rails > 1 { format!(",rails={rails}") } else { String::new() };
    let by_rail =
        CANDIDATES[..3].iter().filter(|_| needs.rails > 1).map(|&(_, keys)| ("rail-optimised", keys));
    let recipes = CANDIDATES
        .into_iter()
        .chain(by_rail)
        .map(|(name, keys)| format!("{name}:hosts={hosts}{rails}{keys},radix={radix},rate={rate}"));
    let recipes: Vec<_> = recipes.collect();

    let started = AtomicUsize::new(0);
    // A recipe that does not fit must not stop the others.
    let Ok(mut results) = parallel::map(&recipes, None, |recipe| {
        started.fetch_add(1, Relaxed);
        let among = Among { progress, started: &started, total: recipes.len() };
        Ok::<_, Infallible>(measure(recipe, needs, &among))
    });
    let mut designs = Vec::<Design>::new();
    for design in results.iter().filter_map(|design| design.as_ref().ok()) {
        // Small fabrics come out the same under several names.
        let shape = |it: &Design| {
            (it.switches, it.cables, it.mean_switch_hops, it.ebb.map(|ebb| (ebb * 50.0).round()))
        };
        if !designs.iter().any(|other| shape(other) == shape(design)) {
            designs.push(design.clone());
        }
    }
    designs.sort_by(|a, b| {
        a.cost
            .unwrap_or(0.0)
            .total_cmp(&b.cost.unwrap_or(0.0))
            .then((a.switches, a.cables).cmp(&(b.switches, b.cables)))
    });
    if designs.is_empty() { results.swap_remove(0).map(|design| vec![design]) } else { Ok(designs) }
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

fn measure(recipe: &str, needs: Needs, progress: &dyn Progress) -> Result<Design, RecipeError> {
    let topology = softib_topo::build(recipe)?;
    let router = Router { engine: Engine::Auto, vls: needs.vls, progress };
    let Routed { routes, .. } = Routed::by(router, &topology).expect("auto routes any fabric");
    let (switches, adapters, cables) =
        (topology.count(NodeKind::Switch), topology.count(NodeKind::Adapter), topology.link_count());

    let link = link_payload_gbps(needs.rate);
    let slot = needs.slot.map_or(link, |slot| slot.payload_gbps(USUAL_MAX_PAYLOAD));
    let latency = |hops| rounded(Latencies::of(needs.rate.speed).through(hops) / 1000.0);
    let cost = |prices: Prices| {
        switches as f64 * prices.switch + cables as f64 * prices.cable + adapters as f64 * prices.adapter
    };
    Ok(Design {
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
    })
}
