//! The Ethernet addresses of external nodes, and the packets that wait for one. It does no I/O.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use crate::frames::Mac;

/// An address that has been silent this long is asked for again. It is used meanwhile.
const FRESH: Duration = Duration::from_secs(30);
/// rdma_cm's callers commonly wait 2 s, which leaves time for several losses.
const ASK_AGAIN: Duration = Duration::from_millis(250);
const TRIES: u8 = 12;
/// When there are more, all are forgotten, and those in use are asked for again.
const MOST_KNOWN: usize = 1 << 16;
const MOST_ASKED: usize = 1024;
const MOST_WAITING_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Neighbours {
    known: HashMap<Ipv4Addr, (Mac, Instant)>,
    asked: HashMap<Ipv4Addr, Question>,
    waiting_bytes: usize,
}

struct Question {
    due: Instant,
    tries_left: u8,
    waiting: Vec<Vec<u8>>,
}

impl Neighbours {
    /// If the address was being asked for, returns the batches that waited.
    pub fn learn(&mut self, address: Ipv4Addr, mac: Mac, now: Instant) -> Option<Vec<Vec<u8>>> {
        if self.known.len() == MOST_KNOWN {
            self.known.clear();
        }
        self.known.insert(address, (mac, now));
        self.end_question(address)
    }

    /// Also returns whether it is fresh. If it is not, or is unknown, it will be asked for.
    pub fn find(&mut self, address: Ipv4Addr, now: Instant) -> Option<(Mac, bool)> {
        let found = self.known.get(&address).map(|&(mac, heard)| (mac, now < heard + FRESH));
        if found.is_none_or(|(_, is_fresh)| !is_fresh) && self.asked.len() < MOST_ASKED {
            self.asked.entry(address).or_insert(Question {
                due: now,
                tries_left: TRIES,
                waiting: Vec::new(),
            });
        }
        found
    }

    /// Keeps a batch for an address that [`Self::find`] did not know, if there is room.
    pub fn keep(&mut self, address: Ipv4Addr, batch: &[u8]) {
        if let Some(question) =
            self.asked.get_mut(&address).filter(|_| self.waiting_bytes < MOST_WAITING_BYTES)
        {
            question.waiting.push(batch.to_vec());
            self.waiting_bytes += batch.len();
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.asked.values().map(|question| question.due).min()
    }

    /// The addresses to ask for now, and those that have never answered.
    pub fn handle_timeout(&mut self, now: Instant) -> [Vec<Ipv4Addr>; 2] {
        let [mut to_ask, mut silent] = [Vec::new(), Vec::new()];
        for (address, question) in self.asked.iter_mut().filter(|(_, question)| question.due <= now) {
            if question.tries_left == 0 { &mut silent } else { &mut to_ask }.push(*address);
            (question.due, question.tries_left) = (now + ASK_AGAIN, question.tries_left.saturating_sub(1));
        }
        for address in &silent {
            self.end_question(*address);
            self.known.remove(address);
        }
        [to_ask, silent]
    }

    fn end_question(&mut self, address: Ipv4Addr) -> Option<Vec<Vec<u8>>> {
        let waiting = self.asked.remove(&address)?.waiting;
        self.waiting_bytes -= waiting.iter().map(Vec::len).sum::<usize>();
        Some(waiting)
    }
}
