//! The event loop, and the state that it changes.
//!
//! A packet crossing a link costs two events: its arrival, and the return of its credits. `switches` moves
//! packets, `adapters` makes and takes them, and `messages` starts each message when its turn has come.
//!
//! With one VL an output's order is settled as packets come, so each is booked at once and no event marks the end of its
//! sending. A run has one thread.

mod adapters;
mod arbiter;
mod deadlock;
mod list;
mod messages;
mod samples;
mod switches;
mod warming;
mod wheel;

use softib_route::Progress;

use crate::network::{Network, Output};
use crate::{Sampling, Time, Workload};
use adapters::{AdapterState, QpState, Sender};
use arbiter::Arbiter;
use list::{Linked, List, NONE};
use messages::MessageState;
pub(crate) use samples::Samples;
use wheel::{Batch, Event, Kind, Wheel};

/// Progress is reported each time that this many packets have arrived.
const REPORT_EVERY: u64 = 1 << 15;

/// The raw results of a run.
pub(crate) struct Trace {
    /// By message: when it was started, and when it arrived. [`NEVER`] where it did not.
    pub times: Vec<[Time; 2]>,
    /// By output: how it spent its time.
    pub usage: Vec<Usage>,
    pub totals: Totals,
    /// The cycle of outputs, each waiting for the next, if the run deadlocked.
    pub deadlock: Option<Vec<usize>>,
    pub samples: Samples,
}

pub(crate) const WAIT_UNIT: Time = 256;
pub(crate) const NEVER: Time = Time::MAX;

/// How one output spent its time, in picoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub busy: Time,
    /// Idle for want of credits, with a packet waiting.
    pub stalled: Time,
    /// The time that packets waited here, summed. It is in units of [`WAIT_UNIT`], so that it cannot overflow.
    pub waited: u64,
}

/// Counts for a whole run. They count data packets only, unless their names say otherwise.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub packets: u64,
    pub hops: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub acknowledgements: u64,
    pub becns: u64,
    /// The sum of the times of arrival, less that of the times of departure.
    pub time_in_fabric: i128,
    /// The last event's time.
    pub end: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Data,
    Acknowledgement,
    /// The acknowledgement of a message's last packet.
    Completion,
    Becn,
}

#[derive(Clone, Copy)]
struct Packet {
    /// The earliest time at which the packet could have left its present node.
    ready: Time,
    next: u32,
    message: u32,
    /// The lane by which it came, whose credits it holds.
    from: u32,
    /// The switch or endpoint that it is at or bound for.
    at: u32,
    /// The packet's time on the wire of the link by which it came. `cable` is that link's propagation delay.
    wire_time: u32,
    cable: u32,
    lid: u16,
    wire_bytes: u16,
    /// The credits that it takes.
    blocks: u8,
    payload: u16,
    lane: u8,
    role: Role,
    /// Whether the packet has yet to leave the adapter that made it.
    is_new: bool,
    asks_for_ack: bool,
    has_fecn: bool,
}

/// The state of one output. It is sized and aligned to fill one cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Port {
    link: Output,
    free_at: Time,
    usage: Usage,
}

/// One VL of one output.
#[derive(Clone, Copy)]
struct Lane {
    credits: u32,
    /// The total size of the waiting packets, in blocks.
    backlog: u32,
    waiting: List,
}

/// The state of a run. `IS_PLAIN` compiles the usual case separately: one VL, static routes, cut-through, no FIFO
/// inputs and no congestion control.
struct Engine<'a, const IS_PLAIN: bool> {
    network: &'a Network<'a>,
    workload: &'a Workload,
    wheel: Wheel,
    packets: Vec<Packet>,
    spare_packets: Vec<u32>,
    ports: Vec<Port>,
    /// By output: whether a [`Kind::OutputFree`] is scheduled.
    will_wake: Vec<bool>,
    /// By output, then by VL.
    lanes: Vec<Lane>,
    lane_count: usize,
    /// With one VL and no congestion control, an output sends packets in order of arrival, so each is given its time to
    /// leave at once. That saves an event.
    books_ahead: bool,
    /// By output: its VL arbiter. Empty if there is only one VL.
    arbiters: Vec<Arbiter>,
    /// With FIFO inputs, by the lane that leads in: the packets queued behind the first. `None` while the input is
    /// idle.
    inputs: Vec<Option<List>>,
    adapters: Vec<AdapterState>,
    /// By endpoint, then by VL.
    senders: Vec<Sender>,
    qps: Vec<QpState>,
    messages: Vec<MessageState>,
    /// The messages that wait for no other, the latest first.
    timetable: Vec<u32>,
    /// Breaks ties between equally empty outputs.
    rotation: usize,
    totals: Totals,
}

pub(crate) fn run(
    network: &Network,
    workload: &Workload,
    sampling: Sampling,
    progress: &dyn Progress,
) -> Trace {
    let model = network.model;
    let has_extras = model.controls_congestion || model.is_adaptive || model.has_fifo_inputs;
    let run = if network.lanes == 1 && model.cuts_through && !has_extras {
        run_as::<true>
    } else {
        run_as::<false>
    };
    run(network, workload, sampling, progress)
}

fn run_as<const IS_PLAIN: bool>(
    network: &Network,
    workload: &Workload,
    sampling: Sampling,
    progress: &dyn Progress,
) -> Trace {
    let (model, lane_count) = (network.model, network.lanes);
    let lanes = network.outputs.iter().flat_map(|link| {
        std::iter::repeat_n(Lane { credits: link.credits, backlog: 0, waiting: List::EMPTY }, lane_count)
    });
    let lanes: Vec<_> = lanes.collect();
    let mut engine = Engine::<IS_PLAIN> {
        network,
        workload,
        wheel: Wheel::new(),
        packets: Vec::new(),
        spare_packets: Vec::new(),
        ports: network
            .outputs
            .iter()
            .map(|&link| Port { link, free_at: 0, usage: Usage::default() })
            .collect(),
        will_wake: vec![false; network.outputs.len()],
        inputs: vec![None; if model.has_fifo_inputs { lanes.len() } else { 0 }],
        lanes,
        lane_count,
        books_ahead: lane_count == 1 && !model.controls_congestion,
        arbiters: vec![Arbiter::default(); if lane_count > 1 { network.outputs.len() } else { 0 }],
        adapters: vec![AdapterState::default(); network.adapters.len()],
        senders: vec![Sender::IDLE; network.adapters.len() * lane_count],
        qps: vec![QpState::IDLE; workload.qps.len()],
        messages: workload.messages.iter().map(MessageState::new).collect(),
        timetable: messages::timetable(workload, model),
        rotation: 0,
        totals: Totals::default(),
    };
    let mut samples = Samples::new(sampling);
    engine.work(&mut samples, progress);
    Trace {
        deadlock: deadlock::find(&engine),
        times: engine.messages.iter().map(|message| [message.started, message.arrived]).collect(),
        usage: engine.ports.iter().map(|port| port.usage).collect(),
        totals: engine.totals,
        samples,
    }
}

impl<const IS_PLAIN: bool> Engine<'_, IS_PLAIN> {
    fn work(&mut self, samples: &mut Samples, progress: &dyn Progress) {
        let total_bytes: u64 = self.workload.flows().map(|(_, message, _)| message.bytes).sum();
        let (mut batch, mut next_sample, mut next_report) = (Batch::new(), samples.next(), 0);
        let is_large = self.network.adapters.len() > warming::ENDPOINTS_IN_CACHE;
        self.announce_next_due();
        while let Some(events) = self.wheel.next(batch) {
            self.totals.end = events[events.len() - 1].0;
            if self.totals.end >= next_sample {
                next_sample = samples.take_up_to(self.totals.end, &self.ports);
            }
            if self.totals.packets >= next_report {
                next_report += REPORT_EVERY;
                progress.at(
                    "simulating",
                    (self.totals.bytes_received >> 10) as usize,
                    (total_bytes >> 10) as usize,
                );
            }
            if is_large {
                for group in events.chunks(warming::GROUP) {
                    self.warm(group);
                    self.handle(group);
                }
            } else {
                self.handle(&events);
            }
            batch = events;
        }
        samples.finish(self.totals.end, &self.ports);
    }

    #[inline(never)]
    fn handle(&mut self, events: &[(Time, Event)]) {
        for &(now, Event { kind, blocks, id }) in events {
            match kind {
                Kind::AtSwitch => self.reach_switch(id, now),
                Kind::Credit => self.take_credits(id as usize, blocks, now),
                Kind::Ready => self.offer(id, now),
                Kind::AtAdapter => self.receive(id, now),
                _ => self.handle_rare(kind, id, now),
            }
        }
    }

    #[inline(never)]
    fn handle_rare(&mut self, kind: Kind, id: u32, now: Time) {
        match kind {
            Kind::OutputFree => {
                self.will_wake[id as usize] = false;
                self.send_waiting(id as usize, now);
            }
            Kind::InputFree => self.advance_input(id as usize, now),
            Kind::Due => self.start_due(now),
            Kind::Started => self.start(id, now),
            Kind::Posted => self.post(id, now),
            Kind::Resumed => self.resume(id, now),
            Kind::Arrived => self.arrive(id, now),
            Kind::Acknowledged => self.release(id, crate::traffic::Milestone::Acknowledged, now),
            Kind::AtSwitch | Kind::Credit | Kind::Ready | Kind::AtAdapter => unreachable!("they are common"),
        }
    }

    #[inline(always)]
    fn lane_of(&self, output: usize, lane: u8) -> usize {
        if IS_PLAIN { output } else { output * self.lane_count + usize::from(lane) }
    }

    #[inline(always)]
    fn schedule(&mut self, time: Time, kind: Kind, id: u32) {
        self.wheel.push(time, Event { kind, blocks: 0, id });
    }

    #[inline]
    fn make(&mut self, mut packet: Packet) -> u32 {
        packet.blocks = u32::from(packet.wire_bytes).div_ceil(crate::network::BLOCK) as u8;
        let Some(id) = self.spare_packets.pop() else {
            self.packets.push(packet);
            return self.packets.len() as u32 - 1;
        };
        self.packets[id as usize] = packet;
        id
    }
}

impl Packet {
    const BLANK: Packet = Packet {
        ready: 0,
        next: NONE,
        message: 0,
        from: NONE,
        at: 0,
        wire_time: 0,
        cable: 0,
        lid: 0,
        wire_bytes: 0,
        blocks: 0,
        payload: 0,
        lane: 0,
        role: Role::Data,
        is_new: true,
        asks_for_ack: false,
        has_fecn: false,
    };

    #[inline]
    fn blocks(&self) -> u32 {
        self.blocks.into()
    }
}

impl Linked for Packet {
    fn next(&mut self) -> &mut u32 {
        &mut self.next
    }
}
