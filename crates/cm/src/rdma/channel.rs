//! Event channels: the queues through which programs hear of their ids.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use super::{Handle, Output, QpType, RdmaCm};
use crate::{Event, EventKind, HostId, Network};

/// Names an event channel. The caller chooses the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChannelId(pub u64);

pub(super) struct Channel {
    pub host: HostId,
    /// Whether the channel's ids may bind the port numbers below 1024.
    pub is_privileged: bool,
    pub ids: BTreeSet<Handle>,
    /// A driver's ids, by their tags.
    pub jobs: HashMap<u64, Handle>,
    events: VecDeque<Queued>,
}

pub(super) struct Queued {
    /// The id that the event counts for. A connect request counts for its listener.
    owner: Handle,
    event: Event,
}

impl Queued {
    pub fn new_id(&self) -> Option<Handle> {
        (self.event.kind == EventKind::ConnectRequest).then_some(Handle(self.event.handle))
    }

    pub fn membership(&self) -> Option<u32> {
        matches!(self.event.kind, EventKind::MulticastJoin | EventKind::MulticastError)
            .then_some(self.event.handle)
    }
}

impl RdmaCm {
    pub fn open_channel(&mut self, id: ChannelId, host: HostId, is_privileged: bool) {
        self.channels_by_host.entry(host).or_default().insert(id);
        self.channels.insert(
            id,
            Channel {
                host,
                is_privileged,
                ids: BTreeSet::new(),
                jobs: HashMap::new(),
                events: VecDeque::new(),
            },
        );
    }

    /// Destroys the channel's ids, as Linux does when a program ends.
    pub fn close_channel(&mut self, network: &impl Network, id: ChannelId, now: Instant) {
        self.channel(id).events.clear();
        while let Some(&handle) = self.channels[&id].ids.first() {
            self.destroy_id(network, handle, now);
        }
        let host = self.channel(id).host;
        self.channels_by_host.entry(host).or_default().remove(&id);
        self.channels.remove(&id);
        self.release_abandoned(network, now);
    }

    pub fn is_open(&self, channel: ChannelId) -> bool {
        self.channels.contains_key(&channel)
    }

    pub fn events_waiting(&self, channel: ChannelId) -> usize {
        self.channels.get(&channel).map_or(0, |channel| channel.events.len())
    }

    pub fn has_unread_events(&self, handle: Handle) -> bool {
        self.id(handle).events_queued != 0
    }

    pub fn next_event(&mut self, channel: ChannelId) -> Option<Event> {
        let queued = self.channel(channel).events.pop_front()?;
        if let Some(membership) = queued.membership() {
            self.groups.count_event(membership);
        }
        queued.new_id().into_iter().for_each(|new| self.id_mut(new).is_unannounced = false);
        let owner = self.id_mut(queued.owner);
        owner.events_queued -= 1;
        owner.events_read += 1;
        owner.backlog += u32::from(queued.new_id().is_some());
        Some(queued.event)
    }

    /// Moves an id, with its unread events. Returns how many events the program has read for it.
    pub fn migrate(&mut self, handle: Handle, to: ChannelId) -> u32 {
        let events = self.take_events(handle, |_| true);
        for moved in events.iter().filter_map(Queued::new_id).chain([handle]) {
            let from = std::mem::replace(&mut self.id_mut(moved).channel, to);
            self.channel(from).ids.remove(&moved);
            self.channel(to).ids.insert(moved);
        }
        events.into_iter().for_each(|queued| self.queue(handle, queued.event));
        self.id(handle).events_read
    }

    pub(super) fn channel(&mut self, id: ChannelId) -> &mut Channel {
        self.channels.get_mut(&id).expect("a channel is open while it is used")
    }

    /// Tells the program of something that has happened to an id.
    pub(super) fn post(&mut self, handle: Handle, event: Event) {
        let tag = self.id(handle).tag;
        if tag != 0 {
            self.queue(handle, Event { tag, handle: handle.0, ..event });
        }
    }

    pub(super) fn queue(&mut self, owner: Handle, mut event: Event) {
        let id = self.id_mut(owner);
        id.events_queued += 1;
        if id.qp_type == QpType::Ud {
            event.datagrams.get_or_insert_default();
        }
        let channel = id.channel;
        self.channel(channel).events.push_back(Queued { owner, event });
        self.outputs.push_back(Output::Wake(channel));
    }

    /// Removes some of an id's unread events.
    pub(super) fn take_events(&mut self, owner: Handle, is_taken: impl Fn(&Queued) -> bool) -> Vec<Queued> {
        let (channel, mut unseen) = (self.id(owner).channel, self.id(owner).events_queued);
        let (events, mut taken, mut index) = (&mut self.channel(channel).events, Vec::new(), 0);
        while let Some(queued) = events.get(index).filter(|_| unseen != 0) {
            unseen -= u32::from(queued.owner == owner);
            match queued.owner == owner && is_taken(queued) {
                true => taken.extend(events.remove(index)),
                false => index += 1,
            }
        }
        self.id_mut(owner).events_queued -= taken.len() as u32;
        taken
    }
}
