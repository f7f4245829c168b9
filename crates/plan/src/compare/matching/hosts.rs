//! Pairs hosts by name, and then their devices.

use std::collections::{BTreeMap, HashMap, HashSet};

use softib_topo::{Device, End, Host, Hosts, NodeId, Topology};

use super::{Matching, sole_owners};
use crate::compare::names::plain;

/// Hosts of one name, or of one name but for a domain or leading zeros.
pub(super) fn by_name(hosts: &[Hosts; 2]) -> Vec<[&Host; 2]> {
    let short = |host: &Host| plain(host.name.split('.').next().unwrap_or_default());
    let keys: [&dyn Fn(&Host) -> String; 2] = [&|host| host.name.to_ascii_lowercase(), &short];
    let owners =
        |key: &dyn Fn(&Host) -> String| sole_owners(hosts.each_ref().map(|it| it.iter().map(key).zip(0..)));
    let mut pairs: Vec<[usize; 2]> = keys.into_iter().flat_map(owners).collect();
    pairs.sort();
    pairs.dedup();
    pairs.into_iter().filter_map(|[old, new]| Some([hosts[0].get(old)?, hosts[1].get(new)?])).collect()
}

/// The pairs of devices that have one name, and the pairs that have two.
///
/// Devices of other names are paired in order. A host that has lost one goes by the names of the hosts like it, so that
/// its later devices keep their places.
pub(super) fn devices(hosts: &[[&Host; 2]]) -> (Vec<[NodeId; 2]>, Vec<[NodeId; 2]>) {
    let names =
        |host: &Host| Vec::from_iter(host.devices.iter().map(|device| device.name.to_ascii_lowercase()));
    let lists: Vec<_> = hosts.iter().map(|pair| pair.map(names)).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    lists.iter().for_each(|[was, is]| *counts.entry((was, is)).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&((was, is), count)| (was.len() == is.len(), count));
    // The best comes last, and replaces the others.
    let usual: HashMap<_, _> = counts.into_iter().map(|(lists, _)| lists).collect();

    let (mut namesakes, mut renamed) = (Vec::new(), Vec::new());
    for ([old, new], [was, is]) in hosts.iter().zip(&lists) {
        let usual = usual[was];
        let now = match (was != is && are_nested(is, usual) && !are_nested(was, usual), are_nested(was, is)) {
            (true, _) => usual,
            (_, true) => was,
            _ if was.len() == is.len() => is,
            _ => continue,
        };
        let nodes: HashMap<_, _> = is.iter().zip(&new.devices).collect();
        for ((device, before), name) in old.devices.iter().zip(was).zip(now) {
            let pair = nodes.get(name).map(|other| [device.node, other.node]);
            if name == before { namesakes.extend(pair) } else { renamed.extend(pair) }
        }
    }
    (namesakes, renamed)
}

/// Whether one list has all of the other's names.
fn are_nested(a: &[String], b: &[String]) -> bool {
    let [a, b] = [a, b].map(HashSet::<&String>::from_iter);
    a.is_subset(&b) || b.is_subset(&a)
}

/// Pairs a host's remaining devices by the switches that they are on.
pub(super) fn pair_other_devices(fabrics: [&Topology; 2], hosts: &[[&Host; 2]], matching: &mut Matching) {
    for [old, new] in hosts {
        let was = old.devices.iter().filter(|device| matching.after(device.node).is_none());
        let was = was.filter_map(|it| Some((matching.after(socket(fabrics[0], it)?.node)?, it.node)));
        let is = new.devices.iter().filter(|device| matching.before(device.node).is_none());
        let is = is.filter_map(|it| Some((socket(fabrics[1], it)?.node, it.node)));
        matching.pair_all(sole_owners([Vec::from_iter(was), Vec::from_iter(is)].map(Vec::into_iter)));
    }
}

/// Pairs an adapter that names no host, as when the host is off, with the one on the same port. Returns how many.
pub(super) fn pair_nameless(fabrics: [&Topology; 2], hosts: &[Hosts; 2], matching: &mut Matching) -> usize {
    let [was, is] = hosts.each_ref().map(|hosts| {
        hosts.iter().flat_map(|host| host.devices.iter().map(|device| (device, is_nameless(host))))
    });
    let was =
        was.filter(|(device, _)| matching.after(device.node).is_none()).filter_map(|(device, nameless)| {
            let end = socket(fabrics[0], device)?;
            Some((End { node: matching.after(end.node)?, ..end }, (device.node, nameless)))
        });
    let is = is.filter(|(device, _)| matching.before(device.node).is_none());
    let is = is.filter_map(|(device, nameless)| Some((socket(fabrics[1], device)?, (device.node, nameless))));
    let mut pairs = sole_owners([Vec::from_iter(was), Vec::from_iter(is)].map(Vec::into_iter));
    // If neither names a host, both fabrics are scans, and another GUID is another machine.
    pairs.retain(|[old, new]| old.1 != new.1);
    matching.pair_all(pairs.iter().map(|pair| pair.map(|(node, _)| node)));
    pairs.len()
}

/// Whether the host's name was made from a GUID.
pub(super) fn is_nameless(host: &Host) -> bool {
    let digits = host.name.strip_prefix("host-").and_then(|rest| rest.get(..16));
    digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The port that a device's first cable leads to.
pub(super) fn socket(topology: &Topology, device: &Device) -> Option<End> {
    topology.node(device.node).links().next().map(|(_, link)| link.peer)
}
