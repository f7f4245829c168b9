//! What is sent: messages between adapters, and what each must wait for.

mod collectives;
mod file;
mod htsim;
mod patterns;
mod ranks;
mod recording;

use std::collections::HashMap;

use softib_topo::End;
use softib_wire::Sl;

pub use crate::error::MAX_MESSAGE_BYTES;
use crate::error::{MAX_DEPENDENCIES, MAX_MESSAGES};
use crate::{SimError, Time};
pub use file::{LIMITS, names_ranks, read};
pub use patterns::{PATTERNS, Pattern, Shape};
pub use ranks::{Order, Placement, Ranks};
pub use recording::{Recorded, write_recording};

/// The messages of a simulation, and the dependencies between them.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// The ports that send or receive.
    pub(crate) endpoints: Vec<End>,
    pub(crate) qps: Vec<Qp>,
    pub(crate) messages: Vec<Message>,
    /// By message: where its entries start in `waiters`. A final entry marks the end of the last message's.
    first_waiters: Vec<u32>,
    waiters: Vec<Waiter>,
    /// By message: its name. Empty if the messages have no names.
    pub(crate) names: Vec<String>,
    pub(crate) purpose: Purpose,
}

/// What the traffic as a whole is measured by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Purpose {
    #[default]
    Flows,
    /// A collective. `bus_bytes` over the run's time is the bus bandwidth, as nccl-tests define it.
    Collective { bus_bytes: f64 },
    /// A load, offered as a share of the links' payload rates. Every rank keeps sending up to the time `until`.
    Load { offered: f64, until: Time },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Qp {
    /// `from` and `to` are positions in [`Workload::endpoints`].
    pub from: u32,
    pub to: u32,
    pub sl: Sl,
    /// An unreliable QP gets no acknowledgements, and shares a queue with its sender's other unreliable QPs.
    pub is_reliable: bool,
    pub rate_gbps: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Message {
    /// [`NO_QP`] for a step that only waits.
    pub qp: u32,
    pub bytes: u64,
    /// The message starts no earlier than this, and no earlier than `delay` after its last dependency is met.
    pub start: Time,
    pub delay: Time,
    /// How many of the milestones that it waits for must be reached.
    pub needs: u32,
    /// A turnstile never starts. Each milestone that it waits for releases the next of its own waiters, as htsim's
    /// multishot trigger does.
    pub is_turnstile: bool,
}

const NO_QP: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Milestone {
    Started,
    Arrived,
    /// The message's sender has seen it complete.
    Acknowledged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Waiter {
    pub message: u32,
    pub milestone: Milestone,
}

/// How a message travels.
#[derive(Clone, Copy, Default)]
struct Service {
    sl: Sl,
    rate_gbps: Option<f64>,
    is_open_loop: bool,
}

#[derive(Default)]
struct Builder {
    workload: Workload,
    endpoints: HashMap<End, u32>,
    qps: HashMap<(u32, u32, Sl, Option<u64>), u32>,
    /// The dependencies: a message, and one that waits for it.
    edges: Vec<(u32, Waiter)>,
}

impl Workload {
    /// The payload of all its messages.
    pub fn bytes(&self) -> u64 {
        self.flows().map(|(_, message, _)| message.bytes).sum()
    }

    pub(crate) fn qp_of(&self, message: u32) -> &Qp {
        &self.qps[self.messages[message as usize].qp as usize]
    }

    pub(crate) fn waiters(&self, message: u32) -> &[Waiter] {
        &self.waiters
            [self.first_waiters[message as usize] as usize..self.first_waiters[message as usize + 1] as usize]
    }

    /// The messages that are sent, each with its number.
    pub(crate) fn flows(&self) -> impl Iterator<Item = (usize, &Message, &Qp)> {
        self.messages
            .iter()
            .enumerate()
            .filter_map(|(id, message)| Some((id, message, self.qps.get(message.qp as usize)?)))
    }
}

impl Builder {
    /// A builder for this many messages, or an error at once if that is past the limit.
    fn for_count(messages: u64) -> Result<Self, SimError> {
        SimError::limit("messages", messages, MAX_MESSAGES as u64).map(|()| Self::default())
    }

    fn send(&mut self, ends: [End; 2], bytes: u64, service: Service) -> u32 {
        let workload = &mut self.workload;
        let [from, to] = ends.map(|end| {
            *self.endpoints.entry(end).or_insert_with(|| {
                workload.endpoints.push(end);
                workload.endpoints.len() as u32 - 1
            })
        });
        let Service { sl, rate_gbps, is_open_loop } = service;
        let qp = *self.qps.entry((from, to, sl, rate_gbps.map(f64::to_bits))).or_insert_with(|| {
            workload.qps.push(Qp { from, to, sl, is_reliable: !is_open_loop, rate_gbps });
            workload.qps.len() as u32 - 1
        });
        let id = self.step();
        *self.message(id) = Message { qp, bytes, ..*self.message(id) };
        id
    }

    /// Adds a step that sends nothing.
    fn step(&mut self) -> u32 {
        self.workload.messages.push(Message {
            qp: NO_QP,
            bytes: 0,
            start: 0,
            delay: 0,
            needs: 0,
            is_turnstile: false,
        });
        self.workload.messages.len() as u32 - 1
    }

    fn message(&mut self, id: u32) -> &mut Message {
        &mut self.workload.messages[id as usize]
    }

    fn wait(&mut self, message: u32, milestone: Milestone, of: u32) {
        self.message(message).needs += 1;
        self.edges.push((of, Waiter { message, milestone }));
    }

    fn check_size(&self) -> Result<(), SimError> {
        SimError::limit("or more messages", self.workload.messages.len() as u64, MAX_MESSAGES as u64)?;
        SimError::limit("or more dependencies", self.edges.len() as u64, MAX_DEPENDENCIES as u64)
    }

    fn finish(mut self, purpose: Purpose) -> Workload {
        self.edges.sort_by_key(|&(of, _)| of);
        let mut first_waiters = vec![0; self.workload.messages.len() + 1];
        self.edges.iter().for_each(|&(of, _)| first_waiters[of as usize + 1] += 1);
        (1..first_waiters.len()).for_each(|index| first_waiters[index] += first_waiters[index - 1]);
        Workload {
            first_waiters,
            waiters: self.edges.into_iter().map(|(_, waiter)| waiter).collect(),
            purpose,
            ..self.workload
        }
    }
}
