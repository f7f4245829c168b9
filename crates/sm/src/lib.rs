//! The subnet manager: MADs and time in, MADs out. It does no I/O, and knows only what agents tell it.

pub mod config;
mod error;
mod exchange;
mod lids;
mod manager;
mod plan;
mod request;
mod survey;

pub use error::Error;
pub use manager::{Outcome, Phase, SubnetManager, Transmit};
pub use softib_route::Engine;
