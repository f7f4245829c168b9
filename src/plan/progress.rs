//! Shows on standard error how far work has got, once it has taken a while.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use softib_route::Progress;

const QUIET: Duration = Duration::from_secs(1);
/// A terminal's line is redrawn. A log gets a new one each time, and so fewer.
const BETWEEN_REDRAWS: Duration = Duration::from_millis(100);
const BETWEEN_LINES: Duration = Duration::from_secs(3);

/// Dropping it clears the terminal's line.
pub struct Meter {
    is_terminal: bool,
    /// When to show more, and whether a line is on the terminal.
    state: Mutex<(Instant, bool)>,
}

impl Meter {
    pub fn new() -> Self {
        Self { is_terminal: io::stderr().is_terminal(), state: Mutex::new((Instant::now() + QUIET, false)) }
    }

    pub fn clear(&self) {
        if self.state.lock().is_ok_and(|mut state| std::mem::take(&mut state.1)) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

impl Progress for Meter {
    fn at(&self, stage: &str, done: usize, total: usize) {
        let now = Instant::now();
        let Some(mut state) = self.state.try_lock().ok().filter(|state| now >= state.0) else { return };
        *state = (now + if self.is_terminal { BETWEEN_REDRAWS } else { BETWEEN_LINES }, self.is_terminal);
        let share =
            (100 * done).checked_div(total).map_or("...".to_owned(), |percent| format!(": {percent}%"));
        let (start, end) = if self.is_terminal { ("\r\x1b[K", "") } else { ("", "\n") };
        let _ = io::stderr().write_all(format!("{start}softib: {stage}{share}{end}").as_bytes());
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.clear();
    }
}
