//! Routing engines: a topology with LIDs in, forwarding tables out. And a check of any tables.

mod change;
mod check;
mod dump;
mod engine;
mod multicast;
pub mod parallel;
mod progress;
mod tables;

pub use change::TrunkChange;
pub use check::{AllToAll, LostRoute, Place, Report, Survey, all_to_all, check, effective_bisection, survey};
pub use dump::{Dump, DumpError, Loaded, write_dump};
pub use engine::{Engine, MAX_VLS, RouteError, Router, UnknownEngine, is_grid, spare_slow_cables};
pub use multicast::multicast_tree;
pub use progress::{Progress, Silent};
pub use tables::Tables;
