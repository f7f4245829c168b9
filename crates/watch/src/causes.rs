//! Findings as the page lists them: each fault once, with the findings that follow from it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};

use softib_topo::{End, NodeId};

use crate::health::{Finding, Kind};
use crate::model::{Model, Place};

pub struct Fault {
    pub cause: Finding,
    pub effects: Vec<Finding>,
}

/// What a finding can follow from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// By its lower end.
    Link(End),
    Node(NodeId),
    /// By its first adapter.
    Host(NodeId),
    /// By vantage.
    NoManager(Option<usize>),
}

/// Groups the findings, the worst first. Each is in one fault. The only cause that is not among them is a host that has
/// lost all of several adapters.
pub fn faults(model: &Model, findings: Vec<Finding>) -> Vec<Fault> {
    let lost = causes_of_lost_nodes(model);
    let (mut faults, mut effects) = (Vec::new(), BTreeMap::<Cause, Vec<Finding>>::new());
    let mut positions = BTreeMap::new();
    let unmanaged = Vec::from_iter(model.unmanaged().map(|root| model.vantage(root)));
    for finding in findings {
        let Place { node, port } = finding.place;
        let (own, cause) = match (finding.kind, port.map(|port| End { node, port })) {
            (Kind::NoManager, _) => (Some(Cause::NoManager(subnet_of_root(model, node))), None),
            (Kind::Unreachable, _) => (Some(Cause::Node(node)), lost.get(&node).copied()),
            (Kind::Down, Some(end)) => {
                let mut ends = [end].into_iter().chain(model[end].peer);
                (Some(Cause::Link(end)), ends.find_map(|end| lost.get(&end.node).copied()))
            }
            (Kind::Inactive, Some(end)) => {
                let subnet = model.vantage(end);
                (None, unmanaged.contains(&subnet).then_some(Cause::NoManager(subnet)))
            }
            _ => (None, None),
        };
        match cause.filter(|&cause| Some(cause) != own) {
            Some(cause) => effects.entry(cause).or_default().push(finding),
            None => {
                positions.extend(own.map(|own| (own, faults.len())));
                faults.push(Fault { cause: finding, effects: Vec::new() });
            }
        }
    }
    for (cause, effects) in effects {
        match (positions.get(&cause), cause) {
            (Some(&position), _) => faults[position].effects = effects,
            (None, Cause::Host(first)) => faults.push(Fault { cause: lost_host(model, first), effects }),
            (None, _) => faults.extend(effects.into_iter().map(|cause| Fault { cause, effects: Vec::new() })),
        }
    }
    faults.sort_by_key(|Fault { cause, effects }| {
        let is_lost_switch = cause.kind == Kind::Unreachable && model.node(cause.place.node).is_switch();
        (cause.kind, !is_lost_switch, Reverse(effects.len()))
    });
    faults
}

fn subnet_of_root(model: &Model, node: NodeId) -> Option<usize> {
    model.roots.iter().find(|(_, root)| root.node == node).map(|(&vantage, _)| vantage)
}

fn lost_host(model: &Model, first: NodeId) -> Finding {
    let name = model.cabling.device(first).map_or("", |(host, _)| &host.name);
    let text = format!("no adapter of {name} can be reached");
    Finding { kind: Kind::Unreachable, place: first.into(), text }
}

/// Why each node cannot be reached. The nearest to blame are those with a cable to a node that answers. Whatever lies
/// behind a lost switch is put down to that.
fn causes_of_lost_nodes(model: &Model) -> HashMap<NodeId, Cause> {
    let is_lost = |node| model.node(node).is_reached == Some(false);
    let cables = |node| model.ends(node).filter_map(|end| Some((end, model[end].peer?)));
    let (switches, others): (Vec<_>, Vec<_>) =
        model.nodes().map(|(id, _)| id).filter(|&id| is_lost(id)).partition(|&id| model.node(id).is_switch());
    let own_cause = |node| {
        let live = Vec::from_iter(cables(node).filter(|(_, far)| !is_lost(far.node)));
        match live[..] {
            // One cable joins an adapter to the fabric, or the fabric to the adapter that the monitor uses.
            [(end, far)]
                if model.is_down(end)
                    && (cables(node).count() == 1 || model.roots.values().any(|&it| it == far)) =>
            {
                Cause::Link(end.min(far))
            }
            _ => Cause::Node(node),
        }
    };
    let nearest = switches.iter().filter(|&&switch| cables(switch).any(|(_, far)| !is_lost(far.node)));
    let mut queue = VecDeque::from_iter(nearest.copied());
    let mut causes = HashMap::from_iter(queue.iter().map(|&switch| (switch, own_cause(switch))));
    while let Some(switch) = queue.pop_front() {
        for (_, End { node, .. }) in cables(switch) {
            if is_lost(node) && !causes.contains_key(&node) {
                causes.insert(node, causes[&switch]);
                queue.extend(model.node(node).is_switch().then_some(node));
            }
        }
    }
    let unexplained = Vec::from_iter(others.into_iter().filter(|node| !causes.contains_key(node)));
    for node in unexplained {
        let devices = model.cabling.device(node).map_or(&[][..], |(host, _)| &host.devices);
        let is_host_lost = devices.len() > 1 && devices.iter().all(|device| is_lost(device.node));
        causes.insert(node, if is_host_lost { Cause::Host(devices[0].node) } else { own_cause(node) });
    }
    causes
}
