//! The Sockets Direct Protocol (IBA annex A4): a byte stream over an RC connection, with no I/O.
//!
//! A [`Hello`] and a [`HelloAck`] travel in the connection manager's REQ and REP, and say what receives each end has
//! posted. Each end is then a [`Stream`], in the combined mode: short writes are copied into sends, and a long one is
//! advertised for the other end to fetch by RDMA read. There is no pipelined mode, no socket duplication and no
//! out-of-band data.

mod credits;
mod hello;
mod message;
mod stream;

pub use hello::{Hello, HelloAck, Receives};
pub use message::{Region, Violation};
pub use stream::{Readable, Settings, Stream};
