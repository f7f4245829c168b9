//! The manual: its commands run as written, and its links lead somewhere.

#[allow(dead_code)]
#[path = "../management/opensm.rs"]
mod opensm;
#[path = "../support/mod.rs"]
mod support;

mod commands;
mod links;
mod page;
