//! A port's folders of counters.

use softib_fabric::{CM_MESSAGES, CmGroup, Fabric, PortId, TransportCounter};
use softib_kernel::attributes::COUNTERS;

/// Each counter's folder, name and value.
pub fn port_counters(
    fabric: &Fabric,
    port: PortId,
) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
    let counters = fabric.counters(port);
    let link = COUNTERS.map(|(name, read)| ("counters", name, read(&counters)));
    let transport = TransportCounter::ALL
        .map(|(counter, name)| ("hw_counters", name, fabric.view().transport_count(port, counter).into()));
    let connections = CmGroup::ALL.into_iter().flat_map(move |(group, folder)| {
        CM_MESSAGES
            .into_iter()
            .zip(fabric.cm_counts(port, group))
            .map(move |(name, count)| (folder, name, count))
    });
    link.into_iter().chain(transport).chain(connections)
}
