//! The administrator, asked as clients ask it, over a subnet that is only data.

mod client;
mod events;
mod groups;
mod model;
mod paths;
mod random;
mod records;
mod services;
