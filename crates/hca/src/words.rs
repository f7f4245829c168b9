//! Small helpers for explanations.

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

/// `1 byte`, `4,096 bytes`.
pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{} {noun}{}", Count(count), if count == 1 { "" } else { "s" })
}

/// Thins out a failure that can repeat millions of times a second.
#[derive(Debug, Default)]
pub(crate) struct Repeats(u64);

impl Repeats {
    /// Gives the text for the first ten occurrences, and then for the 100th, the 1,000th and so on.
    pub fn thin(&mut self, text: impl FnOnce() -> String) -> Option<String> {
        self.0 += 1;
        match self.0 {
            ..10 => Some(text()),
            count if count == 10u64.pow(count.ilog10()) => Some(format!(
                "{} ({} like it so far; the next is logged at {})",
                text(),
                Count(count),
                Count(count * 10)
            )),
            _ => None,
        }
    }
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
    fn a_million_repeats_make_fifteen_lines() {
        let mut repeats = Repeats::default();
        assert_eq!((0..1_000_000).filter_map(|_| repeats.thin(String::new)).count(), 15);
    }
}
