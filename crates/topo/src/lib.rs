//! A fabric's cabling: graph, recipes and file formats.

mod graph;

pub use graph::{CableError, End, Link, Node, NodeId, NodeKind, Port, Topology};
