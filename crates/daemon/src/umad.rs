//! The daemon's end of the umad and issm devices.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::io::Errno;
use softib_control::{self as control, Envelope, Reply, Request};
use softib_fabric::PortId;
use softib_hostnet::host_ports;
use softib_mad::{AgentId, Retry};
use softib_verbs::VerbError;
use softib_wire::message::{Message, Peer};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid};

use crate::management::Delivery;
use crate::requests::running_host;
use crate::server::Daemon;
use crate::sessions::{Role, SessionId};

#[derive(Default)]
pub struct Devices {
    /// Each agent's session, and its number there.
    owners: HashMap<AgentId, (SessionId, u32)>,
    /// The session that holds a port's issm, and behind it those that wait for it.
    issm_queues: HashMap<PortId, VecDeque<SessionId>>,
}

impl Daemon {
    fn host_port(&self, host: &str, number: u32) -> Result<PortId> {
        let (_, host) = running_host(&self.hosts, &self.fabric, host)?;
        let port = host_ports(self.fabric.view(), &host.devices).nth(number as usize);
        Ok(port.with_context(|| format!("{} has no port {number}", host.name))?.1)
    }

    pub(crate) fn open_umad(
        &mut self,
        id: SessionId,
        host: &str,
        number: u32,
        program: &str,
    ) -> Result<Reply> {
        let role = Role::Umad(self.host_port(host, number)?, Default::default());
        self.sessions.get(id).context("the session is closed")?.assume(role, program);
        Ok(Reply::Done)
    }

    /// Beside a running manager if there is one, since its port is a full member of the default partition.
    pub(crate) fn open_vantage(&mut self, id: SessionId) -> Result<Reply> {
        let vacant =
            || self.fabric.manager_ports().into_iter().find_map(|home| self.fabric.manager_seat(home));
        let Some(port) = self.management.seats().next().or_else(vacant) else { return Ok(Reply::Absent) };
        let role = Role::Umad(port, Default::default());
        self.sessions.get(id).context("the session is closed")?.assume(role, "softib watch");
        Ok(Reply::Done)
    }

    /// Gives no reply while another session holds the port.
    pub(crate) fn open_issm(
        &mut self,
        id: SessionId,
        host: &str,
        number: u32,
        program: &str,
        may_wait: bool,
    ) -> Result<Option<Reply>> {
        let port = self.host_port(host, number)?;
        let queue = self.devices.issm_queues.entry(port).or_default();
        if !queue.is_empty() && !may_wait {
            self.log.failure(&format!(
                "{}: {program} cannot open issm, because another subnet manager holds it",
                self.fabric.view().name(port)
            ));
            return Ok(Some(Reply::Failed(Errno::AGAIN.raw_os_error())));
        }
        queue.push_back(id);
        let is_holder = queue.len() == 1;
        self.sessions.get(id).context("the session is closed")?.assume(Role::Issm(port), program);
        if is_holder {
            self.fabric.set_is_sm(port, true, Instant::now());
        }
        Ok(is_holder.then_some(Reply::Done))
    }

    pub(crate) fn close_issm(&mut self, id: SessionId, port: PortId) {
        let queue = self.devices.issm_queues.entry(port).or_default();
        let was_holder = queue.front() == Some(&id);
        queue.retain(|other| *other != id);
        if was_holder {
            self.fabric.set_is_sm(port, false, Instant::now());
            if let Some(next) = queue.front().and_then(|next| self.sessions.get(*next)) {
                self.fabric.set_is_sm(port, true, Instant::now());
                next.queue(Reply::Done);
            }
        }
    }

    pub(crate) fn remove_agent(&mut self, agent: AgentId) {
        self.management.layer.unregister(agent);
        self.devices.owners.remove(&agent);
    }

    /// Carries out what a program asks of its umad device.
    pub(crate) fn serve_umad(&mut self, id: SessionId, request: Request, fds: &[OwnedFd]) {
        let Some(session) = self.sessions.get(id) else { return };
        let Role::Umad(port, agents) = &mut session.role else { return };
        let (port, layer) = (*port, &mut self.management.layer);
        let is_roce = self.fabric.view().station(port).is_some();
        let reply = match request {
            Request::Register(_, registration) if is_roce && registration.qp == 0 => Reply::NoSubnetQp,
            Request::Register(number, registration) => match layer.register(port, registration) {
                Ok(agent) => {
                    agents.insert(number, agent);
                    self.devices.owners.insert(agent, (id, number));
                    Reply::Done
                }
                Err(error) => Reply::Refused(error.to_string()),
            },
            Request::Unregister(number) => {
                agents.remove(&number).inspect(|agent| self.remove_agent(*agent));
                Reply::Done
            }
            Request::SendMad(envelope) => {
                let Some(agent) = agents.get(&envelope.agent) else { return };
                let retry = Retry {
                    timeout: Duration::from_millis(envelope.timeout_ms.into()),
                    retries: envelope.retries,
                };
                let station =
                    envelope.gid.and_then(|gid| self.fabric.view().station_with(Gid::from_bytes(gid)));
                let sent = match is_roce && station.is_none() {
                    true => Err(VerbError::invalid(
                        "a RoCE port has no LIDs and no subnet administrator, so a MAD needs a GID that a port has",
                    )),
                    false => layer.send(*agent, message_of(envelope, is_roce), retry, Instant::now()),
                };
                match sent {
                    Ok(()) => Reply::Done,
                    Err(error) if fds.is_empty() => {
                        self.log.failure(&session.signed(&format!(
                            "{}: a MAD was dropped: {error}",
                            self.fabric.view().name(port)
                        )));
                        return;
                    }
                    Err(error) => Reply::Refused(error.to_string()),
                }
            }
            _ => return,
        };
        let _ = fds.first().map(|socket| control::send(socket.as_fd(), &reply, &[]));
    }

    pub(crate) fn deliver(&mut self, Delivery { agent, message, timed_out }: Delivery) {
        if let Some(&(id, number)) = self.devices.owners.get(&agent)
            && let Some(session) = self.sessions.get(id)
        {
            let envelope = envelope_of(number, message);
            session.queue(if timed_out { Reply::MadTimedOut(envelope) } else { Reply::Mad(envelope) });
        }
    }
}

fn message_of(
    Envelope { lid, qpn, sl, pkey_index, path_bits, gid, bytes, .. }: Envelope,
    is_roce: bool,
) -> Message {
    let lid = if is_roce { 0 } else { lid };
    let peer =
        Peer { lid: Lid(lid), qpn: Qpn::new(qpn), sl, pkey_index, path_bits, gid: gid.map(Gid::from_bytes) };
    Message { peer, bytes }
}

fn envelope_of(agent: u32, Message { peer, bytes }: Message) -> Envelope {
    let Peer { lid, qpn, sl, pkey_index, path_bits, gid } = peer;
    let (lid, qpn, gid) = (lid.0, qpn.get(), gid.map(Gid::to_bytes));
    Envelope { agent, lid, qpn, sl, pkey_index, path_bits, gid, bytes, ..Envelope::default() }
}
