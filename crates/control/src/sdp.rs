//! Calls on an SDP socket. They go to the SDP driver, whose socket is in the folder [`SDP`](crate::folder::SDP).
//!
//! Each call has a connection of its own, and carries the program's socket. Addresses are C's `sockaddr`.

use serde::{Deserialize, Serialize};

use crate::requests::role;

role!(Sdp { SocketCall => Result<Description, i32> });

/// How the Unix names of an SDP socket and of its peer start. It fits in a `sockaddr_in`.
pub const NAME_PREFIX: &str = "softib-sdp-";

pub fn name_of(socket: u64) -> String {
    format!("{NAME_PREFIX}{socket}")
}

pub fn socket_named(name: &[u8]) -> Option<u64> {
    str::from_utf8(name).ok()?.strip_prefix(NAME_PREFIX)?.parse().ok()
}

/// Its reply is the socket as it then is, or an errno.
#[derive(Debug, Serialize, Deserialize)]
pub struct SocketCall {
    /// `None` for [`Operation::Open`].
    pub socket: Option<u64>,
    pub operation: Operation,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Operation {
    /// Makes a new Unix stream socket an SDP socket.
    Open {
        host: String,
    },
    Bind(Vec<u8>),
    Listen,
    /// If the socket blocks, the reply waits for the outcome.
    Connect(Vec<u8>),
    /// A signal has interrupted a blocking `connect`, which is to go on as a non-blocking one does.
    StopWaiting,
    /// The program has accepted the socket.
    Attach,
    Set(Switch, bool),
    Describe,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub local: Vec<u8>,
    pub peer: Option<Vec<u8>>,
    pub switches: Switches,
    /// Why a non-blocking `connect` failed.
    pub failure: Option<i32>,
}

/// The socket options that a Unix socket cannot keep for us.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Switches {
    /// It is only stored, since no write is ever delayed.
    pub no_delay: bool,
    pub ipv6_only: bool,
    /// `SO_LINGER` is on, with no time.
    pub resets_on_close: bool,
}

/// One of the [`Switches`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Switch {
    NoDelay,
    Ipv6Only,
    ResetsOnClose,
}

impl Switches {
    pub fn get_mut(&mut self, switch: Switch) -> &mut bool {
        match switch {
            Switch::NoDelay => &mut self.no_delay,
            Switch::Ipv6Only => &mut self.ipv6_only,
            Switch::ResetsOnClose => &mut self.resets_on_close,
        }
    }
}
