//! A recipe's `key=value` list. Letter case and spaces do not matter.

use std::ops::RangeInclusive;

use softib_wire::{Rate, Speed, Width};

use super::RecipeError;
use crate::graph::MAX_LIDS;

/// Other names for keys.
const ALIASES: [(&str, &str); 5] = [
    ("adapters", "rails"),
    ("speed", "rate"),
    ("dimensions", "dims"),
    ("oversub", "oversubscription"),
    ("variant", "wiring"),
];

/// The keys that every recipe has.
const COMMON_KEYS: [&str; 5] = ["rate", "width", "host-rate", "uplink-rate", "planes"];

#[derive(Clone, Copy)]
pub(super) struct Rates {
    pub host: Rate,
    /// Of every link between switches.
    pub uplink: Rate,
}

impl Rates {
    pub fn fastest(self) -> Speed {
        self.host.speed.max(self.uplink.speed)
    }
}

pub(super) struct Options(Vec<(&'static str, String)>);

impl Options {
    pub fn parse(text: &str, own_keys: &[&'static str]) -> Result<Self, RecipeError> {
        let known = [own_keys, &COMMON_KEYS].concat();
        let mut options = Self(Vec::new());
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (key, value) = item
                .split_once('=')
                .filter(|(_, value)| !value.contains('='))
                .ok_or_else(|| RecipeError::NotKeyValue(item.to_owned()))?;
            let meant = ALIASES.iter().find(|(alias, _)| same_word(alias, key)).map_or(key, |alias| alias.1);
            let key = known.iter().find(|known| same_word(known, meant)).ok_or_else(|| {
                RecipeError::UnknownKey { key: key.trim().to_owned(), known: known.clone() }
            })?;
            if options.get(key).is_some() {
                return Err(RecipeError::Repeated(key));
            }
            options.0.push((key, value.split_whitespace().collect::<String>().to_ascii_lowercase()));
        }
        Ok(options)
    }

    pub fn number(
        &self,
        key: &'static str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, RecipeError> {
        self.value(
            key,
            |text| text.parse().ok().filter(|number| range.contains(number)),
            &format!("a whole number from {} to {}", range.start(), range.end()),
        )
    }

    pub fn hosts(&self) -> Result<Option<usize>, RecipeError> {
        let parse = |text: &str| text.parse().ok().filter(|hosts| (1..=MAX_LIDS).contains(hosts));
        self.value("hosts", parse, &format!("a whole number from 1 to {MAX_LIDS}, the LIDs in a subnet"))
    }

    pub fn choice(
        &self,
        key: &'static str,
        choices: &[&'static str],
    ) -> Result<Option<&'static str>, RecipeError> {
        let parse = |text: &str| choices.iter().copied().find(|choice| same_word(choice, text));
        self.value(key, parse, &format!("one of {}", choices.join(", ")))
    }

    /// Reads a list of sizes such as `5x5x4`.
    pub fn sizes(
        &self,
        key: &'static str,
        most: usize,
        largest: usize,
    ) -> Result<Option<Vec<usize>>, RecipeError> {
        let parse = |text: &str| {
            let sizes = text
                .split(['x', '*', '×'])
                .map(|size| size.parse().ok().filter(|size| (1..=largest).contains(size)));
            sizes.collect::<Option<Vec<_>>>().filter(|sizes| sizes.len() <= most)
        };
        self.value(key, parse, &format!("up to {most} sizes, as in 5x5x4"))
    }

    /// A ratio of at least 1, written `2`, `1.5` or `3:2`.
    pub fn ratio(&self, key: &'static str) -> Result<Option<f64>, RecipeError> {
        let parse = |text: &str| {
            let (more, less) = text.split_once(':').unwrap_or((text, "1"));
            Some(more.parse::<f64>().ok()? / less.parse::<f64>().ok()?)
                .filter(|ratio| (1.0..=64.0).contains(ratio))
        };
        self.value(key, parse, "a ratio from 1 to 64, written as 2, 1.5 or 3:2")
    }

    /// The keys `rate` and `width` give the rate of links that have no key of their own.
    pub fn rates(&self, usual: Speed) -> Result<Rates, RecipeError> {
        let speeds = Speed::ALL.map(Speed::name).join(", ");
        let expected = format!("one of {speeds}, alone or after a width as in 4xEDR");
        let (rate_width, speed) = self.value("rate", parse_rate, &expected)?.unwrap_or((None, usual));
        let width = self.value("width", parse_width, "one of 1x, 2x, 4x, 8x, 12x")?;
        if rate_width.zip(width).is_some_and(|(a, b)| a != b) {
            return Err(RecipeError::Repeated("width"));
        }
        let rate = Rate { width: width.or(rate_width).unwrap_or(Width::X4), speed };
        let own = |key| self.value(key, Rate::from_name, &expected).map(|own| own.unwrap_or(rate));
        Ok(Rates { host: own("host-rate")?, uplink: own("uplink-rate")? })
    }

    fn value<T>(
        &self,
        key: &'static str,
        parse: impl Fn(&str) -> Option<T>,
        expected: &str,
    ) -> Result<Option<T>, RecipeError> {
        let bad = |value: &str| RecipeError::BadValue { key, value: value.into(), expected: expected.into() };
        self.get(key).map(|value| parse(value).ok_or_else(|| bad(value))).transpose()
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str())
    }
}

/// Whether two words differ only in letter case, spaces, hyphens and underscores.
pub(super) fn same_word(a: &str, b: &str) -> bool {
    fn letters(word: &str) -> impl Iterator<Item = char> {
        word.chars().filter(|&c| !c.is_whitespace() && c != '-' && c != '_').map(|c| c.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

fn parse_width(text: &str) -> Option<Width> {
    Width::from_lanes(text.trim_matches('x').parse().ok()?)
}

/// Parses a rate. The width is `None` if the text gives only a speed.
fn parse_rate(text: &str) -> Option<(Option<Width>, Speed)> {
    let rate = Rate::from_name(text)?;
    Some((Some(rate.width).filter(|_| Speed::from_name(text).is_none()), rate.speed))
}
