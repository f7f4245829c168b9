//! The manual: its commands run as written, and its links lead somewhere.

pub mod commands;
mod links;
mod page;
