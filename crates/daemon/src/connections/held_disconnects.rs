//! Disconnect requests that would overtake a connection's last messages.
//!
//! libfabric, for one, polls its CQ, then its event channel, and on a disconnect destroys the QP with
//! whatever has come since. On a cluster nothing comes in that microsecond. Here the program may lose its
//! processor for as long as its peer needs to send and hang up. So a DREQ waits until the CQ has been polled.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use softib_fabric::PortId;
use softib_hca::ClientId;
use softib_wire::cm::{Body, Message};
use softib_wire::mad::Mad;
use softib_wire::transport::Qpn;

use crate::management::CmPacket;

/// A program that has not polled by then is waiting for the disconnect, and is not waited for again.
const LONGEST_HOLD: Duration = Duration::from_millis(500);
/// Nothing tells the daemon when a program polls.
const LOOK_AGAIN: Duration = Duration::from_millis(1);

/// The DREQs that wait for their receivers to poll.
#[derive(Default)]
pub struct HeldDisconnects {
    /// Each held DREQ, and what has come to its port after it.
    held: Vec<CmPacket>,
    /// For each port that has a held DREQ: when the hold ends, and the program that is waited for.
    deadlines: HashMap<PortId, (Instant, ClientId)>,
    /// Programs that have polled while a DREQ was held.
    helped: Vec<ClientId>,
    not_waited_for: HashSet<ClientId>,
}

impl HeldDisconnects {
    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        (!self.deadlines.is_empty()).then(|| now + LOOK_AGAIN)
    }

    /// Returns the packets, held or new, that need wait no longer. Each port's stay in order.
    pub fn pass(
        &mut self,
        new: Vec<CmPacket>,
        slow_owner: impl Fn(Qpn) -> Option<ClientId>,
        now: Instant,
    ) -> Vec<CmPacket> {
        let mut waiting = HashSet::new();
        let (held, due) =
            std::mem::take(&mut self.held).into_iter().chain(new).partition(|(port, _, mad)| {
                waiting.contains(port)
                    || self.must_wait(*port, mad, &slow_owner, now) && waiting.insert(*port)
            });
        self.held = held;
        due
    }

    /// The programs that have got messages before a disconnect only because it was held, since the last call.
    pub fn take_helped(&mut self) -> Vec<ClientId> {
        std::mem::take(&mut self.helped)
    }

    pub fn forget(&mut self, client: ClientId) {
        self.not_waited_for.remove(&client);
    }

    fn must_wait(
        &mut self,
        port: PortId,
        mad: &Mad,
        slow_owner: impl Fn(Qpn) -> Option<ClientId>,
        now: Instant,
    ) -> bool {
        let Some(Body::Disconnect(request)) = Message::parse(mad).map(|message| message.body) else {
            return false;
        };
        let held = self.deadlines.remove(&port);
        let deadline = held.map_or(now + LONGEST_HOLD, |(deadline, _)| deadline);
        let client = slow_owner(request.remote_qpn).filter(|client| !self.not_waited_for.contains(client));
        match client {
            Some(client) if now < deadline => self.deadlines.extend([(port, (deadline, client))]),
            Some(client) => drop(self.not_waited_for.insert(client)),
            None => {
                let waited_for = held.map(|(_, client)| client);
                self.helped.extend(waited_for.filter(|client| !self.not_waited_for.contains(client)));
            }
        }
        self.deadlines.contains_key(&port)
    }
}

#[cfg(test)]
mod tests {
    use softib_wire::cm::{Confirmation, Disconnect};
    use softib_wire::message::Peer;

    use super::*;

    const CLIENT: ClientId = ClientId(1);

    fn packet(port: u32, body: Body) -> CmPacket {
        (PortId(port), Peer::default(), Message { transaction: 1, modifier: 0, body }.emit())
    }

    fn disconnect(port: u32) -> CmPacket {
        packet(port, Body::Disconnect(Disconnect { local_id: 1, remote_id: 2, remote_qpn: Qpn::new(7) }))
    }

    fn other(port: u32) -> CmPacket {
        packet(port, Body::Disconnected(Confirmation::default()))
    }

    fn slow(qpn: Qpn) -> Option<ClientId> {
        (qpn == Qpn::new(7)).then_some(CLIENT)
    }

    #[test]
    fn a_disconnect_and_what_follows_it_wait_until_the_program_polls() {
        let (mut held, start) = (HeldDisconnects::default(), Instant::now());
        assert_eq!(
            held.pass(vec![other(1), disconnect(1), other(1), other(2)], slow, start),
            [other(1), other(2)]
        );
        let due = held.poll_timeout(start).unwrap();
        assert!(held.pass(Vec::new(), slow, due).is_empty());
        assert_eq!(held.pass(Vec::new(), |_| None, due), [disconnect(1), other(1)]);
        assert_eq!(held.poll_timeout(due), None);
        assert_eq!(held.take_helped(), [CLIENT]);
    }

    #[test]
    fn a_program_that_never_polls_is_waited_for_only_once() {
        let (mut held, start) = (HeldDisconnects::default(), Instant::now());
        let end = start + LONGEST_HOLD;
        assert!(held.pass(vec![disconnect(1)], slow, start).is_empty());
        assert!(held.pass(Vec::new(), slow, end - Duration::from_nanos(1)).is_empty());
        assert_eq!(held.pass(Vec::new(), slow, end), [disconnect(1)]);
        assert_eq!(held.pass(vec![disconnect(1)], slow, end), [disconnect(1)]);
        assert_eq!(held.take_helped(), []);

        held.forget(CLIENT);
        assert!(held.pass(vec![disconnect(1)], slow, end).is_empty());
    }
}
