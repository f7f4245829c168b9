//! A real cluster's own forwarding tables, for an emulated copy of the cluster to run on.

use std::collections::HashMap;

use softib_route::Tables;
use softib_topo::Topology;
use softib_wire::Guid;

/// Forwarding tables by switch GUID. They are loaded as they are, faults and all, as long as each switch has as many
/// cables to other switches as it had.
#[derive(Debug, PartialEq, Eq)]
pub struct GivenTables(HashMap<Guid, (usize, Vec<u8>)>);

impl GivenTables {
    /// The fabric's ports must start with the LIDs that they have in `topology`.
    pub fn new(topology: &Topology, tables: Tables) -> Self {
        let switches =
            topology.nodes().zip(tables.into_ports()).filter(|((id, _), _)| topology.is_switch(*id));
        Self(switches.map(|((id, node), table)| (node.guid, (topology.trunks(id).count(), table))).collect())
    }

    pub(crate) fn for_found(&self, found: &Topology) -> Option<Tables> {
        let given = |switch| self.0.get(&found.node(switch).guid);
        let is_whole = found
            .switches()
            .all(|switch| given(switch).is_some_and(|(trunks, _)| *trunks == found.trunks(switch).count()));
        is_whole.then(|| {
            Tables::from_fn(found, |switch| given(switch).map(|(_, table)| table.clone()).unwrap_or_default())
        })
    }
}
