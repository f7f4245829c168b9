//! A gateway's way in: packets from external nodes on its Ethernet, for the fabric's QPs.
//!
//! The gateway stands in for each external node as a sender on its own port, and so meets the usual routes, faults and rules.
//! It keeps state only for QPs that exist and are connected to that external node, whatever arrives.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use softib_fabric::{PortId, TransportCounter};
use softib_shm::doorbell::Message;
use softib_shm::switchboard::ClientId;
use softib_sys::local::Local;
use softib_transport::batch::{self, Envelope};
use softib_transport::{Connection, Packet};
use softib_wire::packet::{Body, Trailer};
use softib_wire::roce::HOP_LIMIT;
use softib_wire::transport::{Psn, Qpn};
use softib_wire::{Gid, Pkey};

use super::destination::{Destination, Destinations};
use super::direct::Direct;
use super::halt::Halt;
use super::operations;
use super::origin::{Origin, Requester};
use super::probe::{PacketSender, Way};
use super::reception::Reception;
use crate::attributes::QpAttributes;
use crate::context::Context;
use crate::device::Device;
use crate::peer::Peer;
use crate::request::{Datagram, Request};
use crate::rules::Settings;
use crate::verbs::{Address, GlobalRoute, Operation, PdHandle, QpHandle, QpKind};
use crate::words::RecentRepeats;

/// How long packets wait for a QP that is busy, and for how long after that they do not.
const LONGEST_WAIT: Duration = Duration::from_millis(50);
const TIME_WITHOUT_WAITS: Duration = Duration::from_millis(500);
const BUSY_PAUSE: Duration = Duration::from_micros(20);
/// One connection's responses give way to other work after so many batches.
const BATCHES_PER_TURN: usize = 4;

type QpAddress = (PortId, Qpn);

pub struct Ingress {
    device: Arc<Device>,
    /// The number of the gateway's port.
    port: u8,
    links: HashMap<QpAddress, Link>,
    /// Those that have responses left to send.
    owing: VecDeque<QpAddress>,
    /// The UD QPs that have been found to exist, and the ways to them.
    datagram_qps: HashSet<QpAddress>,
    datagrams: Destinations,
    batch: Vec<u8>,
    drops: RecentRepeats,
    /// Until then, no packet waits for a busy QP.
    no_waits_until: Instant,
}

/// An external node's connection to one QP.
struct Link {
    requester: Requester,
    destinations: Destinations,
    reception: Reception,
    envelope: Envelope,
}

/// The device that has a QP.
pub struct Owner(Arc<Peer>, QpHandle);

impl Owner {
    pub fn client(&self) -> ClientId {
        self.0.id
    }

    /// Tells it that answers for the QP are on its connection to the gateway.
    pub fn wake(&self) {
        self.0.doorbell.ring(Message::Answered(self.1));
    }

    fn settings(&self) -> Option<Settings> {
        Settings::from_words(self.0.segment.open_responder(self.1).ok()??.settings()?.1)
    }
}

impl Ingress {
    pub fn new(context: &Context, port: u8) -> Self {
        let (links, owing, datagram_qps, datagrams, batch, drops) = Default::default();
        let (device, no_waits_until) = (Arc::clone(&context.device), context.device.scheduler.now());
        Self { device, port, links, owing, datagram_qps, datagrams, batch, drops, no_waits_until }
    }

    pub fn owner(&self, port: PortId, qpn: Qpn) -> Option<Owner> {
        let (peer, handle) = self.device.find_qp(port, qpn).ok()??;
        Some(Owner(peer, handle))
    }

    /// Takes requests for one QP. `emit` gets each batch of answers.
    pub fn handle_requests(
        &mut self,
        envelope: Envelope,
        packets: &[Packet<'_>],
        emit: &mut dyn FnMut(&mut [u8]),
    ) {
        let Some(first) = packets.first() else { return };
        let address = (envelope.port, first.headers.dest_qpn);
        let outcome = match first.headers.body {
            Body::Datagram(..) => {
                packets.iter().map(|packet| self.deliver(envelope, packet)).fold(Ok(()), Result::and)
            }
            _ => self.connect(envelope, address.1).and_then(|()| self.serve(address, packets, emit)),
        };
        if let Err(why) = outcome {
            let (external, name) = (envelope.external, self.device.view.name(address.0));
            let text =
                || format!("a packet from {external} for QP {} on {name} was dropped: {why}", address.1);
            self.drops.thin(self.device.scheduler.now(), text).inspect(|text| self.device.note(text));
        }
    }

    /// Makes programs that poll on this processor give way to the caller.
    pub fn claim_turn(&self) {
        crate::pace::claim_turn(&self.device);
    }

    pub fn owes_responses(&self) -> bool {
        !self.owing.is_empty()
    }

    /// Goes on with the responses of one connection.
    pub fn resume(&mut self, emit: &mut dyn FnMut(&mut [u8])) {
        self.owing.pop_front().map(|address| self.serve(address, &[], emit));
    }

    /// Whether it holds anything that [`Self::sweep`] might let go of.
    pub fn has_state(&self) -> bool {
        !self.links.is_empty() || !self.datagram_qps.is_empty()
    }

    /// Lets go of QPs and processes that have gone.
    pub fn sweep(&mut self) {
        let mut links = std::mem::take(&mut self.links);
        links.retain(|address, link| self.settings(*address).is_some_and(|settings| link.fits(&settings)));
        links.values_mut().for_each(|link| link.destinations.forget_departed(&self.device));
        self.links = links;
        (self.datagram_qps, self.datagrams) = Default::default();
    }

    fn settings(&self, (port, qpn): QpAddress) -> Option<Settings> {
        self.owner(port, qpn)?.settings()
    }

    /// A sender on the gateway's port that stands for an external node's QP, and its address for one of the fabric's ports.
    fn stand_in(&self, Envelope { port, external, .. }: Envelope, qpn: Qpn, kind: QpKind) -> Requester {
        let view = &self.device.view;
        let dgid = view.gid_toward_externals(port);
        let sgid_index = view.gateway().map_or(0, |own| view.roce_driver(own.port).index_like(dgid));
        let global = Some(GlobalRoute { dgid, sgid_index, hop_limit: HOP_LIMIT, ..GlobalRoute::default() });
        let address = Address { port: self.port, dlid: view.port(port).lid, global, ..Address::default() };
        let attributes = QpAttributes { port: self.port, address, ..QpAttributes::default() };
        Requester {
            qpn,
            kind,
            pd: PdHandle(0),
            blocks_own_multicast: false,
            external: Some(external),
            attributes,
        }
    }

    /// Makes sure of the link to a QP, which must be connected to the external node.
    fn connect(&mut self, envelope: Envelope, qpn: Qpn) -> Result<(), String> {
        let address = (envelope.port, qpn);
        let link = self.links.get(&address).filter(|link| link.envelope.external == envelope.external);
        let destination = link.and_then(|link| link.destinations.current());
        let target = destination
            .filter(|it| it.path.epoch == self.device.view.epoch())
            .and_then(|it| it.cache.target());
        if target.is_some_and(|it| {
            it.responder.version() == it.version && link.is_some_and(|own| own.fits(&it.settings))
        }) {
            return Ok(());
        }
        let settings = self.settings(address).ok_or("there is no such QP")?;
        if settings.kind == QpKind::Ud || settings.peer_gid != Gid::from_ip(envelope.external.into()) {
            return Err("the QP is not connected to that address".to_owned());
        }
        let mut requester = self.stand_in(envelope, settings.peer_qpn, settings.kind);
        (requester.attributes.dest_qpn, requester.attributes.path_mtu) = (qpn, Some(settings.mtu));
        match self.links.get_mut(&address).filter(|link| link.fits(&settings)) {
            // Its port may have another LID by now.
            Some(link) => link.requester = requester,
            None => {
                let Settings { mtu, peer_qpn: dest_qpn, kind, .. } = settings;
                let connection =
                    Connection { is_reliable: kind == QpKind::Rc, mtu, pkey: Pkey::DEFAULT, dest_qpn };
                let (reception, destinations) =
                    (Reception::new(connection, Psn::default(), 0), Default::default());
                let envelope = Envelope { hop_limit: HOP_LIMIT, ..envelope };
                self.links.insert(address, Link { requester, destinations, reception, envelope });
            }
        }
        Ok(())
    }

    fn serve(
        &mut self,
        address: QpAddress,
        packets: &[Packet<'_>],
        emit: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), String> {
        let Some(Link { requester, destinations, reception, envelope }) = self.links.get_mut(&address) else {
            return Ok(());
        };
        let (device, batch) = (&*self.device, &mut self.batch);
        let (origin, request) = (requester.on(device, true), Request::arrived(Operation::Send, 0, false));
        let Destination { path, probe, meter, cache, .. } = way(&origin, destinations, &request)?;
        let mut sender = PacketSender::new(&origin, path, probe.as_deref(), meter);
        let arrived =
            Vec::from_iter(packets.iter().copied().filter(|it| sender.carry(Way::There, it.bytes).is_ok()));
        let mut exchange = Exchange { reception, sender, rest: &arrived };
        let (mut outcome, mut batches) = (Ok(()), 0);
        while outcome.is_ok() && (!exchange.rest.is_empty() || exchange.owes() && batches < BATCHES_PER_TURN)
        {
            envelope.begin(batch);
            let mut step = |direct: Direct<'_>| exchange.step(&direct, batch, batches < BATCHES_PER_TURN);
            outcome =
                retry_while_busy(device, &mut self.no_waits_until, || cache.enter(&origin, path, &mut step));
            batches += 1;
            if outcome.is_err() {
                exchange.acknowledge(batch);
            }
            batch::end(batch).then(|| emit(batch));
        }
        if outcome.is_ok() && exchange.owes() && !self.owing.contains(&address) {
            self.owing.push_back(address);
        }
        origin.finding.take().inspect(|finding| device.report_hazard(address.1, &request, finding));
        match exchange.reception.refusal.take() {
            Some(Halt::Failed(status, why)) => device
                .explain(&format!("a request from {} was refused with {status}: {why}", envelope.external)),
            Some(halt) if origin.kind == QpKind::Uc => return Err(explain(halt)),
            _ => {}
        }
        outcome
    }

    fn deliver(
        &mut self,
        envelope: Envelope,
        Packet { headers, payload, bytes }: &Packet<'_>,
    ) -> Result<(), String> {
        let (Body::Datagram(deth, immediate), qpn) = (headers.body, headers.dest_qpn) else { return Ok(()) };
        if !self.datagram_qps.contains(&(envelope.port, qpn)) {
            self.settings((envelope.port, qpn)).ok_or("there is no such QP")?;
            self.datagram_qps.insert((envelope.port, qpn));
        }
        let requester = self.stand_in(envelope, deth.source, QpKind::Ud);
        let (origin, operation) =
            (requester.on(&self.device, true), operations::send(immediate.map(Trailer::Immediate)));
        let mut request = Request::arrived(operation, payload.len() as u32, headers.is_solicited);
        request.datagram =
            Some(Datagram { address: requester.attributes.address, pd: requester.pd, qpn, qkey: deth.qkey });
        let Destination { path, probe, meter, cache, .. } = way(&origin, &mut self.datagrams, &request)?;
        PacketSender::new(&origin, path, probe.as_deref(), meter).carry(Way::There, bytes)?;
        if payload.len() > path.source.mtu.bytes() as usize {
            return Err("it exceeds the MTU of the gateway's port".to_owned());
        }
        let offer = |direct: Direct<'_>| {
            let inbound = direct.inbound(&request, headers.psn);
            let outcome = direct
                .admit(&request, &inbound)
                .and_then(|_| direct.receive(&request, &inbound, &[Local::of(payload)]));
            if matches!(outcome, Err(Halt::NoReceive(_))) {
                direct.count(TransportCounter::OutOfBuffer);
            }
            outcome
        };
        retry_while_busy(&self.device, &mut self.no_waits_until, || cache.enter(&origin, path, offer))
    }
}

impl Link {
    fn fits(&self, settings: &Settings) -> bool {
        connects(&self.requester, settings)
    }
}

/// Whether a QP is connected to the external node's QP that `requester` stands for.
fn connects(requester: &Requester, settings: &Settings) -> bool {
    requester.external.map(external_gid) == Some(settings.peer_gid)
        && (requester.qpn, requester.kind, requester.attributes.mtu())
            == (settings.peer_qpn, settings.kind, settings.mtu)
}

fn external_gid(external: Ipv4Addr) -> Gid {
    Gid::from_ip(external.into())
}

/// The way from the gateway's port, on which packets keep their external node's address.
fn way<'a>(
    origin: &Origin<'_>,
    destinations: &'a mut Destinations,
    request: &Request,
) -> Result<&'a mut Destination, String> {
    let destination = destinations.select(origin, request).map_err(explain)?;
    destination.path.sgid = origin.external.map_or(destination.path.sgid, external_gid);
    Ok(destination)
}

/// Tries again for a while if the QP is busy. One that stays so has a stopped process in it, and must not hold up others.
fn retry_while_busy(
    device: &Device,
    no_waits_until: &mut Instant,
    mut attempt: impl FnMut() -> Result<(), Halt>,
) -> Result<(), String> {
    let start = device.scheduler.now();
    loop {
        match attempt() {
            Err(Halt::Busy) if start < *no_waits_until => return Err(explain(Halt::Busy)),
            Err(Halt::Busy) if device.scheduler.now() < start + LONGEST_WAIT => {
                device.scheduler.pause(BUSY_PAUSE)
            }
            Err(Halt::Busy) => *no_waits_until = start + TIME_WITHOUT_WAITS,
            outcome => return outcome.map_err(explain),
        }
    }
}

fn explain(halt: Halt) -> String {
    match halt {
        Halt::NoAnswer(why) | Halt::Failed(_, why) => why,
        Halt::NoReceive(_) => "no receive was posted".to_owned(),
        _ => "a stopped process is in its way".to_owned(),
    }
}

/// Requests that are at their QP, and the answers that they draw.
struct Exchange<'a> {
    reception: &'a mut Reception,
    sender: PacketSender<'a>,
    rest: &'a [Packet<'a>],
}

impl Exchange<'_> {
    fn owes(&self) -> bool {
        self.reception.responder().owes_answer()
    }

    /// For a QP that takes no more. What it has taken is still acknowledged.
    fn acknowledge(&mut self, batch: &mut Vec<u8>) {
        batch::add(batch, 0, |out| {
            let start = out.len();
            if self.reception.answer_alone(out) && self.sender.carry(Way::Back, &out[start..]).is_err() {
                out.truncate(start);
            }
        });
    }

    /// Goes on until nothing is left, or the batch is full. A read is answered before the next request is taken, if
    /// `may_answer`. One ACK stands for all the requests.
    fn step(&mut self, direct: &Direct<'_>, batch: &mut Vec<u8>, may_answer: bool) -> Result<(), Halt> {
        if !connects(direct.origin, &direct.target.settings) {
            return Err(Halt::NoAnswer("the QP is no longer connected to that address".to_owned()));
        }
        self.reception.follow(direct)?;
        // Lost answers count too, or a long read on a dead way back would hold up everything else.
        let mut lost = 0;
        while batch.len() + lost < batch::FULL {
            if may_answer
                && (self.reception.responder().owes_response() || self.rest.is_empty() && self.owes())
            {
                batch::add(batch, 0, |out| {
                    let start = out.len();
                    self.reception.answer(direct, out)?;
                    if direct.lost_answer().is_some() || self.sender.carry(Way::Back, &out[start..]).is_err()
                    {
                        lost += out.len() - start;
                        out.truncate(start);
                    }
                    Ok(())
                })?;
            } else if let [_, later @ ..] = self.rest {
                self.reception.take(direct, self.rest, None)?;
                // What follows a NAK is not looked at, and the NAK is still to be sent.
                self.rest = if self.reception.responder().failure().is_some() { &[] } else { later };
            } else {
                break;
            }
        }
        Ok(())
    }
}
