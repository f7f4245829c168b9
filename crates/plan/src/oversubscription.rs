//! How much more a tree's hosts can send than the cables above them carry.

use std::collections::HashMap;

use softib_topo::{Hosts, NodeId, Tiers, Topology};

use crate::routed::rounded;

/// The worst ratio, for any leaf or any pod below the top, of its hosts' rates to those of the cables that leave it.
/// It is 1 or less for a non-blocking tree. `None` if the fabric is no tree, or if no host's traffic leaves its leaf.
pub(crate) fn of(topology: &Topology) -> Option<f64> {
    let (tiers, is_host) = (Tiers::of(topology), Hosts::mark(topology));
    let top = topology.switches().map(|switch| tiers.level(switch)).max().filter(|_| tiers.is_tree())?;
    let hosts_gbps = |switch| {
        let links = topology.node(switch).links().filter(|(_, link)| is_host[link.peer.node.index()]);
        links.map(|(_, link)| link.rate.data_gbps()).sum::<f64>()
    };
    // By node: the switch that stands for its pod, once the tiers up to some level are joined.
    let mut pods: Vec<_> = topology.nodes().map(|(id, _)| id).collect();
    let mut switches: Vec<_> = topology.switches().collect();
    switches.sort_by_key(|&switch| tiers.level(switch));
    let (mut worst, mut loads) = (None, HashMap::<NodeId, (f64, f64)>::new());
    for tier in switches.chunk_by(|&a, &b| tiers.level(a) == tiers.level(b)) {
        let level = tiers.level(tier[0]);
        if level == top && top > 0 {
            break;
        }
        for &switch in tier {
            for (_, link) in topology.trunks(switch).filter(|(_, link)| tiers.level(link.peer.node) < level) {
                let [lower, own] = [link.peer.node, switch].map(|switch| pod_of(&mut pods, switch));
                pods[lower.index()] = own;
            }
        }
        // By pod: its hosts' Gb/s, and that of its cables to the rest.
        let mut joined = HashMap::<NodeId, (f64, f64)>::new();
        for &switch in tier {
            let pod = pod_of(&mut pods, switch);
            let outward =
                topology.trunks(switch).filter(|(_, link)| pod_of(&mut pods, link.peer.node) != pod);
            let (hosts, trunks) = joined.entry(pod).or_default();
            *trunks += outward.map(|(_, link)| link.rate.data_gbps()).sum::<f64>();
            *hosts += hosts_gbps(switch);
        }
        for (lower, (hosts, _)) in loads {
            joined.entry(pod_of(&mut pods, lower)).or_default().0 += hosts;
        }
        let with_hosts: Vec<_> = joined.values().filter(|(hosts, _)| *hosts > 0.0).collect();
        if with_hosts.len() > 1 {
            let ratios =
                with_hosts.iter().filter(|(_, trunks)| *trunks > 0.0).map(|(hosts, trunks)| hosts / trunks);
            worst = ratios.chain(worst).reduce(f64::max);
        }
        loads = joined;
    }
    worst.map(rounded)
}

fn pod_of(pods: &mut [NodeId], mut switch: NodeId) -> NodeId {
    while pods[switch.index()] != switch {
        pods[switch.index()] = pods[pods[switch.index()].index()];
        switch = pods[switch.index()];
    }
    switch
}
