//! The `softib` command, as a user meets it.

mod background;
mod cleanup;
mod commands;
mod generated;
mod helpers;
mod install;
mod log;
mod messages;
mod privacy;
mod run;
mod streams;
mod unmanaged;
