//! The open devices of a fabric's programs, and what the kernel would do when one of them dies.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::BorrowedFd;

use softib_fabric::{Fabric, FabricView, Flow, PortStatus};
use softib_hca::{ClientId, Group, Identity, PeerWatch, ProcessFiles, Reading, Registry};
use softib_topo::NodeId;
use softib_wire::transport::Qpn;

pub struct Client {
    pub identity: Identity,
    pub watch: PeerWatch,
    /// Disconnects wait until it has polled its last messages.
    pub is_waited_for: bool,
    /// A driver multicasts unasked, which is no sign that a program has sent anything.
    is_driver: bool,
    /// Those that it has sent to, or that have sent to it.
    acquaintances: HashSet<ClientId>,
    groups: HashSet<(Group, Qpn)>,
}

/// An adapter that has open devices.
#[derive(Default)]
struct Adapter {
    clients: HashSet<ClientId>,
    /// Its ports, as they were when all its clients were last told to look.
    ports: Vec<PortStatus>,
}

pub struct Clients {
    registry: Registry,
    clients: HashMap<ClientId, Client>,
    adapters: HashMap<NodeId, Adapter>,
    groups: HashMap<Group, HashMap<Qpn, NodeId>>,
    /// Whether the meters have been read since [`Self::expect_traffic`].
    is_folded: bool,
    /// The packets of verbs programs that have crossed the fabric, as of the last folding.
    pub data_packets: u64,
}

impl Clients {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            registry: Registry::new()?,
            clients: HashMap::new(),
            adapters: HashMap::new(),
            groups: HashMap::new(),
            is_folded: false,
            data_packets: 0,
        })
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

    pub fn node_of(&self, id: ClientId) -> Option<NodeId> {
        self.get(id).map(|client| client.identity.node)
    }

    /// The client that has a QP, and the QP's handle there.
    pub fn owner(&mut self, qpn: Qpn) -> Option<(&mut Client, u32)> {
        let (id, handle) = self.registry.owner(qpn)?;
        Some((self.clients.get_mut(&id)?, handle))
    }

    pub fn admit(
        &mut self,
        identity: impl FnOnce(ClientId) -> Identity,
        files: ProcessFiles,
        is_driver: bool,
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
            Client {
                identity: identity.clone(),
                watch,
                is_waited_for: !is_driver,
                is_driver,
                groups: HashSet::new(),
                acquaintances: HashSet::new(),
            },
        );
        let adapter = self.adapters.entry(identity.node).or_default();
        adapter.clients.insert(identity.id);
        // The new client may have seen its ports in a state that the others never hear of.
        adapter.ports.clear();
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

    pub fn attach(&mut self, id: ClientId, qpn: Qpn, group: Group, is_attached: bool) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let members = self.groups.entry(group).or_default();
        if is_attached {
            client.groups.insert((group, qpn));
            members.insert(qpn, client.identity.node);
        } else if client.groups.remove(&(group, qpn)) {
            members.remove(&qpn);
        }
        if members.is_empty() {
            self.groups.remove(&group);
        }
        self.registry.announce_roster_change();
    }

    pub fn members(&self, group: Group) -> impl Iterator<Item = (NodeId, Qpn)> {
        self.groups.get(&group).into_iter().flatten().map(|(qpn, node)| (*node, *qpn))
    }

    /// Wakes the clients whose ports have changed, which then raise the events.
    pub fn announce_port_changes(&mut self, view: &FabricView) {
        for (&node, adapter) in &mut self.adapters {
            let ports = || (1..=u8::MAX).map_while(|number| Some(view.port(view.port_id(node, number)?)));
            if !ports().eq(adapter.ports.iter().copied()) {
                adapter.ports = ports().collect();
                adapter.clients.iter().for_each(|id| self.clients[id].watch.wake());
            }
        }
    }

    /// Takes a client off the fabric, keeping what it has counted.
    pub fn dismiss(&mut self, id: ClientId, fabric: &mut Fabric) -> Option<Client> {
        for (group, qpn) in self.get(id)?.groups.clone() {
            self.attach(id, qpn, group, false);
        }
        let mut client = self.clients.remove(&id)?;
        self.registry.dismiss(id);
        if let Entry::Occupied(mut adapter) = self.adapters.entry(client.identity.node) {
            adapter.get_mut().clients.remove(&id);
            adapter.get().clients.is_empty().then(|| adapter.remove());
        }
        client.watch.read_meters(|reading| self.data_packets += fold(fabric, reading, client.is_driver));
        for other in &client.acquaintances {
            if let Some(other) = self.clients.get_mut(other) {
                other.acquaintances.remove(&id);
                other.watch.bereave();
            }
        }
        Some(client)
    }

    /// Notes that clients may have sent more, so that the next [`Self::fold_traffic`] reads their meters.
    pub fn expect_traffic(&mut self) {
        self.is_folded = false;
    }

    /// Adds what clients have sent to the counters of the ports on its way.
    ///
    /// A meter names only the two ends of a path, and the ports between come from the present tables. So call this
    /// before a route, a port or a cable changes, as well as before counters are read. It reads every meter of
    /// every client, so call it at no other time.
    pub fn fold_traffic(&mut self, fabric: &mut Fabric) {
        if std::mem::replace(&mut self.is_folded, true) {
            return;
        }
        for client in self.clients.values_mut() {
            client.watch.read_meters(|reading| self.data_packets += fold(fabric, reading, client.is_driver));
        }
    }
}

/// Returns how many of the packets reached a port.
fn fold(
    fabric: &mut Fabric,
    Reading { from, to, slid, flow, lost_at, sent, answered }: Reading,
    is_driver: bool,
) -> u64 {
    if [Some(from), to, lost_at].iter().flatten().any(|port| port.index() >= fabric.view().port_count()) {
        return 0;
    }
    let mut count = |from, to, flow, traffic| match (lost_at, to) {
        (Some(port), _) => fabric.count_lost(from, flow, port, traffic),
        (None, Some(to)) => fabric.count_arrived(from, to, flow, traffic),
        (None, None) => fabric.count_flow(from, flow, traffic),
    };
    count(from, to, flow, sent);
    if let Some(to) = to.filter(|_| answered.packets != 0) {
        // If ours is a limited member's key, the other end's is a full one's.
        count(to, Some(from), Flow { dlid: slid, pkey: flow.pkey.as_full(), ..flow }, answered);
    }
    let has_arrived = if flow.dlid.is_multicast() { !is_driver } else { to.is_some() };
    if lost_at.is_none() && has_arrived { sent.packets } else { 0 }
}
