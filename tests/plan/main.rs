//! `check`, `route`, `design`, `pcie` and `export`, judged by stock programs.

#[path = "../support/mod.rs"]
mod support;

#[path = "../stock/pair.rs"]
mod pair;
#[path = "../ibsim/simulator.rs"]
mod simulator;

mod commands;
mod exports;
mod helpers;
mod inputs;
mod opensm;
mod quality;
mod twins;
