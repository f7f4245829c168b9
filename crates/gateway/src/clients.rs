//! The gateway's connections to the devices that send through it.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use softib_hca::{ClientId, Owner};

/// The most bytes of answers that wait for room, over all devices. Only their own requests should draw any.
const MOST_WAITING: usize = 32 << 20;
/// A stopped device may have this many of them.
const MOST_WAITING_FOR_ONE: usize = 8 << 20;

#[derive(Default)]
pub struct Clients {
    clients: HashMap<ClientId, Client>,
}

struct Client {
    socket: OwnedFd,
    waiting: VecDeque<(Owner, Vec<u8>)>,
    waiting_bytes: usize,
}

impl Client {
    /// Returns false if there is no room.
    fn try_send(&self, owner: &Owner, batch: &[u8]) -> bool {
        let has_room =
            net::send(&self.socket, batch, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) != Err(Errno::AGAIN);
        // A full socket may hold only answers that no QP wanted, so its reader is woken either way.
        owner.wake();
        has_room
    }
}

impl Clients {
    pub fn add(&mut self, id: ClientId, socket: OwnedFd) {
        self.clients.insert(id, Client { socket, waiting: VecDeque::new(), waiting_bytes: 0 });
    }

    /// Each with whether answers wait for room on it.
    pub fn sockets(&self) -> impl Iterator<Item = (ClientId, BorrowedFd<'_>, bool)> {
        self.clients.iter().map(|(id, client)| (*id, client.socket.as_fd(), !client.waiting.is_empty()))
    }

    /// Reads a client's next batch, and returns its length. A client that has gone is forgotten.
    pub fn receive(&mut self, id: ClientId, buffer: &mut [u8]) -> Option<usize> {
        match net::recv(&self.clients.get(&id)?.socket, buffer, RecvFlags::DONTWAIT) {
            // One that left answers unread is reported before its own last batches.
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNRESET) => None,
            Ok((length @ 1.., _)) => Some(length),
            _ => self.clients.remove(&id).and(None),
        }
    }

    /// An answer for a device that has never sent is dropped.
    pub fn send(&mut self, owner: Owner, batch: &[u8]) {
        let Some(client) = self.clients.get(&owner.client()) else { return };
        if client.waiting.is_empty() && client.try_send(&owner, batch)
            || client.waiting_bytes > MOST_WAITING_FOR_ONE
        {
            return;
        }
        if self.clients.values().map(|client| client.waiting_bytes).sum::<usize>() < MOST_WAITING {
            self.clients.entry(owner.client()).and_modify(|client| {
                client.waiting.push_back((owner, batch.to_vec()));
                client.waiting_bytes += batch.len();
            });
        }
    }

    /// Sends the answers that have waited for room.
    pub fn flush(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        while client.waiting.front().is_some_and(|(owner, batch)| client.try_send(owner, batch)) {
            client.waiting_bytes -= client.waiting.pop_front().map_or(0, |(_, batch)| batch.len());
        }
    }
}
