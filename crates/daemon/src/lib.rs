//! Runs one fabric: its clients, clean-up and event log.

mod clients;
mod hosts;
pub mod log;
mod manager;
pub mod processes;
pub mod runtime;
mod server;

pub use server::{Daemon, Settings};
