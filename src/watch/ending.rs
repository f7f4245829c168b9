//! Tells open pages that the fabric has stopped, before the server ends with it.
//!
//! Each page keeps one request waiting for that news. A timer would not do, since browsers delay those of hidden tabs
//! by up to a minute.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

/// How long a request waits. It is short because all of a browser's tabs share six connections.
const HOLD: Duration = Duration::from_secs(1);
/// How long a page may take to ask again, and so the longest delay of the exit.
const RETURN: Duration = Duration::from_secs(2);
/// The time for answers to be written.
const FLUSH: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Ending {
    has_stopped: watch::Sender<bool>,
    /// When each page that has yet to ask again got its last answer, the latest last.
    expected: Mutex<Vec<Instant>>,
}

impl Ending {
    /// Waits a little for the fabric to stop, and returns whether it has.
    pub async fn wait(&self) -> bool {
        let mut news = self.has_stopped.subscribe();
        self.expected().pop();
        let has_stopped = timeout(HOLD, news.wait_for(|&has_stopped| has_stopped)).await.is_ok();
        self.expected().extend((!has_stopped).then(Instant::now));
        has_stopped
    }

    /// Returns when every open page has been told, and at once if there is none.
    pub fn announce(&self) {
        let (start, is_awaited) =
            (Instant::now(), || self.has_stopped.receiver_count() != 0 || !self.expected().is_empty());
        let mut must_wait = is_awaited();
        self.has_stopped.send_replace(true);
        while must_wait && start.elapsed() < RETURN {
            must_wait = is_awaited();
            sleep(FLUSH);
        }
    }

    fn expected(&self) -> MutexGuard<'_, Vec<Instant>> {
        let mut expected = self.expected.lock().unwrap_or_else(PoisonError::into_inner);
        expected.retain(|answered| answered.elapsed() < RETURN);
        expected
    }
}
