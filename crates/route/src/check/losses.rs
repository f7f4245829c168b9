//! Follows routes hop by hop, to count and describe those that do not arrive.

use softib_topo::{End, Topology};
use softib_wire::Lid;
use softib_wire::smp::LinearForwardingBlock;

use super::island::{Destination, Island};
use super::{LostRoute, Place, Report};

/// What becomes of a packet for one LID that is at a given switch.
#[derive(Clone, Copy)]
enum Fate {
    Arrives,
    Lost { fault: End, circles: bool },
}

pub(super) fn count(topology: &Topology, island: &Island, suspects: &[Destination], report: &mut Report) {
    for destination in suspects {
        for (at, fate) in fates(island, destination).into_iter().enumerate() {
            let Some(Fate::Lost { fault, circles }) = fate else { continue };
            let switch = &island.switches[at];
            report.lost_pairs += switch.senders - u64::from(at == destination.exit.0);
            report.first_lost.get_or_insert_with(|| LostRoute {
                from: Place::of(topology, switch.output(0)),
                to: Place::of(topology, destination.owner),
                lid: Lid(destination.lid),
                fault: Place::of(topology, fault),
                circles,
            });
        }
    }
}

/// By switch, the fate of packets to a destination. Each switch is visited once: a walk stops where it meets an earlier
/// walk, or itself.
fn fates(island: &Island, destination: &Destination) -> Vec<Option<Fate>> {
    let mut fates = vec![None; island.switches.len()];
    let mut walk = Vec::new();
    for mut at in 0..fates.len() {
        let fate = loop {
            if let Some(fate) = fates[at] {
                break fate;
            }
            let switch = &island.switches[at];
            let entry = switch.table.get(usize::from(destination.lid));
            let port = entry.copied().unwrap_or(LinearForwardingBlock::NO_PORT);
            // A provisional fate, which this walk sees again only if it goes round a loop.
            fates[at] = Some(Fate::Lost { fault: switch.output(port), circles: true });
            walk.push(at);
            match switch.neighbour(port) {
                Some(next) => at = next,
                None if destination.exit == (at, port) => break Fate::Arrives,
                None => break Fate::Lost { fault: switch.output(port), circles: false },
            }
        };
        walk.drain(..).for_each(|passed| fates[passed] = Some(fate));
    }
    fates
}
