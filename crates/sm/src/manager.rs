//! The state machine that brings a subnet up.

use std::time::Instant;

use softib_route::{Engine, Tables};
use softib_topo::{End, NodeId, NodeKind, Topology};
use softib_wire::mad::{Class, Method, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::smp::Smp;
use softib_wire::{Lid, PortState};

use crate::config::Config;
use crate::exchange::{Exchange, MAX_ATTEMPTS};
use crate::plan::Plan;
use crate::request::{Request, Task};
use crate::survey::Survey;
use crate::{Error, Event, Outcome};

/// Brings up the subnet of the port through which its MADs go.
///
/// Send all that [`poll_transmit`](Self::poll_transmit) gives, pass responses to
/// [`handle_message`](Self::handle_message), and call [`handle_timeout`](Self::handle_timeout) at the time
/// that [`poll_timeout`](Self::poll_timeout) names, until there is an outcome. Responses may be
/// lost, late, repeated or out of order.
pub struct SubnetManager {
    engine: Engine,
    phase: Phase,
    exchange: Exchange,
    survey: Survey,
    plan: Option<Plan>,
    outcome: Option<Result<Outcome, Error>>,
}

/// The phases, in order. Each ends when all of its requests are answered. Nothing is set until the
/// whole subnet has been discovered and routed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Discovering,
    /// LIDs, the subnet prefix, the manager's LID, and each link's MTU and VLs.
    Addressing,
    LoadingTables,
    LoadingPkeys,
    Arming,
    Activating,
    Up,
    Failed,
}

impl SubnetManager {
    pub fn new(config: Config) -> Self {
        let engine = config.engine;
        let mut exchange = Exchange::default();
        exchange.queue([Request { end: End { node: NodeId(0), port: 0 }, task: Task::Identify }]);
        Self {
            engine,
            phase: Phase::Discovering,
            exchange,
            survey: Survey::default(),
            plan: None,
            outcome: None,
        }
    }

    pub fn is_master(&self) -> bool {
        self.plan.is_some()
    }

    pub fn is_settled(&self) -> bool {
        self.phase >= Phase::Up
    }

    pub fn tables(&self) -> Option<&Tables> {
        self.plan.as_ref().map(|plan| &plan.tables)
    }

    /// The cabling and LIDs of the subnet, once it has been discovered.
    pub fn topology(&self) -> Option<&Topology> {
        self.plan.as_ref().map(|plan| &plan.topology)
    }

    /// The next MAD to send, unless there is none or too many are in flight.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Message> {
        let (request, transaction) = self.exchange.send(now)?;
        let mut smp = request.smp().along(&self.survey.path(request));
        smp.transaction = transaction.into();
        if let Some(data) = self.plan.as_ref().and_then(|plan| plan.data(&self.survey, request)) {
            smp.data = data;
        }
        Some(Message { peer: Peer { lid: Lid::PERMISSIVE, ..Peer::default() }, bytes: smp.emit().to_vec() })
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). `None` if nothing is in flight.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.exchange.deadline()
    }

    /// Gives the outcome once, when the subnet is up or cannot be brought up.
    pub fn poll_event(&mut self) -> Option<Event> {
        Some(self.outcome.take()?.map_or_else(Event::Failed, Event::SubnetUp))
    }

    /// Ignores whatever does not answer an open request.
    pub fn handle_message(&mut self, message: &Message, _now: Instant) {
        let Some(mad) = message.bytes.first_chunk() else { return };
        let smp = Smp::parse(mad);
        // A busy agent is asked again when the request times out.
        if (smp.class, smp.method) != (Class::SUBNET_DIRECTED, Method::GET_RESPONSE)
            || smp.status == Status::BUSY
        {
            return;
        }
        let fits = |request: Request| request.smp().attribute == smp.attribute;
        if let Some(request) = self.exchange.finish(smp.transaction as u32, fits)
            && let Err(error) = self.accept(request, &smp).and_then(|()| self.advance())
        {
            self.fail(error);
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if let Err(request) = self.exchange.expire(now) {
            let place = self.survey.place(request);
            self.fail(Error::NoAnswer { place, task: request.task.purpose(), attempts: MAX_ATTEMPTS });
        }
    }

    fn accept(&mut self, request: Request, response: &Smp) -> Result<(), Error> {
        let status = match (response.status, request.task) {
            (Status::OK, task) => {
                self.survey.record(request, &response.data);
                match task {
                    Task::CheckState(state) if self.survey.port(request.end).info.state < state as u8 => {
                        Status::INVALID_VALUE
                    }
                    _ => return Ok(()),
                }
            }
            (Status::INVALID_VALUE, Task::SetState(state)) => {
                self.exchange.queue([Request { task: Task::CheckState(state), ..request }]);
                return Ok(());
            }
            // Hardware from before FDR10 does not know the attribute.
            (_, Task::GetFdr10) => return Ok(()),
            (status, _) => status,
        };
        Err(Error::Refused { place: self.survey.place(request), task: request.task.purpose(), status })
    }

    /// Moves on until there is something to wait for.
    fn advance(&mut self) -> Result<(), Error> {
        while self.exchange.is_idle() && self.phase < Phase::Up {
            let (survey, exchange) = (&mut self.survey, &mut self.exchange);
            self.phase = match (self.phase, &self.plan) {
                (_, None) => {
                    exchange.queue(survey.next_round()?);
                    if exchange.is_idle() {
                        self.plan = Some(Plan::new(survey, self.engine)?);
                    }
                    Phase::Discovering
                }
                (Phase::Discovering, Some(plan)) => {
                    exchange.queue(plan.port_requests(survey));
                    Phase::Addressing
                }
                (Phase::Addressing, Some(plan)) => {
                    exchange.queue(plan.table_requests(survey));
                    Phase::LoadingTables
                }
                (Phase::LoadingTables, _) => {
                    exchange.queue(Plan::pkey_requests(survey));
                    Phase::LoadingPkeys
                }
                (Phase::LoadingPkeys, _) => {
                    exchange.queue(Plan::state_requests(survey, PortState::Armed));
                    Phase::Arming
                }
                (Phase::Arming, _) => {
                    exchange.queue(Plan::state_requests(survey, PortState::Active));
                    Phase::Activating
                }
                (Phase::Activating | Phase::Up | Phase::Failed, Some(plan)) => {
                    self.outcome = Some(Ok(Outcome::new(plan, exchange)));
                    Phase::Up
                }
            };
        }
        Ok(())
    }

    fn fail(&mut self, error: Error) {
        self.exchange = Exchange::default();
        self.phase = Phase::Failed;
        self.outcome = Some(Err(error));
    }
}

impl Outcome {
    fn new(plan: &Plan, exchange: &Exchange) -> Self {
        Self {
            engine: plan.tables.engine(),
            switches: plan.topology.count(NodeKind::Switch),
            adapters: plan.topology.count(NodeKind::Adapter),
            links: plan.topology.link_count(),
            sm_lid: plan.sm_lid,
            top_lid: plan.tables.top(),
            mads: exchange.sent,
            retries: exchange.retries,
        }
    }
}
