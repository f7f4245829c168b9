//! `softib watch`: its page in Chromium, and its metrics under promtool and beside perfquery.

mod browser;
mod clients;
mod metrics;
mod options;
mod page;
pub mod watcher;
