//! Where subnet managers run. A port shows IsSM for as long as a manager has it open.

use std::time::Instant;

use softib_topo::End;
use softib_wire::smp::capability;

use crate::model::{Model, Place, Port};

impl Model {
    /// Finds the managers that a sweep has seen, and logs those that have come or gone since the sweep before.
    pub fn note_managers(&mut self, sweep: u64, now: Instant) {
        let is_manager = |port: &Port| {
            let has_bit =
                port.info.as_ref().is_some_and(|info| info.capability_mask & capability::IS_SM != 0);
            has_bit && port.heard_in == sweep && port.visit.is_some()
        };
        let ports = self.nodes().flat_map(|(node, it)| {
            (0..=u8::MAX)
                .zip(&it.ports)
                .filter(|(_, it)| is_manager(it))
                .map(move |(port, _)| End { node, port })
        });
        let found = Vec::from_iter(ports);
        let Some(before) = self.managers.replace(found.clone()) else { return };
        for (these, others, news) in [(&before, &found, "has gone"), (&found, &before, "has appeared")] {
            for end in these.iter().filter(|end| others.binary_search(end).is_err()) {
                let text = format!("the subnet manager on {} {news}", self.name(end.node));
                self.tell(Place::from(end.node), text, now);
            }
        }
    }

    /// The monitor's own port in each subnet that has no manager.
    pub fn unmanaged(&self) -> impl Iterator<Item = End> {
        let sees_subnet = |root: End| {
            let node = self.node(root.node);
            node.is_reached == Some(true) && (node.is_switch() || self[root].has_link())
        };
        let lacks_manager = |vantage| {
            let is_there = |&manager: &End| self.vantage(manager).is_none_or(|it| it == vantage);
            self.managers.as_ref().is_some_and(|managers| !managers.iter().any(is_there))
        };
        let roots = self.roots.iter();
        roots
            .filter(move |&(&vantage, &root)| sees_subnet(root) && lacks_manager(vantage))
            .map(|(_, &root)| root)
    }
}
