//! The subnet managers that ibdiagnet found. It scans one subnet, so one should be master.

use softib_topo::health::{Health, Manager};
use softib_topo::{End, Topology};

use crate::findings::{Findings, Kind, Severity, whole};
use crate::words::list;

pub(super) fn find(found: &mut Findings, health: &Health) {
    let Some(managers) = &health.managers else { return };
    let (masters, others): (Vec<&Manager>, Vec<_>) = managers.iter().partition(|manager| manager.is_master);
    let places = Vec::from_iter(managers.iter().filter_map(|manager| place(found.topology, manager)));
    let name = |manager| name(found, manager);
    let (severity, message, advice) = match (&masters[..], others.iter().max_by_key(|other| other.priority)) {
        ([], _) => {
            (Severity::Error, "no subnet manager is master".to_owned(), Some("start a subnet manager"))
        }
        ([master], None) => (Severity::Note, format!("the manager on {} has no standby", name(master)), None),
        ([master], Some(other)) if other.priority > master.priority => (
            Severity::Warning,
            format!(
                "the manager on {} is master with priority {}, though the one on {} has {}",
                name(master),
                master.priority,
                name(other),
                other.priority
            ),
            Some("read the master's log for why it does not hand over"),
        ),
        ([_], _) => return,
        _ => (
            Severity::Error,
            format!("the managers on {} are each master", list(masters.iter().map(|master| name(master)))),
            Some("stop all of them but one"),
        ),
    };
    found.add(severity, Kind::SubnetManager, 0, &places, message);
    advice.into_iter().for_each(|advice| found.advise(advice));
}

pub(super) fn place(topology: &Topology, manager: &Manager) -> Option<End> {
    topology.nodes().find(|(_, node)| node.guid == manager.node).map(|(id, _)| whole(id))
}

pub(super) fn name(found: &Findings, manager: &Manager) -> String {
    place(found.topology, manager)
        .map_or(manager.node.to_string(), |end| found.names.node(end.node).to_owned())
}
