//! A port's folders of counters.

use softib_fabric::{CM_MESSAGES, CmGroup, Fabric, PortId, TransportCounter};
use softib_kernel::attributes::COUNTERS;

/// Counters of things that do not happen on this fabric. Monitoring tools expect the files.
const IDLE_COUNTERS: [&str; 5] = [
    "excessive_buffer_overrun_errors",
    "link_error_recovery",
    "local_link_integrity_errors",
    "port_rcv_remote_physical_errors",
    "port_xmit_wait",
];

/// Each counter's folder, name and value.
pub fn port_counters(
    fabric: &Fabric,
    port: PortId,
) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
    let counters = fabric.counters(port);
    let link = COUNTERS.map(|(name, read)| ("counters", name, read(&counters)));
    let idle = IDLE_COUNTERS.map(|name| ("counters", name, 0));
    let transport = TransportCounter::ALL
        .map(|(counter, name)| ("hw_counters", name, fabric.view().transport_count(port, counter).into()));
    let connections = CmGroup::ALL.into_iter().flat_map(move |(group, folder)| {
        CM_MESSAGES
            .into_iter()
            .zip(fabric.cm_counts(port, group))
            .map(move |(name, count)| (folder, name, count))
    });
    link.into_iter().chain(idle).chain(transport).chain(connections)
}
