//! The route between two hosts, as the tables and links have it now.

use anyhow::{Context, Result, ensure};
use softib_control::faults::{Hop, PathEnd, TracedPath};
use softib_fabric::{Addressee, FabricView, PortId, Trace};
use softib_topo::Names;
use softib_wire::PortState;

use crate::cluster::Cluster;
use crate::faults::rounded;

pub fn trace(cluster: &Cluster, from: &str, to: &str) -> Result<TracedPath> {
    let (view, names) = (cluster.view(), Names::of(&cluster.topology));
    let (from, to) = (port_named(cluster, from, &names)?, port_named(cluster, to, &names)?);
    let (trace, fault) = follow(view, from, to);
    // A router may send a packet back by the port that it came in by.
    let is_sent_on =
        |port| view.is_router(view.port(port).node) && trace.links.iter().any(|link| link.0 == port);
    let exits = trace.links.iter().skip(1).map(|link| link.0).chain(trace.dropped.as_ref().map(|at| at.0));
    let hops = trace.links.iter().zip(exits.map(Some).chain([None])).filter_map(|(&(_, entry), exit)| {
        let (port, node) = (view.port(entry), view.port(entry).node);
        let is_router = view.is_router(node) && entry != to;
        (is_router || cluster.topology.is_switch(node)).then(|| Hop {
            kind: if is_router { "router" } else { "switch" }.to_owned(),
            guid: cluster.topology.node(node).guid.to_string(),
            name: view.node_name(node),
            in_port: port.number,
            out_port: exit.filter(|&exit| exit != entry || is_sent_on(exit)).and_then(|exit| {
                // The packet may be dropped at either end of the next cable.
                let mut ends = [exit].into_iter().chain(view.peer(exit)).map(|end| view.port(end));
                ends.find(|end| end.node == node).map(|end| end.number)
            }),
            rate: port.rate.to_string(),
        })
    });
    let end = |id| {
        let port = view.port(id);
        PathEnd { name: view.node_name(port.node), port: port.number, lid: port.lid, subnet: view.subnet(id) }
    };
    let surviving: f64 = trace.links.iter().map(|link| 1.0 - view.loss(link.1)).product();
    Ok(TracedPath {
        from: end(from),
        to: end(to),
        hops: hops.collect(),
        return_fault: fault.is_none().then(|| follow(view, to, from).1).flatten(),
        fault,
        loss: rounded(1.0 - surviving),
    })
}

/// Of a host's ports, the first that is Active, or else the first that has a cable.
fn port_named(cluster: &Cluster, name: &str, names: &Names<'_>) -> Result<PortId> {
    let view = cluster.view();
    let ends = names.find_among(name, &cluster.hosts)?.ends(&cluster.topology);
    let first = ends.first().context("it has no port")?.node;
    ensure!(!cluster.topology.is_switch(first), "{} is a switch; name two hosts", names.node(first));
    let ports = ends.into_iter().filter_map(|end| view.port_id(end.node, end.port));
    let rank = |&port: &PortId| (view.port(port).state != PortState::Active, view.peer(port).is_none());
    ports.min_by_key(rank).context("it has no port")
}

/// Traces a route, and says why packets do not arrive. A destination that is down is blamed before a missing route.
fn follow(view: &FabricView, from: PortId, to: PortId) -> (Trace, Option<String>) {
    let by_lid = |to| Addressee { dlid: view.port(to).lid, ..Addressee::default() };
    let address =
        if view.is_beyond_router(from, to) { view.address_beyond(from, to) } else { Ok(by_lid(to)) };
    let flow = |from, address| view.resolve(from, address).0;
    let trace = match address {
        Ok(address) => view.trace(from, flow(from, address)),
        Err(why) => return (Trace { links: Vec::new(), dropped: None }, Some(why)),
    };
    let is_up = |port| view.port(port).state == PortState::Active;
    let fault = match (&trace.dropped, trace.links.last()) {
        (Some(_), _) if is_up(from) && !is_up(to) => {
            view.follow(to, flow(to, by_lid(from))).err().map(|why| why.to_string())
        }
        (Some((_, why)), _) => Some(why.to_string()),
        (None, last) => {
            let end = last.map_or(from, |link| link.1);
            (end != to).then(|| format!("{} has the same LID, and takes the packets", view.name(end)))
        }
    };
    (trace, fault)
}
