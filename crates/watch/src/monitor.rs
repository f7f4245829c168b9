//! The monitor: MADs and time in, MADs out.

use std::time::{Duration, Instant};

use softib_sm::{Asked, Exchange};
use softib_topo::NameMap;
use softib_wire::mad::{AttributeId, Class, Header, Method, Status};
use softib_wire::message::Message;
use softib_wire::perf::PerfMad;
use softib_wire::smp::{Data, Smp};

use crate::crawl::Crawl;
use crate::model::Model;
use crate::picture::Picture;
use crate::question::{Poll, Question};
use crate::traces::Traces;
use crate::{polling, rises};

pub const MAD_TIMEOUT: Duration = Duration::from_millis(150);
const ATTEMPTS: u32 = 3;
const POLLS_IN_FLIGHT: usize = 32;
/// A MAD and its response take about this many bytes.
const MAD_BYTES: f64 = 290.0;
/// However long a round took, the pause after it is at most this.
const LONGEST_REST: Duration = Duration::from_secs(10);

/// How hard the monitor may work a subnet's agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// From the start of one round to that of the next.
    pub interval: Duration,
    pub smps_in_flight: usize,
}

impl Pace {
    /// The pace for real hardware. The interval is that of OpenSM's performance manager. VL15 has no flow control, and
    /// the subnet's manager needs it too, so the SMPs are half of those that OpenSM allows itself.
    pub const HARDWARE: Self = Self { interval: Duration::from_secs(180), smps_in_flight: 2 };
    /// The pace for agents in software, which drop nothing.
    pub const SIMULATED: Self = Self { interval: Duration::from_millis(500), smps_in_flight: 16 };
}

/// Reads a fabric again and again. Pass it each response, call [`handle_timeout`](Self::handle_timeout) when it asks,
/// and after either send all that [`poll_transmit`](Self::poll_transmit) gives. Links and counters are read in rounds
/// of their own, so that counters which have no route do not delay news of a cable.
pub struct Monitor {
    pub(crate) model: Model,
    pub(crate) picture: Picture,
    pub(crate) traces: Traces,
    pub(crate) sweeps: Rounds,
    pub(crate) readings: Rounds,
    crawl: Crawl,
    polls: Exchange<Poll>,
    /// The polls that got no answer to their last attempt.
    abandoned_polls: u64,
    /// How many attempts at polls had been lost by the ends of the last two rounds, the earlier first.
    lost_polls: [u64; 2],
    pub(crate) interval: Duration,
    m_key: u64,
}

#[derive(Default)]
pub(crate) struct Rounds {
    /// When the round under way began, and how many MADs had been sent by then.
    began: Option<(Instant, u64)>,
    next: Option<Instant>,
    pub ended: Option<Instant>,
    pub took: Duration,
    pub mads: u64,
}

impl Rounds {
    fn begin(&mut self, sent: u64, now: Instant) -> bool {
        let is_due = self.began.is_none() && self.next.is_none_or(|next| next <= now);
        if is_due {
            (self.began, self.next) = (Some((now, sent)), None);
        }
        is_due
    }

    /// Ends the round and schedules the next. After a large round, the pause is twice the round's length, up to
    /// [`LONGEST_REST`].
    fn end(&mut self, sent: u64, interval: Duration, now: Instant) {
        let Some((began, sent_before)) = self.began.take() else { return };
        (self.ended, self.took, self.mads) = (Some(now), now - began, sent - sent_before);
        let is_large = self.mads > 1000;
        let rest = if is_large { (2 * self.took).min(LONGEST_REST) } else { Duration::ZERO };
        self.next = Some((began + interval).max(now + rest));
    }
}

impl Monitor {
    pub fn new(Pace { interval, smps_in_flight }: Pace, m_key: u64) -> Self {
        Self {
            model: Model::default(),
            picture: Picture::of(&Model::default()),
            traces: Traces::default(),
            sweeps: Rounds::default(),
            readings: Rounds::default(),
            crawl: Crawl::new(Exchange::new(smps_in_flight, MAD_TIMEOUT, ATTEMPTS)),
            polls: Exchange::new(POLLS_IN_FLIGHT, MAD_TIMEOUT, ATTEMPTS),
            abandoned_polls: 0,
            lost_polls: [0; 2],
            interval,
            m_key,
        }
    }

    /// For a fabric of several subnets, with a port in each from which to send. They are numbered from 0.
    pub fn with_vantages(mut self, vantages: usize) -> Self {
        self.crawl.vantages = vantages;
        self
    }

    /// Names nodes by a map, and not by their descriptions.
    pub fn with_names(mut self, map: NameMap) -> Self {
        self.model.name_map = map;
        self
    }

    /// Whether the map names any node that has been found.
    pub fn has_mapped_names(&self) -> bool {
        self.model.nodes().any(|(id, _)| self.model.mapped_name(id).is_some())
    }

    /// Whether links and counters have each been read once.
    pub fn is_ready(&self) -> bool {
        self.readings.ended.is_some()
    }

    /// Call this when the MADs start to go through another port. It restarts the sweep, since directed routes lead
    /// elsewhere from there.
    pub fn relocate(&mut self) {
        self.crawl.exchange.cancel();
        self.model.nodes.iter_mut().flat_map(|node| &mut node.ports).for_each(|port| port.visit = None);
        (self.traces, self.sweeps.began, self.sweeps.next) = (Traces::default(), None, None);
    }

    /// The next MAD, and the vantage from which it must go.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<(usize, Message)> {
        loop {
            self.advance(now);
            if let Some((question, transaction)) = self.crawl.exchange.send(now) {
                match question.message(&self.model, transaction, self.m_key) {
                    None => self.answer(transaction, question.attribute(), None, now),
                    message => return message,
                }
                continue;
            }
            let (poll, transaction) = self.polls.send(now)?;
            match poll.message(&self.model, transaction) {
                None => _ = self.polls.finish(transaction, poll.attribute),
                message => return message,
            }
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let timers =
            [self.crawl.exchange.deadline(), self.polls.deadline(), self.sweeps.next, self.readings.next];
        timers.into_iter().flatten().min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        for question in self.crawl.exchange.expire(now) {
            match question {
                Question::Routes { trace, switch, .. } => {
                    self.traces.handle_answer(&mut self.crawl.exchange, &self.model, trace, switch, None)
                }
                _ => self.crawl.handle_silence(&mut self.model, question),
            }
        }
        for poll in self.polls.expire(now) {
            self.abandoned_polls += 1;
            polling::handle_silence(&mut self.model, poll);
        }
    }

    /// Takes a response, and ignores any that matches no open request. A busy agent is asked again when the request
    /// times out.
    pub fn handle_message(&mut self, message: &Message, now: Instant) {
        let Some(mad) = message.bytes.first_chunk() else { return };
        match Header::parse(mad) {
            Header { method: Method::GET_RESPONSE, class: Class::SUBNET_DIRECTED, .. } => {
                let Smp { status, transaction, attribute, data, .. } = Smp::parse(mad);
                if status != Status::BUSY {
                    self.answer(transaction as u32, attribute, (status == Status::OK).then_some(&data), now);
                }
            }
            Header { method: Method::GET_RESPONSE, class: Class::PERFORMANCE, .. } => {
                let PerfMad { status, transaction, attribute, data, .. } = PerfMad::parse(mad);
                if status != Status::BUSY
                    && let Some(poll) = self.polls.finish(transaction as u32, attribute)
                {
                    let data = (status == Status::OK).then_some(&data);
                    polling::handle_answer(&mut self.polls, &mut self.model, poll, data, now);
                }
            }
            _ => {}
        }
    }

    /// The bytes a second that the monitor's own MADs can put on one link.
    pub(crate) fn own_load(&self) -> f64 {
        let load =
            |rounds: &Rounds| rounds.mads as f64 * MAD_BYTES / rounds.took.max(self.interval).as_secs_f64();
        load(&self.sweeps) + load(&self.readings)
    }

    fn answer(&mut self, transaction: u32, attribute: AttributeId, data: Option<&Data>, now: Instant) {
        match (self.crawl.exchange.finish(transaction, attribute), data) {
            (Some(Question::Routes { trace, switch, .. }), _) => {
                self.traces.handle_answer(&mut self.crawl.exchange, &self.model, trace, switch, data)
            }
            (Some(question), Some(data)) => self.crawl.handle_answer(&mut self.model, question, data, now),
            _ => {}
        }
    }

    fn advance(&mut self, now: Instant) {
        if self.sweeps.began.is_some()
            && self.crawl.exchange.is_idle()
            && self.crawl.end(&mut self.model, now)
        {
            self.sweeps.end(self.crawl.exchange.sent, self.interval, now);
            if self.picture.model_version != self.model.cabling.version {
                self.picture = Picture::of(&self.model);
            }
            self.traces.begin(&mut self.crawl.exchange, &self.model, true, now);
        }
        if self.sweeps.begin(self.crawl.exchange.sent, now) {
            self.crawl.begin();
        }
        if self.sweeps.ended.is_some() {
            // Traces start only between sweeps, or clients that keep asking for routes could keep a sweep from ending.
            if self.crawl.exchange.is_idle() {
                self.traces.begin(&mut self.crawl.exchange, &self.model, false, now);
            }
            if self.readings.begin(self.polls.sent, now) {
                polling::begin(&mut self.polls, &mut self.model);
            }
        }
        if self.readings.began.is_some() && self.polls.is_idle() {
            self.readings.end(self.polls.sent, self.interval, now);
            // The time between two readings of a port includes parts of two rounds.
            let ([earlier, last], lost) = (self.lost_polls, self.polls.retries + self.abandoned_polls);
            rises::judge(&mut self.model, lost - earlier, now);
            self.lost_polls = [last, lost];
        }
    }
}
