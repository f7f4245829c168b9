//! The open devices of a fabric's programs, and what the kernel would do when one of them dies.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::BorrowedFd;

use softib_fabric::Fabric;
use softib_hca::{ClientId, Identity, PeerFiles, PeerWatch, Reading, Registry};
use softib_wire::transport::Qpn;

pub struct Client {
    pub identity: Identity,
    /// The program's name and process id.
    pub program: String,
    pub watch: PeerWatch,
    /// Those that it has sent to, or that have sent to it.
    acquaintances: HashSet<ClientId>,
}

pub struct Clients {
    registry: Registry,
    clients: HashMap<ClientId, Client>,
}

impl Clients {
    pub fn new(fabric: &Fabric) -> io::Result<Self> {
        Ok(Self { registry: Registry::new(fabric.view().port_count())?, clients: HashMap::new() })
    }

    pub fn switchboard(&self) -> BorrowedFd<'_> {
        self.registry.file()
    }

    pub fn duty(&self) -> impl FnOnce(&mut dyn FnMut()) + use<> {
        self.registry.duty()
    }

    pub fn count(&self) -> usize {
        self.clients.len()
    }

    pub fn get(&self, id: ClientId) -> Option<&Client> {
        self.clients.get(&id)
    }

    pub fn admit(
        &mut self,
        identity: impl FnOnce(ClientId) -> Identity,
        program: String,
        files: PeerFiles,
    ) -> io::Result<Identity> {
        let watch = PeerWatch::new(files)?;
        let full = || {
            io::Error::other(format!(
                "the fabric has reached its limit of {} open devices",
                Registry::MAX_CLIENTS
            ))
        };
        let identity = identity(self.registry.admit().ok_or_else(full)?);
        self.clients.insert(
            identity.id,
            Client { identity: identity.clone(), program, watch, acquaintances: HashSet::new() },
        );
        Ok(identity)
    }

    pub fn grant_qpns(&mut self, client: ClientId, block: u32) -> Option<Qpn> {
        self.registry.grant_qpns(client, block)
    }

    /// Notes that `asker` is about to send to `other`, and returns `other` if it is still there.
    pub fn introduce(&mut self, asker: ClientId, other: ClientId) -> Option<&Client> {
        self.clients.get_mut(&other)?.acquaintances.insert(asker);
        self.clients.get_mut(&asker)?.acquaintances.insert(other);
        self.get(other)
    }

    /// Takes a client off the fabric, keeping what it has counted.
    pub fn dismiss(&mut self, id: ClientId, fabric: &mut Fabric) -> Option<Client> {
        let mut client = self.clients.remove(&id)?;
        self.registry.dismiss(id);
        client.watch.read_meters(|reading| fold(fabric, reading));
        for other in &client.acquaintances {
            if let Some(other) = self.clients.get_mut(other) {
                other.acquaintances.remove(&id);
                other.watch.bereave();
            }
        }
        Some(client)
    }

    /// Brings the ports' counters up to date.
    pub fn fold_traffic(&mut self, fabric: &mut Fabric) {
        for client in self.clients.values_mut() {
            client.watch.read_meters(|reading| fold(fabric, reading));
        }
    }
}

fn fold(fabric: &mut Fabric, reading: Reading) {
    if reading.from.index() < fabric.view().port_count() {
        fabric.count(reading.from, reading.dlid, reading.sent);
        if let Ok(route) = fabric.view().route(reading.from, reading.dlid) {
            fabric.count(route.to, reading.slid, reading.answered);
        }
    }
}
