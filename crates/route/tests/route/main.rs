//! The engines, the checker and the dumps.

mod check;
mod checker;
mod dumps;
mod engines;
mod graphs;
mod multicast;
mod rates;
mod rerouting;
