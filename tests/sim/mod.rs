//! `sim`, `sweep`, `merge` and `run --record` as users type them. `crates/sim/tests` judges the model.

mod options;
mod recording;
mod results;
mod sweeps;
