//! The half of a QP that senders see: its settings, its state, and the lock that admits one sender at a time.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use bitflags::bitflags;
use softib_verbs::Key;

use crate::assist::Assist;
use crate::lock::{Held, Lock, Patience, Waiting};
use crate::looks::Looks;
use crate::mailbox::Invitations;
use crate::place::{Place, Queues};
use crate::seal::{Damaged, Obstacle, Sealed, seal, unseal};
use crate::segment::Segment;
use crate::srq::TakenReceive;
use crate::switchboard::Member;
use crate::sync::{AtomicU8, AtomicU32, AtomicU64, Shared, shared_struct};

const SEVERAL_KEYS: u32 = u32::MAX;

/// A QP's attributes, in the adapter's own encoding.
pub type SettingsWords = [u64; 6];

shared_struct! {
    /// Senders only read it. It is rarely written, so every process keeps it in cache.
    #[repr(align(128))]
    pub struct Published {
        /// Changes with the settings, so a sender may keep a copy for as long as this stays.
        version: AtomicU32,
        state: AtomicU8,
        /// The owner wants the lock, and senders stand back so that it is not starved.
        is_wanted: AtomicU8,
        /// Those of [`Queues`]. The inbox is 0 if there is no such QP.
        places: [AtomicU64; 3],
        settings: [AtomicU64; 6],
    }
}

shared_struct! {
    /// Written under the lock, nearly always by one sender, in whose cache it stays.
    #[repr(align(128))]
    pub(crate) struct Visit {
        lock: Lock,
        count: AtomicU32,
        /// The index of the key that the holder last used, or `SEVERAL_KEYS`.
        touching: AtomicU32,
        /// How many receives have been completed.
        pub received: Sealed,
        /// The second is sealed. The first takes the bytes that come before it in a copy from a
        /// [mailbox](crate::mailbox).
        sequence: [AtomicU64; 2],
        saved_result: AtomicU64,
        is_established: AtomicU8,
        is_watched: AtomicU8,
    }
}

shared_struct! {
    /// What senders tell the owner, which reads it at each post.
    #[repr(align(128))]
    struct News {
        /// A sender has put the QP in error.
        is_broken: AtomicU32,
        notices: AtomicU32,
    }
}

shared_struct! {
    /// All of a QP that senders write. It has a page to itself, so that a sender can write no other QP's.
    #[repr(align(4096))]
    pub struct Activity {
        pub(crate) visit: Visit,
        news: News,
        pub taken: TakenReceive,
        pub assist: Assist,
        pub invitations: Invitations,
        pub looks: Looks,
    }
}

bitflags! {
    /// What a sender did to a QP, for its owner to turn into events.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Notices: u32 {
        const ESTABLISHED = 1;
        const ACCESS_ERROR = 1 << 1;
        const REQUEST_ERROR = 1 << 2;
        const FATAL = 1 << 3;
        const SRQ_LIMIT = 1 << 4;
    }
}

#[derive(Clone)]
pub struct Responder {
    published: Shared<Published>,
    pub activity: Shared<Activity>,
}

/// The lock on a [`Responder`].
pub struct Entered<'a> {
    responder: &'a Responder,
    visit: &'a Visit,
    has_touched: Cell<bool>,
    _held: Held<'a>,
}

impl Responder {
    pub(crate) fn new(published: Shared<Published>, activity: Shared<Activity>) -> Self {
        Self { published, activity }
    }

    #[inline]
    pub fn version(&self) -> u32 {
        self.published.version.load(Acquire)
    }

    /// The state that the owner last set, or `None` if a sender has put the QP in error since.
    #[inline]
    pub fn state(&self) -> Option<u8> {
        (self.activity.news.is_broken.load(Acquire) == 0).then(|| self.published.state.load(Acquire))
    }

    /// For the owner, between states in which the QP receives.
    pub fn shift_state(&self, from: u8, to: u8) {
        let _ = self.published.state.compare_exchange(from, to, SeqCst, SeqCst);
    }

    /// `None` if there is no such QP. These hang together only if [`Self::version`], read before, is the same
    /// under the lock.
    pub fn settings(&self) -> Option<(Queues, SettingsWords)> {
        self.published.settings()
    }

    /// The adapter's record of the requests that the QP has carried out.
    #[inline]
    pub fn sequence(&self) -> Result<u64, Damaged> {
        unseal(self.activity.visit.sequence[1].load(Acquire))
    }

    /// That word, after one that means nothing, for a copy to fill.
    pub fn sequence_words(&self) -> &[AtomicU64; 2] {
        &self.activity.visit.sequence
    }

    /// The bytes that a copy must put there to set it.
    #[inline]
    pub fn sequence_word(sequence: u64) -> u64 {
        seal(sequence)
    }

    /// How often it has been entered. It wraps.
    pub fn visits(&self) -> u32 {
        self.activity.visit.count.load(SeqCst)
    }

    /// For a sender, which comes back later if the QP is busy.
    #[inline]
    pub fn try_enter(&self, member: &Member, segment: &Segment) -> Result<Entered<'_>, Obstacle> {
        if self.published.is_wanted.load(Relaxed) != 0 {
            return Err(Obstacle::Busy);
        }
        let held = self.activity.visit.lock.try_take(member).ok_or(Obstacle::Busy)?;
        Ok(self.entered(held.repaired(|| self.repair(member, segment, Waiting::Forbidden))?))
    }

    /// For the owner, which waits for a sender that is inside, and calls `on_death` if one died there.
    pub fn enter(&self, member: &Member, segment: &Segment, on_death: impl FnOnce()) -> Entered<'_> {
        self.published.is_wanted.store(1, Relaxed);
        let mut held = self.activity.visit.lock.take(member);
        self.published.is_wanted.store(0, Relaxed);
        if held.needs_repair {
            on_death();
            held.needs_repair = self.repair(member, segment, Waiting::Allowed).is_err();
        }
        self.entered(held)
    }

    #[inline]
    fn entered<'a>(&'a self, held: Held<'a>) -> Entered<'a> {
        Entered { responder: self, visit: &self.activity.visit, has_touched: Cell::new(false), _held: held }
    }

    /// A dead sender may have held the queues' locks too, and taking them completes its work.
    #[cold]
    fn repair(&self, member: &Member, segment: &Segment, waiting: Waiting) -> Result<(), Obstacle> {
        let Some((Queues { ring, claims, inbox }, _)) = self.settings() else { return Ok(()) };
        if let Some(claims) = claims {
            segment.open_srq(ring, claims).map_err(|_| Obstacle::Busy)?.lock(member, segment, waiting)?;
        }
        segment.open_inbox(inbox).map_err(|_| Obstacle::Busy)?.lock_for_sending(member, segment, waiting)?;
        Ok(())
    }

    /// Waits until no live sender can still be using any of some keys, which have been revoked or changed.
    pub fn wait_until_unused(&self, member: &Member, keys: &[Key]) {
        let (visit, before, mut patience) = (&self.activity.visit, self.visits(), Patience::default());
        let is_among = |index| index == SEVERAL_KEYS || keys.iter().any(|key| key.index() == index);
        while visit.lock.has_live_holder(member)
            && self.visits() == before
            && is_among(visit.touching.load(SeqCst))
            && patience.wait(member)
        {}
    }

    pub fn take_notices(&self) -> Notices {
        Notices::from_bits_retain(self.activity.news.notices.swap(0, SeqCst))
    }

    /// For the owner.
    pub fn audit(&self) -> Result<(), Damaged> {
        self.sequence()?;
        self.activity.taken.get(self.activity.visit.received.load(Acquire)?).map(drop)
    }
}

impl Published {
    pub(crate) fn settings(&self) -> Option<(Queues, SettingsWords)> {
        let [ring, claims, inbox] = self.places.each_ref().map(|place| Place(place.load(Relaxed)));
        let queues = Queues { ring, claims: Some(claims).filter(|claims| claims.0 != 0), inbox };
        (inbox.0 != 0).then(|| (queues, self.settings.each_ref().map(|word| word.load(Relaxed))))
    }
}

/// What only the owner does.
impl Entered<'_> {
    /// `None` withdraws the QP.
    pub fn publish(&self, settings: Option<(Queues, SettingsWords)>) {
        let published = &*self.responder.published;
        let (places, words) = settings
            .map_or_else(Default::default, |(Queues { ring, claims, inbox }, words)| {
                ([ring, claims.unwrap_or_default(), inbox], words)
            });
        published.places.iter().zip(places).for_each(|(word, place)| word.store(place.0, Relaxed));
        published.settings.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        published.version.fetch_add(1, Release);
    }

    pub fn set_state(&self, state: u8) {
        self.responder.published.state.store(state, SeqCst);
        self.responder.activity.news.is_broken.store(0, SeqCst);
    }

    /// Starts afresh, as if so many receives had been completed.
    pub fn reset(&self, received: u64) {
        self.visit.received.store(received, Relaxed);
        self.visit.is_established.store(0, Relaxed);
        self.responder.activity.taken.clear();
        self.set_sequence(0);
    }
}

impl<'a> Entered<'a> {
    /// The count of receives that have been completed.
    #[inline]
    pub fn received(&self) -> &'a Sealed {
        &self.visit.received
    }

    #[inline]
    pub fn set_sequence(&self, sequence: u64) {
        self.visit.sequence[1].store(seal(sequence), Release);
    }

    /// What the last atomic found, for answering its duplicate.
    #[inline]
    pub fn saved_result(&self) -> &AtomicU64 {
        &self.visit.saved_result
    }

    /// Returns whether this is the first request that the QP has had.
    #[inline]
    pub fn establish(&self) -> bool {
        self.visit.is_established.load(Relaxed) == 0 && self.visit.is_established.swap(1, Relaxed) == 0
    }

    /// For a sender: puts the QP in error.
    pub fn break_qp(&self) {
        self.responder.activity.news.is_broken.store(1, SeqCst);
    }

    pub fn notify(&self, notices: Notices) {
        self.responder.activity.news.notices.fetch_or(notices.bits(), SeqCst);
    }

    /// Whether the owner looks at this QP when it revokes a key. A sender that finds it does not must tell the owner
    /// before it checks a key, and may then set this.
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.visit.is_watched.load(Relaxed) != 0
    }

    pub fn set_watched(&self, is_watched: bool) {
        self.visit.is_watched.store(is_watched.into(), Relaxed);
    }

    /// Announces a key before it is checked. Either the check sees it revoked, or whoever revokes it
    /// sees this and waits. The last visit's key costs nothing.
    #[inline]
    pub fn touch(&self, key: Key) {
        let (touching, index) = (&self.visit.touching, key.index());
        let (announced, has_touched) = (touching.load(Relaxed), self.has_touched.replace(true));
        if announced != index && !(has_touched && announced == SEVERAL_KEYS) {
            touching.store(if has_touched { SEVERAL_KEYS } else { index }, SeqCst);
        }
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        self.visit.count.store(self.visit.count.load(Relaxed).wrapping_add(1), Release);
    }
}
