//! `sim`, `sweep`, `merge` and `run --record` as users type them. `crates/sim/tests` judges the model.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../plan/helpers.rs"]
mod helpers;

mod recording;
mod results;
mod sweeps;
