//! The fabric by tier: which row each switch is in, and in what order. The page does the geometry.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};
use softib_plan::tier_name;
use softib_topo::{End, Names, NodeId, Tiers, Topology, natural_order};

use crate::model::Model;

pub struct Picture {
    /// The version of the model's cabling when this picture was made.
    pub model_version: u64,
    /// A hash of the contents. A counter would repeat in the next process that a page asks.
    pub version: String,
    /// The cables, each given by its lower end. The page knows a cable by its position here.
    pub cables: Vec<End>,
    pub json: String,
}

impl Picture {
    pub fn of(model: &Model) -> Self {
        let (topology, cables) = (&model.cabling.topology, Vec::from_iter(model.cables()));
        let names = Names::of(topology);
        let nodes = (0..).map(NodeId).zip(&model.nodes).map(|(id, node)| {
            let device = model.cabling.device(id).filter(|_| node.is_present());
            let kind = match device {
                Some(_) => "adapter",
                None if !node.is_present() => "replaced",
                None if node.is_switch() => "switch",
                None if node.is_router() => "router",
                None => "aggregation",
            };
            json!({
                "name": names.node(id),
                "shortName": names.short(id),
                "guid": node.info.guid.to_string(),
                "kind": kind,
                "host": device.map(|(host, _)| &host.name),
                "device": device.map(|(_, device)| &device.name),
            })
        });
        let ends = |(end, peer): &(End, End)| [end.node.0, end.port.into(), peer.node.0, peer.port.into()];
        let routers = Vec::from_iter(model.nodes().filter(|(_, node)| node.is_router()).map(|(id, _)| id));
        let tiers =
            rows(model, topology).into_iter().enumerate().map(|(level, nodes)| (tier_name(level), nodes));
        let rows = tiers.chain((!routers.is_empty()).then(|| ("routers".to_owned(), routers))).map(|(name, nodes)| {
            json!({ "name": name, "nodes": Value::from_iter(nodes.iter().map(|node| node.0)) })
        });
        let mut json = json!({
            "nodes": Value::from_iter(nodes),
            "cables": Value::from_iter(cables.iter().map(ends)),
            "rows": Value::from_iter(rows),
        });
        let mut hasher = DefaultHasher::new();
        json.hash(&mut hasher);
        let version = format!("{:016x}", hasher.finish());
        json["version"] = version.clone().into();
        let cables = cables.into_iter().map(|(end, _)| end).collect();
        Self { model_version: model.cabling.version, version, cables, json: json.to_string() }
    }

    pub fn cable_at(&self, model: &Model, end: End) -> Option<usize> {
        self.cables.binary_search(&end.min(model[end].peer?)).ok()
    }
}

/// The rows of the picture, from the leaves up. A pod's leaves are adjacent, and any other switch is placed above the
/// middle of those below it.
fn rows(model: &Model, topology: &Topology) -> Vec<Vec<NodeId>> {
    let (tiers, mut rows) = (Tiers::of(topology), vec![Vec::new()]);
    let name = |id: NodeId| &topology.node(id).description;
    let switches_at = |id: NodeId| {
        topology.node(id).links().map(|(_, link)| link.peer.node).filter(|&far| topology.is_switch(far))
    };
    for (id, node) in model
        .nodes()
        .filter(|&(id, node)| node.is_switch() || !node.is_router() && switches_at(id).next().is_none())
    {
        let level = if node.is_switch() { tiers.level(id) as usize } else { 0 };
        rows.resize(rows.len().max(level + 1), Vec::new());
        rows[level].push(id);
    }
    let mut places: HashMap<NodeId, f64> = HashMap::new();
    for (level, row) in (0..).zip(&mut rows) {
        row.sort_by(|&a, &b| natural_order(name(a), name(b)));
        let mut pods: HashMap<NodeId, f64> = HashMap::new();
        let mut keys = HashMap::new();
        for (position, &id) in row.iter().enumerate() {
            let parents = || switches_at(id).filter(|&far| tiers.level(far) > level);
            let below: Vec<_> = switches_at(id).filter_map(|far| places.get(&far)).collect();
            let key = match below.len() {
                0 => parents().find_map(|parent| pods.get(&parent).copied()).unwrap_or(position as f64),
                // Switches that serve the whole row below keep the order of their names.
                _ if below.iter().any(|&&at| at < 0.25) && below.iter().any(|&&at| at > 0.75) => 25.0,
                // Rounded, so that a missing cable does not shuffle a pod's switches.
                count => (below.into_iter().sum::<f64>() / count as f64 * 50.0).round(),
            };
            parents().for_each(|parent| _ = pods.entry(parent).or_insert(key));
            keys.insert(id, key);
        }
        row.sort_by(|a, b| keys[a].total_cmp(&keys[b]));
        places.extend(
            row.iter().enumerate().map(|(position, &id)| (id, (position as f64 + 0.5) / row.len() as f64)),
        );
    }
    rows
}
