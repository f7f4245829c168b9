//! Breaks a running fabric, and mends it.
//!
//! [`Scenarios`] says when each fault is due, [`Targets`] what it happens to, and [`Injector`] makes it happen.

mod flaps;
mod injector;
mod scenarios;
mod targets;

pub use flaps::Flaps;
pub use injector::Injector;
pub use scenarios::{Moment, Scenarios};
pub use targets::Targets;

/// A share of packets is rounded to one part in this many, which hides the error of its stored form.
const PARTS: f64 = 1e8;

pub(crate) fn rounded(share: f64) -> f64 {
    (share * PARTS).round() / PARTS
}

pub fn percent(share: f64) -> String {
    format!("{}%", (share * PARTS).round() / (PARTS / 100.0))
}
