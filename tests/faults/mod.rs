//! Faults on a running fabric, what programs make of them, and captures.

mod captures;
mod commands;
mod helpers;
mod loss;
mod outages;
mod soak;
