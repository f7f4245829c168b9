//! A path on which something must look at each packet: a lossy cable, a capture, a count of bytes, or a gateway.
//!
//! Any other path pays one branch. Captured packets go to the daemon, which queues them or counts them as lost, so a capture
//! holds nobody up. The sender that reaches a scenario's count of bytes asks the daemon and waits, so the fault comes at
//! exactly that count.

use softib_fabric::{Frame, PortId};
use softib_shm::meter::{Count, MeterLease};
use softib_transport::Packet;
use softib_wire::packet::{self, Body, Lrh};
use softib_wire::transport::{Grh, size};

use super::destination::Path;
use super::origin::Origin;
use super::packets;
use super::uplink::Exit;
use crate::request::Request;

pub struct Probe {
    /// The ports that may lose packets on the way there, and on the way back. Each has a meter for its losses.
    lossy_ports: [Vec<(PortId, MeterLease)>; 2],
    is_captured: bool,
    counts_bytes: bool,
    /// Set if the path leads beyond the gateway. The error says why it is broken.
    pub exit: Option<Result<Exit, String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    There,
    Back,
}

impl Probe {
    /// `None` for a plain path. `lease` gives a meter for the packets that are lost at a port.
    pub fn on<E>(
        origin: &Origin<'_>,
        path: &Path,
        lease: impl Fn(PortId) -> Result<MeterLease, E>,
    ) -> Result<Option<Box<Self>>, E> {
        let (view, to) = (&origin.device.view, path.route.as_ref().ok().map(|route| route.to));
        let lossy = [
            view.lossy_ports(path.from, path.flow),
            to.map_or_else(Vec::new, |to| view.lossy_ports(to, path.flow_back)),
        ];
        let is_chosen = |port| view.is_captured(view.port(port).node);
        let is_captured = view.has_capture()
            && (path.flow.dlid.is_multicast() || is_chosen(path.from) || to.is_some_and(is_chosen));
        let (counts_bytes, exit) = (view.counts_bytes(), Exit::of(view, path));
        if lossy.iter().all(Vec::is_empty) && !is_captured && !counts_bytes && exit.is_none() {
            return Ok(None);
        }
        let [there, back] = lossy
            .map(|ports| ports.into_iter().map(|port| Ok((port, lease(port)?))).collect::<Result<_, E>>());
        Ok(Some(Box::new(Self { lossy_ports: [there?, back?], is_captured, counts_bytes, exit })))
    }

    /// A count of bytes alone needs only whole messages.
    pub fn needs_packets(&self) -> bool {
        self.is_captured || self.exit.is_some() || self.lossy_ports.iter().any(|ports| !ports.is_empty())
    }

    /// For a message that has been sent for the last time.
    pub fn count_bytes(&self, origin: &Origin<'_>, request: &Request) {
        if self.counts_bytes && origin.device.view.count_bytes(request.length) {
            origin.device.services.await_scenario();
        }
    }
}

/// Carries packets along a path, from their BTH on. Those that it has copied go to the capture when it is dropped.
pub struct PacketSender<'a> {
    origin: &'a Origin<'a>,
    pub path: &'a Path,
    probe: Option<&'a Probe>,
    meter: &'a MeterLease,
    copies: Vec<Frame>,
}

/// Copies are handed over this many at a time, so that a long message takes little memory.
const COPIES_HELD: usize = 64;

impl<'a> PacketSender<'a> {
    pub fn new(
        origin: &'a Origin<'a>,
        path: &'a Path,
        probe: Option<&'a Probe>,
        meter: &'a MeterLease,
    ) -> Self {
        Self { origin, path, probe, meter, copies: Vec::new() }
    }

    pub fn is_captured(&self) -> bool {
        self.probe.is_some_and(|probe| probe.is_captured)
    }

    /// Counts and copies a packet. If it is lost, the error says where.
    pub fn carry(&mut self, way: Way, packet: &[u8]) -> Result<(), String> {
        let fate = self.count(way, self.size_of(packet));
        let (near, far) = (self.path.from, self.path.route.as_ref().ok().map(|route| route.to));
        let (from, to) = if way == Way::There { (near, far) } else { (far.unwrap_or(near), Some(near)) };
        self.copy(way, packet, from, to.filter(|_| fate.is_ok()).as_slice());
        fate
    }

    /// As [`Self::carry`] on a path that is not captured, where the lengths of the headers and the payload will do.
    pub fn pass(&self, way: Way, headers: usize, payload: usize) -> Result<(), String> {
        self.count(way, self.size(headers, payload))
    }

    /// The same for a multicast packet. If any copy is lost, returns the end ports that get one.
    pub fn scatter(&mut self, packet: &[u8]) -> Option<Vec<PortId>> {
        let (reached, losers) = self.origin.device.view.scatter(self.path.from, self.path.flow);
        let meters = self.lossy_ports(Way::There).iter().filter(|(port, _)| losers.contains(port));
        meters
            .map(|(_, meter)| meter)
            .chain([self.meter])
            .for_each(|meter| meter.count_sent(self.size_of(packet)));
        self.copy(Way::There, packet, self.path.from, &reached);
        Some(reached).filter(|_| !losers.is_empty())
    }

    fn lossy_ports(&self, way: Way) -> &'a [(PortId, MeterLease)] {
        self.probe.map_or(&[], |probe| &probe.lossy_ports[way as usize])
    }

    fn count(&self, way: Way, size: Count) -> Result<(), String> {
        let view = &self.origin.device.view;
        let loser = self.lossy_ports(way).iter().find(|(port, _)| view.loses_data(*port));
        let meter = loser.map_or(self.meter, |(_, meter)| meter);
        match way {
            Way::There => meter.count_sent(size),
            Way::Back => meter.count_answered(size),
        }
        loser.map_or(Ok(()), |(port, _)| Err(format!("the cable into {} loses packets", view.name(*port))))
    }

    fn size_of(&self, packet: &[u8]) -> Count {
        match Packet::parse(packet) {
            Ok(it) if matches!(it.headers.body, Body::AtomicAcknowledge(..)) => {
                packets::atomic_answer(self.path.address.global.is_some())
            }
            Ok(it) => self.size(packet.len() - it.payload.len().next_multiple_of(4), it.payload.len()),
            Err(_) => self.size(size::BTH as usize, 0),
        }
    }

    fn size(&self, headers: usize, payload: usize) -> Count {
        packets::traffic(1, headers as u32 - size::BTH, payload as u32, self.path.address.global.is_some())
    }

    fn copy(&mut self, way: Way, packet: &[u8], from: PortId, reached: &[PortId]) {
        if !self.is_captured() {
            return;
        }
        let (path, view) = (self.path, &self.origin.device.view);
        let (flow, slid) = match way {
            Way::There => (path.flow, path.source_lid),
            Way::Back => (path.flow_back, path.dlid),
        };
        let grh = path.address.global.map(|route| {
            let (source, destination) =
                if way == Way::There { (path.sgid, route.dgid) } else { (route.dgid, path.sgid) };
            let (traffic_class, flow_label, hop_limit) =
                (route.traffic_class, route.flow_label, route.hop_limit);
            Grh { traffic_class, flow_label, payload_length: 0, hop_limit, source, destination }
        });
        let lrh =
            Lrh { vl: view.first_vl(from, flow.sl), sl: flow.sl, dlid: flow.dlid, slid, ..Lrh::default() };
        let bytes = packet::assemble(lrh, grh, packet);
        let nodes = [from].iter().chain(reached).map(|&port| view.port(port).node.0).collect();
        view.copy_on_each_leg(from, flow, Frame { time: Frame::now(), nodes, bytes }, &mut self.copies);
        if self.copies.len() >= COPIES_HELD {
            self.hand_over();
        }
    }

    fn hand_over(&mut self) {
        if !self.copies.is_empty() {
            self.origin.device.services.capture(std::mem::take(&mut self.copies));
        }
    }
}

impl Drop for PacketSender<'_> {
    fn drop(&mut self) {
        self.hand_over();
    }
}
