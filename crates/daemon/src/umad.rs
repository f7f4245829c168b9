//! The daemon's end of the umad and issm devices.
//!
//! Each descriptor is a connection to the daemon. So a program's `poll` needs no hook, and its death unregisters its
//! agents and frees its issm device, as in Linux.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Error, Result};
use softib_control::opening::{Issm, OpenIssm, OpenUmad, Vantage};
use softib_control::umad::{self, Register, Registered, Request, SendMad, Unregister};
use softib_control::{Answer, Call, packets};
use softib_fabric::PortId;
use softib_hostnet::host_ports;
use softib_mad::{AgentId, MadLayer, Retry};

use crate::cluster::Cluster;
use crate::env::Env;
use crate::log::{Kind, Level};
use crate::management::Delivery;
use crate::sessions::{Role, SessionId};

/// The open umad devices, and their agents.
#[derive(Default)]
pub struct UmadDevices {
    devices: HashMap<SessionId, Device>,
    /// Each agent's session, and its number there.
    owners: HashMap<AgentId, (SessionId, u32)>,
}

struct Device {
    port: PortId,
    /// The device's agents, by the numbers that its program knows them by.
    agents: BTreeMap<u32, AgentId>,
}

impl UmadDevices {
    pub fn handle_open(&mut self, env: &mut Env, id: SessionId, call: OpenUmad) -> Result<()> {
        let port = host_port(&env.cluster, &call.host, call.port)?;
        self.open(env, id, port, Some(&call.host), &call.program);
        Ok(())
    }

    /// Opens a device for `softib watch`, on the port of a running `manager` if there is one, since that port is a full
    /// member of the default partition.
    pub fn handle_open_vantage(
        &mut self,
        env: &mut Env,
        id: SessionId,
        subnet: u16,
        mut managers: impl Iterator<Item = PortId>,
    ) -> Vantage {
        let (fabric, view) = (&env.cluster.fabric, env.cluster.view());
        let mut homes = fabric.manager_ports();
        let is_routed = homes.iter().any(|&home| view.subnet(home).is_some());
        let suits =
            |&port: &PortId| if is_routed { view.subnet(port) == subnet.checked_add(1) } else { subnet == 0 };
        homes.retain(suits);
        let suitable = || homes.iter().find_map(|&home| fabric.best_manager_port(home));
        let Some(port) = managers.find(suits).or_else(suitable) else {
            return if homes.is_empty() && subnet != 0 {
                Vantage::NoSuchSubnet
            } else {
                Vantage::NoSwitchHasPower
            };
        };
        self.open(env, id, port, None, "softib watch");
        Vantage::Opened
    }

    fn open(&mut self, env: &mut Env, id: SessionId, port: PortId, host: Option<&str>, program: &str) {
        env.sessions.set_device(id, Role::Umad, env.cluster.view().port(port).node, host, program);
        self.devices.insert(id, Device { port, agents: BTreeMap::new() });
    }

    pub fn handle_close(&mut self, layer: &mut MadLayer, id: SessionId) {
        for agent in self.devices.remove(&id).into_iter().flat_map(|device| device.agents.into_values()) {
            self.remove_agent(layer, agent);
        }
    }

    pub fn handle_request(
        &mut self,
        env: &mut Env,
        layer: &mut MadLayer,
        id: SessionId,
        request: Request,
        fds: &[OwnedFd],
    ) {
        let Some(device) = self.devices.get_mut(&id) else { return };
        let (port, socket) = (device.port, fds.first());
        let has_smi = env.cluster.view().has_smi(port);
        let (failure, unsent) = match request {
            Request::Register(Register { registration, .. }) if registration.qp == 0 && !has_smi => {
                ("an agent was not registered", reply::<Register>(socket, Ok(Registered::NoSubnetQp)))
            }
            Request::Register(Register { agent: number, registration }) => {
                let registered = layer.register(port, registration).map(|agent| {
                    device.agents.insert(number, agent);
                    self.owners.insert(agent, (id, number));
                    Registered::Yes
                });
                ("an agent was not registered", reply::<Register>(socket, registered.map_err(Into::into)))
            }
            Request::Unregister(Unregister { agent }) => {
                let removed = device.agents.remove(&agent).with_context(|| no_agent(agent));
                let removed = removed.map(|agent| self.remove_agent(layer, agent));
                ("an agent was not removed", reply::<Unregister>(socket, removed))
            }
            Request::SendMad(call) => {
                ("a MAD was dropped", reply::<SendMad>(socket, device.send(env, layer, call)))
            }
        };
        if let Some(why) = unsent {
            env.log_for(
                id,
                Level::Failure,
                Kind::Mad,
                &format!("{}: {failure}: {why}", env.cluster.view().name(port)),
            );
        }
    }

    pub fn handle_delivery(&self, env: &mut Env, Delivery { agent, message, timed_out }: Delivery) {
        if let Some(&(id, agent)) = self.owners.get(&agent) {
            env.sessions.send_if_room(id, umad::Delivery { agent, message, timed_out });
        }
    }

    fn remove_agent(&mut self, layer: &mut MadLayer, agent: AgentId) {
        layer.unregister(agent);
        self.owners.remove(&agent);
    }
}

impl Device {
    fn send(&self, env: &Env, layer: &mut MadLayer, call: SendMad) -> Result<()> {
        let SendMad { agent, mut message, timeout, retries } = call;
        let (agent, view) = (*self.agents.get(&agent).with_context(|| no_agent(agent))?, env.cluster.view());
        message.peer = view.mad_destination(self.port, message.peer).map_err(Error::msg)?;
        Ok(layer.send(agent, message, Retry { timeout, retries }, env.now())?)
    }
}

/// Answers on the socket that a request carried. If it carried none, this returns the refusal, if any.
fn reply<C: Call>(socket: Option<&OwnedFd>, reply: Result<C::Reply>) -> Option<String> {
    let answer: Answer<_> = reply.map_err(|error| error.to_string());
    let Some(socket) = socket else { return answer.err() };
    let _ = packets::send(socket.as_fd(), &answer, &[]);
    None
}

fn no_agent(number: u32) -> String {
    format!("agent {number} is not registered")
}

/// While a program holds a port's issm device, the port says that it has a subnet manager.
#[derive(Default)]
pub struct IssmDevices {
    ports: HashMap<SessionId, PortId>,
    /// The session that holds a port's device, and behind it those that wait for it.
    queues: HashMap<PortId, VecDeque<SessionId>>,
}

impl IssmDevices {
    /// Sends the reply itself, which waits while another session holds the port.
    pub fn handle_open(&mut self, env: &mut Env, id: SessionId, call: OpenIssm) -> Result<()> {
        let OpenIssm { host, port, program, may_wait } = call;
        let port = host_port(&env.cluster, &host, port)?;
        let queue = self.queues.entry(port).or_default();
        if !queue.is_empty() && !may_wait {
            let name = env.cluster.view().name(port);
            env.log.write(
                Level::Failure,
                Kind::Mad,
                Some(&host),
                &format!("{name}: {program} cannot open issm, because another subnet manager holds it"),
            );
            env.sessions.reply::<OpenIssm>(id, Issm::Busy);
            return Ok(());
        }
        env.sessions.set_device(id, Role::Issm, env.cluster.view().port(port).node, Some(&host), &program);
        self.ports.insert(id, port);
        queue.push_back(id);
        if queue.len() == 1 {
            grant(env, id, port);
        }
        Ok(())
    }

    pub fn handle_close(&mut self, env: &mut Env, id: SessionId) {
        let Some(port) = self.ports.remove(&id) else { return };
        let queue = self.queues.entry(port).or_default();
        let was_holder = queue.front() == Some(&id);
        queue.retain(|other| *other != id);
        if was_holder {
            env.cluster.fabric.set_is_sm(port, false, env.clock.now());
            queue.front().into_iter().for_each(|&next| grant(env, next, port));
        }
    }
}

fn grant(env: &mut Env, id: SessionId, port: PortId) {
    env.cluster.fabric.set_is_sm(port, true, env.clock.now());
    env.sessions.reply::<OpenIssm>(id, Issm::Held);
}

fn host_port(cluster: &Cluster, host: &str, number: u32) -> Result<PortId> {
    let (_, host) = cluster.running_host(host)?;
    let port = host_ports(cluster.view(), &host.devices).nth(number as usize);
    Ok(port.with_context(|| format!("{} has no port {number}", host.name))?.1)
}
