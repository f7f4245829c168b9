//! Dealings with other managers: SMInfo, elections and handover (IBA 14.4.1).

use std::time::Instant;

use softib_topo::End;
use softib_wire::mad::{Class, Method, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::smp::notice::{LocalChange, trap};
use softib_wire::smp::{Notice, SmInfo, SmState, Smp, attribute, sm_control};
use softib_wire::{Guid, Lid};

use super::{Administration, SubnetManager};
use crate::election::{self, Verdict, is_in, is_trusted};
use crate::request::{Request, Task};
use crate::survey::Survey;
use crate::{Config, Error, Event, make};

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
        match election::decide(&own, &survey.managers, &self.claimants) {
            // A master that has only paused must not lose its subnet to a manager that starts meanwhile.
            Verdict::Rule if !self.is_master() => {
                silent_master(survey).map_or(Verdict::Rule, Verdict::StandBy)
            }
            verdict => verdict,
        }
    }

    pub(super) fn become_master(&mut self) {
        self.watch = None;
        if self.state != SmState::Master {
            self.state = SmState::Master;
            self.events.push_back(Event::Master);
        }
    }

    /// Enters `state` and forgets what was loaded, since another manager may change it, or may have done so.
    pub(super) fn resign(&mut self, state: SmState) {
        self.stop_work();
        self.state = state;
        self.plan = None;
        self.administration = Administration::default();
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
                self.due.timer = Some(now + self.retry_interval());
            }
        }
    }

    pub(super) fn acknowledgement(&mut self, survey: &Survey) -> Option<Request> {
        let end = *survey.by_port_guid.get(&self.predecessor.take()?)?;
        survey.managers.contains_key(&end).then_some(Request { end, task: Task::Acknowledge })
    }

    pub(super) fn send_trap(&mut self, lid: Lid, notice: &Notice) {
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
        // Until the manager has found its own port, it has no GUID to give. The requester asks again.
        if request.returning || self.guid == Guid(0) {
            return;
        }
        let m_key = self.config.m_key;
        let m_key_protection = self.config.m_key_protection.unwrap_or(self.m_key_protection);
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
        let data = if request.attribute == attribute::SM_INFO {
            make::answer(own.emit(), &request.data)
        } else {
            request.data
        };
        let returning = request.class == Class::SUBNET_DIRECTED;
        let response = Smp { method: Method::GET_RESPONSE, status, returning, data, ..*request };
        self.outbox.push_back(Message { peer, bytes: response.emit().to_vec() });
    }

    /// The state to give in SMInfo. OpenSM as master hands over, unasked, to any lower GUID of its own priority unless
    /// that manager is not active. So a manager that means to defer, or has not decided yet, tells OpenSM that it is
    /// not active. OpenSM is known by asking by directed route with no data; our managers send their own SMInfo.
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

/// The port that claims a manager which does not answer, if other ports name that one as their master.
fn silent_master(survey: &Survey) -> Option<End> {
    let own = &survey.port(survey.own_port().end).info;
    let named = |lid: Lid| match own.sm_lid.is_unicast() {
        true => own.sm_lid == lid,
        false => survey.end_ports.iter().any(|port| survey.port(port.end).info.sm_lid == lid),
    };
    let is_master =
        |&end: &End| Some(survey.port(end).info.lid).is_some_and(|lid| lid.is_unicast() && named(lid));
    survey.silent_managers.iter().copied().find(is_master)
}

/// Trap 144, saying that the manager's priority has changed. It asks the master for a handover.
pub(super) fn claim(survey: &Survey) -> Notice {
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
