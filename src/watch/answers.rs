//! The thread that makes the server's answers, one at a time.
//!
//! Clients that ask for a costly answer at about the same time share one. However many they are, the monitor then
//! has most of its time for the fabric, and the answer is in memory once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{io, thread};

use softib_watch::{Answer, COSTLY_PATHS, Monitor};
use tokio::sync::{mpsc, oneshot};

/// A costly answer is given out again for this many times as long as it took to make.
const REUSE: u32 = 4;
/// The most requests that queue for the thread. Further ones wait in their connections.
const QUEUE: usize = 64;

#[derive(Clone)]
pub struct Answers(mpsc::Sender<Job>);

struct Job {
    path: String,
    asked: Instant,
    reply: oneshot::Sender<Option<Arc<Answer>>>,
}

/// The thread has ended.
pub struct Gone;

impl Answers {
    pub fn start(monitor: Arc<Mutex<Monitor>>) -> io::Result<Self> {
        let (sender, mut jobs) = mpsc::channel::<Job>(QUEUE);
        thread::Builder::new().name("answers".to_owned()).spawn(move || {
            let mut kept = Kept::default();
            while let Some(Job { path, asked, reply }) = jobs.blocking_recv() {
                if !reply.is_closed() {
                    let _ = reply.send(kept.answer(&monitor, path, asked));
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// The answer for a URL path, or `None` if there is nothing at that path.
    pub async fn get(&self, path: &str) -> Result<Option<Arc<Answer>>, Gone> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Job { path: path.to_owned(), asked: Instant::now(), reply }).await.map_err(|_| Gone)?;
        answer.await.map_err(|_| Gone)
    }
}

/// By path, the last costly answer, and the time up to which requests may reuse it.
#[derive(Default)]
struct Kept(HashMap<String, (Arc<Answer>, Instant)>);

impl Kept {
    fn answer(&mut self, monitor: &Mutex<Monitor>, path: String, asked: Instant) -> Option<Arc<Answer>> {
        if let Some((answer, _)) = self.0.get(&path).filter(|&&(_, until)| asked <= until) {
            return Some(answer.clone());
        }
        self.0.remove(&path);
        let mut monitor = super::lock(monitor);
        let start = Instant::now();
        let answer = Arc::new(softib_watch::answer(&mut monitor, &path, start)?);
        if COSTLY_PATHS.contains(&&*path) {
            self.0.insert(path, (answer.clone(), Instant::now() + REUSE * start.elapsed()));
        }
        Some(answer)
    }
}
