//! Routing engines: a topology with LIDs in, forwarding tables out. And a check of any tables.

mod check;
mod dump;
mod engine;
mod multicast;
mod progress;
mod tables;

pub use check::{LostRoute, Place, Report, Survey, check, effective_bisection, survey};
pub use dump::{Dump, DumpError, Loaded, write_dump};
pub use engine::{Engine, MAX_VLS, RouteError, Router, UnknownEngine, is_grid};
pub use multicast::multicast_tree;
pub use progress::{Progress, Silent};
pub use tables::Tables;
