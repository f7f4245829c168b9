//! The shared memory of one open device: a directory of fixed layout, then space for its tables and queues.
//!
//! Its owner maps it for writing. A sender maps it read-only, and can write only the parts that it opens here: the
//! [`Activity`] of the QP that it sends to, and that QP's inbox and SRQ. Those stay writable while they are kept.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use smallvec::SmallVec;
use softib_sys::lifeline::Lifeline;
use softib_sys::permit::Permit;
use softib_sys::program::Span;
use softib_sys::shared_struct;
use softib_sys::shm::{self, Rights, Shared};
use softib_verbs::{CqHandle, Key, QpHandle};
use softib_wire::transport::Qpn;

use crate::arena::{Arena, Block, SMALLEST_BLOCK};
use crate::array::{GrowingArray, PartOffsets};
use crate::chunks::{Chunks, LARGEST_FILE, SMALLEST_FILE};
use crate::holes::Holes;
use crate::inbox::{self, Inbox, OwnersPart, SendersPart};
use crate::journal::Journal;
use crate::keys::KeyEntry;
use crate::mailbox::{Control, Mailbox, SLOT_WORDS};
use crate::meter::Meter;
use crate::place::{Place, Queues};
use crate::receive_pages::ReceivePages;
use crate::responder::{Activity, Entered, Published, Responder};
use crate::ring::{ReceiveRing, slot_lines};
use crate::seal::Obstacle;
use crate::srq::{Claims, SharedQueue};

const MAGIC: u64 = u64::from_be_bytes(*b"softibD3");
/// Only so many low bits of a key's index, or of a guest's QP number, select its entry. A guest counts in the rest.
const ENTRY_MASK: u32 = (1 << 18) - 1;
const MAILBOX_SLOTS: u32 = 256;
const MAILBOX_BYTES: u64 = 256 << 10;
/// Where a mailbox's data begin.
const MAILBOX_DATA: u64 = 12 << 10;

shared_struct! {
    /// What peers need to reach the owner's process.
    #[repr(align(128))]
    pub struct Process {
        /// A stray store that begins with the mapping changes this first.
        magic: AtomicU64,
        pub lifeline: Lifeline,
        pub pid: AtomicU32,
        pub guard: AtomicU64,
        /// A debugging tool watches it, so senders keep its [`Journal`].
        pub wants_journal: AtomicU8,
    }
}

shared_struct! {
    #[repr(align(128))]
    pub struct Load {
        /// The owner is making a large copy of its own, so its processor has no time to spare.
        pub is_copying: AtomicU8,
    }
}

shared_struct! {
    pub struct Directory {
        pub process: Process,
        pub load: Load,
        /// How many meters have a path.
        pub(crate) meter_count: AtomicU32,
        published: PartOffsets,
        activities: PartOffsets,
        keys: PartOffsets,
        meters: PartOffsets,
        inboxes: PartOffsets,
        chosen_qpns: PartOffsets,
        /// One more than the highest handle of a CQ that has had an inbox.
        inbox_extent: AtomicU32,
        // These come last, so that most peers touch only the first page.
        /// By [`Worker`].
        permits: [Permit; 2],
        journal: Journal,
        pub receive_pages: ReceivePages,
        pub holes: Holes,
    }
}

const _: () = assert!(size_of::<Directory>() as u64 <= SMALLEST_FILE);

/// The two kinds of copy that a device makes while others wait for it. It makes one of each at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worker {
    /// Its own atomics.
    Requester,
    /// What senders have handed over to it.
    Responder,
}

pub struct Segment {
    pub directory: Shared<Directory>,
    /// These two are by the QP's handle.
    published: GrowingArray<Published, 64>,
    activities: GrowingArray<Activity, 16>,
    keys: GrowingArray<KeyEntry, 256>,
    pub(crate) meters: GrowingArray<Meter, 256>,
    /// By the CQ's handle: the place of its inbox, or 0.
    inboxes: GrowingArray<AtomicU64, 512>,
    /// By the number that a guest chose for a QP: that number in the high half, and its handle plus 1 in the low.
    chosen_qpns: GrowingArray<AtomicU64, 512>,
    chunks: Arc<Chunks>,
}

impl Segment {
    pub const MAX_QPS: u32 = GrowingArray::<Activity, 16>::MAX_ITEMS;
    pub const MAX_KEYS: u32 = ENTRY_MASK + 1;

    /// The file is as large as this process may make one, which bounds what the device's queues can take.
    pub fn create_file() -> io::Result<OwnedFd> {
        let file = shm::create("softib-device", shm::file_size_limit().clamp(SMALLEST_FILE, LARGEST_FILE))?;
        rustix::io::pwrite(&file, &MAGIC.to_ne_bytes(), 0)?;
        Ok(file)
    }

    /// Only the owner opens it for writing.
    pub fn open(file: OwnedFd, rights: Rights) -> io::Result<Self> {
        let chunks = Arc::new(Chunks::open(file, rights)?);
        Ok(Self {
            directory: chunks.get(0)?,
            published: GrowingArray::open(&chunks, offset_of!(Directory, published))?,
            activities: GrowingArray::open(&chunks, offset_of!(Directory, activities))?,
            keys: GrowingArray::open(&chunks, offset_of!(Directory, keys))?,
            meters: GrowingArray::open(&chunks, offset_of!(Directory, meters))?,
            inboxes: GrowingArray::open(&chunks, offset_of!(Directory, inboxes))?,
            chosen_qpns: GrowingArray::open(&chunks, offset_of!(Directory, chosen_qpns))?,
            chunks,
        })
    }

    /// False if its owner's program has stored over it.
    #[inline]
    pub fn is_intact(&self) -> bool {
        self.directory.process.magic.load(Acquire) == MAGIC
    }

    /// Its size, if `ulimit -f` has made it smaller than usual.
    pub fn size_limit(&self) -> Option<u64> {
        Some(self.chunks.size()).filter(|size| *size < LARGEST_FILE)
    }

    #[inline]
    pub fn permit(&self, worker: Worker) -> &Permit {
        &self.directory.permits[worker as usize]
    }

    /// Returns whether the worker is stopped, and has now lost its permit.
    pub fn withdraw_permit(&self, worker: Worker) -> bool {
        let offset = offset_of!(Directory, permits) + worker as usize * size_of::<Permit>();
        let writable = || self.chunks.get::<Permit>(offset as u64)?.writable();
        self.permit(worker).is_holder_stopped() && writable().is_ok_and(|permit| permit.withdraw())
    }

    /// `None` unless its owner wants one.
    pub fn open_journal(&self) -> io::Result<Option<Shared<Journal>>> {
        let open = || self.chunks.get::<Journal>(offset_of!(Directory, journal) as u64)?.writable();
        (self.directory.process.wants_journal.load(Acquire) != 0).then(open).transpose()
    }

    /// `None` if the device has never had a QP with this handle.
    pub fn open_responder(&self, qp: QpHandle) -> io::Result<Option<Responder>> {
        let Some((published, activity)) = self.published.share(qp.0)?.zip(self.activities.share(qp.0)?)
        else {
            return Ok(None);
        };
        Ok(Some(Responder::new(published, activity.writable()?)))
    }

    /// For finishing what a dead sender began on another QP.
    pub(crate) fn activity(&self, qp: QpHandle) -> Result<Shared<Activity>, Obstacle> {
        let responder = self.open_responder(qp).map_err(|_| Obstacle::Busy)?;
        Ok(responder.ok_or(Obstacle::Damaged)?.activity)
    }

    /// The QP to which a guest has given this number.
    pub fn find_chosen(&self, qpn: Qpn) -> Option<QpHandle> {
        let entry = self.chosen_qpns.get(qpn.get() & ENTRY_MASK).ok()??.load(Acquire);
        (entry as u32).checked_sub(1).filter(|_| entry >> 32 == qpn.get().into()).map(QpHandle)
    }

    #[inline]
    pub fn key_index(key: Key) -> u32 {
        key.index() & ENTRY_MASK
    }

    /// The entry that a key would be in, if there is one. It fails if this process cannot map it.
    #[inline]
    pub fn key_entry(&self, key: Key) -> io::Result<Option<&KeyEntry>> {
        self.keys.get(Self::key_index(key))
    }

    /// A sender may do it too, for a request that invalidates the key.
    pub fn revoke(&self, key: Key) -> io::Result<()> {
        self.keys
            .share(Self::key_index(key))?
            .map_or(Ok(()), |entry| entry.writable().map(|entry| entry.revoke(key)))
    }

    pub fn open_ring(&self, place: Place) -> io::Result<ReceiveRing> {
        Ok(ReceiveRing::new(place, self.chunks.slice(place.offset(), place.slots() * place.slot_words())?))
    }

    pub fn open_srq(&self, ring: Place, claims: Place) -> io::Result<SharedQueue> {
        Ok(SharedQueue::open(self.open_ring(ring)?, self.chunks.get::<Claims>(claims.offset())?.writable()?))
    }

    pub fn open_inbox(&self, place: Place) -> io::Result<Inbox> {
        let (owner, senders, words) = self.inbox_parts(place)?;
        // The words begin in the page of the senders' part, which then needs no system call.
        let words = words.writable()?;
        Ok(Inbox::open(place, owner, senders.writable()?, words))
    }

    /// The owner's part has a page to itself.
    #[expect(clippy::type_complexity)]
    fn inbox_parts(
        &self,
        place: Place,
    ) -> io::Result<(Shared<OwnersPart>, Shared<SendersPart>, Shared<[AtomicU64]>)> {
        let senders = place.offset().saturating_add(SMALLEST_BLOCK);
        let words = self
            .chunks
            .slice(senders.saturating_add(size_of::<SendersPart>() as u64), inbox::words_of(place))?;
        Ok((self.chunks.get(place.offset())?, self.chunks.get(senders)?, words))
    }

    /// Whether the CQ of a QP's receives has completions that its owner has not looked at. It writes nothing.
    pub fn has_unread_receives(&self, qp: QpHandle) -> bool {
        let look = || {
            let (Queues { inbox: place, .. }, _) = self.published.get(qp.0).ok()??.settings()?;
            Some(self.view_inbox(place)?.has_records())
        };
        look().unwrap_or(false)
    }

    /// The QPs whose records, in any inbox, have still to fill some of these bytes. It writes nothing.
    #[inline]
    pub fn qps_with_payloads_for(&self, spans: &[Span]) -> SmallVec<[QpHandle; 2]> {
        let extent = self.directory.inbox_extent.load(Acquire).min(GrowingArray::<AtomicU64, 512>::MAX_ITEMS);
        let cqs = self.directory.receive_pages.find(spans).cqs(extent);
        let places = cqs.filter_map(|cq| Some(self.inboxes.get(cq.0).ok()??.load(Acquire)));
        let inboxes = places.filter(|place| *place != 0).filter_map(|place| self.view_inbox(Place(place)));
        inboxes.flat_map(|inbox| inbox.qps_with_payloads_for(spans)).collect()
    }

    /// An inbox that may only be read.
    fn view_inbox(&self, place: Place) -> Option<Inbox> {
        let (owner, senders, words) = self.inbox_parts(place).ok()?;
        Some(Inbox::open(place, owner, senders, words))
    }

    pub fn open_mailbox(&self, place: Place) -> io::Result<Mailbox> {
        if place != Place::new(place.offset(), MAILBOX_SLOTS, 1) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let (start, words) = (place.offset(), |bytes: u64| bytes as usize / 8);
        // Making the whole block writable first leaves nothing to do for its parts.
        let _whole = self.chunks.slice::<AtomicU64>(start, words(MAILBOX_BYTES))?.writable()?;
        let slots =
            self.chunks.slice(start + size_of::<Control>() as u64, MAILBOX_SLOTS as usize * SLOT_WORDS)?;
        let data = self.chunks.slice(start + MAILBOX_DATA, words(MAILBOX_BYTES - MAILBOX_DATA))?;
        Ok(Mailbox::new(
            place,
            self.chunks.get::<Control>(start)?.writable()?,
            slots.writable()?,
            data.writable()?,
        ))
    }

    /// The file that holds a mailbox's data, and where in it they begin.
    pub fn data_of(&self, mailbox: &Mailbox) -> (BorrowedFd<'_>, u64) {
        (self.as_fd(), mailbox.place.offset() + MAILBOX_DATA)
    }
}

/// What only the owner does.
impl Segment {
    /// It makes one.
    pub fn arena(&self) -> Arena {
        Arena::new(size_of::<Directory>() as u64, self.chunks.size())
    }

    pub fn release(&self, arena: &mut Arena, block: Block) {
        arena.release(&self.chunks, block);
    }

    /// Frees the pages of a block that a stopped process may yet write to, and never uses it again.
    pub fn abandon(&self, block: Block) {
        let _ = self.chunks.punch_hole(block.offset, block.size);
    }

    pub fn ask_for_journal(&self) {
        self.directory.process.wants_journal.store(1, Release);
    }

    pub fn create_responder(&self, arena: &mut Arena, qp: QpHandle) -> io::Result<Responder> {
        self.published.grow_to_hold(qp.0, arena)?;
        self.activities.grow_to_hold(qp.0, arena)?;
        Ok(self.open_responder(qp)?.ok_or(io::ErrorKind::InvalidData)?)
    }

    /// Withdraws a QP, and frees its page.
    pub fn destroy_responder(&self, qp: QpHandle, entered: Entered<'_>) {
        entered.publish(None);
        // Zeroing frees the lock. To free it again could take it from a sender that has come since.
        if self.activities.clear(qp.0).is_ok() {
            std::mem::forget(entered);
        }
    }

    /// It fails with `EEXIST` if another QP has the number's entry.
    pub fn list_chosen(&self, arena: &mut Arena, qpn: Qpn, qp: QpHandle) -> io::Result<()> {
        self.chosen_qpns.grow_to_hold(qpn.get() & ENTRY_MASK, arena)?;
        let entry = self.chosen_qpns.get(qpn.get() & ENTRY_MASK)?.filter(|entry| entry.load(Acquire) == 0);
        entry
            .ok_or(rustix::io::Errno::EXIST)?
            .store(u64::from(qpn.get()) << 32 | u64::from(qp.0 + 1), Release);
        Ok(())
    }

    pub fn unlist_chosen(&self, qpn: Qpn) {
        if let Ok(Some(entry)) = self.chosen_qpns.get(qpn.get() & ENTRY_MASK) {
            entry.store(0, Release);
        }
    }

    pub fn make_room_for_key(&self, arena: &mut Arena, index: u32) -> io::Result<()> {
        self.keys.grow_to_hold(index, arena)
    }

    /// `slots` is a power of two.
    pub fn create_ring(
        &self,
        arena: &mut Arena,
        slots: u32,
        entries: u32,
    ) -> io::Result<(ReceiveRing, Block)> {
        let lines = slot_lines(entries as usize);
        self.create(arena, slots as usize * lines * 64, |offset| {
            self.open_ring(Place::new(offset, slots, lines as u32))
        })
    }

    /// Also returns the place of its claims.
    pub fn create_srq(
        &self,
        arena: &mut Arena,
        ring: ReceiveRing,
    ) -> io::Result<((SharedQueue, Place), Block)> {
        let open = |offset| Ok((SharedQueue::create(ring, self.chunks.get(offset)?), Place(offset)));
        self.create(arena, size_of::<Claims>(), open)
    }

    /// Where the segment is short of room, the inbox is smaller, and senders wait for it when it is full.
    pub fn create_inbox(&self, arena: &mut Arena, cq: CqHandle, capacity: u32) -> io::Result<(Inbox, Block)> {
        self.inboxes.grow_to_hold(cq.0, arena)?;
        let mut secret = [0; 8];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
        let mut lines = inbox::lines_for_capacity(capacity);
        loop {
            let bytes = SMALLEST_BLOCK as usize
                + size_of::<SendersPart>()
                + 8 * inbox::words_of(Place::new(0, lines, 1));
            match self.create(arena, bytes, |offset| self.open_inbox(Place::new(offset, lines, 1))) {
                Err(_) if lines > inbox::FEWEST_LINES => lines /= 2,
                made => return made.inspect(|(inbox, _)| inbox.initialise(u64::from_ne_bytes(secret), cq)),
            }
        }
    }

    /// Says where a CQ's inbox is from now on.
    pub fn list_inbox(&self, cq: CqHandle, inbox: Option<Place>) {
        if let Ok(Some(place)) = self.inboxes.get(cq.0) {
            place.store(inbox.unwrap_or_default().0, Release);
            self.directory.inbox_extent.fetch_max(cq.0 + 1, Release);
        }
    }

    /// Whether an inbox is too small for a CQ that has grown to this capacity.
    pub fn is_outgrown(inbox: &Inbox, capacity: u32) -> bool {
        inbox.place.slots() < inbox::lines_for_capacity(capacity) as usize
    }

    pub fn create_mailbox(&self, arena: &mut Arena) -> io::Result<(Mailbox, Block)> {
        self.create(arena, MAILBOX_BYTES as usize, |offset| {
            self.open_mailbox(Place::new(offset, MAILBOX_SLOTS, 1))
        })
    }

    fn create<T>(
        &self,
        arena: &mut Arena,
        bytes: usize,
        open: impl FnOnce(u64) -> io::Result<T>,
    ) -> io::Result<(T, Block)> {
        let block = arena.allocate(bytes)?;
        match open(block.offset) {
            Ok(made) => Ok((made, block)),
            Err(error) => {
                self.release(arena, block);
                Err(error)
            }
        }
    }
}

impl AsFd for Segment {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.chunks.as_fd()
    }
}
