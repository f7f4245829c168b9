//! A recipe's `key=value` list. Letter case and spaces do not matter.

use std::ops::RangeInclusive;

use softib_wire::{Rate, Speed, Width};

use super::RecipeError;

/// Other names for keys.
const ALIASES: [(&str, &str); 2] = [("adapters", "rails"), ("speed", "rate")];

pub(super) struct Options(Vec<(&'static str, String)>);

impl Options {
    pub fn parse(text: &str, known: &'static [&'static str]) -> Result<Self, RecipeError> {
        let mut options = Self(Vec::new());
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (key, value) = item
                .split_once('=')
                .filter(|(_, value)| !value.contains('='))
                .ok_or_else(|| RecipeError::NotKeyValue(item.to_owned()))?;
            let meant = ALIASES.iter().find(|(alias, _)| same_word(alias, key)).map_or(key, |alias| alias.1);
            let key = known
                .iter()
                .find(|known| same_word(known, meant))
                .ok_or_else(|| RecipeError::UnknownKey { key: key.trim().to_owned(), known })?;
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

    /// The rate of every link, from the keys `rate` and `width`.
    pub fn rate(&self) -> Result<Rate, RecipeError> {
        let speeds = Speed::ALL.map(Speed::name).join(", ");
        let (rate_width, speed) = self
            .value("rate", parse_rate, &format!("one of {speeds}, alone or after a width as in 4xEDR"))?
            .unwrap_or((None, Speed::Edr));
        let width = self.value("width", parse_width, "one of 1x, 2x, 4x, 8x, 12x")?;
        if rate_width.zip(width).is_some_and(|(a, b)| a != b) {
            return Err(RecipeError::Repeated("width"));
        }
        Ok(Rate { width: width.or(rate_width).unwrap_or(Width::X4), speed })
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

fn parse_rate(text: &str) -> Option<(Option<Width>, Speed)> {
    if let Some(speed) = Speed::from_name(text) {
        return Some((None, speed));
    }
    let (width, speed) = text.split_once('x')?;
    Some((Some(parse_width(width)?), Speed::from_name(speed)?))
}
