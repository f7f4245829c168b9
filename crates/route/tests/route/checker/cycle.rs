//! Finds a credit loop, with none of the product's logic.

use std::collections::HashSet;
use std::hash::Hash;

/// Drops each wait on a channel that itself waits on nothing. What is left is a cycle, or leads to one.
pub fn has_cycle<Channel: Copy + Eq + Hash>(mut waits: HashSet<(Channel, Channel)>) -> bool {
    loop {
        let waiting: HashSet<Channel> = waits.iter().map(|&(channel, _)| channel).collect();
        let before = waits.len();
        waits.retain(|(_, next)| waiting.contains(next));
        if waits.len() == before {
            return before > 0;
        }
    }
}
