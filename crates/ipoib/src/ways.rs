//! A *way* is what an interface needs to send to one destination: a group membership, a path or a connection.
//!
//! A way is asked for by the first packet that needs it, and packets wait for it in order. One that has failed
//! is asked for again by a later packet, and one that is left unused is given up.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use softib_wire::Gid;
use softib_wire::transport::Qpn;

use crate::Sender;

/// The most packets that wait for one way. That is enough for the longest IP packet in the smallest fragments, twice.
const MOST_WAITING: usize = 128;
/// A lost REQ is sent again only after seconds, so a packet whose unicast way has been pending this long asks for it
/// afresh.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
const LONGEST_IDLE: Duration = Duration::from_secs(60);

/// Where a packet is to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    Group(Gid),
    /// A port and a UD QP there, to which the subnet administrator gives a path.
    Datagrams(Gid, Qpn),
    /// A port and a UD QP there, reached over an RC connection.
    Connection(Gid, Qpn),
    Sender(Sender),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WayId(pub u32);

/// What [`Ways`] asks its driver to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    /// Open a way, and report the outcome to [`Ways::handle_open`] or [`Ways::handle_failure`]. For a group, `receives`
    /// says whether the interface wants its packets.
    Open {
        way: WayId,
        to: Destination,
        receives: bool,
    },
    Close(WayId),
    Send(WayId, Vec<u8>),
}

enum State {
    Asked(Vec<Vec<u8>>),
    Open,
    Failed,
}

struct Way {
    id: WayId,
    state: State,
    /// When it was asked for, when it was last used, or when it failed.
    since: Instant,
}

/// The ways of one interface, and the packets that wait for them.
#[derive(Default)]
pub struct Ways {
    all: HashMap<Destination, Way>,
    destinations: HashMap<WayId, Destination>,
    /// The groups whose packets the interface takes. Their ways are kept open.
    wanted: HashSet<Gid>,
    outputs: VecDeque<Output>,
    last: u32,
    deadline: Option<Instant>,
}

impl Ways {
    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.deadline
    }

    /// Gives the way if the packet can go at once. Otherwise it is kept for later, or dropped.
    pub fn route(&mut self, to: Destination, packet: &[u8], now: Instant) -> Option<WayId> {
        match self.all.get_mut(&to) {
            Some(Way { id, state: State::Open, since }) => {
                *since = now;
                return Some(*id);
            }
            Some(Way { state: State::Failed, since, .. }) if now < *since + PAUSE_AFTER_FAILURE => {}
            Some(Way { state: State::Asked(waiting), since, .. })
                if now < *since + PATIENCE || matches!(to, Destination::Group(_)) =>
            {
                waiting.extend((waiting.len() < MOST_WAITING).then(|| packet.to_vec()));
            }
            _ => self.ask(to, vec![packet.to_vec()], now),
        }
        None
    }

    /// Joins these groups, and leaves all others.
    pub fn receive_from(&mut self, groups: HashSet<Gid>, now: Instant) {
        let before = std::mem::replace(&mut self.wanted, groups.clone());
        before.difference(&groups).for_each(|group| self.close(Destination::Group(*group)));
        groups.difference(&before).for_each(|group| self.ask(Destination::Group(*group), Vec::new(), now));
    }

    /// Whether no join that [`Self::receive_from`] asked for is still without an answer.
    pub fn is_settled(&self) -> bool {
        let mut ways = self.wanted.iter().filter_map(|group| self.all.get(&Destination::Group(*group)));
        ways.all(|way| !matches!(way.state, State::Asked(_)))
    }

    /// A way's destination, or `None` once the way has been closed.
    pub fn destination(&self, way: WayId) -> Option<Destination> {
        self.destinations.get(&way).copied()
    }

    pub fn handle_open(&mut self, id: WayId) {
        let Some(way) = self.destinations.get(&id).and_then(|to| self.all.get_mut(to)) else { return };
        if let State::Asked(waiting) = std::mem::replace(&mut way.state, State::Open) {
            self.outputs.extend(waiting.into_iter().map(|packet| Output::Send(id, packet)));
        }
    }

    /// The way could not be opened, or has ended.
    pub fn handle_failure(&mut self, id: WayId, now: Instant) {
        let Some(to) = self.destination(id) else { return };
        let was_open = matches!(self.all[&to].state, State::Open);
        self.close(to);
        if was_open && self.is_wanted(to) {
            self.ask(to, Vec::new(), now);
        } else if !was_open {
            self.all.insert(to, Way { id, state: State::Failed, since: now });
            self.wake_by(now + PAUSE_AFTER_FAILURE);
        }
    }

    /// Closes the ways to the destinations that `is_stale` picks, so that the next packet opens them afresh.
    pub fn forget(&mut self, is_stale: impl Fn(&Destination) -> bool) {
        let stale: Vec<_> =
            self.all.keys().copied().filter(|to| is_stale(to) && !self.is_wanted(*to)).collect();
        stale.into_iter().for_each(|to| self.close(to));
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.deadline.take_if(|deadline| *deadline <= now).is_none() {
            return;
        }
        let ends = self.all.iter().filter_map(|(to, way)| match way.state {
            State::Failed => Some((*to, way.since + PAUSE_AFTER_FAILURE)),
            _ => (!self.is_wanted(*to)).then_some((*to, way.since + LONGEST_IDLE)),
        });
        for (to, end) in ends.collect::<Vec<_>>() {
            match end <= now {
                true if self.is_wanted(to) => self.ask(to, Vec::new(), now),
                true => self.close(to),
                false => self.wake_by(end),
            }
        }
    }

    fn is_wanted(&self, to: Destination) -> bool {
        matches!(to, Destination::Group(group) if self.wanted.contains(&group))
    }

    fn ask(&mut self, to: Destination, waiting: Vec<Vec<u8>>, now: Instant) {
        self.close(to);
        self.last = self.last.wrapping_add(1);
        let (id, receives) = (WayId(self.last), self.is_wanted(to));
        self.all.insert(to, Way { id, state: State::Asked(waiting), since: now });
        self.destinations.insert(id, to);
        self.outputs.push_back(Output::Open { way: id, to, receives });
        if !receives {
            self.wake_by(now + LONGEST_IDLE);
        }
    }

    fn close(&mut self, to: Destination) {
        if let Some(way) = self.all.remove(&to)
            && self.destinations.remove(&way.id).is_some()
        {
            self.outputs.push_back(Output::Close(way.id));
        }
    }

    fn wake_by(&mut self, time: Instant) {
        self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
    }
}
