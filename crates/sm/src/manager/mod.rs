//! The manager itself: its interface, its timers, and what it does next.

mod administration;
mod failures;
mod light;
mod peers;
mod standby;
mod sweep;
mod traps;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::time::{Duration, Instant};

use softib_route::Tables;
use softib_topo::Topology;
use softib_wire::mad::{BASE_VERSION, Class, Method, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::smp::attribute::PORT_INFO;
use softib_wire::smp::{CLASS_VERSION, SmState, Smp};
use softib_wire::{Guid, Lid, Mtu};

use crate::config::Mistakes;
use crate::discovery::Discovery;
use crate::exchange::{Asked, Exchange};
use crate::known_groups::KnownGroups;
use crate::lids::LidBook;
use crate::loading::Step;
use crate::plan::Plan;
use crate::request::{Request, Task};
use crate::survey::Survey;
use crate::{Config, Error, Event, make};
use administration::Administration;
use standby::Watch;
use sweep::Sweep;

/// Manages the subnet of the port through which its messages go.
///
/// Register for [`LISTENS_FOR`](crate::LISTENS_FOR), and pass all that arrives to
/// [`handle_message`](Self::handle_message). Call [`handle_timeout`](Self::handle_timeout) at the
/// time that [`poll_timeout`](Self::poll_timeout) names. At the start, and after either call, send
/// all that [`poll_transmit`](Self::poll_transmit) gives. Messages may be lost, late, repeated or
/// out of order: the manager retries by itself.
pub struct SubnetManager {
    config: Config,
    state: SmState,
    work: Work,
    due: Due,
    exchange: Exchange<Request>,
    sweep: Sweep,
    /// Only a master or a dry run has a plan.
    plan: Option<Plan>,
    lids: LidBook,
    administration: Administration,
    known_groups: KnownGroups,
    /// The manager that a standby leaves the subnet to.
    watch: Option<Watch>,
    /// The GUID of the manager's own port, once it has been found.
    guid: Guid,
    /// That port's M_KeyProtectBits, as they were last found.
    m_key_protection: u8,
    /// The other managers that have asked for a handover.
    claimants: HashSet<Guid>,
    /// The master that has handed over, until it has been acknowledged.
    predecessor: Option<Guid>,
    /// SMInfo's ActCount.
    activity: u32,
    /// Responses and traps, which need no answer.
    outbox: VecDeque<Message>,
    events: VecDeque<Event>,
    /// The problems reported in this heavy sweep and in the one before, so that they are not reported again.
    told: [HashSet<String>; 2],
}

enum Work {
    Idle,
    Discovering(Box<Discovery>),
    /// Reading the ports' and switches' tables, of which the manager keeps as much as it can.
    Reading(Box<Survey>),
    /// Requests are made as they are needed, for the end ports from `next` on.
    Loading {
        step: Step,
        next: usize,
    },
    /// A light sweep.
    Checking,
}

/// The work that waits.
#[derive(Default)]
struct Due {
    heavy: bool,
    light: bool,
    /// End ports that have told of a change to themselves.
    ports: BTreeSet<Guid>,
    /// When a light sweep falls due.
    timer: Option<Instant>,
    /// How many sweeps in a row left something to look at again.
    setbacks: u32,
}

impl SubnetManager {
    pub fn new(config: Config) -> Self {
        Self {
            state: SmState::Discovering,
            work: Work::Idle,
            due: Due { heavy: true, ..Due::default() },
            exchange: Exchange::new(
                config.mad_window.unwrap_or(Config::HARDWARE_WINDOW),
                config.mad_timeout,
                config.mad_retries.saturating_add(1),
            ),
            sweep: Sweep::default(),
            plan: None,
            lids: LidBook::default(),
            administration: Administration::default(),
            known_groups: KnownGroups::default(),
            m_key_protection: 0,
            watch: None,
            guid: Guid(0),
            claimants: HashSet::new(),
            predecessor: None,
            activity: 0,
            outbox: VecDeque::new(),
            events: VecDeque::new(),
            told: Default::default(),
            config,
        }
    }

    pub fn is_master(&self) -> bool {
        self.state == SmState::Master
    }

    /// Whether no sweep is under way or due at once.
    pub fn is_settled(&self) -> bool {
        let Due { heavy, light, ports, .. } = &self.due;
        matches!(self.work, Work::Idle)
            && !heavy
            && !light
            && ports.is_empty()
            && !self.administration.is_loading()
    }

    /// The cabling and LIDs of a master's last sweep, or of a dry run.
    pub fn topology(&self) -> Option<&Topology> {
        self.plan.as_ref().map(|plan| &plan.topology)
    }

    /// The forwarding tables of [`topology`](Self::topology).
    pub fn tables(&self) -> Option<&Tables> {
        self.plan.as_ref().map(|plan| &plan.tables)
    }

    /// What in the manager's files does not fit that subnet.
    pub fn mistakes(&self) -> Option<Mistakes> {
        let plan = self.plan.as_ref()?;
        let mtu = |end| Mtu::from_code(plan.port_info(&self.config, end).neighbor_mtu).unwrap_or(Mtu::B4096);
        Some(self.config.mistakes(&plan.topology, &mtu))
    }

    /// Makes a master look at the whole subnet again. A manager on an adapter needs this when its own
    /// link changes and it has no sweep interval, since no switch may be there to send a trap.
    pub fn request_sweep(&mut self) {
        self.due.heavy |= matches!(self.state, SmState::Discovering | SmState::Master);
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The next message to send, unless there is none or too many requests are in flight.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Message> {
        self.advance(now);
        let waiting = self.outbox.pop_front().or_else(|| self.administration.poll_transmit());
        let message = waiting.or_else(|| self.next_request(now))?;
        self.activity = self.activity.wrapping_add(1);
        Some(message)
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    pub fn poll_timeout(&self) -> Option<Instant> {
        let next_poll = self.watch.as_ref().and_then(|watch| watch.next_poll);
        let timers =
            [self.exchange.deadline(), self.due.timer, next_poll, self.administration.poll_timeout()];
        timers.into_iter().flatten().min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        let unanswered = self.exchange.expire(now);
        if !unanswered.is_empty() {
            self.handle_silence(&unanswered, now);
        }
        self.due.light |= self.due.timer.take_if(|&mut time| time <= now).is_some();
        self.poll_if_due(now);
        self.administration.handle_timeout(now);
        self.advance(now);
    }

    /// Takes a MAD. Ignores any that is not for a subnet manager, or answers no open request.
    pub fn handle_message(&mut self, message: &Message, now: Instant) {
        let class = Class(message.bytes.get(1).copied().unwrap_or_default());
        if class == Class::SUBNET_ADMINISTRATION {
            self.administer(message, now);
        } else if let Some(mad) = message.bytes.first_chunk().filter(|_| class.is_subnet_management()) {
            let smp = Smp::parse(mad);
            match smp.method {
                _ if (smp.base_version, smp.class_version) != (BASE_VERSION, CLASS_VERSION) => {}
                Method::GET_RESPONSE if class == Class::SUBNET_DIRECTED => self.handle_response(&smp, now),
                _ if self.config.dry_run => {}
                Method::GET | Method::SET => self.answer(message.peer, &smp, now),
                Method::TRAP => self.handle_trap(message.peer, &smp, now),
                _ => {}
            }
        }
        self.advance(now);
    }

    /// Moves on until there is something to wait for.
    fn advance(&mut self, now: Instant) {
        loop {
            if matches!(self.work, Work::Idle | Work::Checking) {
                self.load_groups();
                if self.due.heavy {
                    self.begin_heavy_sweep(None);
                }
            }
            let has_moved = match self.work {
                Work::Idle => self.begin_light_sweep(),
                Work::Loading { .. } if self.exchange.has_waiting() => false,
                Work::Loading { .. } => self.continue_loading(now),
                _ if !self.exchange.is_idle() => false,
                Work::Checking => {
                    self.end_light_sweep(now);
                    true
                }
                Work::Discovering(_) | Work::Reading(_) => {
                    self.continue_surveying(now);
                    true
                }
            };
            if !has_moved {
                return;
            }
        }
    }

    /// How soon to look again at something that no trap would tell of.
    fn retry_interval(&self) -> Duration {
        self.config.polling_interval.unwrap_or(Duration::from_secs(1))
    }

    /// The survey whose ports the open requests name.
    fn survey(&self) -> Option<&Survey> {
        match &self.work {
            Work::Discovering(discovery) => Some(&discovery.survey),
            Work::Reading(survey) => Some(survey),
            _ => self.plan.as_ref().map(|plan| &plan.survey),
        }
    }

    fn next_request(&mut self, now: Instant) -> Option<Message> {
        let (request, transaction) = self.exchange.send(now)?;
        let path = match request.task {
            Task::Poll | Task::HandOver => self.watch.as_ref()?.path,
            _ => self.survey()?.path(request),
        };
        let (method, attribute, mut modifier) = request.header();
        if attribute == PORT_INFO {
            modifier |= self.survey()?.capabilities(request.end).modifier_flags();
        }
        let mut smp = Smp::request(method, attribute, modifier).along(&path);
        (smp.transaction, smp.m_key) = (transaction.into(), self.config.m_key);
        smp.data = match request.task {
            // The receiver checks that HANDOVER comes from a master, and ACKNOWLEDGE from a standby.
            Task::HandOver => self.sm_info(SmState::Master).emit(),
            Task::Acknowledge => self.sm_info(SmState::Standby).emit(),
            Task::Poll | Task::GetSmInfo { .. } => make::question(self.sm_info(self.state).emit()),
            _ if method == Method::SET => self.plan.as_ref()?.data(&self.config, request)?,
            _ => smp.data,
        };
        Some(Message { peer: Peer { lid: Lid::PERMISSIVE, ..Peer::default() }, bytes: smp.emit().to_vec() })
    }

    fn handle_response(&mut self, smp: &Smp, now: Instant) {
        // A busy agent is asked again when the request times out.
        if smp.status == Status::BUSY {
            return;
        }
        let Some(request) = self.exchange.finish(smp.transaction as u32, smp.attribute) else { return };
        let answer = if smp.status == Status::OK { Ok(&smp.data) } else { Err(smp.status) };
        match (request.task, &self.work) {
            (Task::Poll, _) => self.handle_poll(answer.ok(), now),
            (Task::HandOver | Task::Acknowledge, _) => {}
            (task, Work::Idle | Work::Checking) if task.is_multicast() => {
                self.handle_group_answer(request, answer)
            }
            (_, Work::Idle | Work::Checking) => self.handle_check(request, answer.ok()),
            _ => self.handle_sweep_answer(request, answer),
        }
    }

    /// Deals with requests that have had all of their attempts.
    fn handle_silence(&mut self, requests: &[Request], now: Instant) {
        if !matches!(self.work, Work::Idle | Work::Checking) {
            return self.handle_sweep_silence(requests, now);
        }
        for &request in requests {
            match request.task {
                Task::Poll => self.handle_poll(None, now),
                // Polls show whether the other manager has taken over.
                Task::HandOver | Task::Acknowledge => {}
                task if task.is_multicast() => self.due.heavy = true,
                _ => self.handle_check(request, None),
            }
        }
    }

    fn no_answer(&self, request: Request) -> Error {
        let (task, attempts) = (request.task.purpose(), request.attempts(self.exchange.attempts));
        Error::NoAnswer { place: self.place(request), task, attempts }
    }

    fn refusal(&self, request: Request, status: Status) -> Error {
        Error::Refused { place: self.place(request), task: request.task.purpose(), status }
    }

    fn place(&self, request: Request) -> String {
        self.survey().map(|survey| survey.place(request)).unwrap_or_default()
    }

    /// Reports a problem or a failure, unless this heavy sweep or the one before met it already.
    fn tell(&mut self, event: Event) {
        let [this_sweep, last_sweep] = &mut self.told;
        let words = event.to_string();
        let is_old = last_sweep.contains(&words);
        if this_sweep.insert(words) && !is_old {
            self.events.push_back(event);
        }
    }

    /// Drops the work under way, and all that waits.
    fn stop_work(&mut self) {
        self.exchange.cancel();
        self.work = Work::Idle;
        self.due = Due::default();
    }
}
