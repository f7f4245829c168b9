//! Everything that crosses processes. Layouts are fixed, and hold offsets in place of pointers.
//!
//! A process may be killed between any two instructions. So each update takes effect with one
//! store, and whoever next takes the dead process's lock finishes the bookkeeping.

pub mod arena;
pub mod array;
pub mod assist;
pub mod atomics;
pub mod chunks;
pub mod inbox;
pub mod journal;
pub mod key;
pub mod lock;
pub mod meter;
pub mod responder;
pub mod ring;
pub mod segment;
pub mod switchboard;

#[cfg(test)]
mod tests;
