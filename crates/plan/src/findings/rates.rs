//! Links that are slower or narrower than their peers, or whose ends disagree.
//!
//! A link's peers join the same tiers. Many clusters mix generations or split cables on purpose, so
//! several hosts that are alike, by their adapters' model or by filling a switch, get only a note.

use softib_topo::health::Health;
use softib_topo::{End, Hosts, LinkFault, NodeId, Tiers};
use softib_wire::{Rate, Width};

use super::health::{Standing, standing};
use super::{Findings, Kind, Severity, Usual, usual};

/// Split cables and older generations make links slower than others of their model, but by no more than this.
const FAR_SLOWER: f64 = 4.2;

struct Cable {
    /// The end on a switch. If both are, the one in the lower tier.
    end: End,
    far: End,
    rate: Rate,
    /// The tiers of the two ends. A host has none.
    tiers: (u32, Option<u32>),
    models: [u16; 2],
}

/// A rate behind its total Mb/s, so that it sorts by bandwidth.
type Ranked = (u32, Rate);

pub(super) fn find(found: &mut Findings, tiers: &Tiers, faults: &[LinkFault], health: &Health) {
    let (topology, is_host) = (found.topology, Hosts::mark(found.topology));
    let level = |node: NodeId| topology.is_switch(node).then(|| tiers.level(node));
    let cables = topology.cables().filter_map(|(end, link)| {
        let is_lower = level(end.node).is_some_and(|own| level(link.peer.node).is_none_or(|far| own <= far));
        let (end, far) = if is_lower { (end, link.peer) } else { (link.peer, end) };
        let models = [end, far].map(|end| topology.node(end.node).device_id);
        let cable = Cable { end, far, rate: link.rate, tiers: (level(end.node)?, level(far.node)), models };
        (end.node != far.node && (topology.is_switch(far.node) || is_host[far.node.index()])).then_some(cable)
    });
    let cables: Vec<_> = cables.collect();
    let ranked = |cable: &Cable| (cable.rate.nominal_mbps(), cable.rate);
    // Hosts are compared with each other whichever tier they are on.
    let role = |cable: &Cable| cable.tiers.1.map(|upper| (cable.tiers.0, upper));
    let in_fabric = usual(cables.iter().map(|it| (role(it), ranked(it))));
    let on_switch = usual(cables.iter().map(|it| ((it.end.node, role(it)), ranked(it))));
    let of_model = usual(cables.iter().map(|it| ((role(it), it.models), ranked(it))));

    for cable in &cables {
        let standing = standing(topology, health, [cable.end, cable.far], cable.rate);
        if let Standing::Below(_) = standing {
            continue;
        }
        let local = &on_switch[&(cable.end.node, role(cable))];
        let (general, model) = (&in_fabric[&role(cable)], &of_model[&(role(cable), cable.models)]);
        let is_below = |peers: &&Usual<Ranked>| cable.rate.data_gbps() < peers.value.1.data_gbps();
        let Some(peers) = [local, model, general].into_iter().find(is_below) else { continue };
        let is_like = |peers: &Usual<Ranked>| peers.count > 1 && peers.value.1 == cable.rate;
        let is_near_model = FAR_SLOWER * cable.rate.data_gbps() >= model.value.1.data_gbps();
        let is_common = is_like(model) || (cable.tiers.1.is_none() && is_like(local) && is_near_model);
        // A link falls back to one lane when it cannot train, however many others have done so.
        let is_meant = standing == Standing::Best || (is_common && cable.rate.width != Width::X1);

        let (rate, expected) = (cable.rate, peers.value.1);
        let kind = if rate.width < expected.width { Kind::NarrowLink } else { Kind::SlowLink };
        let among = match () {
            _ if std::ptr::eq(peers, local) => format!("like it on {}", found.names.node(cable.end.node)),
            _ if std::ptr::eq(peers, model) && model.of < general.of => "between the same models".to_owned(),
            _ => "like it in the fabric".to_owned(),
        };
        let message = format!(
            "the link from {} runs at {rate}, where {} of the {} links {among} run at {expected}",
            found.cable(cable.end, cable.far),
            peers.count,
            peers.of
        );
        let loss = (1000.0 * expected.data_gbps() / rate.data_gbps()) as u64;
        found.add(
            if is_meant { Severity::Note } else { Severity::Warning },
            kind,
            loss,
            &[cable.end, cable.far],
            message,
        );
    }

    for &fault in faults {
        let (LinkFault::RatesDiffer { end, .. } | LinkFault::NotActive(end)) = fault;
        let Some(far) = topology.port(end).link.map(|link| link.peer) else { continue };
        let (kind, message) = match fault {
            LinkFault::RatesDiffer { here, there, .. } => {
                let (near, far) = (found.names.port(end), found.names.port(far));
                (
                    Kind::RateMismatch,
                    format!("{near} reports {here}, and {far} at the other end reports {there}"),
                )
            }
            LinkFault::NotActive(_) => {
                (Kind::InactiveLink, format!("the link from {} is up but not Active", found.cable(end, far)))
            }
        };
        found.add(Severity::Warning, kind, 0, &[end, far], message);
    }
}
