//! Recipes, files and names.

mod common;
mod file;
mod file_properties;
mod hosts;
mod lists;
mod names;
mod pcie;
mod recipe;
mod shapes;
mod shared_files;
