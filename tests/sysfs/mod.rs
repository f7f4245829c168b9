//! What monitoring tools and scripts find in a host's `/sys` and `/dev`.

mod counters;
mod device_nodes;
mod node_exporter;
