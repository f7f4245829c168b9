//! A fabric's cabling: graph, recipes and file formats.

mod file;
mod graph;
mod hosts;
mod recipe;
mod text;

pub use file::{FileError, MAX_FILE_BYTES, Problem, Reading, read};
pub use graph::{CableError, End, Link, Node, NodeId, NodeKind, Port, Topology};
pub use hosts::{Device, Host, Hosts, RenameError, UnknownHost};
pub use recipe::{DEFAULT_RECIPE, RecipeError, build, is_recipe};
