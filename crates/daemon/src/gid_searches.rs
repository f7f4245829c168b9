//! Processes that may have failed for want of RoCE.
//!
//! Many programs search an InfiniBand port's GID table, and are content with what they find. So a search is kept in
//! silence, and forgotten when its process goes on to use the port, or exits with status 0.

use std::collections::VecDeque;

use softib_control::command::GidSearch;
use softib_verbs::ROCE_ADVICE;

use crate::env::Env;
use crate::log::{Kind, Level};
use crate::sessions::SessionId;

/// Not every process says that it has ended, so the oldest searches make way.
const MOST_SEARCHES: usize = 256;

pub struct GidSearches {
    /// Whether a process's failure is logged as it exits. Under `run`, only the failure of the whole command counts.
    logs_failed_exits: bool,
    searches: VecDeque<Search>,
}

struct Search {
    pid: i32,
    host: String,
    program: String,
}

impl GidSearches {
    pub fn new(logs_failed_exits: bool) -> Self {
        Self { logs_failed_exits, searches: VecDeque::new() }
    }

    pub fn handle_notice(&mut self, env: &mut Env, id: SessionId, notice: GidSearch) {
        let Some(pid) = pid_of(env, id) else { return };
        match notice {
            GidSearch::Made { host, program } => {
                self.take(pid);
                (self.searches.len() == MOST_SEARCHES).then(|| self.searches.pop_front());
                self.searches.push_back(Search { pid, host, program });
            }
            GidSearch::Exited { has_failed: false } => drop(self.take(pid)),
            GidSearch::Exited { has_failed: true } if self.logs_failed_exits => {
                self.take(pid).inspect(|search| search.log(env));
            }
            GidSearch::Exited { .. } => {}
        }
    }

    /// The process of this device has made a QP, or has reached a peer.
    pub fn handle_use(&mut self, env: &Env, id: SessionId) {
        pid_of(env, id).and_then(|pid| self.take(pid));
    }

    /// Logs the last search that led to nothing, if there is one.
    pub fn log_last(&mut self, env: &mut Env) {
        self.searches.pop_back().inspect(|search| search.log(env));
    }

    fn take(&mut self, pid: i32) -> Option<Search> {
        self.searches.remove(self.searches.iter().position(|search| search.pid == pid)?)
    }
}

impl Search {
    fn log(&self, env: &mut Env) {
        let Self { host, program, .. } = self;
        let text = format!(
            "{host}: {program} searched the GID table, which on an InfiniBand port has no IP address and no \
             interface, and then gave up. {ROCE_ADVICE}"
        );
        env.log.write(Level::Failure, Kind::Host, Some(host), &text);
    }
}

fn pid_of(env: &Env, id: SessionId) -> Option<i32> {
    env.sessions.get(id).map(|session| session.connection.peer_pid)
}
