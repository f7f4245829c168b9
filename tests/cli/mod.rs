//! The `softib` command, as a user meets it.

mod background;
mod cleanup;
mod commands;
mod gate;
mod generated;
mod helpers;
mod install;
mod log;
mod messages;
mod names;
mod privacy;
mod run;
mod stalls;
mod streams;
mod unmanaged;
