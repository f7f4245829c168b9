//! What differs between two runs of ibdiagnet, besides cabling and counters.

use std::collections::BTreeMap;

use softib_topo::health::{Health, Manager};

use super::{locate, managers, places, ports};
use crate::findings::{Findings, Kind, Severity, whole};
use crate::words::list;

pub(crate) fn find(found: &mut Findings, health: &Health, earlier: &Health) {
    let topology = found.topology;
    let (mut updated, mut restarted) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (id, _) in topology.nodes() {
        let Some((old, new)) = earlier.node(topology, id).zip(health.node(topology, id)) else { continue };
        if let Some(versions) = old.firmware.zip(new.firmware).filter(|(old, new)| old != new) {
            updated.entry(versions).or_default().push(whole(id));
        }
        restarted.extend(
            old.uptime_seconds.zip(new.uptime_seconds).filter(|(old, new)| new < old).map(|_| whole(id)),
        );
    }
    for ((old, new), nodes) in updated {
        let names = list(nodes.iter().map(|end| found.names.node(end.node)));
        let message = format!("the firmware of {names} has gone from {old} to {new}");
        found.add(Severity::Note, Kind::ChangedFirmware, nodes.len() as u64, &nodes, message);
    }
    if !restarted.is_empty() {
        let names = list(restarted.iter().map(|end| found.names.node(end.node)));
        found.add(
            Severity::Note,
            Kind::Restarted,
            0,
            &restarted,
            format!("{names} restarted after the earlier run"),
        );
    }

    for (end, _) in ports(topology, health) {
        let [old, new] = [earlier, health].map(|run| run.module(topology, end)?.serial.as_ref());
        if let Some((old, new)) = old.zip(new).filter(|(old, new)| old != new) {
            let message = format!("{} has the module {new} in place of {old}", locate(found, health, end));
            found.add(Severity::Note, Kind::ReplacedModule, 0, &places(topology, end), message);
        }
    }

    let [old, new] = [earlier, health].map(master);
    if let Some((old, new)) = old.zip(new).filter(|(old, new)| old.node != new.node) {
        let message = format!(
            "the master has moved from {} to {}",
            managers::name(found, old),
            managers::name(found, new)
        );
        found.add(Severity::Note, Kind::SubnetManager, 1, managers::place(topology, new).as_slice(), message);
    }
}

fn master(health: &Health) -> Option<&Manager> {
    health.managers.as_ref()?.iter().find(|manager| manager.is_master)
}
