//! The subnet manager: MADs and time in, MADs out. It does no I/O, and knows only what agents tell it.
//!
//! It discovers by directed route, keeps the LIDs that it finds, loads tables that have no credit loop, and takes ports
//! through Armed to Active.
//!
//! It applies the settings that it was given. For the rest, a port in use keeps its own, and any other gets what was
//! commonest when this manager took over. P_Key tables are remembered by port GUID.

mod changes;
pub mod config;
mod discovery;
mod election;
mod error;
mod event;
mod exchange;
mod given;
mod interest;
mod known_groups;
mod lanes;
mod lids;
mod loading;
mod make;
mod manager;
mod memberships;
mod multicast;
mod pkeys;
mod plan;
mod request;
mod routes;
mod settings;
mod survey;
mod usual;
mod view;

pub use changes::Change;
pub use config::Config;
pub use error::Error;
pub use event::{DryRun, Event, Outcome, Sets};
pub use exchange::{Asked, Exchange};
pub use given::GivenTables;
pub use interest::{Interest, LISTENS_FOR};
pub use manager::SubnetManager;
pub use softib_route::Engine;
