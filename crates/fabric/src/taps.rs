//! What the daemon may ask senders to do beside sending: copy their packets for a capture, and count bytes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use softib_topo::NodeId;
use softib_wire::packet::{self, Deth, Headers, Lrh};
use softib_wire::transport::{GENERAL_QKEY, Grh, Psn, Qpn};
use softib_wire::{Lid, Sl, Vl, roce};

use crate::{Fabric, FabricView, Flow, Packet, PortId};

/// The most MADs that are kept until the daemon takes them. Only a large fabric's first sweep has more.
const MAX_FRAMES: usize = 200_000;

/// A packet as it left its source, without its CRCs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    /// The time since the Unix epoch.
    pub time: Duration,
    /// The node that sent the packet, and then each node that it reached.
    pub nodes: Vec<u32>,
    pub bytes: Vec<u8>,
}

impl Frame {
    pub fn now() -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct Captured {
    pub is_on: bool,
    /// Set while the gateway sends an external node's MAD.
    pub external_source: Option<softib_wire::Gid>,
    frames: Vec<Frame>,
    missed: u64,
    /// Datagrams need no particular PSN, so one count serves every QP0 and QP1.
    psn: Psn,
}

impl FabricView {
    pub fn is_captured(&self, node: NodeId) -> bool {
        self.node_record(node).is_captured.load(Relaxed) != 0
    }

    /// Whether any node's packets are captured.
    pub fn has_capture(&self) -> bool {
        self.memory.header.has_capture.load(Relaxed) != 0
    }

    pub fn counts_bytes(&self) -> bool {
        self.memory.header.bytes_due.load(Relaxed) != 0
    }

    /// Counts a message's payload, and returns whether the daemon has something to do at this count.
    pub fn count_bytes(&self, bytes: u64) -> bool {
        self.memory.writable_tallies().is_some_and(|tallies| {
            let sent = tallies.bytes_sent.fetch_add(bytes, Relaxed).saturating_add(bytes);
            (1..=sent).contains(&self.memory.header.bytes_due.load(Relaxed))
        })
    }

    pub fn bytes_counted(&self) -> u64 {
        self.memory.tallies.bytes_sent.load(Relaxed)
    }

    /// Adds a packet that a port has sent to `frames`, once for each subnet that it crossed, with its headers there.
    pub fn copy_on_each_leg(&self, from: PortId, flow: Flow, mut frame: Frame, frames: &mut Vec<Frame>) {
        // A packet that did not arrive is shown only as it left.
        let legs = flow.global.filter(|_| frame.nodes.len() > 1).map(|_| self.legs(from, Lid(0), flow));
        for leg in legs.iter().flatten().skip(1) {
            let router = self.node_of(leg.from).0;
            frames.push(Frame { nodes: vec![frame.nodes[0], router], ..frame.clone() });
            frame.nodes[0] = router;
            let Some((lrh, rest)) = frame.bytes.split_first_chunk_mut() else { continue };
            let (vl, slid, dlid) = (self.first_vl(leg.from, flow.sl), leg.slid, leg.flow.dlid);
            *lrh = Lrh { vl, slid, dlid, ..Lrh::parse(lrh) }.emit();
            if let Some((grh, global)) = rest.first_chunk_mut().zip(leg.flow.global) {
                *grh = Grh { hop_limit: global.hop_limit, ..Grh::parse(grh) }.to_bytes();
            }
        }
        frames.push(frame);
    }

    /// The VL on which an end port sends an SL.
    pub fn first_vl(&self, from: PortId, sl: Sl) -> Vl {
        self.sl_to_vl(self.number(from), from).vl(sl)
    }
}

impl Fabric {
    /// Has senders count bytes, and tell the daemon when there are `due` in all.
    pub fn await_bytes(&mut self, due: Option<u64>) {
        let before = self.view.memory.header.bytes_due.swap(due.map_or(0, |due| due.max(1)), Relaxed);
        if (before != 0) != due.is_some() {
            self.advance_epoch();
        }
    }

    /// Chooses the nodes whose packets are copied: those that they send, and those that reach them.
    pub fn capture(&mut self, is_chosen: impl Fn(NodeId) -> bool) {
        self.captured.is_on = false;
        for node in (0..self.view.node_count() as u32).map(NodeId) {
            self.view.node_record(node).is_captured.store(is_chosen(node).into(), Relaxed);
            self.captured.is_on |= is_chosen(node);
        }
        self.view.memory.header.has_capture.store(self.captured.is_on.into(), Relaxed);
        self.advance_epoch();
    }

    /// The MADs that were copied since the last call, and how many there was no room for.
    pub fn take_frames(&mut self) -> (Vec<Frame>, u64) {
        (std::mem::take(&mut self.captured.frames), std::mem::take(&mut self.captured.missed))
    }

    /// `packet` is as it was given to `from`, and `entry` is where it arrived.
    #[cold]
    pub(crate) fn copy_mad(&mut self, from: PortId, packet: &Packet, entry: Option<PortId>) {
        let view = &self.view;
        let nodes: Vec<_> = [from].into_iter().chain(entry).map(|port| view.node_of(port)).collect();
        if !nodes.iter().any(|&node| view.is_captured(node)) || view.hides_from_capture(packet) {
            return;
        }
        if self.captured.frames.len() >= MAX_FRAMES {
            self.captured.missed += 1;
            return;
        }
        let flow = self.flow_of(from, packet);
        let Packet { slid, dlid, sl, pkey, source_qpn, dest_qpn, gid, mad } = packet.after_first_step();
        let is_smp = dest_qpn == Qpn::SUBNET;
        let (vl, qkey) = if is_smp { (Vl::MANAGEMENT, 0) } else { (view.first_vl(from, sl), GENERAL_QKEY) };
        let grh = gid.filter(|_| !is_smp).map(|destination| Grh {
            traffic_class: 0,
            flow_label: 0,
            payload_length: 0,
            hop_limit: flow.global.map_or(roce::HOP_LIMIT, |global| global.hop_limit),
            source: self.captured.external_source.unwrap_or_else(|| view.source_gid(from, destination)),
            destination,
        });
        self.captured.psn = self.captured.psn.after(1);
        let (headers, mut transport) =
            (Headers::datagram(pkey, dest_qpn, Deth { qkey, source: source_qpn }), Vec::new());
        Headers { psn: self.captured.psn, ..headers }.emit(mad.len(), &mut transport).copy_from_slice(&mad);
        let bytes = packet::assemble(Lrh { vl, sl, dlid, slid, ..Lrh::default() }, grh, &transport);
        let nodes = nodes.iter().map(|node| node.0).collect();
        view.copy_on_each_leg(
            from,
            flow,
            Frame { time: Frame::now(), nodes, bytes },
            &mut self.captured.frames,
        );
    }
}
