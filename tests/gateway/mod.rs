//! Gateways to Ethernet. Those with Soft-RoCE at the other end are in `vm`.

mod cases;
mod commands;
pub mod ethernet;
mod flood;
mod machines;
pub mod programs;
