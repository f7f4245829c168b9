//! Adapters: messages become packets through the PCIe slot, and packets that arrive drain through it.
//!
//! An adapter takes a packet from each of its busy QPs in turn. For each VL it fetches one packet while
//! the one before is on the wire.

use super::list::{Linked, List, NONE};
use super::wheel::{Event, Kind};
use softib_topo::pcie::PACKET_OVERHEAD;
use softib_wire::Sl;

use super::{Engine, Packet, Role};
use crate::network::{Pace, STEPS_PER_PACKET, wire_bytes};
use crate::{MICROSECOND, Time};

const ACK_BYTES: u16 = PACKET_OVERHEAD as u16 + 4;
const BECN_BYTES: u16 = PACKET_OVERHEAD as u16 + 16;
/// Unless `cc-timer-us` is set, the congestion index falls by one in the time of this many packets.
const TIMER_PACKETS: Time = 25;

/// When each part of an adapter is next free.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(super) struct AdapterState {
    pub posting: Time,
    fetching: Time,
    draining: Time,
    processor: Time,
}

/// One VL of one adapter.
#[derive(Clone, Copy)]
pub(super) struct Sender {
    /// QPs that have something to send, and are not pausing.
    pub busy: List,
    /// A data packet is being fetched, or is waiting for the link.
    has_packet: bool,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct QpState {
    pub next: u32,
    messages: List,
    /// This and the next three fields are copied from the first message, once it has begun, to avoid cache misses.
    bytes_left: u64,
    lid: u16,
    is_reliable: bool,
    limit: Pace,
    /// The packets sent since the last one that asked for an acknowledgement.
    packets: u32,
    /// Whether the QP is among its sender's busy QPs, or will be once its pause is over.
    is_active: bool,
    pauses_until: Time,
    congestion_index: u32,
    /// When the congestion index last fell, or rose from 0.
    index_since: Time,
}

impl Sender {
    pub const IDLE: Sender = Sender { busy: List::EMPTY, has_packet: false };
}

impl QpState {
    pub const IDLE: QpState = QpState {
        next: NONE,
        messages: List::EMPTY,
        bytes_left: 0,
        lid: 0,
        is_reliable: false,
        limit: Pace::NONE,
        packets: 0,
        is_active: false,
        pauses_until: 0,
        congestion_index: 0,
        index_since: 0,
    };

    fn let_index_fall(&mut self, timer: Time, now: Time) {
        let steps = now.saturating_sub(self.index_since) / timer;
        self.congestion_index = self.congestion_index.saturating_sub(steps.try_into().unwrap_or(u32::MAX));
        self.index_since = if self.congestion_index == 0 { now } else { self.index_since + steps * timer };
    }
}

impl Linked for QpState {
    fn next(&mut self) -> &mut u32 {
        &mut self.next
    }
}

impl<const IS_PLAIN: bool> Engine<'_, IS_PLAIN> {
    pub(super) fn post(&mut self, message: u32, now: Time) {
        let queue = self.queue_of(message);
        let state = &mut self.qps[queue as usize];
        state.messages.push(&mut self.messages, message);
        if !std::mem::replace(&mut state.is_active, true) {
            match state.pauses_until {
                until if until > now => self.schedule(until, Kind::Resumed, queue),
                _ => self.resume(queue, now),
            }
        }
    }

    pub(super) fn resume(&mut self, queue: u32, now: Time) {
        let qp = self.workload.qp_of(self.qps[queue as usize].messages.first);
        let lane = self.lane_to(qp.sl, qp.to);
        let sender = &mut self.senders[qp.from as usize * self.lane_count + usize::from(lane)];
        sender.busy.push(&mut self.qps, queue);
        if !sender.has_packet {
            self.fetch_next(qp.from, lane, now);
        }
    }

    fn queue_of(&self, message: u32) -> u32 {
        self.network.queues[self.workload.messages[message as usize].qp as usize]
    }

    #[inline]
    fn lane_to(&self, sl: Sl, endpoint: u32) -> u8 {
        self.network.first_lanes[sl.index()] + self.network.adapters[endpoint as usize].lane
    }

    /// Starts to fetch the next packet of a sender that has none. `now` may lie in the future.
    pub(super) fn fetch_next(&mut self, endpoint: u32, lane: u8, now: Time) {
        let (model, adapter) = (self.network.model, &self.network.adapters[endpoint as usize]);
        let sender = &mut self.senders[endpoint as usize * self.lane_count + usize::from(lane)];
        sender.has_packet = !sender.busy.is_empty();
        let Some(queue) = sender.busy.pop(&mut self.qps) else { return };
        let state = &mut self.qps[queue as usize];
        let message = state.messages.first;
        let is_first = state.bytes_left == 0;
        if is_first {
            let qp = self.workload.qp_of(message);
            state.bytes_left = self.workload.messages[message as usize].bytes;
            (state.lid, state.is_reliable) = (self.network.adapters[qp.to as usize].lid, qp.is_reliable);
            state.limit = qp.rate_gbps.or(model.rate_limit_gbps).map_or(Pace::NONE, Pace::of_gbps);
        }
        let payload = state.bytes_left.min(model.mtu.into()) as u32;
        let (wire_bytes, lid) = (wire_bytes(payload, is_first), state.lid);
        state.bytes_left -= u64::from(payload);
        state.packets += 1;
        let asks_for_ack = state.is_reliable && state.packets == model.ack_every;
        if asks_for_ack || state.bytes_left == 0 {
            state.packets = 0;
        }
        if state.bytes_left == 0 {
            state.messages.pop(&mut self.messages);
        }

        let mut pause = state.limit.of(wire_bytes);
        if state.congestion_index > 0 {
            let pace = self.network.outputs[adapter.output as usize].pace;
            state.let_index_fall(cc_timer(model, pace), now);
            pause = pause.max(
                pace.of(wire_bytes) * (STEPS_PER_PACKET + Time::from(state.congestion_index))
                    / STEPS_PER_PACKET,
            );
        }
        state.is_active = !state.messages.is_empty();
        if pause > 0 {
            state.pauses_until = now + pause;
        }
        match (state.is_active, pause) {
            (false, _) => {}
            (true, 0) => sender.busy.push(&mut self.qps, queue),
            (true, _) => self.schedule(now + pause, Kind::Resumed, queue),
        }

        let parts = &mut self.adapters[endpoint as usize];
        let ready = pass(&mut parts.fetching, adapter.slot, payload, now).max(pass(
            &mut parts.processor,
            adapter.processor,
            payload,
            now,
        ));
        let (wire_bytes, payload) = (wire_bytes as u16, payload as u16);
        self.totals.bytes_sent += u64::from(payload);
        let id = self.make(Packet {
            ready,
            message,
            at: endpoint,
            lid,
            wire_bytes,
            payload,
            lane,
            asks_for_ack,
            ..Packet::BLANK
        });
        self.schedule(ready, Kind::Ready, id);
    }

    /// Gives a packet that an adapter has made to its port.
    pub(super) fn offer(&mut self, id: u32, now: Time) {
        self.enqueue(self.network.adapters[self.packets[id as usize].at as usize].output as usize, id, now);
    }

    pub(super) fn receive(&mut self, id: u32, now: Time) {
        let packet = self.packets[id as usize];
        self.spare_packets.push(id);
        let (adapter, parts, payload) = (
            &self.network.adapters[packet.at as usize],
            &mut self.adapters[packet.at as usize],
            packet.payload.into(),
        );
        let drained = match payload {
            0 => now,
            _ => pass(&mut parts.draining, adapter.slot, payload, now).max(pass(
                &mut parts.processor,
                adapter.processor,
                payload,
                now,
            )),
        };
        self.wheel.push(
            drained + Time::from(packet.cable),
            Event { kind: Kind::Credit, blocks: packet.blocks, id: packet.from },
        );

        match packet.role {
            Role::Data => {
                self.totals.packets += 1;
                self.totals.bytes_received += u64::from(payload);
                self.totals.time_in_fabric += i128::from(now);
                // A host that does the protocol's work must see a packet before it can answer.
                let answer_at =
                    if adapter.processor == Pace::NONE { now } else { drained + 2 * adapter.latency };
                let left = &mut self.messages[packet.message as usize].bytes_left;
                *left -= u64::from(payload);
                if *left == 0 {
                    self.schedule(drained + adapter.latency, Kind::Arrived, packet.message);
                    match self.workload.qp_of(packet.message).is_reliable {
                        true => self.answer(&packet, Role::Completion, answer_at),
                        false => self.schedule(now, Kind::Acknowledged, packet.message),
                    }
                } else if packet.asks_for_ack {
                    self.answer(&packet, Role::Acknowledgement, answer_at);
                }
                if packet.has_fecn {
                    self.answer(&packet, Role::Becn, answer_at);
                }
            }
            Role::Acknowledgement => self.totals.acknowledgements += 1,
            Role::Completion => {
                self.totals.acknowledgements += 1;
                self.schedule(now + adapter.latency, Kind::Acknowledged, packet.message);
            }
            Role::Becn => {
                let queue = self.queue_of(packet.message);
                let (model, state) = (self.network.model, &mut self.qps[queue as usize]);
                state
                    .let_index_fall(cc_timer(model, self.network.outputs[adapter.output as usize].pace), now);
                state.congestion_index = (state.congestion_index + model.cc_increase).min(model.cc_limit);
                self.totals.becns += 1;
            }
        }
    }

    fn answer(&mut self, to: &Packet, role: Role, ready: Time) {
        let qp = self.workload.qp_of(to.message);
        let (lid, lane) = (self.network.adapters[qp.from as usize].lid, self.lane_to(qp.sl, qp.from));
        let wire_bytes = if role == Role::Becn { BECN_BYTES } else { ACK_BYTES };
        let id = self.make(Packet {
            ready,
            message: to.message,
            at: to.at,
            lid,
            wire_bytes,
            lane,
            role,
            ..Packet::BLANK
        });
        self.schedule(ready, Kind::Ready, id);
    }
}

/// Books `bytes` on a part that serves one packet at a time, and returns when they are through.
#[inline]
fn pass(free_at: &mut Time, pace: Pace, bytes: u32, now: Time) -> Time {
    if pace == Pace::NONE {
        return now;
    }
    *free_at = now.max(*free_at) + pace.of(bytes);
    *free_at
}

fn cc_timer(model: &crate::Model, link: Pace) -> Time {
    model.cc_timer_us.map_or(TIMER_PACKETS * link.of(model.mtu), |us| (us * MICROSECOND) as Time)
}
