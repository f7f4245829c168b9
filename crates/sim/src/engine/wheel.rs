//! The events to come, on a timing wheel.
//!
//! A slot is about a nanosecond wide, and its events come out in the order that they went in. Each keeps
//! its exact time, so delays add up to the picosecond. Events past the wheel's end wait in a heap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Time;

const WIDTH_BITS: u32 = 10;
const SLOTS: usize = 1 << 15;
const WORDS: usize = SLOTS / 64;

/// The kinds of event. The first four come with every packet, and [`super::warming`] relies on their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// A packet can be routed at a switch.
    AtSwitch,
    /// A lane's credits have come back.
    Credit,
    /// All of a packet has reached an adapter.
    AtAdapter,
    /// An adapter has a packet ready.
    Ready,
    /// An output has finished a packet.
    OutputFree,
    /// A FIFO input's first packet has left.
    InputFree,
    /// The next message that waits for no other is due.
    Due,
    Started,
    /// An adapter has taken a message in.
    Posted,
    /// A QP's pause is over.
    Resumed,
    Arrived,
    Acknowledged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Event {
    pub kind: Kind,
    /// For a [`Kind::Credit`], the number of blocks returned.
    pub blocks: u8,
    /// The packet, lane, output, message or QP.
    pub id: u32,
}

pub(super) type Batch = Vec<(Time, Event)>;

pub(super) struct Wheel {
    /// The current slot, counted from time 0.
    cursor: u64,
    /// An empty slot holds no memory. It takes a batch from `spare`, which is likely still in the cache.
    slots: Box<[Batch; SLOTS]>,
    /// A bit for each slot that has events.
    occupied: [u64; WORDS],
    spare: Vec<Batch>,
    /// The events past the wheel's end. Each has a serial number, which keeps equal times in order.
    later: BinaryHeap<Reverse<(Time, u64, Event)>>,
    numbered: u64,
}

impl Wheel {
    pub fn new() -> Self {
        let slots = vec![Batch::new(); SLOTS].try_into().expect("it has the length");
        Self {
            cursor: 0,
            slots,
            occupied: [0; WORDS],
            spare: Vec::new(),
            later: BinaryHeap::new(),
            numbered: 0,
        }
    }

    /// `time` must not be before that of the last event taken.
    #[inline(always)]
    pub fn push(&mut self, time: Time, event: Event) {
        let slot = time >> WIDTH_BITS;
        if slot - self.cursor >= SLOTS as u64 {
            return self.push_later(time, event);
        }
        match &mut self.slots[slot as usize % SLOTS] {
            batch if batch.len() < batch.capacity() => batch.push((time, event)),
            _ => self.push_with_room(time, event),
        }
    }

    #[inline(never)]
    fn push_with_room(&mut self, time: Time, event: Event) {
        let slot = (time >> WIDTH_BITS) as usize % SLOTS;
        if self.slots[slot].is_empty() {
            self.slots[slot] = self.spare.pop().unwrap_or_default();
            self.occupied[slot / 64] |= 1 << (slot % 64);
        }
        self.slots[slot].push((time, event));
    }

    /// Takes the events of the earliest slot. `last` is the batch returned before, whose memory is reused.
    pub fn next(&mut self, mut last: Batch) -> Option<Batch> {
        // An oversized batch is dropped, or every batch would in time grow as large as the largest.
        if last.capacity() <= 4 * last.len() + 256 {
            last.clear();
            self.spare.push(last);
        }
        while self.slots[self.cursor as usize % SLOTS].is_empty() {
            self.advance()?;
        }
        Some(std::mem::take(&mut self.slots[self.cursor as usize % SLOTS]))
    }

    /// Moves on to the next slot that has events.
    fn advance(&mut self) -> Option<()> {
        let slot = self.cursor as usize % SLOTS;
        let (word, bit) = (slot / 64, slot % 64);
        self.occupied[word] &= !(1 << bit);
        let steps = match self.occupied[word] >> bit {
            // The search ends at this word again, whose lower slots are a whole turn ahead.
            0 => (1..=WORDS).find_map(|ahead| {
                let bits = self.occupied[(word + ahead) % WORDS];
                (bits != 0).then(|| 64 * ahead + bits.trailing_zeros() as usize - bit)
            }),
            bits => Some(bits.trailing_zeros() as usize),
        };
        self.cursor = match steps {
            Some(steps) => self.cursor + steps as u64,
            None => self.later.peek()?.0.0 >> WIDTH_BITS,
        };
        while let Some(&Reverse((time, _, event))) =
            self.later.peek().filter(|next| (next.0.0 >> WIDTH_BITS) - self.cursor < SLOTS as u64)
        {
            self.later.pop();
            self.push(time, event);
        }
        Some(())
    }

    #[cold]
    fn push_later(&mut self, time: Time, event: Event) {
        self.numbered += 1;
        self.later.push(Reverse((time, self.numbered, event)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_out_by_slot_and_then_as_they_went_in() {
        let (mut wheel, mut random) = (Wheel::new(), fastrand::Rng::with_seed(1));
        let (mut expected, mut now) = (std::collections::BTreeSet::new(), 0);
        for id in 0..200_000 {
            if random.bool() {
                // Past the wheel's end, events of one slot are in order of time, so there they are given one time.
                let ahead =
                    [random.u64(..3000), random.u64(..1 << 26), random.u64(..1 << 40)][random.usize(..3)];
                let time = if ahead < 3000 { now + ahead } else { (now + ahead) >> WIDTH_BITS << WIDTH_BITS };
                wheel.push(time, Event { kind: Kind::Due, blocks: 0, id });
                expected.insert((time >> WIDTH_BITS, id, time));
            } else {
                let batch = wheel.next(Batch::new()).unwrap_or_default();
                assert_eq!(batch.is_empty(), expected.is_empty());
                for (time, event) in batch {
                    assert_eq!(Some((time >> WIDTH_BITS, event.id, time)), expected.pop_first());
                    now = time;
                }
            }
        }
    }
}
