//! Numbers and lists in messages.

pub use softib_topo::{count, grouped};

/// Lists items as `a`, `a and b`, or `a, b, c and 4 more`.
pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 4;
    let mut items = items.into_iter();
    let mut words: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    if let more @ 1.. = items.count() {
        words[SHOWN - 1] = format!("{} more", more + 1);
    }
    match words.split_last() {
        Some((last, first @ [_, ..])) => format!("{} and {last}", first.join(", ")),
        _ => words.concat(),
    }
}

/// What the switches of a tier are called. Leaves are level 0.
pub fn tier_name(level: usize) -> String {
    ["leaves", "spines", "cores"]
        .get(level)
        .map_or_else(|| format!("tier {}", level + 1), |it| it.to_string())
}
