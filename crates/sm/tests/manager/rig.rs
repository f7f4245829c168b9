//! A fabric, the managers on it, and a wire between them that tests can spoil.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use softib_fabric::{Fabric, Flow, Packet, PortId, PortStatus};
use softib_sm::{Config, Error, Event, Outcome, SubnetManager};
use softib_topo::{NodeId, NodeKind, Topology};
use softib_wire::mad::{AttributeId, Class, Header, Mad, Method};
use softib_wire::message::{Message, Peer};
use softib_wire::smp::{Data, Smp, attribute};
use softib_wire::transport::Qpn;
use softib_wire::{Lid, Pkey, PortState, Sl};

use crate::graphs::{EDR, add, cable};

pub const SECOND: Duration = Duration::from_secs(1);

/// Sees each SMP on its way, may change it or the fabric, and says whether it gets through.
type Tap = Box<dyn FnMut(&mut Fabric, &mut Smp, Instant) -> bool>;

pub struct Rig {
    pub fabric: Fabric,
    pub now: Instant,
    pub seats: Vec<Seat>,
    /// The SMPs that managers have sent.
    pub sent: Vec<Smp>,
    /// What has reached ports that have no manager.
    pub inbox: Vec<(PortId, Packet)>,
    outgoing: Tap,
    incoming: Tap,
    /// The whole of each table that is on its way, by transaction.
    transfers: HashMap<u64, Vec<u8>>,
}

pub struct Seat {
    pub port: PortId,
    pub manager: SubnetManager,
    pub events: Vec<Event>,
    pub is_running: bool,
}

/// As the built-in manager has it.
pub fn quiet() -> Config {
    Config { sweep_interval: None, mad_window: Some(Config::BUILT_IN_WINDOW), ..Config::default() }
}

/// 16 hosts on four leaves, under two spines.
pub fn tree() -> Topology {
    softib_topo::build("fat-tree:hosts=16,radix=8").unwrap()
}

pub fn chain(length: usize) -> Topology {
    let mut topology = Topology::default();
    let switches: Vec<_> =
        (0..length).map(|n| add(&mut topology, NodeKind::Switch, 2, &format!("switch{n}"))).collect();
    switches.windows(2).for_each(|pair| cable(&mut topology, pair[0], pair[1], EDR));
    topology
}

pub fn flow(dlid: Lid) -> Flow {
    Flow { dlid, sl: Sl::ZERO, pkey: Pkey::DEFAULT, global: None }
}

impl Rig {
    pub fn new(topology: &Topology) -> Self {
        Self {
            fabric: Fabric::new(topology, Instant::now()).unwrap(),
            now: Instant::now(),
            seats: Vec::new(),
            sent: Vec::new(),
            inbox: Vec::new(),
            outgoing: Box::new(|_, _, _| true),
            incoming: Box::new(|_, _, _| true),
            transfers: HashMap::new(),
        }
    }

    /// With a manager on the first switch that has yet to send anything.
    pub fn managed(topology: &Topology, config: Config) -> Self {
        let mut rig = Self::new(topology);
        rig.start(rig.fabric.manager_ports()[0], config);
        rig
    }

    /// The same, after a sweep that met no problem.
    pub fn up(topology: &Topology, config: Config) -> Self {
        let mut rig = Self::managed(topology, config);
        rig.settle();
        assert_eq!(rig.problems(), []);
        rig.assert_up();
        rig
    }

    pub fn start(&mut self, port: PortId, config: Config) {
        self.fabric.set_is_sm(port, !config.dry_run, self.now);
        self.seats.push(Seat {
            port,
            manager: SubnetManager::new(config),
            events: Vec::new(),
            is_running: true,
        });
    }

    /// Ends a manager as the end of its process would.
    pub fn kill(&mut self, seat: usize) {
        self.seats[seat].is_running = false;
        self.fabric.set_is_sm(self.seats[seat].port, false, self.now);
    }

    pub fn tap_outgoing(&mut self, tap: impl FnMut(&mut Fabric, &mut Smp, Instant) -> bool + 'static) {
        self.outgoing = Box::new(tap);
    }

    pub fn tap_incoming(&mut self, tap: impl FnMut(&mut Fabric, &mut Smp, Instant) -> bool + 'static) {
        self.incoming = Box::new(tap);
    }

    pub fn forget(&mut self) {
        self.sent.clear();
        self.inbox.clear();
        self.seats.iter_mut().for_each(|seat| seat.events.clear());
    }

    /// Runs until no manager is sweeping.
    pub fn settle(&mut self) {
        let limit = self.now + 3600 * SECOND;
        self.carry();
        while self.seats.iter().any(|seat| seat.is_running && !seat.manager.is_settled()) {
            assert!(self.tick(limit), "a manager neither settles nor sends");
        }
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        self.carry();
        while self.tick(end) {}
        self.now = end;
    }

    fn tick(&mut self, limit: Instant) -> bool {
        let timers = self.seats.iter().filter(|seat| seat.is_running).map(|seat| seat.manager.poll_timeout());
        let next = timers.chain([self.fabric.poll_timeout()]).flatten().min();
        let Some(next) = next.filter(|&next| next <= limit) else { return false };
        self.now = self.now.max(next);
        self.fabric.handle_timeout(self.now);
        for seat in self.seats.iter_mut().filter(|seat| seat.is_running) {
            seat.manager.handle_timeout(self.now);
        }
        self.carry();
        true
    }

    /// Sends a window of requests at a time, and delivers what comes of them in reverse.
    fn carry(&mut self) {
        loop {
            let mut is_quiet = true;
            for index in 0..self.seats.len() {
                while self.seats[index].is_running
                    && let Some(message) = self.seats[index].manager.poll_transmit(self.now)
                {
                    is_quiet = false;
                    self.send(self.seats[index].port, &message);
                }
            }
            let arrivals: Vec<_> = std::iter::from_fn(|| self.fabric.poll_arrival()).collect();
            is_quiet &= arrivals.is_empty();
            arrivals.into_iter().rev().for_each(|(port, packet)| self.deliver(port, packet));
            for seat in &mut self.seats {
                seat.events.extend(std::iter::from_fn(|| seat.manager.poll_event()));
            }
            if is_quiet {
                return;
            }
        }
    }

    /// Only a transfer's first MAD crosses the fabric. A manager that gets it is given the rest too.
    pub fn send(&mut self, from: PortId, Message { peer, bytes }: &Message) {
        let mut mad: Mad = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
        if Class(mad[1]).is_subnet_management() {
            let mut smp = Smp::parse(&mad);
            self.sent.push(smp);
            if !(self.outgoing)(&mut self.fabric, &mut smp, self.now) {
                return;
            }
            mad = smp.emit();
        }
        if bytes.len() > mad.len() {
            self.transfers.insert(Header::parse(&mad).transaction, bytes.clone());
        }
        let view = self.fabric.view();
        let packet = Packet {
            source_qpn: peer.qpn,
            dest_qpn: peer.qpn,
            pkey: view.pkey(from, peer.pkey_index).unwrap(),
            ..Packet::smp(view.port(from).lid, peer.lid, mad)
        };
        self.fabric.send(from, packet, self.now);
    }

    fn deliver(&mut self, port: PortId, mut packet: Packet) {
        if Class(packet.mad[1]).is_subnet_management() {
            let mut smp = Smp::parse(&packet.mad);
            if !(self.incoming)(&mut self.fabric, &mut smp, self.now) {
                return;
            }
            packet.mad = smp.emit();
        }
        match self.seats.iter_mut().find(|seat| seat.port == port && seat.is_running) {
            Some(seat) => {
                let peer = Peer { lid: packet.slid, qpn: packet.source_qpn, ..Peer::default() };
                let whole = self.transfers.get(&Header::parse(&packet.mad).transaction);
                let bytes = whole
                    .filter(|bytes| bytes.starts_with(&packet.mad))
                    .map_or(&packet.mad[..], |bytes| bytes);
                seat.manager.handle_message(&Message { peer, bytes: bytes.to_vec() }, self.now);
            }
            None => self.inbox.push((port, packet)),
        }
    }

    /// Sends a MAD as a program on a host would, and returns the response.
    pub fn ask(&mut self, from: PortId, lid: Lid, mad: Mad) -> Option<Mad> {
        let qpn = Qpn::new((!Class(mad[1]).is_subnet_management()).into());
        self.inbox.clear();
        self.send(from, &Message { peer: Peer { lid, qpn, ..Peer::default() }, bytes: mad.to_vec() });
        self.carry();
        self.inbox.iter().find(|(port, _)| *port == from).map(|(_, packet)| packet.mad)
    }

    /// Reads an attribute from the agent of `port`.
    pub fn get(&mut self, port: PortId, attribute: AttributeId, modifier: u32) -> Data {
        let view = self.fabric.view();
        let agent = view.port_id(view.port(port).node, 0).unwrap_or(port);
        let request = Smp::request(Method::GET, attribute, modifier).emit();
        Smp::parse(&self.ask(self.host(3), self.lid(agent), request).unwrap()).data
    }

    pub fn set_cable(&mut self, port: PortId, plugged: bool) {
        self.fabric.set_cable(port, plugged, self.now);
        self.settle();
    }

    pub fn port(&self, name: &str, number: u8) -> PortId {
        let view = self.fabric.view();
        let node = (0..view.node_count() as u32).map(NodeId).find(|&id| view.node(id).description == name);
        view.port_id(node.unwrap_or_else(|| panic!("no node is named {name}")), number).unwrap()
    }

    pub fn host(&self, number: usize) -> PortId {
        self.port(&format!("node{number} hca0"), 1)
    }

    pub fn status(&self, port: PortId) -> PortStatus {
        self.fabric.view().port(port)
    }

    pub fn lid(&self, port: PortId) -> Lid {
        self.status(port).lid
    }

    pub fn ports(&self) -> Vec<PortStatus> {
        (0..self.fabric.view().port_count() as u32).map(|port| self.status(PortId(port))).collect()
    }

    pub fn lids(&self) -> Vec<Lid> {
        self.ports().iter().map(|port| port.lid).collect()
    }

    pub fn reaches(&self, from: PortId, to: PortId) -> bool {
        self.fabric.view().follow(from, flow(self.lid(to))).is_ok_and(|route| route.to == to)
    }

    pub fn sets(&self) -> impl Iterator<Item = &Smp> {
        self.sent.iter().filter(|smp| smp.method == Method::SET && smp.attribute != attribute::SM_INFO)
    }

    pub fn sets_of(&self, attribute: AttributeId) -> usize {
        self.sets().filter(|smp| smp.attribute == attribute).count()
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.seats.iter().flat_map(|seat| &seat.events)
    }

    /// Failures too.
    pub fn problems(&self) -> Vec<Error> {
        let problem = |event: &Event| match event {
            Event::Problem(error) | Event::Failed(error) => Some(error.clone()),
            _ => None,
        };
        self.events().filter_map(problem).collect()
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        self.events()
            .filter_map(|event| if let Event::SubnetUp(outcome) = event { Some(*outcome) } else { None })
            .collect()
    }

    /// Every link is Active, and each sender reaches every LID of its subnet.
    #[track_caller]
    pub fn assert_up(&self) {
        assert!(self.ports().iter().all(|port| matches!(port.state, PortState::Down | PortState::Active)));
        self.assert_active_ports_talk();
    }

    /// Returns how many end ports are Active. Large fabrics use a sample of senders.
    #[track_caller]
    pub fn assert_active_ports_talk(&self) -> usize {
        let view = self.fabric.view();
        let mut ends: Vec<_> = (0..).map(PortId).zip(self.ports()).collect();
        ends.retain(|&(id, port)| port.state == PortState::Active && view.pkey(id, 0).is_some());
        for &(from, sender) in ends.iter().step_by(ends.len() / 200 + 1) {
            view.follow(from, flow(sender.sm_lid)).unwrap();
            for &(to, receiver) in ends.iter().filter(|(_, receiver)| receiver.sm_lid == sender.sm_lid) {
                for lid in receiver.lid.block(receiver.lmc).unwrap() {
                    assert_eq!(view.follow(from, flow(Lid(lid))).map(|route| route.to), Ok(to));
                }
            }
        }
        ends.len()
    }
}
