//! The requests of a umad device.
//!
//! The connection itself brings only [`Delivery`]s, so that a program can poll and read it as it would the device.
//! A request that wants its reply carries a socket for it. One that does not is a notice, and a refusal is logged.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use softib_verbs::agent::Registration;
use softib_wire::message::Message;

use crate::Notice;
use crate::requests::role;

role!(Umad {
    Register => Registered,
    Unregister => (),
    SendMad => (),
});

impl Notice for Register {}
impl Notice for SendMad {}

/// Registers an agent. `agent`, here and below, is the number that the program knows the agent by.
#[derive(Debug, Serialize, Deserialize)]
pub struct Register {
    pub agent: u32,
    pub registration: Registration,
}

/// The reply to [`Register`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Registered {
    Yes,
    /// The agent asked for QP0, on a RoCE port.
    NoSubnetQp,
}

/// Removes an agent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unregister {
    pub agent: u32,
}

/// Sends a MAD, or a message of several, through an agent.
#[derive(Debug, Serialize, Deserialize)]
pub struct SendMad {
    pub agent: u32,
    pub message: Message,
    /// Zero if no response is awaited.
    pub timeout: Duration,
    pub retries: u32,
}

/// A message that has arrived for an agent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub agent: u32,
    pub message: Message,
    /// The message is the common header of a request that got no response.
    pub timed_out: bool,
}
