//! The open devices of a fabric's programs, and what the kernel would do when one of them dies.
//!
//! A client is one open device, and lives as long as its connection. When that closes, the daemon records the death
//! in shared memory, which frees the client's locks. It keeps the client's traffic counts, and wakes its peers.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use softib_control::Call;
use softib_control::device::{self, Attach, ClaimQpns, FindPeer, ListMembers, Member};
use softib_fabric::Fabric;
use softib_hca::{ClientId, Group, Identity, PeerWatch, ProcessFiles, Reading, Registry};
use softib_kernel::uverbs;
use softib_topo::NodeId;
use softib_wire::Lid;
use softib_wire::mad::Mad;
use softib_wire::transport::Qpn;

use crate::env::Env;
use crate::log::{Kind, Level};
use crate::management::reads_counters_or_changes_routes;
use crate::sessions::{Role, SessionId};

/// Who opens which device.
pub struct Opener<'a> {
    pub host: &'a str,
    pub device: u32,
    pub kind: ClientKind,
    /// Its name in the log.
    pub program: &'a str,
    pub fds: Vec<OwnedFd>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientKind {
    Program,
    /// The driver of a host's network interfaces. It multicasts unasked, which is no sign that a program has sent
    /// anything.
    Driver,
    /// The driver of SDP sockets. What it sends is programs' traffic.
    Sdp,
    /// A virtual machine's adapter.
    Guest,
}

struct Client {
    identity: Identity,
    watch: PeerWatch,
    kind: ClientKind,
    /// The clients that this one has sent to, or that have sent to it.
    peers: HashSet<ClientId>,
    groups: HashSet<(Group, Qpn)>,
}

/// Every open verbs device, with its multicast attachments.
pub struct Clients {
    registry: Registry,
    clients: HashMap<ClientId, Client>,
    /// The clients on each adapter that has any.
    adapters: HashMap<NodeId, HashSet<ClientId>>,
    /// The attached QPs, by client, since guests' QP numbers repeat those of other hosts.
    groups: HashMap<Group, HashSet<(ClientId, Qpn)>>,
    /// Whether the meters have been read since [`Self::expect_traffic`].
    is_folded: bool,
    /// What programs' devices have moved, as of the last folding.
    pub rdma: Moved,
    /// The same for the drivers of hosts' interfaces.
    pub ip: Moved,
}

/// Requests that have reached a port.
#[derive(Default)]
pub struct Moved {
    pub packets: u64,
    pub payload: u64,
}

impl Clients {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            registry: Registry::new()?,
            clients: HashMap::new(),
            adapters: HashMap::new(),
            groups: HashMap::new(),
            is_folded: false,
            rdma: Moved::default(),
            ip: Moved::default(),
        })
    }

    pub fn duty(&self) -> impl FnOnce(&mut dyn FnMut()) + use<> {
        self.registry.duty()
    }

    pub fn count(&self) -> usize {
        self.clients.len()
    }

    pub fn kind(&self, id: ClientId) -> Option<ClientKind> {
        self.clients.get(&id).map(|client| client.kind)
    }

    /// The owner of a QP, if that is a program which has yet to poll some of the QP's receives.
    pub fn owner_with_unpolled_receives(&self, qpn: Qpn) -> Option<ClientId> {
        let (id, handle) = self.registry.owner(qpn)?;
        let client = self.clients.get(&id)?;
        (client.kind == ClientKind::Program && client.watch.has_unpolled_receives(handle)).then_some(id)
    }

    /// Sends the reply itself, with the device's files.
    pub fn handle_open<C: Call>(
        &mut self,
        env: &mut Env,
        id: SessionId,
        Opener { host, device, kind, program, fds }: Opener<'_>,
        reply: fn(device::Identity) -> C::Reply,
    ) -> Result<()> {
        let (_, host) = match kind {
            ClientKind::Guest => env.cluster.powered_host(host)?,
            _ => env.cluster.running_host(host)?,
        };
        let device = host
            .devices
            .get(device as usize)
            .with_context(|| format!("{} has no device {device}", host.name))?;
        let label =
            if host.devices.len() > 1 { format!("{} {}", host.name, device.name) } else { host.name.clone() };
        let files = ProcessFiles::from_fds(fds).context("the request lacks its files")?;
        let ring = uverbs::idle_ring()?;
        let identity = self.admit(|id| Identity { id, node: device.node, label }, files, kind)?;
        env.sessions.set_device(id, Role::Device(identity.id), identity.node, Some(&host.name), program);
        if kind == ClientKind::Guest {
            env.cluster.fabric.set_guest_client(identity.node, Some(identity.id.0));
        }
        env.log_for(id, Level::Event, Kind::Device, &format!("{}: device opened", identity.label));
        let segment = self.clients[&identity.id].watch.segment();
        let files = [env.cluster.fabric.file(), self.registry.file(), segment, ring.as_fd()];
        Ok(env.sessions.reply_with_fds::<C>(id, reply(describe(&identity)), &files)?)
    }

    fn admit(
        &mut self,
        identity: impl FnOnce(ClientId) -> Identity,
        files: ProcessFiles,
        kind: ClientKind,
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
            Client { identity: identity.clone(), watch, kind, groups: HashSet::new(), peers: HashSet::new() },
        );
        self.adapters.entry(identity.node).or_default().insert(identity.id);
        Ok(identity)
    }

    pub fn handle_claim_qpns(&mut self, client: ClientId, ClaimQpns { block }: ClaimQpns) -> Option<Qpn> {
        self.registry.grant_qpns(client, block)
    }

    /// Sends the reply itself, with the peer's files. From now on each is told of the other's death.
    pub fn handle_find_peer(
        &mut self,
        env: &mut Env,
        id: SessionId,
        asker: ClientId,
        call: FindPeer,
    ) -> Result<()> {
        let wanted = ClientId(call.client);
        let Some(peer) = self.clients.get_mut(&wanted) else {
            env.sessions.reply::<FindPeer>(id, None);
            return Ok(());
        };
        peer.peers.insert(asker);
        self.clients.entry(asker).and_modify(|asker| _ = asker.peers.insert(wanted));
        let peer = &self.clients[&wanted];
        Ok(env.sessions.reply_with_fds::<FindPeer>(
            id,
            Some(describe(&peer.identity)),
            &peer.watch.files(),
        )?)
    }

    pub fn handle_attach(&mut self, client: ClientId, Attach { qpn, mlid, mgid, is_attached }: Attach) {
        self.attach(client, qpn, Group { mlid, mgid }, is_attached);
    }

    fn attach(&mut self, id: ClientId, qpn: Qpn, group: Group, is_attached: bool) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let members = self.groups.entry(group).or_default();
        if is_attached {
            client.groups.insert((group, qpn));
            members.insert((id, qpn));
        } else if client.groups.remove(&(group, qpn)) {
            members.remove(&(id, qpn));
        }
        if members.is_empty() {
            self.groups.remove(&group);
        }
        self.registry.announce_membership_change();
    }

    /// The permissive LID asks for the members in every subnet, whatever LID the group has there.
    pub fn members(&self, ListMembers { mlid, mgid }: ListMembers) -> Vec<Member> {
        // A guest's driver never tells its adapter a group's LID.
        let lids = [mlid].into_iter().chain((mlid != Lid(0)).then_some(Lid(0)));
        let groups: Vec<_> = match mlid {
            Lid::PERMISSIVE => {
                self.groups.iter().filter(|(group, _)| group.mgid == mgid).map(|it| it.1).collect()
            }
            _ => lids.filter_map(|mlid| self.groups.get(&Group { mlid, mgid })).collect(),
        };
        let members = groups.into_iter().flatten();
        members.map(|&(client, qpn)| Member { node: self.clients[&client].identity.node.0, qpn }).collect()
    }

    pub fn report_mads(&self, id: ClientId) {
        self.clients.get(&id).inspect(|client| client.watch.report_mads());
    }

    /// Wakes the clients on a node whose ports have changed, so that they raise the events. Returns how many it woke.
    pub fn handle_port_change(&self, node: NodeId) -> usize {
        let Some(clients) = self.adapters.get(&node) else { return 0 };
        clients.iter().for_each(|id| self.clients[id].watch.wake());
        clients.len()
    }

    /// Takes a client off the fabric, keeping what it has counted. Returns its name in the log.
    pub fn handle_close(&mut self, fabric: &mut Fabric, id: ClientId) -> Option<String> {
        for (group, qpn) in self.clients.get(&id)?.groups.clone() {
            self.attach(id, qpn, group, false);
        }
        let mut client = self.clients.remove(&id)?;
        self.registry.dismiss(id);
        if fabric.view().guest(client.identity.node) == Some(id.0) {
            fabric.set_guest_client(client.identity.node, None);
        }
        if let Entry::Occupied(mut adapter) = self.adapters.entry(client.identity.node) {
            adapter.get_mut().remove(&id);
            adapter.get().is_empty().then(|| adapter.remove());
        }
        let is_driver = client.kind == ClientKind::Driver;
        let moved = if is_driver { &mut self.ip } else { &mut self.rdma };
        client.watch.read_meters(|reading| fold(fabric, reading, is_driver, moved));
        for other in &client.peers {
            if let Some(other) = self.clients.get_mut(other) {
                other.peers.remove(&id);
                other.watch.report_peer_death();
            }
        }
        Some(client.identity.label)
    }

    /// Notes that clients may have sent more, so that the next [`Self::fold_traffic`] reads their meters.
    pub fn expect_traffic(&mut self) {
        self.is_folded = false;
    }

    /// Reads the meters afresh, if a MAD that is about to be sent or answered needs that.
    pub fn prepare_for(&mut self, fabric: &mut Fabric, mad: &Mad) {
        if reads_counters_or_changes_routes(mad) {
            self.expect_traffic();
            self.fold_traffic(fabric);
        }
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
            let is_driver = client.kind == ClientKind::Driver;
            let moved = if is_driver { &mut self.ip } else { &mut self.rdma };
            client.watch.read_meters(|reading| fold(fabric, reading, is_driver, moved));
        }
    }
}

fn describe(identity: &Identity) -> device::Identity {
    device::Identity { client: identity.id.0, node: identity.node.0, label: identity.label.clone() }
}

/// Adds one meter's reading to the ports' counters, and what reached a port to `moved`.
fn fold(
    fabric: &mut Fabric,
    Reading { from, to, slid, mut flow, lost_at, sent, answered, payload }: Reading,
    is_driver: bool,
    moved: &mut Moved,
) {
    if [Some(from), to, lost_at].iter().flatten().any(|port| port.index() >= fabric.view().port_count()) {
        return;
    }
    if let Some((global, to)) = flow.global.as_mut().zip(to) {
        global.dgid = fabric.view().gid(to);
    }
    let back = fabric.view().flow_back(from, slid, flow);
    let mut count = |from, to, flow, traffic| match (lost_at, to) {
        (Some(port), _) => fabric.count_lost(from, flow, port, traffic),
        (None, Some(to)) => fabric.count_arrived(from, to, flow, traffic),
        (None, None) => fabric.count_flow(from, flow, traffic),
    };
    count(from, to, flow, sent);
    if let Some(to) = to.filter(|_| answered.packets != 0) {
        count(to, Some(from), back, answered);
    }
    let has_arrived = if flow.dlid.is_multicast() { !is_driver } else { to.is_some() };
    if lost_at.is_none() && has_arrived {
        moved.packets = moved.packets.saturating_add(sent.packets);
        moved.payload = moved.payload.saturating_add(payload);
    }
}
