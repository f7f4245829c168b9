//! The `softib` command, as a user meets it.

#[path = "../support/mod.rs"]
mod support;

#[path = "../stock/account.rs"]
mod account;
#[path = "../stock/pair.rs"]
mod pair;
#[path = "../stock/report.rs"]
mod report;

mod background;
mod cleanup;
mod commands;
mod helpers;
mod install;
mod log;
mod messages;
mod privacy;
mod run;
mod unmanaged;
