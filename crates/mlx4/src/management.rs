//! QP0 and QP1 of each port. The guest's kernel has the MAD layer, so MADs only pass through.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use softib_control::guest::{Arrival, GuestPorts, SendMad};
use softib_hca::{QpState, Sge, Status};
use softib_sys::peer::Direction;
use softib_wire::transport::{Grh, Qpn, size};

use crate::abi::contexts::{QpContext, transport};
use crate::abi::entries::{Cqe, DatagramHeaders, RouteHeader, cqe_opcode};
use crate::cq::error_entry;
use crate::error::{Refusal, Result, check_limit};
use crate::objects::Objects;
use crate::qp::attributes::{Transition, state_code};
use crate::qp::queues::{Queues, Receives};
use crate::sends::{Part, Wqe};

const MAD: usize = size_of::<softib_wire::mad::Mad>();
const LONGEST_PACKET: u32 = size::LRH + size::GRH + size::BTH + size::DETH + MAD as u32 + size::ICRC;
const SENDS_PER_TURN: usize = 64;
/// An emulated guest is slow to post receives, and a manager is not. So many MADs are kept for so long, and a receive
/// is looked for this often.
const KEPT_MADS: usize = 256;
const KEPT_FOR: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(1);

/// The driver numbers them from a base: QP0 of ports 1 and 2, and then QP1 of both.
#[derive(Default)]
pub struct SpecialQps {
    pub base: Option<u32>,
    /// By their offset from the base.
    table: BTreeMap<u32, SpecialQp>,
}

struct SpecialQp {
    port: u8,
    /// 0 or 1.
    number: Qpn,
    state: QpState,
    queues: Queues,
    is_ready: bool,
    arrivals: VecDeque<(Instant, Arrival)>,
}

impl SpecialQps {
    /// `None` if the number is an ordinary QP's.
    pub fn offset(&self, qpn: Qpn) -> Option<u32> {
        qpn.get().checked_sub(self.base?).filter(|offset| *offset < 4)
    }

    pub fn modify(
        &mut self,
        objects: &mut Objects,
        (offset, qpn, context): (u32, Qpn, &QpContext),
        transition: Transition,
    ) -> Result<()> {
        transition.check(self.table.get(&offset).map_or(QpState::Reset, |qp| qp.state))?;
        match (self.table.get_mut(&offset), transition.to) {
            (_, QpState::Reset) => drop(self.table.remove(&offset)),
            (Some(qp), state) => (qp.state, qp.is_ready) = (state, true),
            (None, _) if context.transport != transport::MLX || context.has_srq => {
                return Err(Refusal::invalid("QP0 and QP1 have the MLX transport, and no SRQ"));
            }
            (None, state) => {
                let (port, number) = (1 + offset as u8 % 2, Qpn::new(offset / 2));
                let queues = Queues::new(objects, qpn, context)?;
                let qp =
                    SpecialQp { port, number, state, queues, is_ready: false, arrivals: VecDeque::new() };
                self.table.insert(offset, qp);
            }
        }
        Ok(())
    }

    pub fn query(&self, offset: u32) -> QpContext {
        let state = state_code(self.table.get(&offset).map_or(QpState::Reset, |qp| qp.state));
        QpContext { state, is_on_second_port: offset % 2 == 1, ..QpContext::default() }
    }

    pub fn ring(&mut self, offset: u32, uar: u32) {
        self.table.get_mut(&offset).into_iter().for_each(|qp| qp.is_ready |= qp.queues.uar == uar);
    }

    pub fn accept(&mut self, arrival: Arrival) {
        let qp = self.table.values_mut().find(|qp| (qp.port, qp.number) == (arrival.port, arrival.dest_qpn));
        let receives = |qp: &&mut SpecialQp| !matches!(qp.state, QpState::Init | QpState::Error);
        if let Some(qp) = qp.filter(receives).filter(|qp| qp.arrivals.len() < KEPT_MADS) {
            qp.arrivals.push_back((Instant::now(), arrival));
        }
    }

    /// Returns when there will be more to do.
    pub fn work(&mut self, objects: &mut Objects, ports: &GuestPorts) -> Option<Instant> {
        let work = |qp: &mut SpecialQp| {
            if std::mem::take(&mut qp.is_ready) {
                qp.send(objects, ports);
            }
            qp.receive(objects);
            let wait = if qp.is_ready { Some(Duration::ZERO) } else { qp.arrivals.front().map(|_| POLL) };
            wait.map(|wait| Instant::now() + wait)
        };
        self.table.values_mut().filter_map(work).min()
    }
}

impl SpecialQp {
    fn send(&mut self, objects: &mut Objects, ports: &GuestPorts) {
        for _ in 0..SENDS_PER_TURN {
            let starts = matches!(self.state, QpState::Rts | QpState::Sqe | QpState::Error);
            let Some(Ok(Some(wqe))) = starts.then(|| self.queues.sends.peek(&objects.memory)) else { return };
            let send = self.queues.pop_send(&wqe.control);
            let status = match (self.state == QpState::Rts).then(|| self.packet_of(objects, &wqe)) {
                None => Status::Flushed,
                Some(Ok(packet)) => {
                    // A daemon that has ended shows when MADs are next read.
                    let _ = ports.send_mad(packet);
                    Status::Success
                }
                Some(Err(Refusal { why, .. })) => {
                    objects.explain_qp(self.number, &format!("a MAD could not be sent: {why}"));
                    self.state = QpState::Sqe;
                    Status::LocalProtection
                }
            };
            self.queues.complete_send(objects, send, status, 0);
        }
        self.is_ready = true;
    }

    fn packet_of(&self, objects: &Objects, wqe: &Wqe) -> Result<SendMad> {
        let (mut segments, mut bytes) = (wqe.segments()?, Vec::new());
        while let Some(part) = segments.data()? {
            match part {
                Part::Inline(inline) => bytes.extend_from_slice(inline),
                Part::Buffer(sge) => {
                    let (start, end) = (bytes.len(), bytes.len() + sge.length as usize);
                    check_limit("its length", end as u64, LONGEST_PACKET.into())?;
                    bytes.resize(end, 0);
                    self.copy(objects, sge, Direction::FromPeer, &mut bytes[start..])?;
                }
            }
        }
        let parse = || {
            let (lrh, rest) = bytes.split_first_chunk()?;
            let route = RouteHeader::parse(lrh);
            let (grh, rest) = rest.split_at_checked(if route.has_grh { size::GRH as usize } else { 0 })?;
            let (headers, payload) = rest.split_first_chunk()?;
            let DatagramHeaders { pkey, dest_qpn, qkey } = DatagramHeaders::parse(headers);
            Some(SendMad {
                port: self.port,
                source_qpn: self.number,
                dest_qpn,
                dlid: route.dlid,
                path_bits: route.path_bits,
                sl: route.sl,
                dgid: grh.first_chunk().map(|grh| Grh::parse(grh).destination),
                pkey,
                qkey,
                mad: (*payload.first_chunk()?).into(),
            })
        };
        parse().ok_or_else(|| Refusal::invalid("it is shorter than its headers and a MAD"))
    }

    fn copy(&self, objects: &Objects, sge: Sge, direction: Direction, bytes: &mut [u8]) -> Result<()> {
        objects.verbs.context.keys.copy(self.queues.pd, sge, direction, bytes).map_err(Refusal::invalid)
    }

    fn receive(&mut self, objects: &mut Objects) {
        for _ in 0..softib_hca::limits::MAX_WR {
            if self.state != QpState::Error && self.arrivals.is_empty() {
                return;
            }
            let Receives::Own(receives) = &mut self.queues.receives else { return };
            let Some((wqe_index, sges)) = receives.take(&objects.memory) else {
                return self.arrivals.retain(|(time, _)| time.elapsed() < KEPT_FOR);
            };
            receives.note_completion();
            let entry = match self.arrivals.pop_front().filter(|_| self.state != QpState::Error) {
                Some((_, arrival)) => self.deliver(objects, &arrival, &sges),
                None => Err(Status::Flushed),
            };
            let (qpn, failed) =
                (self.queues.qpn, |status| error_entry(self.queues.qpn, wqe_index, false, status));
            let entry = entry.map_or_else(failed, |entry| Cqe { qpn, wqe_index, ..entry });
            objects.complete(self.queues.recv_cq, &entry, false);
        }
    }

    fn deliver(
        &self,
        objects: &Objects,
        arrival: &Arrival,
        sges: &[Sge],
    ) -> std::result::Result<Cqe, Status> {
        let (from, payload_length) = (arrival.from, (LONGEST_PACKET - size::LRH - size::GRH) as u16);
        let grh = from.gid.map(|source| Grh {
            payload_length,
            source,
            destination: arrival.dgid,
            ..Grh::default()
        });
        let mut bytes = [&grh.map_or([0; _], |grh| grh.to_bytes())[..], &arrival.mad.0[..]].concat();
        let mut rest = &mut bytes[..];
        for sge in sges {
            let (part, after) = rest.split_at_mut(rest.len().min(sge.length as usize));
            let sge = Sge { length: part.len() as u32, ..*sge };
            if sge.length != 0 {
                self.copy(objects, sge, Direction::ToPeer, part).map_err(|_| Status::LocalProtection)?;
            }
            rest = after;
        }
        rest.is_empty().then_some(()).ok_or(Status::LocalLength)?;
        Ok(Cqe {
            detail: from.pkey_index.into(),
            has_grh: grh.is_some(),
            path_bits: from.path_bits,
            source_qpn: from.qpn,
            sl: from.sl,
            slid: from.lid,
            length: bytes.len() as u32,
            opcode: cqe_opcode::RECEIVE,
            ..Cqe::default()
        })
    }
}
