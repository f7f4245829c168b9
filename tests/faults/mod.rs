//! Faults on a running fabric, what programs make of them, and captures.

mod captures;
mod commands;
#[path = "../../crates/route/tests/route/checker/cycle.rs"]
mod cycle;
mod helpers;
mod loss;
mod outages;
mod soak;
