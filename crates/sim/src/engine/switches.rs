//! How packets cross switches and links.
//!
//! A packet stays in the buffer of its input until its last bit has left, and the credits then go back
//! up the cable. An output serves each VL's packets oldest first, whichever input they are at. So a full
//! buffer holds up everything behind it on that VL, and congestion spreads as it does in hardware.

use super::list::List;
use super::wheel::{Event, Kind};
use super::{Engine, Packet, Role, WAIT_UNIT};
use crate::Time;
use crate::network::BLOCK;

impl<const IS_PLAIN: bool> Engine<'_, IS_PLAIN> {
    #[inline]
    pub(super) fn reach_switch(&mut self, id: u32, now: Time) {
        if !IS_PLAIN && let Some(input) = self.inputs.get_mut(self.packets[id as usize].from as usize) {
            if let Some(behind) = input {
                self.packets[id as usize].ready = now;
                return behind.push(&mut self.packets, id);
            }
            *input = Some(List::EMPTY);
        }
        self.route(id, now, now);
    }

    pub(super) fn advance_input(&mut self, lane: usize, now: Time) {
        match self.inputs[lane].as_mut().and_then(|behind| behind.pop(&mut self.packets)) {
            Some(id) => {
                // Within a slot of the wheel, events are not in order of time.
                let arrived = self.packets[id as usize].ready;
                self.route(id, arrived, now.max(arrived));
            }
            None => self.inputs[lane] = None,
        }
    }

    /// Queues a packet at its output. `arrived` is before `now` for a packet that has waited in a FIFO.
    #[inline(always)]
    fn route(&mut self, id: u32, arrived: Time, now: Time) {
        let packet = &self.packets[id as usize];
        let node = &self.network.nodes[packet.at as usize];
        let mut output = node.first_output as usize + usize::from(node.table[usize::from(packet.lid)]);
        if !IS_PLAIN && self.network.choices.is_some() {
            output = self.emptiest(id, now).unwrap_or(output);
        }
        let (packet, port) = (&mut self.packets[id as usize], &mut self.ports[output]);
        // A packet that cuts through onto a faster link must not start so early that it runs out of bits.
        let lead = if IS_PLAIN || self.network.model.cuts_through {
            Time::from(packet.wire_time).saturating_sub(port.link.pace.of(packet.wire_bytes.into()))
        } else {
            0
        };
        packet.ready = now.max(arrived + lead);
        port.usage.waited += (now - arrived) / WAIT_UNIT;
        self.enqueue(output, id, now);
    }

    fn emptiest(&mut self, id: u32, now: Time) -> Option<usize> {
        let packet = &self.packets[id as usize];
        let choices = self.network.choices.as_ref()?.at(packet.at, packet.lid);
        self.rotation = self.rotation.wrapping_add(1);
        let (before, after) = choices.split_at(self.rotation.checked_rem(choices.len())?);
        let first = self.network.nodes[packet.at as usize].first_output as usize;
        // An output's delay counts the packets waiting at it, and half of what the next switch still buffers from it.
        let delay = |&output: &usize| {
            let (port, lane) =
                (&self.ports[output], &self.lanes[output * self.lane_count + usize::from(packet.lane)]);
            let blocks = Time::from(lane.backlog) + Time::from(port.link.credits - lane.credits) / 2;
            port.free_at.saturating_sub(now) + blocks * port.link.pace.of(BLOCK)
        };
        after.iter().chain(before).map(|&port| first + usize::from(port)).min_by_key(delay)
    }

    #[inline(always)]
    pub(super) fn enqueue(&mut self, output: usize, id: u32, now: Time) {
        let packet = &self.packets[id as usize];
        let (index, blocks) = (self.lane_of(output, packet.lane), packet.blocks());
        let lane = &mut self.lanes[index];
        if (IS_PLAIN || self.books_ahead) && lane.waiting.is_empty() && lane.credits >= blocks {
            lane.credits -= blocks;
            return self.transmit(output, index, id, now);
        }
        lane.backlog += blocks;
        lane.waiting.push(&mut self.packets, id);
        if !(IS_PLAIN || self.books_ahead) {
            self.send_waiting(output, now);
        }
    }

    #[inline(always)]
    pub(super) fn take_credits(&mut self, index: usize, blocks: u8, now: Time) {
        let lane = &mut self.lanes[index];
        lane.credits += u32::from(blocks);
        if lane.waiting.is_empty() {
        } else if IS_PLAIN || self.books_ahead {
            while let Some(id) = self.take_first(index) {
                self.transmit(index, index, id, now);
            }
        } else {
            self.send_waiting(index / self.lane_count, now);
        }
    }

    /// The blocks of a lane's first packet, if it has the credits to go.
    #[inline(always)]
    fn sendable(&self, index: usize) -> Option<u32> {
        let lane = &self.lanes[index];
        Some(self.packets.get(lane.waiting.first as usize)?.blocks()).filter(|&blocks| blocks <= lane.credits)
    }

    #[inline(always)]
    fn take_first(&mut self, index: usize) -> Option<u32> {
        let (blocks, lane) = (self.sendable(index)?, &mut self.lanes[index]);
        lane.credits -= blocks;
        lane.backlog -= blocks;
        lane.waiting.pop(&mut self.packets)
    }

    /// Starts the packet whose turn it is, if the output is free, and schedules a wake-up for the next.
    pub(super) fn send_waiting(&mut self, output: usize, now: Time) {
        let (first, port) = (output * self.lane_count, &self.ports[output]);
        if self.will_wake[output] {
            return;
        } else if port.free_at <= now {
            let lane = match self.arbiters.get(output).copied() {
                None => Some(0),
                Some(mut arbiter) => {
                    let lane = arbiter.choose(self.network, |lane| self.sendable(first + lane));
                    self.arbiters[output] = arbiter;
                    lane
                }
            };
            let Some((index, id)) =
                lane.and_then(|lane| Some((first + lane, self.take_first(first + lane)?)))
            else {
                return;
            };
            self.mark(output, index, id, now);
            self.transmit(output, index, id, now);
        }
        if self.lanes[first..][..self.lane_count].iter().any(|lane| !lane.waiting.is_empty()) {
            self.will_wake[output] = true;
            self.schedule(self.ports[output].free_at, Kind::OutputFree, output as u32);
        }
    }

    /// Sets FECN at the root of congestion: an output with a backlog that is not itself short of credits.
    /// One that leads to a host always counts as a root, as with IBA's victim mask.
    fn mark(&mut self, output: usize, index: usize, id: u32, now: Time) {
        let (model, lane, port, packet) =
            (self.network.model, &self.lanes[index], &self.ports[output], &mut self.packets[id as usize]);
        // An output's backlog can exceed one buffer only where inputs compete. A host can be too slow for even one
        // input, so the threshold towards a host is lower.
        let usual = if port.link.leads_to_switch { port.link.credits } else { port.link.credits / 2 };
        let threshold = model.cc_threshold.map_or(usual, |bytes| (bytes / u64::from(BLOCK)) as u32);
        let is_root = !port.link.leads_to_switch || (now <= port.free_at && lane.credits >= packet.blocks());
        packet.has_fecn |= model.controls_congestion && !packet.is_new && is_root && lane.backlog > threshold;
    }

    /// Puts a packet on the wire as soon as the output is free. Its credits have been taken.
    #[inline(always)]
    fn transmit(&mut self, output: usize, lane: usize, id: u32, now: Time) {
        let (port, packet) = (&mut self.ports[output], &mut self.packets[id as usize]);
        let (link, could_start) = (port.link, port.free_at.max(packet.ready));
        let (start, wire_time) = (could_start.max(now), link.pace.of(packet.wire_bytes.into()));
        let end = start + wire_time;
        port.free_at = end;
        port.usage.busy += wire_time;
        port.usage.stalled += start - could_start;
        port.usage.waited += (start - packet.ready) / WAIT_UNIT;
        self.totals.hops += u64::from(packet.role == Role::Data);

        let Packet { from, at, is_new, cable, blocks, .. } = *packet;
        let fetching_lane = (is_new && packet.role == Role::Data).then_some(packet.lane);
        (packet.from, packet.at, packet.is_new) = (lane as u32, link.far, false);
        (packet.wire_time, packet.cable) = (wire_time as u32, link.cable);
        match link.leads_to_switch {
            true if IS_PLAIN || self.network.model.cuts_through => {
                self.schedule(start + Time::from(link.cable + link.delay), Kind::AtSwitch, id)
            }
            true => self.schedule(end + Time::from(link.cable + link.delay), Kind::AtSwitch, id),
            false => self.schedule(end + Time::from(link.cable), Kind::AtAdapter, id),
        }
        if !is_new {
            self.wheel.push(end + Time::from(cable), Event { kind: Kind::Credit, blocks, id: from });
            if !IS_PLAIN && !self.inputs.is_empty() {
                self.schedule(end, Kind::InputFree, from);
            }
        } else if let Some(lane) = fetching_lane {
            self.totals.time_in_fabric -= i128::from(start);
            self.fetch_next(at, lane, start);
        }
    }
}
