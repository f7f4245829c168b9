//! The daemon's end of a gateway to Ethernet. A fabric has at most one, for as long as its connection lasts.

use std::net::Ipv4Addr;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use softib_control::device::FindGateway;
use softib_control::gateway::{ExternalMad, Place, ToGateway};
use softib_control::opening::OpenGateway;
use softib_fabric::PortId;
use softib_hca::ClientId;
use softib_wire::Mtu;

use crate::env::Env;
use crate::log::{Kind, Level};
use crate::sessions::{Role, SessionId};

/// More are dropped, as on a wire.
const MOST_UNREAD: usize = 4096;
/// Several windows of packets, if the machine's limits allow.
const CLIENT_BUFFER: usize = 1 << 20;

#[derive(Default)]
pub struct Gateway {
    session: Option<SessionId>,
}

impl Gateway {
    pub fn handle_open(&mut self, env: &mut Env, id: SessionId, call: OpenGateway) -> Result<Place> {
        if let Some(running) = self.session.and_then(|session| env.sessions.get(session)) {
            bail!("the fabric has a gateway already, on {}", running.host.as_deref().unwrap_or_default());
        }
        let (position, host) = env.cluster.running_host(&call.host)?;
        let (plan, name) = (&env.cluster.plan, host.name.clone());
        let interface = plan.interfaces(position).next().context("the host has no port")?;
        ensure!(interface.has_cable, "{name} has no cable");
        let status = env.cluster.view().port(interface.port);
        let device = host.devices.iter().position(|device| device.node == status.node).unwrap_or(0) as u32;
        let [Some(mtu), Some(largest_mtu)] = call.mtus.map(Mtu::from_code) else {
            bail!("there is no such MTU")
        };
        let gateway = softib_fabric::Gateway {
            port: interface.port,
            is_running: true,
            mtu,
            largest_mtu,
            window: call.window,
        };
        env.cluster.fabric.start_gateway(gateway, plan.spare_addresses());
        env.sessions.set_device(id, Role::Gateway, status.node, Some(&name), "gateway");
        env.log_for(id, Level::Event, Kind::Device, &format!("{name}: a gateway to Ethernet has started"));
        self.session = Some(id);
        Ok(Place { device, port: status.number })
    }

    pub fn handle_close(&mut self, env: &mut Env, host: Option<&str>) {
        self.session = None;
        env.cluster.fabric.stop_gateway();
        let text = format!("{}: the gateway has stopped", host.unwrap_or_default());
        env.log.write(Level::Event, Kind::Device, host, &text);
    }

    /// Sends the reply itself, with the client's end of a new connection to the gateway.
    pub fn handle_find(&self, env: &mut Env, id: SessionId, client: ClientId) -> Result<()> {
        let Some(gateway) = self.session else {
            return Ok(env.sessions.reply_with_fds::<FindGateway>(id, (), &[])?);
        };
        let ends = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        for end in [&ends.0, &ends.1] {
            sockopt::set_socket_send_buffer_size(end, CLIENT_BUFFER)?;
        }
        env.sessions.send_at_once(gateway, ToGateway::Client(client.0), &[ends.0.as_fd()])?;
        Ok(env.sessions.reply_with_fds::<FindGateway>(id, (), &[ends.1.as_fd()])?)
    }

    pub fn handle_mad(&self, env: &mut Env, ExternalMad { port, external, mad }: ExternalMad) {
        if (port as usize) < env.cluster.view().port_count() {
            env.cluster.fabric.send_from_external(external, PortId(port), *mad.0);
        }
    }

    /// Passes on the MADs that have reached its port, and the addresses that hosts are looking for.
    pub fn forward(&self, env: &mut Env, sought: Vec<Ipv4Addr>) {
        let mads = std::iter::from_fn(|| env.cluster.fabric.poll_departure());
        let mads = mads.map(|(port, external, mad)| {
            ToGateway::Mad(ExternalMad { port: port.0, external, mad: mad.into() })
        });
        for message in mads.chain(sought.into_iter().map(ToGateway::Find)) {
            self.session.inspect(|session| env.sessions.send_within(*session, &message, MOST_UNREAD));
        }
    }
}
