//! Standing by: polling the master, and deciding that it is dead (IBA 14.4.1).

use std::time::{Duration, Instant};

use softib_topo::End;
use softib_wire::smp::{Data, DirectedPath, Notice, SmInfo, SmState};
use softib_wire::{Guid, Lid};

use super::SubnetManager;
use super::peers::claim;
use crate::election::{defers_to, is_in, is_trusted};
use crate::request::{Request, Task};
use crate::survey::Survey;
use crate::{Config, Event, make};

/// The manager that a standby polls.
pub(super) struct Watch {
    guid: Guid,
    lid: Lid,
    /// False while that manager has never answered, and is known only because the ports name it as their master.
    has_answered: bool,
    /// Whether this manager would outrank the watched one by GUID alone.
    pub is_equal_below: bool,
    pub path: DirectedPath,
    /// The trap that asks the watched manager for a handover.
    claim: Notice,
    polling: Polling,
    /// `None` while a poll is open, and while this manager is not a standby.
    pub next_poll: Option<Instant>,
    last_poll: Instant,
    misses: u32,
}

#[derive(Clone, Copy)]
struct Polling {
    interval: Duration,
    /// The polls that follow the first unanswered one.
    retries: u32,
}

impl Polling {
    const OWN_MAKE: Self = Self { interval: Duration::from_secs(1), retries: 2 };
    /// OpenSM's defaults. Whoever runs OpenSM counts on being able to pause or restart it within that time.
    const OTHER_MAKE: Self = Self { interval: Duration::from_secs(10), retries: 4 };

    fn new(config: &Config, is_own_make: bool) -> Self {
        let Self { interval, retries } = if is_own_make { Self::OWN_MAKE } else { Self::OTHER_MAKE };
        Self {
            interval: config.polling_interval.unwrap_or(interval),
            retries: config.polling_retries.unwrap_or(retries),
        }
    }
}

impl SubnetManager {
    pub(super) fn stand_by(&mut self, survey: &Survey, end: End, now: Instant) {
        if self.is_master() {
            self.known_groups.expire();
        }
        self.resign(SmState::Standby);
        let (port, other) = (survey.end_port(end), survey.managers.get(&end));
        let (guid, lid, has_answered) = (port.guid, survey.port(end).info.lid, other.is_some());
        if self.watch.as_ref().is_none_or(|watch| (watch.guid, watch.has_answered) != (guid, has_answered)) {
            let place = survey.name(end);
            self.events.push_back(match other {
                Some(other) => Event::Standby { guid, lid, priority: other.priority, place },
                None => Event::SilentMaster { place },
            });
        }
        let own = self.sm_info(self.state);
        let polling = Polling::new(&self.config, survey.own_make.contains(&end));
        self.watch = Some(Watch {
            guid,
            lid,
            has_answered,
            is_equal_below: other.is_none_or(|other| own.priority == other.priority && own.guid < other.guid),
            path: port.path,
            claim: claim(survey),
            polling,
            next_poll: Some(now + polling.interval),
            last_poll: now,
            misses: u32::from(!has_answered),
        });
        other.into_iter().for_each(|other| self.address_master(other, now));
    }

    pub(super) fn poll_if_due(&mut self, now: Instant) {
        let Some(watch) = &mut self.watch else { return };
        if watch.next_poll.take_if(|&mut time| time <= now).is_some() {
            watch.last_poll = now;
            self.exchange.queue([Request::placeless(Task::Poll)]);
        }
    }

    /// Takes the outcome of a poll. `data` is `None` if the poll was refused or not answered.
    pub(super) fn handle_poll(&mut self, data: Option<&Data>, now: Instant) {
        let own = self.sm_info(self.state);
        let Some(watch) = &mut self.watch else { return };
        let data = data.filter(|data| SmInfo::parse(data).guid == watch.guid);
        match data {
            // Another manager may have been started on the same port.
            Some(data) => {
                (watch.misses, watch.polling) = (0, Polling::new(&self.config, make::is_our_answer(data)))
            }
            None => watch.misses += 1,
        }
        watch.next_poll = Some(now.max(watch.last_poll + watch.polling.interval));
        match data.map(SmInfo::parse) {
            Some(other) if watch.has_answered && defers_to(&own, &other) => self.address_master(&other, now),
            Some(_) => self.rediscover(None),
            None if watch.misses > watch.polling.retries => {
                let guid = watch.guid;
                self.rediscover(Some(guid));
            }
            None => {}
        }
    }

    pub(super) fn rediscover(&mut self, presumed_dead: Option<Guid>) {
        self.stop_polling(SmState::Discovering);
        self.begin_heavy_sweep(presumed_dead);
    }

    pub(super) fn stop_polling(&mut self, state: SmState) {
        self.resign(state);
        if let Some(watch) = &mut self.watch {
            (watch.next_poll, watch.misses) = (None, 0);
        }
    }

    /// Asks a master for its groups, and reminds one of lower priority to hand over.
    fn address_master(&mut self, other: &SmInfo, now: Instant) {
        let own = self.sm_info(self.state);
        let Some(&Watch { lid, claim, .. }) = self.watch.as_ref().filter(|_| is_in(other, SmState::Master))
        else {
            return;
        };
        self.ask_for_groups(lid, now);
        if is_trusted(&own, other) && own.priority > other.priority {
            self.send_trap(lid, &claim);
        }
    }
}
