//! Recipes, files and names.

mod common;
mod file;
mod file_properties;
mod hosts;
mod input;
mod lists;
mod names;
mod pcie;
mod rates;
mod recipe;
mod shapes;
mod shared_files;
