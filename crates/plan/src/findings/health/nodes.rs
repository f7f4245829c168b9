//! Chips that are hot, and boards of one kind with different firmware.

use std::collections::BTreeMap;

use softib_topo::health::Health;

use crate::findings::{Findings, Kind, Severity, whole};
use crate::words::list;

/// Adapters and switches begin to protect themselves at about 105.
const HOT_CELSIUS: i16 = 95;

pub(super) fn find(found: &mut Findings, health: &Health) {
    let topology = found.topology;
    let mut boards = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (id, node) in topology.nodes() {
        let Some(known) = health.node(topology, id) else { continue };
        if let Some(celsius) = known.celsius.filter(|&celsius| celsius >= HOT_CELSIUS) {
            let message = format!("{} is at {celsius} C", found.names.node(id));
            found.add(Severity::Warning, Kind::HotChip, celsius as u64 / 5, &[whole(id)], message);
        }
        // An aggregation node has no board, and repeats its switch's firmware.
        if let Some((firmware, board)) = known.firmware.zip(known.board.as_ref()) {
            boards.entry((node.device_id, board)).or_default().entry(firmware).or_default().push(id);
        }
    }
    for ((_, board), mut versions) in boards {
        let Some((newest, current)) = versions.pop_last() else { continue };
        for (firmware, nodes) in versions {
            let message = format!(
                "{} {} firmware {firmware}, and {} with the same board ({board}) has {newest}",
                list(nodes.iter().map(|&id| found.names.node(id))),
                if nodes.len() == 1 { "has" } else { "have" },
                found.names.node(current[0]),
            );
            let places = Vec::from_iter(nodes.iter().copied().map(whole));
            found.add(Severity::Note, Kind::MixedFirmware, nodes.len() as u64, &places, message);
        }
    }
}
