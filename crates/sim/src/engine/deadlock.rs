//! Finds deadlock. Once no event is left, any packet that remains is waiting for credits that others hold.

use std::collections::BTreeMap;

use super::Engine;

/// Outputs, each of which waits for the next to make room, and the last for the first.
pub(super) fn find<const IS_PLAIN: bool>(engine: &Engine<'_, IS_PLAIN>) -> Option<Vec<usize>> {
    // For each lane whose credits are held: a lane at which one of the packets that hold them waits.
    let mut waits_for = BTreeMap::new();
    for (index, lane) in engine.lanes.iter().enumerate() {
        let first = engine.packets.get(lane.waiting.first as usize);
        for packet in std::iter::successors(first, |packet| engine.packets.get(packet.next as usize))
            .filter(|it| !it.is_new)
        {
            waits_for.entry(packet.from as usize).or_insert(index);
        }
    }
    // A lane with packets waiting is itself short of credits, so the walk never ends but in a cycle.
    let (mut walk, mut seen) = (vec![*waits_for.values().next()?], BTreeMap::new());
    loop {
        let at = walk[walk.len() - 1];
        if let Some(first) = seen.insert(at, walk.len() - 1) {
            let mut cycle: Vec<_> = walk[first + 1..].iter().map(|lane| lane / engine.lane_count).collect();
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index])?;
            cycle.rotate_left(lowest);
            return Some(cycle);
        }
        walk.push(*waits_for.get(&at)?);
    }
}
