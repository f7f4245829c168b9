//! `softib watch`: its page in Chromium, and its metrics under promtool and beside perfquery.

#[path = "../stock/pair.rs"]
mod pair;
#[allow(dead_code)]
#[path = "../management/printed.rs"]
mod printed;
#[path = "../ibsim/simulator.rs"]
mod simulator;
#[path = "../support/mod.rs"]
mod support;

mod browser;
mod metrics;
mod page;
mod watcher;
