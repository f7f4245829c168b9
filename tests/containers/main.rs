//! softib in containers: under their limits, as their first process, and many runs at once.

#[path = "../support/mod.rs"]
mod support;

mod container;
mod entries;
mod limits;
mod loading;
mod parallel;
mod scale;
