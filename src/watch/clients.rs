//! The server's open connections, and what they may hold.
//!
//! A new client is never refused. When descriptors or memory run short, the client that has gone longest without
//! asking or reading is dropped.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::body::{Body, Bytes, Frame};
use rustix::process::{Resource, getrlimit};
use softib_watch::Answer;
use tokio::task::AbortHandle;

const MAX_CLIENTS: u64 = 256;
/// How long a client may go without asking or reading.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The answers that are being sent may take this much memory, or three times the largest if that is more.
const MAX_BYTES: usize = 64 << 20;
/// An answer is handed to the connection in pieces of this size, each of which shows that the client reads.
const PIECE: usize = 32 << 10;

#[derive(Clone, Default)]
pub struct Clients(Rc<RefCell<BTreeMap<u64, Entry>>>);

struct Entry {
    task: AbortHandle,
    last_progress: Instant,
    sending: Weak<Answer>,
}

/// One connection.
#[derive(Clone)]
pub struct Client {
    clients: Clients,
    number: u64,
}

impl Clients {
    /// Runs a new connection as a task of this thread. No two may have one number.
    pub fn admit<F: Future<Output = ()> + 'static>(&self, number: u64, serve: impl FnOnce(Client) -> F) {
        // Half of the descriptors are left for the fabric.
        let room =
            getrlimit(Resource::Nofile).current.map_or(MAX_CLIENTS, |limit| MAX_CLIENTS.min(limit / 2));
        if self.0.borrow().len() as u64 >= room {
            self.drop_idlest(|_| true);
        }
        let (clients, connection) = (self.clone(), serve(Client { clients: self.clone(), number }));
        let task = tokio::task::spawn_local(async move {
            connection.await;
            clients.0.borrow_mut().remove(&number);
        });
        let entry = Entry { task: task.abort_handle(), last_progress: Instant::now(), sending: Weak::new() };
        self.0.borrow_mut().insert(number, entry);
    }

    pub fn drop_stalled(&self, now: Instant) {
        while self.drop_idlest(|entry| now - entry.last_progress > STALL_TIMEOUT) {}
    }

    /// Drops the qualifying client that has been idle longest. Returns whether there was one.
    fn drop_idlest(&self, qualifies: impl Fn(&Entry) -> bool) -> bool {
        let mut entries = self.0.borrow_mut();
        let qualified = entries.iter().filter(|(_, entry)| qualifies(entry));
        let idlest = qualified.min_by_key(|(_, entry)| entry.last_progress).map(|(&number, _)| number);
        idlest.and_then(|number| entries.remove(&number)).map(|entry| entry.task.abort()).is_some()
    }

    /// Whether the answers being sent exceed [`MAX_BYTES`]. An answer that clients share counts once.
    fn holds_too_much(&self) -> bool {
        let entries = self.0.borrow();
        let answers = entries.values().filter_map(|entry| entry.sending.upgrade());
        let sizes: HashMap<_, _> = answers.map(|answer| (Arc::as_ptr(&answer), answer.body.len())).collect();
        sizes.values().sum::<usize>() > MAX_BYTES.max(3 * sizes.values().max().unwrap_or(&0))
    }
}

impl Client {
    pub fn note_progress(&self) {
        self.update(|entry| entry.last_progress = Instant::now());
    }

    /// The body of a response. Idle clients are dropped if it needs the memory that they hold.
    pub fn send(self, answer: Arc<Answer>) -> Sending {
        self.note_progress();
        self.update(|entry| entry.sending = Arc::downgrade(&answer));
        let holds_another =
            |entry: &Entry| entry.sending.upgrade().is_some_and(|held| !Arc::ptr_eq(&held, &answer));
        while answer.body.len() > PIECE
            && self.clients.holds_too_much()
            && self.clients.drop_idlest(holds_another)
        {}
        Sending { client: self, answer, sent: 0 }
    }

    fn update(&self, change: impl FnOnce(&mut Entry)) {
        self.clients.0.borrow_mut().get_mut(&self.number).map(change);
    }
}

pub struct Sending {
    client: Client,
    answer: Arc<Answer>,
    sent: usize,
}

impl Body for Sending {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = self.answer.body.as_bytes()[self.sent..].chunks(PIECE).next().map(Bytes::copy_from_slice);
        self.sent += piece.as_ref().map_or(0, Bytes::len);
        self.client.note_progress();
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.sent == self.answer.body.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a test beside clients that never end, each of which is sending an answer of its own.
    fn with_clients(count: u64, bytes: usize, test: impl FnOnce(&Clients, Vec<u64>)) {
        let (clients, tasks) = (Clients::default(), tokio::task::LocalSet::new());
        let _entered = tasks.enter();
        let mut bodies = Vec::new();
        for number in 0..count {
            let mut admitted = None;
            clients.admit(number, |client| {
                admitted = Some(client);
                std::future::pending()
            });
            let answer = Answer { media_type: "text/plain", body: "x".repeat(bytes).into() };
            bodies.push(admitted.unwrap().send(Arc::new(answer)));
        }
        let open = clients.0.borrow().keys().copied().collect();
        test(&clients, open);
    }

    #[test]
    fn the_idlest_clients_make_room_for_a_new_answer() {
        with_clients(6, MAX_BYTES / 4, |_, open| assert_eq!(open, [2, 3, 4, 5]));
    }

    #[test]
    fn a_client_that_stalls_is_dropped() {
        with_clients(2, 1, |clients, _| {
            clients.drop_stalled(Instant::now());
            assert_eq!(clients.0.borrow().len(), 2);
            clients.drop_stalled(Instant::now() + 2 * STALL_TIMEOUT);
            assert!(clients.0.borrow().is_empty());
        });
    }
}
