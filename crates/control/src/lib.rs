//! The protocol between a fabric's daemon and its clients: commands, and programs on hosts.
//!
//! A client makes a [`Connection`] to the socket in the fabric's [`folder`]. Its first message is one of
//! [`opening`], and gives the connection its role. Each role has a module here, with an enum of the requests that it
//! allows. The daemon logs any other request, and closes the connection.
//!
//! A request is either a [`Call`], which names the type of its reply, or a [`Notice`], which has none. Whatever
//! the daemon sends is an [`Answer`], so any call may be refused with a reason.

pub mod capture;
pub mod command;
mod connection;
pub mod device;
pub mod faults;
pub mod folder;
pub mod gateway;
pub mod guest;
pub mod opening;
pub mod packets;
mod requests;
pub mod sdp;
pub mod ucma;
pub mod umad;

pub use softib_fabric::Frame;

pub use connection::{Connection, Listener};
pub use requests::{
    Answer, Call, Error, Incoming, Notice, Request, Role, RoleKind, receive_reply, send_request,
};
