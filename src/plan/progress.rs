//! Shows on standard error how far work has got, once it has taken a while.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use softib_route::Progress;

const QUIET: Duration = Duration::from_secs(1);
/// A terminal's line is redrawn in place. A log gets a new line each time, and so less often.
const BETWEEN_REDRAWS: Duration = Duration::from_millis(100);
const BETWEEN_LINES: Duration = Duration::from_secs(3);

/// A progress display. Dropping it clears the terminal's line.
pub struct Meter {
    /// The line is hidden unless standard error is a terminal.
    line: ProgressBar,
    next: Mutex<Instant>,
}

impl Meter {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
        let line = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { line, next: Mutex::new(Instant::now() + QUIET) }
    }

    pub fn clear(&self) {
        self.line.finish_and_clear();
        self.line.set_message("");
        self.line.reset();
    }
}

impl Progress for Meter {
    fn at(&self, stage: &str, done: usize, total: usize) {
        let now = Instant::now();
        let Some(mut next) = self.next.try_lock().ok().filter(|next| now >= **next) else { return };
        let share =
            (100 * done).checked_div(total).map_or("...".to_owned(), |percent| format!(": {percent}%"));
        if self.line.is_hidden() {
            *next = now + BETWEEN_LINES;
            let _ = io::stderr().write_all(format!("softib: {stage}{share}\n").as_bytes());
        } else {
            *next = now + BETWEEN_REDRAWS;
            self.line.set_message(format!("softib: {stage}{share}"));
        }
    }
}
