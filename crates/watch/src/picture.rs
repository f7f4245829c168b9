//! The fabric by tier: which row each switch is in, and in what order. The page does the geometry.

use std::collections::HashMap;

use serde_json::{Value, json};
use softib_plan::tier_name;
use softib_topo::{End, Hosts, Node, NodeId, NodeKind, Tiers, Topology, natural_order};
use softib_wire::{Rate, Speed, Width};

use crate::model::Model;

#[derive(Default)]
pub struct Picture {
    /// The model's version when this picture was made.
    pub version: u64,
    /// The cables, each given by its lower end. The page knows a cable by its position here.
    pub cables: Vec<End>,
    pub json: String,
}

impl Picture {
    pub fn of(model: &Model) -> Self {
        let cables: Vec<_> =
            model.cabled_ends().filter(|&end| model[end].peer.is_some_and(|peer| end < peer)).collect();
        let topology = topology(model, &cables);
        let hosts = Hosts::of(&topology);
        let host_of: HashMap<_, _> = hosts
            .iter()
            .flat_map(|host| host.devices.iter().map(|device| (device.node, &host.name)))
            .collect();
        let nodes = (0..).map(NodeId).zip(&model.nodes).map(|(id, node)| {
            let guid = node.info.guid.to_string();
            json!({ "name": node.name(), "guid": guid, "isSwitch": node.is_switch(), "isRouter": node.is_router(), "host": host_of.get(&id) })
        });
        let ends = |end: &End| {
            model[*end].peer.map(|peer| [end.node.0, end.port.into(), peer.node.0, peer.port.into()])
        };
        let routers = Vec::from_iter(model.nodes().filter(|(_, node)| node.is_router()).map(|(id, _)| id));
        let tiers =
            rows(model, &topology).into_iter().enumerate().map(|(level, nodes)| (tier_name(level), nodes));
        let rows = tiers.chain((!routers.is_empty()).then(|| ("routers".to_owned(), routers))).map(|(name, nodes)| {
            json!({ "name": name, "nodes": Value::from_iter(nodes.iter().map(|node| node.0)) })
        });
        let json = json!({
            "version": model.version,
            "nodes": Value::from_iter(nodes),
            "cables": Value::from_iter(cables.iter().filter_map(ends)),
            "rows": Value::from_iter(rows),
        });
        Self { version: model.version, cables, json: json.to_string() }
    }

    pub fn cable_at(&self, model: &Model, end: End) -> Option<usize> {
        self.cables.binary_search(&end.min(model[end].peer?)).ok()
    }
}

/// The model as a topology. It includes the cables that are down, so that a fault does not change the layout.
fn topology(model: &Model, cables: &[End]) -> Topology {
    let mut topology = Topology::default();
    for node in &model.nodes {
        let kind = if node.is_switch() { NodeKind::Switch } else { NodeKind::Adapter };
        let blank = Node::new(kind, node.info.guid, node.info.port_count, node.description.clone());
        let made = Node { vendor_id: node.info.vendor_id, device_id: node.info.device_id, ..blank };
        if node.is_router() {
            topology.add_router(made)
        } else {
            topology.add(made)
        };
    }
    for (end, peer) in cables.iter().filter_map(|&end| Some((end, model[end].peer?))) {
        let _ = topology.connect(end, peer, Rate { width: Width::X1, speed: Speed::Sdr });
    }
    topology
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
