//! Reads what the diagnostics print.

/// The values of every `Name:.....value` or `name.....value` line.
pub fn fields<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let after_name = text.lines().filter_map(|line| line.trim().strip_prefix(name));
    let values = after_name.filter(|rest| rest.starts_with([':', '.']));
    values.map(|rest| rest.strip_prefix(':').unwrap_or(rest).trim_start_matches('.').trim()).collect()
}

/// The first value of that name.
#[track_caller]
pub fn field<'a>(text: &'a str, name: &str) -> &'a str {
    let Some(&value) = fields(text, name).first() else { panic!("no {name} in:\n{text}") };
    value
}

#[track_caller]
pub fn count(text: &str, name: &str) -> u64 {
    number(field(text, name))
}

/// Decimal, or hexadecimal after `0x`.
#[track_caller]
pub fn number(word: &str) -> u64 {
    let parsed = word.strip_prefix("0x").map_or_else(|| word.parse(), |hex| u64::from_str_radix(hex, 16));
    let Ok(value) = parsed else { panic!("{word:?} is not a number") };
    value
}

/// What lies between the first `open` and the next `close`.
#[track_caller]
pub fn between<'a>(text: &'a str, open: &str, close: &str) -> &'a str {
    let found = text.split_once(open).and_then(|(_, rest)| rest.split_once(close));
    let Some((inside, _)) = found else { panic!("nothing between {open:?} and {close:?} in:\n{text}") };
    inside
}

/// Each line, with every run of blanks made one space.
pub fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in:\n{text}"));
}
