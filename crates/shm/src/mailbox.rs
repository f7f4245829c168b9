//! A queue of small one-sided requests, which a requester hands over for the responder's process to carry out.
//!
//! A copy into another process costs a system call and a page lookup for each request. The responder's process can
//! carry out a whole batch with one cheap call, on another processor. The requester depends on nothing, though:
//! it can close the mailbox and carry out what is left itself.
//!
//! The mailbox lies in the requester's segment. One word says whose turn it is:
//!
//! ```text
//! Closed -> Invited -> Listening <-> Busy
//! ```
//!
//! The requester invites, and may close in any phase but `Busy`. The responder makes the other moves, and may close too.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::place::Place;
use crate::seal::{Damaged, Sealed, checksum};
use crate::switchboard::ClientId;
use crate::sync::{AtomicU32, AtomicU64, Shared, prefetch_for_write, shared_struct};

/// A request, in the adapter's own encoding.
pub type RequestWords = [u64; SLOT_WORDS];
pub const SLOT_WORDS: usize = 4;

shared_struct! {
    /// In a responder's QP: the last mailbox that its sender has asked it to attend.
    #[repr(align(128))]
    pub struct Invitations {
        words: [AtomicU64; 3],
        check: AtomicU64,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invitation {
    pub sender: ClientId,
    pub place: Place,
    /// Tells this use of the mailbox's memory from any other.
    pub ticket: u32,
    /// That of the responder's settings, under which the sender found its way.
    pub version: u32,
    /// The sender's processor, which has no time to spare.
    pub cpu: u32,
}

impl Invitations {
    pub fn put(&self, Invitation { sender, place, ticket, version, cpu }: Invitation) {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let words = [place.0, pair(sender.0, ticket), pair(version, cpu)];
        self.words.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        self.check.store(checksum(words), Release);
    }

    pub fn get(&self) -> Option<Invitation> {
        let check = self.check.load(Acquire);
        let words @ [place, who, how] = self.words.each_ref().map(|word| word.load(Relaxed));
        let (sender, ticket, version, cpu) =
            (ClientId((who >> 32) as u32), who as u32, (how >> 32) as u32, how as u32);
        (check == checksum(words)).then_some(Invitation { sender, place: Place(place), ticket, version, cpu })
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Posted {
        count: AtomicU32,
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Turn {
        status: Sealed,
    }
}

shared_struct! {
    pub struct Control {
        posted: Posted,
        turn: Turn,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Closed,
    Invited,
    Listening,
    /// The responder is carrying out a batch, under its [permit](softib_sys::permit).
    Busy,
}

/// Counts of requests start from 0 at each invitation, and wrap at 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub phase: Phase,
    /// How many have been carried out.
    pub done: u16,
    ticket: u32,
}

const TICKETS: u32 = (1 << 30) - 1;

impl Status {
    fn pack(self) -> u64 {
        u64::from(self.ticket & TICKETS) << 18 | u64::from(self.done) << 2 | self.phase as u64
    }
}

pub struct Mailbox {
    pub place: Place,
    control: Shared<Control>,
    slots: Shared<[AtomicU64]>,
    /// Payloads, and the responder's answers.
    pub data: Shared<[AtomicU64]>,
}

impl Mailbox {
    pub(crate) fn new(
        place: Place,
        control: Shared<Control>,
        slots: Shared<[AtomicU64]>,
        data: Shared<[AtomicU64]>,
    ) -> Self {
        Self { place, control, slots, data }
    }

    /// Fails unless the mailbox is in the use that the ticket names.
    #[inline]
    pub fn status(&self, ticket: u32) -> Result<Status, Damaged> {
        let word = self.control.turn.status.load(Acquire)?;
        let phase = [Phase::Closed, Phase::Invited, Phase::Listening, Phase::Busy][word as usize & 3];
        let status = Status { phase, done: (word >> 2) as u16, ticket };
        if status.pack() == word { Ok(status) } else { Err(Damaged) }
    }

    /// Returns the new status, if the old one still held.
    #[inline]
    pub fn shift(&self, from: Status, phase: Phase, done: u16) -> Option<Status> {
        let to = Status { phase, done, ..from };
        self.control.turn.status.replace(from.pack(), to.pack()).then_some(to)
    }

    /// The words of a request. The responder may leave a result in them.
    #[inline]
    pub fn slot(&self, number: u16) -> &[AtomicU64] {
        &self.slots[(usize::from(number) & (self.place.slots() - 1)) * SLOT_WORDS..][..SLOT_WORDS]
    }

    /// For the requester, while the mailbox is closed or new.
    pub fn invite(&self, ticket: u32) {
        self.control.posted.count.store(0, Relaxed);
        self.control.turn.status.store(Status { phase: Phase::Invited, done: 0, ticket }.pack(), SeqCst);
    }

    /// For the requester, which keeps no more requests in flight than there are slots. The responder sees the request
    /// once it has been [posted](Self::post).
    #[inline]
    pub fn write(&self, number: u16, request: RequestWords) {
        self.slot(number).iter().zip(request).for_each(|(word, value)| word.store(value, Relaxed));
        prefetch_for_write(&self.slot(number.wrapping_add(8))[0]);
    }

    #[inline]
    pub fn post(&self, count: u16) {
        self.control.posted.count.store(count.into(), Release);
    }

    /// For the responder: how many requests follow those that are done.
    #[inline]
    pub fn waiting(&self, status: Status) -> u16 {
        let posted = self.control.posted.count.load(Acquire) as u16;
        posted.wrapping_sub(status.done).min(self.place.slots() as u16)
    }

    #[inline]
    pub fn read(&self, number: u16) -> RequestWords {
        let slot = self.slot(number);
        std::array::from_fn(|index| slot[index].load(Relaxed))
    }
}
