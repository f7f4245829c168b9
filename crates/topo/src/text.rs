//! Ordering and quoting of users' text, and numbers in messages.

use std::cmp::Ordering;
use std::fmt;

/// A number that prints with thousands separators.
#[derive(Clone, Copy, Debug)]
pub struct Count<T>(pub T);

impl<T: Copy + Into<i128>> fmt::Display for Count<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.into() {
            value @ ..0 => write!(f, "-{}", Count(-value)),
            value @ ..1000 => write!(f, "{value}"),
            value => write!(f, "{},{:03}", Count(value / 1000), value % 1000),
        }
    }
}

/// `1,234,567`, as text that can be padded.
pub fn grouped(number: u64) -> String {
    Count(number).to_string()
}

/// `1 switch` or `2,048 switches`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{} {noun}{}", Count(number), if noun.ends_with("ch") { "es" } else { "s" }),
    }
}

/// Orders names as people do: runs of digits by value, and letters without regard to case.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    fn keys(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            if run[0].is_ascii_digit() {
                let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
                (b'0', digits.len(), digits)
            } else {
                (run[0].to_ascii_lowercase(), 0, &run[..0])
            }
        })
    }
    keys(a).cmp(keys(b)).then_with(|| a.cmp(b))
}

/// Users' text for a message: in backquotes, of bounded length, and with nothing a terminal acts on.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 72;
    let mut out = String::from("`");
    let mut chars = text.chars();
    for c in chars.by_ref().take(MAX_CHARS) {
        match c {
            '\t' => out.push(' '),
            '"' | '\'' | '\\' => out.push(c),
            _ => out.extend(c.escape_debug()),
        }
    }
    out + if chars.next().is_some() { "...`" } else { "`" }
}

/// Users' text as it is, but with nothing that a terminal acts on or that reorders a line.
pub fn printable(text: &str) -> String {
    text.replace(softib_wire::smp::NodeDescription::is_active, "\u{fffd}")
}

/// What follows `prefix`, which may be in any letter case.
pub(crate) fn after<'a>(prefix: &str, text: &'a str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_in_threes() {
        let printed = [0i64, 999, 1000, 1_048_576, -4096].map(|value| Count(value).to_string());
        assert_eq!(printed, ["0", "999", "1,000", "1,048,576", "-4,096"]);
    }

    #[test]
    fn numbers_sort_by_value() {
        let sorted = ["a", "a02", "a2", "a2-9", "a2-10", "A3", "a10", "a99999999999999999999999", "ab", "B"];
        let mut names = sorted;
        names.reverse();
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, sorted);
    }

    #[test]
    fn quoting_escapes_and_shortens() {
        assert_eq!(quoted("a\x1b[2J\n\"b\""), "`a\\u{1b}[2J\\n\"b\"`");
        assert_eq!(quoted(&"é".repeat(500)), format!("`{}...`", "é".repeat(72)));
    }
}
