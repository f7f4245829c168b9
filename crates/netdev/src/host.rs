//! A host's driver: keeps its interfaces in step with its ports, and moves their frames.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_cm::{Order, Progress};
use softib_control::Error;
use softib_control::command::EnterHost;
use softib_hca::{Completion, CompletionFlags};
use softib_hostnet::{Host, Network};
use softib_ipoib::Sender;
use softib_sys::namespaces;
use softib_wire::roce::{LinkLayer, Station};
use softib_wire::transport::Grh;
use softib_wire::{Gid, PortState};

use crate::adapter::{Adapter, Transport};
use crate::daemon::Daemon;
use crate::interface::Interface;
use crate::layout::Layout;
use crate::nic::{self, Nic};
use crate::protocol::{FromNetdev, Setup, ToNetdev};
use crate::session::{Place, Session};

/// The longest time for which programs wait to enter a host whose multicast joins get no answer.
const LONGEST_START: Duration = Duration::from_secs(3);
/// How often to poll a host that is starting, and one whose device has failed. No event marks the end of either.
const LOOK_AGAIN: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(50)];
/// The least time between requests to start one other host's driver. ARP asks again after a second.
const WAKE_AGAIN: Duration = Duration::from_millis(500);
/// How many frames of one TAP are sent before arrivals get a turn.
const FRAMES_PER_TURN: usize = 16;

/// The event loop of one host's interfaces.
pub struct Driver<'a> {
    daemon: &'a Daemon,
    layout: Layout<'a>,
    /// The adapters that have a cable, by device number. One is `None` while its host is down.
    adapters: BTreeMap<u32, Option<Adapter>>,
    interfaces: Vec<Interface<'a>>,
    last_serial: u32,
    /// When each other host's driver was last asked for.
    woken: HashMap<usize, Instant>,
    link_changes: OwnedFd,
}

impl<'a> Driver<'a> {
    pub fn new(
        daemon: &'a Daemon,
        host: &'a Host,
        devices: Vec<u32>,
        setup: Setup,
        is_restart: bool,
    ) -> Result<Self> {
        let network = host.network().context("cannot read the hosts' addresses")?;
        let cabled = network.interfaces().filter(|port| port.has_cable);
        let adapters = cabled.map(|port| (devices[port.number], None)).collect();
        let layout = Layout::new(host, network, devices, setup, is_restart);
        let (interfaces, woken, link_changes) =
            (layout.lasting_interfaces()?, HashMap::new(), nic::link_changes()?);
        Ok(Self { daemon, layout, adapters, interfaces, last_serial: 0, woken, link_changes })
    }

    pub fn run(mut self) -> Result<()> {
        let mut start_ends = Some(Instant::now() + LONGEST_START);
        let (mut ports_changed, mut is_busy) = (true, false);
        loop {
            let now = Instant::now();
            if ports_changed || self.is_down() {
                self.follow_ports(now)?;
            }
            self.tend_sessions(now);
            if start_ends
                .take_if(|end| *end <= now || self.interfaces.iter().all(Interface::is_settled))
                .is_some()
            {
                self.layout.may_be_known = true;
                self.daemon.tell(FromNetdev::Ready, &namespaces::own()?.each_ref().map(AsFd::as_fd));
            }
            // A busy driver needs no waking, which would cost each sender a system call.
            let may_sleep = !is_busy;
            if may_sleep {
                self.adapters.values().flatten().for_each(Adapter::expect_arrival);
            }
            is_busy = self.receive(now);
            let looks = [start_ends.is_some(), self.is_down()].into_iter().zip(LOOK_AGAIN);
            let sessions = self.interfaces.iter().flat_map(|interface| &interface.session);
            let until = (looks.filter_map(|(is_due, pause)| is_due.then_some(now + pause)))
                .chain(sessions.filter_map(|session| session.ways.poll_timeout()))
                .chain((is_busy || !may_sleep).then_some(now));
            let ready = self.wait(until.min())?;
            let now = Instant::now();
            ports_changed = ready.contains(&Source::Events);
            for source in ready {
                match source {
                    Source::Daemon => {
                        while let Some(message) = self.daemon.receive()? {
                            self.handle_message(message, now)?;
                        }
                    }
                    Source::Links => {
                        self.interfaces.iter().flat_map(|own| &own.nics).for_each(Nic::keep_link_local)
                    }
                    Source::Nic(interface, nic) => self.transmit(interface, nic, now),
                    Source::Events | Source::Arrivals => {}
                }
            }
        }
    }

    fn is_down(&self) -> bool {
        self.adapters.values().any(Option::is_none)
    }

    fn wait(&self, until: Option<Instant>) -> Result<Vec<Source>> {
        let mut sources =
            vec![(Source::Daemon, self.daemon.as_fd()), (Source::Links, self.link_changes.as_fd())];
        for adapter in self.adapters.values().flatten() {
            sources.extend([Source::Events, Source::Arrivals].into_iter().zip(adapter.pipes()));
        }
        for (at, own) in
            self.interfaces.iter().enumerate().filter(|(_, own)| self.adapter(own.device).is_some())
        {
            let nics = own.nics.iter().enumerate().filter(|(_, nic)| !nic.is_gone.get());
            sources.extend(nics.map(|(number, nic)| (Source::Nic(at, number), nic.tap.as_fd())));
        }
        let mut fds: Vec<_> =
            sources.iter().map(|(_, fd)| PollFd::from_borrowed_fd(*fd, PollFlags::IN)).collect();
        let timeout =
            until.and_then(|until| Timespec::try_from(until.saturating_duration_since(Instant::now())).ok());
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
        let ready = sources.into_iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty());
        let ready = ready.map(|((source, fd), _)| {
            // These only wake us. What has happened is read from the ports, the CQ and the interfaces.
            if matches!(source, Source::Links | Source::Events | Source::Arrivals) {
                let _ = rustix::io::read(fd, &mut [0; 4096]);
            }
            source
        });
        Ok(ready.collect())
    }

    fn adapter(&self, device: u32) -> Option<&Adapter> {
        self.adapters.get(&device)?.as_ref()
    }

    fn follow_ports(&mut self, now: Instant) -> Result<()> {
        for (device, slot) in &mut self.adapters {
            if let Some(mut failed) =
                slot.take_if(|adapter| adapter.context().device.require_fabric().is_err())
            {
                let own = self.interfaces.iter_mut().filter(|interface| interface.device == *device);
                own.for_each(|interface| interface.go_offline(&mut failed));
            }
            if slot.is_none() {
                *slot = Adapter::open(self.layout.host, *device)?;
            }
        }
        for port in self.layout.network.interfaces().filter(|port| port.has_cable) {
            let Some(Some(adapter)) = self.adapters.get_mut(&self.layout.devices[port.number]) else {
                continue;
            };
            let status = adapter.context().device.fabric().presented(port.port);
            let gid = adapter.context().device.fabric().gids(port.port)[0];
            let partitions = adapter.context().device.fabric().partitions(port.port);
            for mut gone in self.layout.follow_partitions(&mut self.interfaces, port, &partitions)? {
                gone.go_offline(adapter);
            }
            for interface in self.interfaces.iter_mut().filter(|interface| interface.port == port.number) {
                let partition =
                    partitions.iter().find(|(pkey, _)| interface.child_of.is_none_or(|own| own == *pkey));
                let place =
                    partition.filter(|_| status.state == PortState::Active).map(|&(pkey, pkey_index)| {
                        Place { port: (port.port, status.number), gid, pkey, pkey_index }
                    });
                if interface.session.as_ref().map(|session| session.place) != place {
                    interface.go_offline(adapter);
                    let Some(place) = place else { continue };
                    self.last_serial += 1;
                    let session = Session::begin(self.daemon, adapter, self.last_serial, place);
                    // A device that has just failed raises an event too.
                    if session.is_ok() || adapter.context().device.require_fabric().is_ok() {
                        interface.go_online(session?, adapter, now)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn tend_sessions(&mut self, now: Instant) {
        for interface in &mut self.interfaces {
            if let (Some(session), Some(Some(adapter))) =
                (&mut interface.session, self.adapters.get_mut(&interface.device))
            {
                session.ways.handle_timeout(now);
                session.flush(adapter, now);
            }
        }
    }

    fn handle_message(&mut self, message: ToNetdev, now: Instant) -> Result<()> {
        let mut all = self.interfaces.iter_mut();
        match message {
            ToNetdev::Progress(tag, progress) => {
                let owner = all.find(|own| own.session.as_ref().is_some_and(|session| session.has_job(tag)));
                match (
                    owner.and_then(|own| Some((self.adapters.get_mut(&own.device)?.as_mut()?, own))),
                    progress,
                ) {
                    (Some((adapter, interface)), progress) => {
                        interface.handle_progress(adapter, tag, &progress, now)
                    }
                    (None, Progress::Requested { tag, .. }) => self.daemon.order(Order::Release { tag }),
                    (None, _) => {}
                }
                Ok(())
            }
            ToNetdev::ReadModes => all.try_for_each(|interface| {
                interface.follow_mode(
                    self.layout.host,
                    self.adapters.get_mut(&interface.device).and_then(Option::as_mut),
                    now,
                )
            }),
            ToNetdev::Start { .. } => Ok(()),
        }
    }

    fn transmit(&mut self, position: usize, nic: usize, now: Instant) {
        let Self { adapters, interfaces, woken, layout, .. } = self;
        let Some(Some(adapter)) = adapters.get_mut(&interfaces[position].device) else { return };
        let device = Arc::clone(&adapter.context().device);
        let is_guests = |port| device.fabric().guest(device.fabric().port(port).node).is_some();
        // An ARP or neighbour solicitation for another host starts that host's driver. The frame is held until the
        // driver is up, so that it is not lost. A guest answers for itself.
        let mut wake = |address| {
            if let Some(other) = owner(layout.network, address)
                && other != layout.network.first_interface().host
                && !layout.network.plan.interfaces(other).any(|own| is_guests(own.port))
                && woken.get(&other).is_none_or(|asked| now > *asked + WAKE_AGAIN)
            {
                woken.insert(other, now);
                let request = EnterHost(layout.network.plan.host_name(other).to_owned());
                if let Err(Error::Refused(why)) = layout.host.call(request) {
                    layout.host.explain(&format!("{address} cannot answer: {why}"));
                }
            }
        };
        for _ in 0..FRAMES_PER_TURN {
            reap_sends(adapter, interfaces, now);
            if !interfaces[position].transmit(nic, adapter, &mut wake, now) {
                break;
            }
        }
    }

    /// Returns whether anything had arrived.
    fn receive(&mut self, now: Instant) -> bool {
        let is_roce = self.layout.network.plan.link_layer() == LinkLayer::Ethernet;
        let mut any = false;
        for adapter in self.adapters.values_mut().flatten() {
            any |= adapter.receive(|completion, transport, bytes| {
                let mut all = self.interfaces.iter_mut();
                let owner =
                    all.find(|own| own.session.as_ref().is_some_and(|own| own.receives_on(completion.qpn)));
                if let Some((interface, (packet, from, is_multicast))) =
                    owner.zip(unpack(completion, transport, bytes, is_roce))
                {
                    interface.receive(packet, from, is_multicast, now);
                }
            });
            if adapter.has_retired() {
                reap_sends(adapter, &mut self.interfaces, now);
                adapter.destroy_retired();
            }
        }
        any
    }
}

/// What the driver waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Daemon,
    Links,
    Events,
    Arrivals,
    /// An interface's position, and that of one of its TAPs.
    Nic(usize, usize),
}

fn reap_sends(adapter: &mut Adapter, interfaces: &mut [Interface<'_>], now: Instant) {
    for qpn in adapter.reap_sends() {
        let sessions = interfaces.iter_mut().flat_map(|interface| &mut interface.session);
        sessions.for_each(|session| session.handle_failed_send(adapter, qpn, now));
    }
}

/// A packet, its sender, and whether it was sent to a group.
fn unpack<'a>(
    completion: &Completion,
    transport: Transport,
    bytes: &'a [u8],
    is_roce: bool,
) -> Option<(&'a [u8], Sender, bool)> {
    if transport == Transport::Connected {
        return Some((bytes, Sender::default(), false));
    }
    let (header, packet) = bytes.split_first_chunk()?;
    let route = completion.flags.contains(CompletionFlags::GRH).then(|| Grh::parse(header));
    let from = match is_roce {
        true => Sender { gid: Some(route?.source), qpn: completion.source_qpn, ..Sender::default() },
        false => Sender { lid: completion.slid, sl: completion.sl, gid: None, qpn: completion.source_qpn },
    };
    Some((packet, from, route.is_some_and(|route| route.destination.ip().is_multicast())))
}

/// The host that was given an address.
fn owner(network: &Network, address: IpAddr) -> Option<usize> {
    let further = || Some(network.plan.on_further_subnet(Station::with_gid(Gid::from_ip(address))?.0)?.1);
    network.plan.interface_at(address).or_else(further).map(|interface| interface.host)
}
