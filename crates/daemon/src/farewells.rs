//! Disconnect requests that would overtake a connection's last messages.
//!
//! libfabric, for one, polls its CQ, then its event channel, and on a disconnect destroys the QP with
//! whatever has come since. On a cluster nothing comes in that microsecond. Here the program may lose its
//! processor for as long as its peer needs to send and hang up. So a DREQ waits until the CQ has been polled.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use softib_fabric::PortId;
use softib_wire::cm::{Body, Message};
use softib_wire::mad::Mad;
use softib_wire::message::Peer;

use crate::clients::Clients;

/// A program that has not polled by then is waiting for the disconnect, and is not waited for again.
const PATIENCE: Duration = Duration::from_millis(500);
const LOOK_AGAIN: Duration = Duration::from_millis(1);

type Arrival = (PortId, Peer, Mad);

#[derive(Default)]
pub struct Farewells {
    /// For each port that is waited for.
    deadlines: HashMap<PortId, Instant>,
}

impl Farewells {
    pub fn poll_timeout(&self) -> Option<Instant> {
        (!self.deadlines.is_empty()).then(|| Instant::now() + LOOK_AGAIN)
    }

    /// Takes the arrivals that need not wait. Each port's stay in order.
    pub fn take_due(&mut self, arrivals: &mut VecDeque<Arrival>, clients: &mut Clients) -> Vec<Arrival> {
        let mut waiting = HashSet::new();
        let (held, due): (Vec<_>, _) = arrivals.drain(..).partition(|(port, _, mad)| {
            waiting.contains(port) || self.must_wait(*port, mad, clients) && waiting.insert(*port)
        });
        arrivals.extend(held);
        due
    }

    fn must_wait(&mut self, port: PortId, mad: &Mad, clients: &mut Clients) -> bool {
        let Some(Body::Disconnect(request)) = Message::parse(mad).map(|message| message.body) else {
            return false;
        };
        let now = Instant::now();
        let deadline = self.deadlines.remove(&port).unwrap_or(now + PATIENCE);
        let Some((client, qp)) = clients.owner(request.remote_qpn) else { return false };
        let is_behind = client.is_waited_for && client.watch.has_unpolled_receives(qp);
        match is_behind && now >= deadline {
            true => client.is_waited_for = false,
            false => self.deadlines.extend(is_behind.then_some((port, deadline))),
        }
        self.deadlines.contains_key(&port)
    }
}
