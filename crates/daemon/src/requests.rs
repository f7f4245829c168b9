//! Answers to the requests of commands and of open devices.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use softib_control::{PortTraffic, PreparedHost, Reply, Request, Status};
use softib_fabric::{Fabric, PortCounters, PortId};
use softib_hca::{ClientId, Group, Identity, ProcessFiles};
use softib_kernel::uverbs;
use softib_topo::{Host, Hosts, NodeKind};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid};

use crate::server::Daemon;
use crate::sessions::{Role, SessionId};

impl Daemon {
    pub(crate) fn answer(&mut self, id: SessionId, request: Request, fds: Vec<OwnedFd>) {
        let reply = match self.sessions.get(id).map(|session| &session.role) {
            Some(Role::Command) => self.serve_command(id, request, fds),
            Some(&Role::Verbs(client)) => self.serve_verbs(id, client, request),
            Some(Role::Capture) => return self.end_capture(id),
            _ => return self.serve_umad(id, request, &fds),
        };
        let reply = reply.unwrap_or_else(|error| Some(Reply::Refused(format!("{error:#}"))));
        if let Some((session, reply)) = self.sessions.get(id).zip(reply) {
            session.queue(reply);
        }
    }

    /// A reply that carries files is sent at once, and is not returned.
    fn serve_command(&mut self, id: SessionId, request: Request, fds: Vec<OwnedFd>) -> Result<Option<Reply>> {
        if matches!(request, Request::PrepareHost(_) | Request::Status | Request::Counters) {
            self.clients.fold_traffic(&mut self.fabric);
        }
        Ok(Some(match request {
            Request::Open { host, device, program } => {
                return self.open(id, &host, device, Some(&program), fds).map(|()| None);
            }
            Request::OpenForDriver { host, .. }
                if running_host(&self.hosts, &self.fabric, &host).is_err() =>
            {
                Reply::Absent
            }
            Request::OpenForDriver { host, device } => {
                return self.open(id, &host, device, None, fds).map(|()| None);
            }
            Request::Enter(host) => return self.enter(id, &host).map(|()| None),
            Request::OpenUmad { host, port, program } => self.open_umad(id, &host, port, &program)?,
            Request::OpenIssm { host, port, program, may_wait } => {
                return self.open_issm(id, &host, port, &program, may_wait);
            }
            Request::OpenChannel { host, program } => self.open_channel(id, &host, &program)?,
            Request::Call(call) => self.serve_call(&call),
            Request::PrepareHost(name) => {
                let (position, host) = self.hosts.find(&name)?;
                let folder = self.claim.directory.display();
                self.trees
                    .update(position, host, &self.fabric)
                    .with_context(|| format!("cannot write {}'s files in {folder}", host.name))?;
                Reply::Host(PreparedHost {
                    name: host.name.clone(),
                    has_namespaces: self.namespaces.is_some(),
                })
            }
            Request::Status => Reply::Status(Status {
                subnet_up: self.fabric.view().subnet_is_up(),
                engine: self.management.engine().map(|engine| engine.to_string()),
                has_faults: !self.faults().is_empty(),
                open_devices: self.clients.count(),
                data_packets: self.clients.data_packets,
                ..self.status.clone()
            }),
            Request::ClaimPort(port) => match self.network.claim_port(port) {
                true => Reply::Done,
                false => Reply::Absent,
            },
            Request::Play { scenario, waits } => {
                return self.accept_scenario(id, scenario, waits).map(|()| None);
            }
            Request::Faults => Reply::Faults(self.faults()),
            Request::Way(from, to) => Reply::Way(Box::new(self.way(&from, &to)?)),
            Request::Capture(hosts) => self.start_capture(id, &hosts)?,
            Request::OpenVantage => self.open_vantage(id)?,
            Request::Hosts => Reply::Hosts(self.hosts.iter().map(|host| host.name.clone()).collect()),
            Request::Counters => {
                let ports = (0..self.fabric.view().port_count() as u32).map(PortId);
                Reply::Counters(ports.filter_map(|port| traffic(&self.fabric, port)).collect())
            }
            other => bail!("{other:?} is out of place"),
        }))
    }

    fn serve_verbs(&mut self, id: SessionId, asker: ClientId, request: Request) -> Result<Option<Reply>> {
        let group = |mlid, mgid| Group { mlid: Lid(mlid), mgid: Gid::from_bytes(mgid) };
        Ok(Some(match request {
            Request::Meet(other) => {
                match self.clients.introduce(asker, ClientId(other)).zip(self.sessions.get(id)) {
                    Some((other, session)) => {
                        session.connection.send(&introduction(&other.identity), &other.watch.files())?;
                        return Ok(None);
                    }
                    None => Reply::Absent,
                }
            }
            Request::BytesReached => Reply::Done,
            Request::ClaimQpns(block) => {
                self.clients.grant_qpns(asker, block).map_or(Reply::Absent, |first| Reply::Qpns(first.get()))
            }
            Request::Attach { qpn, mlid, mgid, is_attached } => {
                self.clients.attach(asker, Qpn::new(qpn), group(mlid, mgid), is_attached);
                Reply::Done
            }
            Request::Members { mlid, mgid } => Reply::Members(
                self.clients.members(group(mlid, mgid)).map(|(node, qpn)| (node.0, qpn.get())).collect(),
            ),
            other => bail!("{other:?} is out of place"),
        }))
    }

    /// With no `program`, it is for the host's driver.
    fn open(
        &mut self,
        id: SessionId,
        host: &str,
        device: u32,
        program: Option<&str>,
        fds: Vec<OwnedFd>,
    ) -> Result<()> {
        let (_, host) = running_host(&self.hosts, &self.fabric, host)?;
        let device = host
            .devices
            .get(device as usize)
            .with_context(|| format!("{} has no device {device}", host.name))?;
        let label =
            if host.devices.len() > 1 { format!("{} {}", host.name, device.name) } else { host.name.clone() };
        let files = ProcessFiles::from_fds(fds).context("the request lacks its files")?;
        let ring = uverbs::idle_ring()?;
        let session = self.sessions.get(id).context("the session is closed")?;
        let identity =
            self.clients.admit(|id| Identity { id, node: device.node, label }, files, program.is_none())?;
        session.assume(Role::Verbs(identity.id), program.unwrap_or("IPoIB and EoIB"));
        self.log.event(&session.signed(&format!("{}: device opened", identity.label)));
        let segment = self.clients.get(identity.id).context("the client is gone")?.watch.segment();
        let files = [self.fabric.file(), self.clients.switchboard(), segment, ring.as_fd()];
        Ok(session.connection.send(&introduction(&identity), &files)?)
    }
}

/// No device can be opened on a host that has failed.
pub fn running_host<'a>(hosts: &'a Hosts, fabric: &Fabric, name: &str) -> Result<(usize, &'a Host)> {
    let (index, host) = hosts.find(name)?;
    let name = &host.name;
    ensure!(
        fabric.view().has_power(host.devices[0].node),
        "{name} is down; `softib host up {name}` brings it back"
    );
    Ok((index, host))
}

fn introduction(identity: &Identity) -> Reply {
    Reply::Client { id: identity.id.0, node: identity.node.0, label: identity.label.clone() }
}

fn traffic(fabric: &Fabric, port: PortId) -> Option<PortTraffic> {
    let counters = Some(fabric.totals(port)).filter(|counters| *counters != PortCounters::default())?;
    let status = fabric.view().port(port);
    let node = fabric.view().node(status.node);
    Some(PortTraffic {
        node: fabric.view().node_name(status.node),
        guid: node.guid.to_string(),
        kind: if node.kind == NodeKind::Switch { "switch" } else { "adapter" }.to_owned(),
        port: status.number,
        xmit_bytes: counters.xmit_words * 4,
        rcv_bytes: counters.rcv_words * 4,
        xmit_packets: counters.xmit_packets,
        rcv_packets: counters.rcv_packets,
        xmit_discards: counters.xmit_discards,
        rcv_errors: counters.rcv_errors,
        rcv_switch_relay_errors: counters.rcv_switch_relay_errors,
    })
}
