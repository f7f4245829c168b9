//! What several fuzz targets share.

mod damage;
mod subnet;

use std::collections::HashSet;

use softib_plan::export::{Format, read_json};
use softib_topo::{Link, MAX_LIDS, Topology};

pub use damage::{Damage, Edits};
pub use subnet::Subnet;

/// A message must be one line, with nothing that a terminal acts on, whatever the input held.
#[track_caller]
pub fn assert_printable(message: impl std::fmt::Display) {
    let message = format!("{message:#}");
    assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
}

/// The graph of a reader or a recipe is within the limits, and softib reads back what it writes of it.
pub fn check_topology(topology: &Topology) {
    assert!(topology.end_ports().count() <= MAX_LIDS);
    for (end, link) in topology.cables() {
        assert_eq!(topology.port(link.peer).link, Some(Link { peer: end, ..link }));
    }
    let written = |format: Format| {
        let mut bytes = Vec::new();
        format.write(topology, &mut bytes).unwrap();
        bytes
    };
    assert_eq!(&read_json(&written(Format::Json)).unwrap(), topology);

    // A scan knows a node by its GUID alone, and has no place for an uncabled port's address.
    let guids: HashSet<_> = topology.nodes().map(|(_, node)| node.guid).collect();
    if !guids.is_empty() && guids.len() == topology.nodes().len() {
        let again = softib_topo::read(&written(Format::Ibnetdiscover)).unwrap().topology;
        assert!(again.cables().eq(topology.cables()));
        assert!(again.nodes().map(|(_, node)| node.guid).eq(topology.nodes().map(|(_, node)| node.guid)));
    }
}
