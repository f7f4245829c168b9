//! The subnet manager: MADs and time in, MADs out. It does no I/O, and knows only what agents tell it.

pub mod config;
mod error;
mod event;
mod interest;
mod exchange;
mod lids;
mod manager;
mod plan;
mod request;
mod survey;

pub use error::Error;
pub use config::Config;
pub use event::{DryRun, Event, Outcome, Sets};
pub use interest::{Interest, LISTENS_FOR};
pub use manager::SubnetManager;
pub use softib_route::Engine;
