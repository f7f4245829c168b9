//! `softib watch`: its page in Chromium, and its metrics under promtool and beside perfquery.

mod browser;
mod metrics;
mod page;
mod watcher;
