//! Recipes, files and names.

mod common;
mod file;
mod file_properties;
mod hosts;
mod input;
mod lists;
mod name_map;
mod names;
mod pcie;
mod plans;
mod rates;
mod recipe;
mod shapes;
mod shared_files;
