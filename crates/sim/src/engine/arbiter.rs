//! VL arbitration (IBA 7.6.9): two weighted round-robin tables, the first of which has priority up to a limit.
//!
//! An entry that overdraws its weight owes the difference in its next turn. The architecture drops that debt, which
//! rounds weights up to whole packets; here they hold exactly at any MTU.

use crate::model::Weight;
use crate::network::{BLOCK, Network};

/// The blocks that one unit of VLHighLimit allows.
const LIMIT_BLOCKS: u32 = 4096 / BLOCK;

#[derive(Clone, Copy, Default)]
pub(super) struct Arbiter {
    /// The current entry of the high-priority table, and that of the low-priority table.
    turns: [Turn; 2],
    /// The blocks of high priority sent since the last packet of low priority.
    sent_high: u32,
    /// By VL: what is left of its weight, or what it owes.
    balances: [i16; 15],
}

#[derive(Clone, Copy, Default)]
struct Turn {
    entry: u16,
    /// Whether the entry has had its weight in this turn.
    is_paid: bool,
}

impl Arbiter {
    /// Picks the VL that sends next. `sendable` gives the size in blocks of a VL's next packet, if that has credits.
    pub fn choose(&mut self, network: &Network, sendable: impl Fn(usize) -> Option<u32>) -> Option<usize> {
        let limit = network.model.high_limit;
        let has_had_enough = limit != u8::MAX && self.sent_high >= (u32::from(limit) * LIMIT_BLOCKS).max(1);
        let order = if has_had_enough { [1, 0] } else { [0, 1] };
        let (table, vl) = order
            .into_iter()
            .find_map(|table| Some((table, self.next(table, &network.priorities[table], &sendable)?)))?;
        self.sent_high = if table == 0 { self.sent_high.saturating_add(sendable(vl)?) } else { 0 };
        Some(vl)
    }

    fn next(
        &mut self,
        table: usize,
        entries: &[Weight],
        sendable: &impl Fn(usize) -> Option<u32>,
    ) -> Option<usize> {
        entries.iter().find_map(|entry| sendable(entry.vl.index()))?;
        let turn = &mut self.turns[table];
        loop {
            let entry = entries[usize::from(turn.entry)];
            let balance = &mut self.balances[entry.vl.index()];
            match sendable(entry.vl.index()) {
                Some(blocks) => {
                    *balance +=
                        if std::mem::replace(&mut turn.is_paid, true) { 0 } else { entry.blocks.into() };
                    if *balance > 0 {
                        *balance -= blocks as i16;
                        return Some(entry.vl.index());
                    }
                }
                // Weight cannot be saved up.
                None => *balance = (*balance).min(0),
            }
            *turn = Turn { entry: (turn.entry + 1) % entries.len() as u16, is_paid: false };
        }
    }
}
