//! Reads a fabric through MADs, for a live page and metrics. It sends only Gets, and does no I/O.

mod cabling;
mod causes;
mod counters;
mod crawl;
mod health;
mod history;
mod managers;
mod metrics;
mod model;
mod monitor;
mod page;
mod picture;
mod polling;
mod question;
mod rates;
mod rises;
mod traces;

pub use monitor::{MAD_TIMEOUT, Monitor, Pace};
pub use page::{Answer, COSTLY_PATHS, answer};
pub use question::ASKS_IN;
