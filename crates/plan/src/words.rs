//! Numbers and lists in messages.

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1 switch` or `2,048 switches`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{} {noun}{}", grouped(number), if noun.ends_with("ch") { "es" } else { "s" }),
    }
}

/// `a`, `a and b`, or `a, b, c and 4 more`.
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
