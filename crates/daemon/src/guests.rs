//! The daemon's end of virtual machines' adapters.
//!
//! A guest's kernel has its own MAD layer and connection manager, so its MADs pass through untouched. While a guest
//! holds any adapter of a host, no program can open a device there. The hold lasts as long as its connection.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use softib_control::guest::{
    Adapter, AdapterPort, Arrival, ProcessMad, Request, SendMad, SetCapabilities, SetDescription, SetPortOpen,
};
use softib_control::opening::OpenGuest;
use softib_control::{Answer, Call, packets};
use softib_fabric::{Addressee, Fabric, GID_TABLE_LEN, PKEY_TABLE_LEN, Packet, PortId};
use softib_topo::{Device, NodeId};
use softib_wire::Lid;
use softib_wire::smp::{Data, capability};
use softib_wire::transport::{GENERAL_QKEY, Qpn};

use crate::clients::{ClientKind, Clients};
use crate::cluster::Cluster;
use crate::env::Env;
use crate::log::{Kind, Level};
use crate::management::{Management, sender_of};
use crate::sdp::SdpDriver;
use crate::sessions::{Role, SessionId};

/// A ConnectX-3 has no more.
const MOST_PORTS: u8 = 2;
/// Several times what Linux's receive queue on QP1 holds.
const MOST_UNREAD_MADS: usize = 4096;
/// Hardware takes longer. Linux opens a port before it can answer an SMP there, and counts on the delay.
const TRAINING_TIME: Duration = Duration::from_millis(250);
/// The name under which the log shows a guest.
pub const PROGRAM: &str = "virtual machine";

/// The adapters that guests hold.
#[derive(Default)]
pub struct Guests {
    guests: HashMap<NodeId, Guest>,
    /// When each port that is being opened gets its link.
    training: HashMap<PortId, Instant>,
}

struct Guest {
    session: SessionId,
    replies: OwnedFd,
    ports: Vec<PortId>,
}

/// A host's adapters, if a guest could hold them.
pub fn adapters(cluster: &Cluster, host: &str) -> Result<Vec<Adapter>> {
    let (_, host) = cluster.powered_host(host)?;
    ensure!(
        !cluster.view().is_ethernet(),
        "a virtual machine needs an InfiniBand fabric, and this one is RoCE"
    );
    host.devices.iter().map(|device| describe(&cluster.fabric, &host.name, device)).collect()
}

fn adapter(cluster: &Cluster, host: &str, device: u32) -> Result<Adapter> {
    let adapter = adapters(cluster, host)?.into_iter().nth(device as usize);
    adapter.with_context(|| format!("{host} has no device {device}"))
}

fn describe(fabric: &Fabric, host: &str, device: &Device) -> Result<Adapter> {
    let (view, name) = (fabric.view(), device.name.clone());
    let node = view.node(device.node);
    let count = node.port_count;
    ensure!(
        count <= MOST_PORTS,
        "{host} {name} has {count} ports, and a virtual machine's adapter has at most {MOST_PORTS}"
    );
    let ports = (1..=count).filter_map(|number| view.port_id(device.node, number)).map(|id| {
        let info = fabric.port_info(id);
        AdapterPort {
            id: id.0,
            guid: view.port(id).guid,
            mtu_cap: info.mtu_cap,
            widths_supported: info.width_supported,
            vl_cap: info.vl_cap,
        }
    });
    Ok(Adapter {
        name,
        node: device.node.0,
        guid: node.guid,
        system_guid: node.system_guid,
        ports: ports.collect(),
        gid_table_len: GID_TABLE_LEN.into(),
        pkey_table_len: PKEY_TABLE_LEN,
    })
}

impl Guests {
    pub fn handle_open(
        &mut self,
        env: &mut Env,
        clients: &mut Clients,
        sdp: &SdpDriver,
        id: SessionId,
        call: OpenGuest,
        fds: Vec<OwnedFd>,
    ) -> Result<Adapter> {
        let replies = fds.into_iter().next().context("the request lacks its socket")?;
        let host = env.cluster.hosts.find(&call.host)?.1.name.clone();
        let adapter = adapter(&env.cluster, &host, call.device)?;
        let node = NodeId(adapter.node);
        ensure!(!self.guests.contains_key(&node), "{host} is a virtual machine already");
        let mut drivers = Vec::new();
        for (_, session) in env.sessions.iter().filter(|(_, session)| session.host.as_ref() == Some(&host)) {
            match session.role {
                Role::Guest(_) => {}
                Role::Device(client) if clients.kind(client) == Some(ClientKind::Guest) => {}
                Role::Device(client) if clients.kind(client) == Some(ClientKind::Driver) => {
                    drivers.push(session)
                }
                _ if sdp.pid() == Some(session.connection.peer_pid) => drivers.push(session),
                _ => bail!(session.signed(&format!(
                    "{host} cannot become a virtual machine while a program has a device open there"
                ))),
            }
        }
        // The driver of the host's interfaces then waits, and its SDP sockets fail, as for a host that is down.
        drivers.iter().for_each(|driver| driver.connection.hang_up());
        clients.fold_traffic(&mut env.cluster.fabric);
        env.cluster.fabric.admit_guest(node, env.clock.now());
        env.sessions.set_device(id, Role::Guest(node), node, Some(&host), PROGRAM);
        env.log_for(id, Level::Event, Kind::Device, &format!("{host}: a guest holds {}", adapter.name));
        let ports = Vec::from_iter(adapter.ports.iter().map(|port| PortId(port.id)));
        self.training.retain(|port, _| !ports.contains(port));
        self.guests.insert(node, Guest { session: id, replies, ports });
        Ok(adapter)
    }

    /// Fails unless the process at the other end of `id` holds the adapter, and has no client on it yet.
    pub fn require_holder(&self, env: &Env, id: SessionId, host: &str, device: u32) -> Result<()> {
        let node = NodeId(adapter(&env.cluster, host, device)?.node);
        let pid = |id| env.sessions.get(id).map(|session| session.connection.peer_pid);
        let holder = self.guests.get(&node).and_then(|guest| pid(guest.session));
        ensure!(holder == pid(id), "this process does not hold the adapter for a virtual machine");
        ensure!(
            env.cluster.view().guest(node).is_none(),
            "the virtual machine has opened the adapter already"
        );
        Ok(())
    }

    /// Takes the adapter's links down, until the next [`Self::handle_timeout`], so that the manager sees that.
    pub fn handle_close(&mut self, env: &mut Env, management: &Management, node: NodeId) {
        let Some(guest) = self.guests.remove(&node) else { return };
        let (fabric, now) = (&mut env.cluster.fabric, env.clock.now());
        let devices = env.sessions.iter().filter(|(_, session)| session.node == Some(node));
        devices
            .filter(|(_, session)| matches!(session.role, Role::Device(_)))
            .for_each(|(_, session)| session.connection.hang_up());
        fabric.dismiss_guest(node, now);
        for &port in &guest.ports {
            fabric.set_software_capabilities(port, managers_capability(management, port), now);
        }
        self.training.extend(guest.ports.into_iter().map(|port| (port, now)));
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.training.values().copied().min()
    }

    pub fn handle_timeout(&mut self, env: &mut Env) {
        let now = env.now();
        for (port, _) in self.training.extract_if(|_, due| *due <= now) {
            env.cluster.fabric.set_port_open(port, true, now);
        }
    }

    pub fn handle_request(
        &mut self,
        env: &mut Env,
        clients: &mut Clients,
        management: &Management,
        node: NodeId,
        request: Request,
    ) {
        let Some(guest) = self.guests.get(&node) else { return };
        let (fabric, now) = (&mut env.cluster.fabric, env.clock.now());
        match &request {
            Request::SendMad(SendMad { mad, .. }) | Request::ProcessMad(ProcessMad { mad, .. }) => {
                clients.prepare_for(fabric, &mad.0)
            }
            Request::SetPortOpen(_) => clients.fold_traffic(fabric),
            _ => {}
        }
        match request {
            Request::SendMad(call) => match guest.port(call.port).and_then(|port| packet(fabric, port, call))
            {
                Ok((port, packet)) => fabric.send(port, packet, now),
                Err(why) => {
                    let text = format!("{}: a MAD was dropped: {why}", fabric.view().node_name(node));
                    env.log_for(guest.session, Level::Failure, Kind::Mad, &text);
                }
            },
            Request::ProcessMad(ProcessMad { port, slid, mad }) => guest.reply::<ProcessMad>(
                guest.port(port).map(|port| fabric.process_mad(port, slid, *mad.0, now).map(Into::into)),
            ),
            Request::SetCapabilities(call) => {
                guest.reply::<SetCapabilities>(guest.port(call.port).map(|port| {
                    fabric.set_software_capabilities(
                        port,
                        call.mask | managers_capability(management, port),
                        now,
                    );
                    if call.clears_qkey_violations {
                        fabric.clear_qkey_violations(port);
                    }
                }))
            }
            Request::SetDescription(SetDescription(text)) => {
                let mut description: Data = [0; _];
                description.iter_mut().zip(text).for_each(|(slot, byte)| *slot = byte);
                fabric.set_guest_description(node, description, now);
                guest.reply::<SetDescription>(Ok(()))
            }
            Request::SetPortOpen(SetPortOpen { port, is_open }) => {
                guest.reply::<SetPortOpen>(guest.port(port).map(|port| {
                    if is_open {
                        self.training.entry(port).or_insert(now + TRAINING_TIME);
                    } else {
                        self.training.remove(&port);
                        fabric.set_port_open(port, false, now);
                    }
                }))
            }
        }
    }

    pub fn handle_arrival(&self, env: &mut Env, port: PortId, packet: Packet) {
        let view = env.cluster.view();
        let status = view.port(port);
        let Some(guest) = self.guests.get(&status.node) else { return };
        if [Qpn::SUBNET, Qpn::GENERAL].contains(&packet.dest_qpn) {
            let arrival = Arrival {
                port: status.number,
                dest_qpn: packet.dest_qpn,
                from: sender_of(view, port, &packet),
                dgid: view.gid(port),
                mad: packet.before_last_step().mad.into(),
            };
            env.sessions.send_within(guest.session, arrival, MOST_UNREAD_MADS);
        }
    }
}

impl Guest {
    fn port(&self, number: u8) -> Result<PortId> {
        let port = number.checked_sub(1).and_then(|index| self.ports.get(usize::from(index)));
        port.copied().with_context(|| format!("the adapter has no port {number}"))
    }

    /// The caller is waiting, so there is room. A closed connection is noticed when it is read.
    fn reply<C: Call>(&self, reply: Result<C::Reply>) {
        let answer: Answer<_> = reply.map_err(|error| error.to_string());
        let _ = packets::send(self.replies.as_fd(), &answer, &[]);
    }
}

/// Where two adapters are cabled back to back, a built-in manager shares its port with the guest.
fn managers_capability(management: &Management, port: PortId) -> u32 {
    if management.manager_ports().any(|own| own == port) { capability::IS_SM } else { 0 }
}

fn packet(fabric: &Fabric, port: PortId, call: SendMad) -> Result<(PortId, Packet)> {
    let SendMad { source_qpn, dest_qpn, dlid, path_bits, sl, dgid, pkey, qkey, mad, .. } = call;
    let is_smp = source_qpn == Qpn::SUBNET;
    ensure!(is_smp || source_qpn == Qpn::GENERAL, "QP {source_qpn} is no management QP");
    ensure!(is_smp == (dest_qpn == Qpn::SUBNET), "QP0 sends only to QP0, and nothing else does");
    ensure!(
        dest_qpn != Qpn::GENERAL || qkey == GENERAL_QKEY,
        "its Q_Key is {qkey:#x}, and QP1 takes only {GENERAL_QKEY:#x}"
    );
    let to = Addressee { dlid, source_path_bits: path_bits, ..Addressee::default() };
    let slid = if is_smp && dlid == Lid::PERMISSIVE { dlid } else { fabric.view().resolve(port, to).1 };
    let packet = Packet { slid, dlid, sl, pkey, source_qpn, dest_qpn, gid: dgid, mad: *mad.0 };
    Ok((port, packet.before_first_step()))
}
