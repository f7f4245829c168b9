//! What the daemon lends to each service for the length of a call.

use std::rc::Rc;
use std::time::Instant;

use crate::clock::Clock;
use crate::cluster::Cluster;
use crate::log::Log;
use crate::sessions::{SessionId, Sessions};

/// The state that all services share.
pub struct Env {
    pub cluster: Cluster,
    pub sessions: Sessions,
    pub log: Log,
    pub clock: Rc<dyn Clock>,
}

impl Env {
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    /// Logs a line under the name of a session's program.
    pub fn log_for(&mut self, id: SessionId, write: fn(&mut Log, &str), text: &str) {
        if let Some(session) = self.sessions.get(id) {
            write(&mut self.log, &session.signed(text));
        }
    }
}
