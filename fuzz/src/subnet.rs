//! A small fabric with a subnet manager, and perhaps a monitor, on a virtual clock.

use std::time::{Duration, Instant};

use softib_fabric::{Fabric, Packet, PortId};
use softib_sm::{Config, SubnetManager};
use softib_watch::Monitor;
use softib_wire::mad::Mad;
use softib_wire::message::{Message, Peer};
use softib_wire::{Lid, Pkey};

use crate::{Damage, assert_printable};

/// Far more rounds than any exchange on so small a fabric takes.
const MAX_ROUNDS: usize = 20_000;

pub struct Subnet {
    pub fabric: Fabric,
    pub now: Instant,
    pub manager: SubnetManager,
    pub manager_port: PortId,
    /// It runs on the first host.
    pub monitor: Option<Monitor>,
    pub hosts: Vec<PortId>,
    /// For the MADs that reach the manager or the monitor.
    pub damage: Damage,
    /// The MADs that have reached hosts with no monitor.
    pub inbox: Vec<Mad>,
}

impl Subnet {
    /// `options` are lines of an `opensm.conf`. The manager has yet to send anything.
    pub fn new(options: &str) -> Self {
        // The engine `auto` would spend most of each run on comparing routes.
        let config =
            Config::read_options(format!("routing_engine updn\n{options}").as_bytes()).unwrap().config;
        let (topology, now) = (softib_topo::build("torus:dims=3,hosts=3,radix=4").unwrap(), Instant::now());
        let mut fabric = Fabric::new(&topology, now).unwrap();
        let adapters = topology.end_ports().filter(|end| end.port != 0);
        let hosts = adapters.filter_map(|end| fabric.view().port_id(end.node, end.port)).collect();
        let manager_port = fabric.manager_ports()[0];
        fabric.set_is_sm(manager_port, true, now);
        let (manager, damage, inbox) = (SubnetManager::new(config), Damage::default(), Vec::new());
        Self { fabric, now, manager, manager_port, monitor: None, hosts, damage, inbox }
    }

    pub fn lid(&self, port: PortId) -> Lid {
        self.fabric.view().port(port).lid
    }

    /// Only the first MAD of a longer message is sent.
    pub fn send(&mut self, from: PortId, Message { peer, mut bytes }: Message) {
        bytes.resize(size_of::<Mad>(), 0);
        let packet = Packet::smp(self.lid(from), peer.lid, bytes.try_into().unwrap());
        let pkey = self.fabric.view().pkey(from, peer.pkey_index).unwrap_or(Pkey::DEFAULT);
        self.fabric.send(from, Packet { source_qpn: peer.qpn, dest_qpn: peer.qpn, pkey, ..packet }, self.now);
    }

    /// Panics if MADs or timers keep coming while time stands still.
    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..MAX_ROUNDS {
            if self.exchange() {
                continue;
            }
            let monitor = self.monitor.as_ref().and_then(Monitor::poll_timeout);
            let timers = [self.fabric.poll_timeout(), self.manager.poll_timeout(), monitor];
            let Some(due) = timers.into_iter().flatten().min().filter(|&due| due <= end) else {
                self.now = end;
                return;
            };
            self.now = self.now.max(due);
            self.fabric.handle_timeout(self.now);
            self.manager.handle_timeout(self.now);
            self.monitor.iter_mut().for_each(|monitor| monitor.handle_timeout(self.now));
        }
        panic!("the subnet is never quiet");
    }

    /// Returns whether any MAD was sent or arrived.
    fn exchange(&mut self) -> bool {
        let mut is_busy = false;
        while let Some(message) = self.manager.poll_transmit(self.now) {
            self.send(self.manager_port, message);
            is_busy = true;
        }
        while let Some((_, message)) =
            self.monitor.as_mut().and_then(|monitor| monitor.poll_transmit(self.now))
        {
            self.send(self.hosts[0], message);
            is_busy = true;
        }
        while let Some((port, packet)) = self.fabric.poll_arrival() {
            self.deliver(port, packet);
            is_busy = true;
        }
        std::iter::from_fn(|| self.manager.poll_event()).for_each(assert_printable);
        is_busy
    }

    fn deliver(&mut self, port: PortId, mut packet: Packet) {
        self.damage.apply(&mut packet.mad);
        let peer = Peer { lid: packet.slid, qpn: packet.source_qpn, ..Peer::default() };
        let message = Message { peer, bytes: packet.mad.to_vec() };
        match &mut self.monitor {
            _ if port == self.manager_port => self.manager.handle_message(&message, self.now),
            Some(monitor) if port == self.hosts[0] => monitor.handle_message(&message, self.now),
            _ => self.inbox.push(packet.mad),
        }
    }
}
