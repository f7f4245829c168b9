//! A path on which something must look at each packet: a lossy cable, a capture, or a count of bytes.
//!
//! Any other path pays one branch. Captured packets go to the daemon, which queues them or counts them as lost, so a capture
//! holds nobody up. The sender that reaches a scenario's count of bytes asks the daemon and waits, so the fault comes at
//! exactly that count.

use softib_fabric::{Frame, PortId};
use softib_sys::local::Local;
use softib_sys::peer::Direction;
use softib_sys::program::Span;
use softib_wire::packet::{self, Bth, Lrh};
use softib_wire::transport::Grh;

use super::destination::Path;
use super::local::{self, Pieces};
use super::origin::Origin;
use super::packets;
use super::segments::Packet;
use softib_shm::meter::{Count, MeterLease};

pub struct Probe {
    /// The ports that may lose packets on the way there, and on the way back. Each has a meter for its losses.
    hazards: [Vec<(PortId, MeterLease)>; 2],
    is_captured: bool,
    pub counts_bytes: bool,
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
        let counts_bytes = view.counts_bytes();
        if lossy.iter().all(Vec::is_empty) && !is_captured && !counts_bytes {
            return Ok(None);
        }
        let [there, back] = lossy
            .map(|ports| ports.into_iter().map(|port| Ok((port, lease(port)?))).collect::<Result<_, E>>());
        Ok(Some(Box::new(Self { hazards: [there?, back?], is_captured, counts_bytes })))
    }
}

/// Carries one request's packets. Those that it has copied go to the capture when it is dropped.
pub struct PacketSender<'a> {
    pub origin: &'a Origin<'a>,
    pub path: &'a Path,
    pub probe: &'a Probe,
    pub meter: &'a MeterLease,
    pub local: &'a [Local<'a>],
    pub copies: Vec<Frame>,
}

/// Copies are handed over this many at a time, so that a long message takes little memory.
const COPIES_HELD: usize = 64;

impl PacketSender<'_> {
    /// Counts and copies a packet, and fails with the port that loses it.
    pub fn carry(&mut self, way: Way, packet: &Packet) -> Result<(), PortId> {
        let hazard = self.first_to_lose(way);
        let (meter, lost_at) = hazard.map_or((self.meter, None), |(port, meter)| (meter, Some(*port)));
        match way {
            Way::There => meter.count_sent(self.size(packet)),
            Way::Back => meter.count_answered(self.size(packet)),
        }
        let (near, far) = (self.path.from, self.path.route.as_ref().ok().map(|route| route.to));
        let (from, to) = if way == Way::There { (near, far) } else { (far.unwrap_or(near), Some(near)) };
        self.copy(way, packet, from, to.filter(|_| lost_at.is_none()).as_slice());
        lost_at.map_or(Ok(()), Err)
    }

    /// The same for a multicast packet. Returns the end ports that get a copy, and the ports that lose one.
    pub fn scatter(&mut self, packet: &Packet) -> (Vec<PortId>, Vec<PortId>) {
        let (reached, losers) = self.origin.device.view.scatter(self.path.from, self.path.flow);
        let meters = self.probe.hazards[Way::There as usize].iter().filter(|(port, _)| losers.contains(port));
        meters
            .map(|(_, meter)| meter)
            .chain([self.meter])
            .for_each(|meter| meter.count_sent(self.size(packet)));
        self.copy(Way::There, packet, self.path.from, &reached);
        (reached, losers)
    }

    /// Decides whether some other packet, and its answer, would get through.
    pub fn lets_another_through(&self) -> bool {
        [Way::There, Way::Back].into_iter().all(|way| self.first_to_lose(way).is_none())
    }

    /// Bytes of the request's own buffers. They are zeroes if they are not mapped.
    pub fn read(&self, mut offset: u32, bytes: &mut [u8]) {
        let rest = self.local.iter().map(|part| {
            let skipped = offset.min(part.length());
            offset -= skipped;
            part.after(skipped).span()
        });
        let mut pieces = Pieces::new();
        local::pair(&[Local::of_mut(bytes)], &rest.collect::<Vec<Span>>(), &mut pieces);
        pieces.retain(|piece| piece.length() != 0);
        let _ = self.origin.device.own.memory.copy(Direction::FromPeer, &pieces);
    }

    fn first_to_lose(&self, way: Way) -> Option<&'_ (PortId, MeterLease)> {
        self.probe.hazards[way as usize].iter().find(|(port, _)| self.origin.device.view.loses_data(*port))
    }

    fn size(&self, packet: &Packet) -> Count {
        let is_global = self.path.address.global.is_some();
        if packet.opcode == packet::opcode::ATOMIC_ACKNOWLEDGE {
            return packets::atomic_answer(is_global);
        }
        packets::traffic(1, packet.extended.len() as u32, packet.payload.len() as u32, is_global)
    }

    fn copy(&mut self, way: Way, packet: &Packet, from: PortId, reached: &[PortId]) {
        if !self.probe.is_captured {
            return;
        }
        let (path, view) = (self.path, &self.origin.device.view);
        let (flow, slid, dest_qpn) = match way {
            Way::There => (path.flow, path.source_lid, path.qpn),
            Way::Back => (path.flow_back, path.dlid, self.origin.qpn),
        };
        let grh = path.address.global.map(|route| {
            let (source, destination) =
                if way == Way::There { (path.sgid, route.dgid) } else { (route.dgid, path.sgid) };
            let (traffic_class, flow_label, hop_limit) =
                (route.traffic_class, route.flow_label, route.hop_limit);
            Grh { traffic_class, flow_label, payload_length: 0, hop_limit, source, destination }
        });
        let &Packet { opcode, psn, is_solicited, wants_ack, .. } = packet;
        let pkey = flow.pkey;
        let mut payload = vec![0; packet.payload.len()];
        self.read(packet.payload.start, &mut payload);
        let bytes = packet::assemble(
            Lrh { vl: view.first_vl(from, flow.sl), sl: flow.sl, dlid: flow.dlid, slid, ..Lrh::default() },
            grh,
            Bth { opcode, is_solicited, is_migrated: true, padding: 0, pkey, dest_qpn, wants_ack, psn },
            &packet.extended,
            &payload,
        );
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
