//! A CQ's inbox: the ring through which senders hand over receive completions, and small payloads.
//!
//! A record is one cache line, and more if it carries more than 16 bytes. It takes effect when its
//! first word is stamped, so a polling receiver learns of a small message by one cache miss. A
//! stamp is the record's cursor mixed with a random secret, so that an old payload never passes
//! for one.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use softib_sys::program::{ProgramMemory, Span};
use softib_sys::shared_struct;
use softib_sys::shm::Shared;
use softib_wire::Lid;
use softib_wire::transport::Qpn;

use super::arena::{Arena, Block};
use super::lock::{Held, Lock, Waiting};
use super::responder::Responder;
use super::segment::{LINE_WORDS, Place, Segment};
use super::switchboard::Member;
use crate::limits::MAX_SGE;
use crate::{Completion, CompletionFlags, Opcode, Status};

/// The largest payload that rides in a record. Above it, one system call beats two copies.
pub const MAX_CARRIED: u32 = 8192;

// A record's words.
const STAMP: usize = 0;
const FRAME: usize = 1;
const WR_ID: usize = 2;
const SIZE: usize = 3;
const SOURCE: usize = 4;
/// The payload's address or, if it is scattered, how many spans are listed after it.
const TARGET: usize = 5;
const PAYLOAD: usize = 6;

// Flags in the frame's top byte.
const UNLANDED: u64 = 1 << 56;
const SCATTERED: u64 = 1 << 57;
const SOLICITED: u64 = 1 << 58;
const FOR_WRITE: u64 = 1 << 59;

/// A record that starts near the end of the ring runs on into this slack, and so is never split.
const MAX_LINES: usize = lines_for(MAX_CARRIED, MAX_SGE as usize);

const fn lines_for(length: u32, spans: usize) -> usize {
    let list = if spans > 1 { 2 * spans } else { 0 };
    (PAYLOAD + (length as usize).div_ceil(8) + list).div_ceil(LINE_WORDS)
}

/// A position: lines in the low half and records in the high, so that one store moves both.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cursor(u64);

impl Cursor {
    fn line(self) -> u32 {
        self.0 as u32
    }

    fn records(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn after(self, lines: usize) -> Self {
        Self(
            u64::from(self.records().wrapping_add(1)) << 32
                | u64::from(self.line().wrapping_add(lines as u32)),
        )
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Settings {
        secret: AtomicU64,
        cq: AtomicU32,
        arming: AtomicU32,
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Senders {
        lock: Lock,
        tail: AtomicU64,
        // Copies of the owner's values, read again only when they stand in the way.
        head: AtomicU64,
        limit: AtomicU32,
    }
}

shared_struct! {
    #[repr(align(128))]
    struct Owner {
        /// Held to land payloads: by the owner, or by a sender that cannot wait for it.
        lock: Lock,
        head: AtomicU64,
        /// The count of records beyond which the CQ overruns.
        limit: AtomicU32,
    }
}

shared_struct! {
    struct Header {
        settings: Settings,
        senders: Senders,
        owner: Owner,
    }
}

/// Which completions the owner wants to be woken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arming {
    Nothing,
    Solicited,
    Everything,
}

impl Arming {
    /// The least arming under which a completion raises an event. Errors count as solicited.
    #[inline]
    pub fn needed_for(status: Status, solicited: bool) -> Self {
        if solicited || status != Status::Success { Self::Solicited } else { Self::Everything }
    }
}

/// A completed receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// Its `qpn` is left for the owner to fill in.
    pub completion: Completion,
    pub qp: u32,
    pub solicited: bool,
}

/// Bytes to carry in a record: from the sender's spans to the receiver's.
#[derive(Clone, Copy)]
pub struct Cargo<'a> {
    pub memory: ProgramMemory,
    /// It goes before the rest.
    pub grh: Option<&'a [u8; 40]>,
    pub from: &'a [Span],
    pub to: &'a [Span],
    pub length: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Pushed {
    Quietly,
    /// The owner asked for an event, or must find that its CQ has overrun.
    WakeOwner,
    Full,
    Busy,
}

#[derive(Clone)]
pub struct Inbox {
    pub place: Place,
    header: Shared<Header>,
    words: Shared<[AtomicU64]>,
}

impl Inbox {
    pub fn create(segment: &Segment, arena: &mut Arena, cq: u32, capacity: u32) -> io::Result<(Self, Block)> {
        // Bounded, so that the ring stays in cache. A fuller CQ spills into its owner's memory.
        let lines = (4 * capacity).next_power_of_two().clamp(1 << 9, 1 << 14);
        let mut secret = [0; 8];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
        let block = arena.allocate(size_of::<Header>() + (lines as usize + MAX_LINES) * 64)?;
        let inbox = Self::open(segment, Place::new(block.offset, lines, 1))?;
        inbox.header.settings.secret.store(u64::from_ne_bytes(secret), Relaxed);
        inbox.header.settings.cq.store(cq, Relaxed);
        inbox.set_room(capacity);
        Ok((inbox, block))
    }

    pub fn open(segment: &Segment, place: Place) -> io::Result<Self> {
        let (header, words) = segment.queue(place, (place.slots() + MAX_LINES) * LINE_WORDS)?;
        Ok(Self { place, header, words })
    }

    pub fn cq(&self) -> u32 {
        self.header.settings.cq.load(Relaxed)
    }

    #[inline]
    fn words_at(&self, cursor: Cursor) -> &[AtomicU64] {
        &self.words[(cursor.line() as usize & (self.place.slots() - 1)) * LINE_WORDS..]
    }

    #[inline]
    fn stamp(&self, cursor: Cursor) -> u64 {
        self.header.settings.secret.load(Relaxed) ^ cursor.0
    }

    #[inline(always)]
    fn record_at(&self, cursor: Cursor) -> Option<Record<'_>> {
        let words = self.words_at(cursor);
        (words[STAMP].load(Acquire) == self.stamp(cursor)).then_some(Record(words))
    }

    fn records_from(&self, mut cursor: Cursor) -> impl Iterator<Item = Record<'_>> {
        std::iter::from_fn(move || {
            let record = self.record_at(cursor)?;
            cursor = cursor.after(record.lines());
            Some(record)
        })
    }

    #[inline]
    fn head(&self) -> Cursor {
        Cursor(self.header.owner.head.load(Acquire))
    }
}

/// The senders' side.
impl Inbox {
    /// Payloads may fill half the ring, which leaves the rest for bare completions.
    #[inline]
    pub fn can_carry(&self, cargo: &Cargo<'_>) -> bool {
        let tail = Cursor(self.header.senders.tail.load(Relaxed));
        let lines = lines_for(cargo.length, cargo.to.len());
        lines == 1 || cargo.length <= MAX_CARRIED && self.fits(tail, lines, self.place.slots() / 2)
    }

    #[inline]
    fn fits(&self, tail: Cursor, lines: usize, room: usize) -> bool {
        let fits = |head: Cursor| tail.line().wrapping_sub(head.line()) as usize + lines <= room;
        let copy = &self.header.senders.head;
        fits(Cursor(copy.load(Acquire))) || {
            let head = self.head();
            copy.store(head.0, Release);
            fits(head)
        }
    }

    /// Runs `look` on the spans that a QP's unread records have still to fill. It takes no lock,
    /// since the owner may be stopped while holding it.
    pub fn survey<T>(&self, qp: u32, look: impl Fn(&mut dyn Iterator<Item = Span>) -> T) -> T {
        loop {
            let head = self.head();
            let ours = self.records_from(head).filter(|record| record.qp() == qp);
            let seen = look(&mut ours.flat_map(|record| record.unlanded()).map(|(span, _)| span));
            // Until the head moves, no record after it is overwritten.
            fence(Acquire);
            if self.head() == head {
                return seen;
            }
        }
    }

    /// Completes the next receive of `arrival`'s QP, whose lock the caller holds.
    #[inline]
    pub fn push(
        &self,
        member: &Member,
        (segment, responder): (&Segment, &Responder),
        arrival: &Arrival,
        cargo: Option<&Cargo<'_>>,
    ) -> Pushed {
        let Some(held) = self.lock_for_sending(member, segment, Waiting::Forbidden) else {
            return Pushed::Busy;
        };
        let senders = &self.header.senders;
        let tail = Cursor(senders.tail.load(Relaxed));
        let lines = cargo.map_or(1, |cargo| lines_for(cargo.length, cargo.to.len()));
        if !self.fits(tail, lines, self.place.slots()) {
            return Pushed::Full;
        }
        let received = &responder.activity.received;
        let count = received.load(Relaxed) + 1;
        // Pairs with the fence in `survey`: whoever reads what we overwrite sees that the head has moved.
        fence(Release);
        Record(self.words_at(tail)).fill(arrival, count, cargo, self.stamp(tail));
        received.store(count, Release);
        let tail = tail.after(lines);
        senders.tail.store(tail.0, Release);
        let is_past = |limit: u32| (limit.wrapping_sub(tail.records()) as i32) < 0;
        let overrun = is_past(senders.limit.load(Relaxed)) && {
            let limit = self.header.owner.limit.load(Relaxed);
            senders.limit.store(limit, Relaxed);
            is_past(limit)
        };
        drop(held);
        // Pairs with the fence in `arm`: either we see the arming, or the owner sees the record.
        fence(SeqCst);
        let needed = Arming::needed_for(arrival.completion.status, arrival.solicited);
        let wanted = self.header.settings.arming.load(Relaxed) >= needed as u32;
        if overrun || wanted { Pushed::WakeOwner } else { Pushed::Quietly }
    }

    /// Takes the senders' lock, accounting for a record that a dead sender stamped.
    #[inline]
    pub fn lock_for_sending(&self, member: &Member, segment: &Segment, waiting: Waiting) -> Option<Held<'_>> {
        let senders = &self.header.senders;
        let mut held = waiting.take(&senders.lock, member)?;
        if held.needs_repair {
            let tail = Cursor(senders.tail.load(Relaxed));
            if let Some(record) = self.record_at(tail) {
                let received = &segment.responders.get(record.qp()).ok()??.activity.received;
                let count = received.load(Relaxed) + 1;
                if count as u16 == record.count() {
                    received.store(count, Release);
                }
                senders.tail.store(tail.after(record.lines()).0, Release);
            }
            held.needs_repair = false;
        }
        Some(held)
    }

    /// Leaves things as a sender would that was killed just after it stamped a one-line record.
    #[cfg(test)]
    pub fn die_after_stamping(&self, member: &Member, responder: &Responder) {
        self.header.senders.tail.fetch_sub(1 << 32 | 1, Relaxed);
        responder.activity.received.fetch_sub(1, Relaxed);
        std::mem::forget(self.header.senders.lock.take(member));
    }
}

/// The owner's side.
impl Inbox {
    #[inline]
    pub fn has_records(&self) -> bool {
        self.record_at(self.head()).is_some()
    }

    /// Locks the records that the owner has not taken.
    #[inline]
    pub fn unread(&self, member: &Member, waiting: Waiting) -> Option<Unread<'_>> {
        let mut held = waiting.take(&self.header.owner.lock, member)?;
        // A payload that a dead sender half landed is still marked, and lands again.
        held.needs_repair = false;
        Some(Unread { inbox: self, _held: held })
    }

    /// Says how many more completions the CQ can hold.
    #[inline]
    pub fn set_room(&self, room: u32) {
        self.header.owner.limit.store(self.head().records().wrapping_add(room), Relaxed);
    }

    pub fn arm(&self, arming: Arming) {
        self.header.settings.arming.store(arming as u32, Relaxed);
        fence(SeqCst);
    }
}

pub struct Unread<'a> {
    inbox: &'a Inbox,
    _held: Held<'a>,
}

impl Unread<'_> {
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.inbox.records_from(self.inbox.head())
    }

    /// Gives each record to `take`, and then its space back to the senders. At most one lap is
    /// taken, however fast they are.
    #[inline]
    pub fn drain(self, mut take: impl FnMut(Record<'_>)) {
        let mut head = self.inbox.head();
        while let Some(record) = self.inbox.record_at(head) {
            take(record);
            head = head.after(record.lines());
        }
        self.inbox.header.owner.head.store(head.0, Release);
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a>(&'a [AtomicU64]);

impl<'a> Record<'a> {
    #[inline]
    fn fill(self, arrival: &Arrival, count: u64, cargo: Option<&Cargo<'_>>, stamp: u64) {
        let (length, to) = cargo.map_or((0, &[][..]), |cargo| (cargo.length, cargo.to));
        let (words, completion) = (self.0, &arrival.completion);
        let flag = |set: bool, flag: u64| if set { flag } else { 0 };
        let frame = u64::from(arrival.qp as u16)
            | u64::from(count as u16) << 16
            | u64::from(length as u16) << 32
            | (lines_for(length, to.len()) as u64) << 48
            | flag(length != 0, UNLANDED)
            | flag(to.len() > 1, SCATTERED)
            | flag(arrival.solicited, SOLICITED)
            | flag(completion.opcode == Opcode::ReceiveWrite, FOR_WRITE);
        let source = u64::from(completion.source_qpn.get())
            | u64::from(completion.sl & 15) << 24
            | u64::from(completion.flags.bits() & 15) << 28
            | u64::from(completion.slid.0) << 32
            | u64::from(completion.dlid_path_bits) << 48
            | (completion.status as u64) << 56;
        let mut offset = PAYLOAD * 8;
        if let Some(cargo) = cargo {
            for word in cargo.grh.map_or(&[][..], |grh| grh.as_chunks().0) {
                words[offset / 8].store(u64::from_ne_bytes(*word), Relaxed);
                offset += 8;
            }
            for span in cargo.from {
                cargo.memory.read_into_shared(*span, words, offset);
                offset += span.length as usize;
            }
        }
        let target = match to {
            [] => 0,
            [only] => only.address,
            several => {
                for (pair, span) in words[offset.div_ceil(8)..].chunks_exact(2).zip(several) {
                    pair[0].store(span.address, Relaxed);
                    pair[1].store(span.length.into(), Relaxed);
                }
                several.len() as u64
            }
        };
        words[FRAME].store(frame, Relaxed);
        words[WR_ID].store(completion.wr_id, Relaxed);
        words[SIZE].store(u64::from(completion.immediate) << 32 | u64::from(completion.byte_len), Relaxed);
        words[SOURCE].store(source, Relaxed);
        words[TARGET].store(target, Relaxed);
        words[STAMP].store(stamp, Release);
    }

    #[inline]
    fn frame(self) -> u64 {
        self.0[FRAME].load(Relaxed)
    }

    #[inline]
    pub fn qp(self) -> u32 {
        (self.frame() as u16).into()
    }

    /// The low bits of the QP's count of receives, this one included.
    fn count(self) -> u16 {
        (self.frame() >> 16) as u16
    }

    #[inline]
    fn lines(self) -> usize {
        usize::from((self.frame() >> 48) as u8)
    }

    #[inline]
    pub fn arrival(self) -> Arrival {
        let (frame, size, source) = (self.frame(), self.0[SIZE].load(Relaxed), self.0[SOURCE].load(Relaxed));
        let completion = Completion {
            wr_id: self.0[WR_ID].load(Relaxed),
            status: match (source >> 56) as u8 {
                code if code == Status::Success as u8 => Status::Success,
                code if code == Status::LocalLength as u8 => Status::LocalLength,
                code if code == Status::LocalAccess as u8 => Status::LocalAccess,
                _ => Status::LocalProtection,
            },
            opcode: if frame & FOR_WRITE != 0 { Opcode::ReceiveWrite } else { Opcode::Receive },
            flags: CompletionFlags::from_bits_retain((source >> 28) as u8 & 15),
            byte_len: size as u32,
            immediate: (size >> 32) as u32,
            qpn: Qpn::default(),
            source_qpn: Qpn::new(source as u32),
            slid: Lid((source >> 32) as u16),
            sl: (source >> 24) as u8 & 15,
            dlid_path_bits: (source >> 48) as u8,
        };
        Arrival { completion, qp: self.qp(), solicited: frame & SOLICITED != 0 }
    }

    /// The words that hold the payload.
    #[inline]
    pub fn payload(self) -> &'a [AtomicU64] {
        &self.0[PAYLOAD..]
    }

    /// Each span that has still to be filled, with the offset of its bytes in [`Self::payload`].
    #[inline]
    pub fn unlanded(self) -> impl Iterator<Item = (Span, usize)> + 'a {
        let (frame, target) = (self.frame(), self.0[TARGET].load(Relaxed));
        let length = u32::from((frame >> 32) as u16);
        let (single, listed) = match (frame & UNLANDED != 0, frame & SCATTERED != 0) {
            (false, _) => (None, 0),
            (true, false) => (Some(Span { address: target, length }), 0),
            (true, true) => (None, target as usize),
        };
        let list = self
            .payload()
            .get((length as usize).div_ceil(8)..)
            .unwrap_or_default()
            .chunks_exact(2)
            .take(listed);
        let list =
            list.map(|pair| Span { address: pair[0].load(Relaxed), length: pair[1].load(Relaxed) as u32 });
        single.into_iter().chain(list).scan(0, |offset, span| {
            let start = *offset;
            *offset += span.length as usize;
            Some((span, start))
        })
    }

    /// A sender that sees this may write to the same bytes at once.
    pub fn mark_landed(self) {
        self.0[FRAME].store(self.frame() & !UNLANDED, Release);
    }
}
