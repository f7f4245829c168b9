//! What the daemon lends to each service for the length of a call.

use std::rc::Rc;
use std::time::Instant;

use crate::clock::Clock;
use crate::cluster::Cluster;
use crate::log::{Kind, Level, Log};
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

    /// Logs a line under the names of a session's host and program.
    pub fn log_for(&mut self, id: SessionId, level: Level, kind: Kind, text: &str) {
        if let Some(session) = self.sessions.get(id) {
            self.log.write(level, kind, session.host.as_deref(), &session.signed(text));
        }
    }
}
