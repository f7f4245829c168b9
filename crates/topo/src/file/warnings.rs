//! Warnings, a few of each kind, so that a fault on every line does not flood the terminal.

use std::collections::BTreeMap;
use std::fmt;

const SHOWN: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    IgnoredLine,
    UndefinedAdapter,
    OneEnd,
    RatesDiffer,
    NoRate,
    NoGuid,
    Director,
    AmbiguousWidth,
    SharedGuid,
    SharedLid,
    UnendedTable,
}

#[derive(Default)]
pub(super) struct Warnings(BTreeMap<Kind, (usize, Vec<String>)>);

impl Warnings {
    /// `text` is called only for a warning that is shown.
    pub fn add<T: fmt::Display>(&mut self, kind: Kind, line: usize, text: impl FnOnce() -> T) {
        let (count, shown) = self.0.entry(kind).or_default();
        *count += 1;
        if shown.len() < SHOWN {
            shown.push(format!("line {line}: {}", text()));
        }
    }

    pub fn finish(self) -> Vec<String> {
        let kinds = self.0.into_values().flat_map(|(count, mut shown)| {
            if count > SHOWN {
                shown[SHOWN - 1] += &format!(" (and {} more like it)", count - SHOWN);
            }
            shown
        });
        kinds.collect()
    }
}
