//! Dealings with other managers: SMInfo, standing by, and handover (IBA 14.4.1).

use std::time::Instant;

use softib_topo::End;
use softib_wire::mad::{Class, Method, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::smp::notice::{LocalChange, trap};
use softib_wire::smp::{Data, DirectedPath, Notice, SmInfo, SmState, Smp, attribute, sm_control};
use softib_wire::{Guid, Lid};

use super::{Administration, SubnetManager};
use crate::election::{self, Verdict, defers_to, is_in, is_trusted};
use crate::request::{Request, Task};
use crate::survey::Survey;
use crate::{Config, Error, Event};

/// The manager that a standby polls.
pub(super) struct Watch {
    guid: Guid,
    lid: Lid,
    /// Whether this manager would outrank it by GUID alone.
    is_equal_below: bool,
    pub path: DirectedPath,
    /// The trap that asks it for a handover.
    claim: Notice,
    /// `None` while a poll is open, and while this manager is not a standby.
    pub next_poll: Option<Instant>,
    last_poll: Instant,
    misses: u32,
}

impl SubnetManager {
    pub(super) fn sm_info(&self, state: SmState) -> SmInfo {
        SmInfo {
            guid: self.guid,
            sm_key: self.config.sm_key,
            activity_count: self.activity,
            priority: self.config.priority.min(Config::MAX_PRIORITY),
            state: state as u8,
        }
    }

    pub(super) fn elect(&mut self, survey: &Survey) -> Verdict {
        let own = self.sm_info(self.state);
        for (&end, _) in survey.managers.iter().filter(|(_, other)| !is_trusted(&own, other)) {
            self.tell(Event::Problem(Error::ForeignSmKey { place: survey.name(end) }));
        }
        let is_manager = |guid: &Guid| survey.managers.values().any(|manager| manager.guid == *guid);
        self.claimants.retain(|guid| is_manager(guid) || self.due.ports.contains(guid));
        election::decide(&own, &survey.managers, &self.claimants)
    }

    pub(super) fn become_master(&mut self) {
        self.watch = None;
        if self.state != SmState::Master {
            self.state = SmState::Master;
            self.events.push_back(Event::Master);
        }
    }

    /// Forgets what was loaded, since another manager may change it or may have.
    pub(super) fn resign(&mut self, state: SmState) {
        self.stop_work();
        self.state = state;
        self.plan = None;
        self.administration = Administration::new(&self.config);
        self.claimants.clear();
    }

    /// Acts on any verdict but [`Verdict::Rule`].
    pub(super) fn give_way(&mut self, verdict: Verdict, survey: &Survey, now: Instant) {
        match verdict {
            Verdict::Rule => {}
            Verdict::StandBy(end) => self.stand_by(survey, end, now),
            Verdict::HandOver(end) => {
                self.stand_by(survey, end, now);
                self.exchange.queue([Request::placeless(Task::HandOver)]);
            }
            Verdict::AwaitHandover(end) => {
                self.tell(Event::Problem(Error::SecondMaster { place: survey.name(end) }));
                self.resign(SmState::Master);
                self.send_trap(survey.port(end).info.lid, &claim(survey));
                self.due.timer = Some(now + self.config.polling_interval);
            }
        }
    }

    fn stand_by(&mut self, survey: &Survey, end: End, now: Instant) {
        self.resign(SmState::Standby);
        let (port, other) = (survey.end_port(end), survey.managers[&end]);
        let (guid, lid) = (port.guid, survey.port(end).info.lid);
        if self.watch.as_ref().is_none_or(|watch| watch.guid != guid) {
            self.events.push_back(Event::Standby {
                guid,
                lid,
                priority: other.priority,
                place: survey.name(end),
            });
        }
        let own = self.sm_info(self.state);
        let is_equal_below = own.priority == other.priority && own.guid < other.guid;
        let next_poll = Some(now + self.config.polling_interval);
        self.watch = Some(Watch {
            guid,
            lid,
            is_equal_below,
            path: port.path,
            claim: claim(survey),
            next_poll,
            last_poll: now,
            misses: 0,
        });
        self.claim_if_entitled(&other);
    }

    pub(super) fn acknowledgement(&mut self, survey: &Survey) -> Option<Request> {
        let end = *survey.by_port_guid.get(&self.predecessor.take()?)?;
        survey.managers.contains_key(&end).then_some(Request { end, task: Task::Acknowledge })
    }

    pub(super) fn poll_if_due(&mut self, now: Instant) {
        let Some(watch) = &mut self.watch else { return };
        if watch.next_poll.take_if(|&mut time| time <= now).is_some() {
            watch.last_poll = now;
            self.exchange.queue([Request::placeless(Task::Poll)]);
        }
    }

    /// `data` is `None` if the poll was refused or not answered.
    pub(super) fn handle_poll(&mut self, data: Option<&Data>, now: Instant) {
        let own = self.sm_info(self.state);
        let Some(watch) = &mut self.watch else { return };
        let other = data.map(SmInfo::parse).filter(|other| other.guid == watch.guid);
        watch.misses = if other.is_some() { 0 } else { watch.misses + 1 };
        watch.next_poll = Some(now.max(watch.last_poll + self.config.polling_interval));
        match other {
            Some(other) if defers_to(&own, &other) => self.claim_if_entitled(&other),
            Some(_) => self.rediscover(None),
            None if watch.misses >= self.config.polling_retries => {
                let guid = watch.guid;
                self.rediscover(Some(guid));
            }
            None => {}
        }
    }

    fn rediscover(&mut self, presumed_dead: Option<Guid>) {
        self.stop_polling(SmState::Discovering);
        self.begin_heavy_sweep(presumed_dead);
    }

    fn stop_polling(&mut self, state: SmState) {
        self.resign(state);
        if let Some(watch) = &mut self.watch {
            (watch.next_poll, watch.misses) = (None, 0);
        }
    }

    /// Reminds a master of lower priority to hand over.
    fn claim_if_entitled(&mut self, other: &SmInfo) {
        let own = self.sm_info(self.state);
        if is_in(other, SmState::Master)
            && is_trusted(&own, other)
            && own.priority > other.priority
            && let Some(&Watch { lid, claim, .. }) = self.watch.as_ref()
        {
            self.send_trap(lid, &claim);
        }
    }

    fn send_trap(&mut self, lid: Lid, notice: &Notice) {
        if lid.is_unicast() {
            let transaction = self.exchange.next_transaction().into();
            let blank = Smp::request(Method::TRAP, attribute::NOTICE, 0);
            let smp = Smp { transaction, m_key: self.config.m_key, data: notice.emit(), ..blank };
            self.outbox
                .push_back(Message { peer: Peer { lid, ..Peer::default() }, bytes: smp.emit().to_vec() });
        }
    }

    /// Answers a Get or a Set that the port's agent has left to the manager.
    pub(super) fn answer(&mut self, peer: Peer, request: &Smp, now: Instant) {
        // Until it has found its own port, it has no GUID to give. The requester asks again.
        if request.returning || self.guid == Guid(0) {
            return;
        }
        let Config { m_key, m_key_protection, .. } = self.config;
        let has_key = m_key == 0 || request.m_key == m_key;
        if !has_key && (request.method == Method::SET || m_key_protection >= 2) {
            return;
        }
        let mut own = self.sm_info(self.state_shown_to(request));
        let status = match (request.attribute, request.method) {
            (attribute::SM_INFO, Method::GET) => Status::OK,
            (attribute::SM_INFO, _) => self.obey(request.modifier, &SmInfo::parse(&request.data), now),
            _ => Status::UNSUPPORTED_ATTRIBUTE,
        };
        if status != Status::OK || (!has_key && m_key_protection == 1) {
            own.sm_key = 0;
        }
        let data = if request.attribute == attribute::SM_INFO { own.emit() } else { request.data };
        let returning = request.class == Class::SUBNET_DIRECTED;
        let response = Smp { method: Method::GET_RESPONSE, status, returning, data, ..*request };
        self.outbox.push_back(Message { peer, bytes: response.emit().to_vec() });
    }

    /// OpenSM as master hands over, unasked, to any lower GUID of its own priority unless that manager
    /// is not active. A manager that means to defer says so to it, as does one that does not know yet.
    /// OpenSM asks by directed route and with no data; our managers send their own SMInfo.
    fn state_shown_to(&self, request: &Smp) -> SmState {
        let is_from_other_make = (request.class, request.method) == (Class::SUBNET_DIRECTED, Method::GET)
            && SmInfo::parse(&request.data).guid == Guid(0);
        let must_not_win = !self.is_master() && self.watch.as_ref().is_none_or(|watch| watch.is_equal_below);
        if is_from_other_make && must_not_win { SmState::NotActive } else { self.state }
    }

    /// Carries out a control packet, if its sender and this manager are in states that allow it.
    fn obey(&mut self, control: u32, sender: &SmInfo, now: Instant) -> Status {
        use SmState::{Discovering, Master, NotActive, Standby};
        let sender_state = if control == sm_control::ACKNOWLEDGE { Standby } else { Master };
        if !is_trusted(&self.sm_info(self.state), sender) || !is_in(sender, sender_state) {
            return Status::INVALID_VALUE;
        }
        match (control, self.state) {
            (sm_control::HANDOVER, Discovering | Standby | Master) => {
                self.become_master();
                self.resign(Master);
                self.predecessor = Some(sender.guid);
                self.due.heavy = true;
            }
            (sm_control::ACKNOWLEDGE, Standby) => {}
            (sm_control::DISCOVER, Standby) => self.rediscover(None),
            (sm_control::DISABLE, Standby) => {
                self.stop_polling(NotActive);
                self.events.push_back(Event::Disabled);
            }
            (sm_control::STANDBY, NotActive) => {
                self.state = Standby;
                self.watch.iter_mut().for_each(|watch| watch.next_poll = Some(now));
            }
            _ => return Status::INVALID_VALUE,
        }
        Status::OK
    }
}

/// Trap 144, saying that the manager's priority has changed.
fn claim(survey: &Survey) -> Notice {
    let own = survey.own_port().end;
    let info = &survey.port(own).info;
    let change = LocalChange {
        lid: info.lid,
        other_local_changes: true,
        capability_mask: info.capability_mask,
        change_flags: LocalChange::SM_PRIORITY,
        capability_mask2: info.capability_mask2,
    };
    let producer = survey.node(own.node).info.node_type.into();
    Notice::generic(Notice::INFORMATIONAL, producer, trap::LOCAL_CHANGE, info.lid, change.emit())
}
