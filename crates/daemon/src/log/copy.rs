//! The copy of the log that `softib run --log` asks for. Its reader may pause, or its disk be slow or full, so a
//! thread of its own writes it.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::Entry;
use super::backlog::Backlog;

/// The most bytes kept for a reader that has paused.
const MOST_BEHIND: usize = 64 << 20;
const TRY_AGAIN: Duration = Duration::from_millis(100);

/// The handle through which the log passes lines to the writing thread.
#[derive(Clone)]
pub struct LogCopy(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    start: Instant,
}

struct State {
    backlog: Backlog,
    /// Why the last write failed, if it did.
    error: Option<io::Error>,
}

impl LogCopy {
    pub fn start(file: File) -> io::Result<Self> {
        let state = Mutex::new(State { backlog: Backlog::new(MOST_BEHIND, Entry::text_line), error: None });
        let copy = Self(Arc::new(Shared { state, changed: Condvar::new(), start: Instant::now() }));
        let writer = copy.clone();
        thread::Builder::new().name("log".to_owned()).spawn(move || writer.write_to(file))?;
        Ok(copy)
    }

    /// The moment from which the log's times count.
    pub(super) fn began(&self) -> Instant {
        self.0.start
    }

    pub(super) fn push(&self, entry: &Entry) {
        self.state().backlog.push(entry);
        self.0.changed.notify_all();
    }

    /// Waits until all is written, a write has failed, or nobody `wants` the rest.
    pub fn finish(self, wants: impl Fn() -> bool) -> io::Result<()> {
        let is_writing = |state: &mut State| state.backlog.front().is_some() && state.error.is_none();
        // An earlier failure may have passed.
        self.state().error = None;
        loop {
            let waited = self.0.changed.wait_timeout_while(self.state(), TRY_AGAIN, is_writing);
            let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            if !wait.timed_out() || !wants() {
                return state.error.take().map_or(Ok(()), Err);
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_to(&self, mut file: File) {
        loop {
            let state = self.0.changed.wait_while(self.state(), |state| state.backlog.front().is_none());
            let line =
                state.unwrap_or_else(PoisonError::into_inner).backlog.front().unwrap_or_default().to_vec();
            let written = match file.write(&line) {
                // A reader that has seen enough is no failure.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(line.len()),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
                written => written,
            };
            let length = *written.as_ref().unwrap_or(&0);
            let mut state = self.state();
            state.backlog.advance(length, self.0.start.elapsed());
            state.error = written.err();
            drop(state);
            self.0.changed.notify_all();
            if length == 0 {
                thread::sleep(TRY_AGAIN);
            }
        }
    }
}
