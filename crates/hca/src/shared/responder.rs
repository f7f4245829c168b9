//! The half of a QP that senders see: its settings, its state, and the lock that admits one at a time.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bitflags::bitflags;
use softib_sys::shared_struct;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Mtu};

use super::inbox::Inbox;
use super::lock::{Held, Lock, Patience, Waiting};
use super::ring::ReceiveRing;
use super::segment::{Place, Segment};
use super::switchboard::Member;
use crate::{Access, QpKind, QpState};

const SEVERAL_KEYS: u32 = u32::MAX;

shared_struct! {
    /// Rarely written, so that every process keeps it in cache.
    #[repr(align(128))]
    struct Published {
        /// Changes with the settings, so a sender may keep a copy for as long as this stays.
        version: AtomicU32,
        state: AtomicU8,
        /// The owner wants the lock, and senders stand back so that it is not starved.
        wanted: AtomicU8,
        kind: AtomicU8,
        port: AtomicU8,
        mtu: AtomicU8,
        min_rnr_timer: AtomicU8,
        takes_reads: AtomicU8,
        pkey_index: AtomicU16,
        peer_lid: AtomicU16,
        peer_qpn: AtomicU32,
        pd: AtomicU32,
        receive_pd: AtomicU32,
        access: AtomicU32,
        qkey: AtomicU32,
        ring: AtomicU64,
        srq: AtomicU64,
        inbox: AtomicU64,
        peer_gid: [AtomicU64; 2],
    }
}

shared_struct! {
    /// Written under the lock, nearly always by the sender, in whose cache it stays.
    #[repr(align(128))]
    pub struct Activity {
        lock: Lock,
        visits: AtomicU32,
        /// The index of the key that the holder last used, or `SEVERAL_KEYS`.
        touching: AtomicU32,
        /// How many receives have been completed.
        pub received: AtomicU64,
        pub expected_psn: AtomicU32,
        pub established: AtomicU8,
        notices: AtomicU32,
    }
}

shared_struct! {
    pub struct Responder {
        published: Published,
        pub activity: Activity,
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

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub kind: QpKind,
    pub port: u8,
    pub pd: u32,
    /// The domain of posted receives: the SRQ's, if there is one.
    pub receive_pd: u32,
    pub access: Access,
    /// It has responder resources for reads and atomics.
    pub takes_reads: bool,
    pub qkey: u32,
    pub pkey_index: u16,
    pub mtu: Mtu,
    pub min_rnr_timer: u8,
    pub peer_lid: Lid,
    pub peer_gid: Gid,
    pub peer_qpn: Qpn,
    /// With a shared receive queue, this holds the one receive that the QP has taken from it.
    pub ring: Place,
    pub srq: Option<Place>,
    pub inbox: Place,
}

/// The lock on a [`Responder`].
pub struct Entered<'a> {
    responder: &'a Responder,
    has_touched: Cell<bool>,
    _held: Held<'a>,
}

impl Responder {
    #[inline]
    pub fn version(&self) -> u32 {
        self.published.version.load(Acquire)
    }

    #[inline]
    pub fn state(&self) -> QpState {
        QpState::from_code(self.published.state.load(Acquire)).unwrap_or(QpState::Error)
    }

    /// Moves from one state to another, unless a sender has put the QP in error first.
    pub fn shift_state(&self, from: QpState, to: QpState) {
        let _ = self.published.state.compare_exchange(from as u8, to as u8, SeqCst, SeqCst);
    }

    /// `None` if there is no such QP. They hang together only if [`Self::version`], read before,
    /// is the same under the lock.
    pub fn settings(&self) -> Option<Settings> {
        let published = &self.published;
        Some(Settings {
            kind: QpKind::from_code(published.kind.load(Relaxed))?,
            port: published.port.load(Relaxed),
            pd: published.pd.load(Relaxed),
            receive_pd: published.receive_pd.load(Relaxed),
            access: Access::from_bits_retain(published.access.load(Relaxed)),
            takes_reads: published.takes_reads.load(Relaxed) != 0,
            qkey: published.qkey.load(Relaxed),
            pkey_index: published.pkey_index.load(Relaxed),
            mtu: Mtu::from_code(published.mtu.load(Relaxed))?,
            min_rnr_timer: published.min_rnr_timer.load(Relaxed),
            peer_lid: Lid(published.peer_lid.load(Relaxed)),
            peer_gid: Gid {
                prefix: published.peer_gid[0].load(Relaxed),
                guid: Guid(published.peer_gid[1].load(Relaxed)),
            },
            peer_qpn: Qpn::new(published.peer_qpn.load(Relaxed)),
            ring: Place(published.ring.load(Relaxed)),
            srq: Some(published.srq.load(Relaxed)).filter(|place| *place != 0).map(Place),
            inbox: Place(published.inbox.load(Relaxed)),
        })
    }

    /// For a sender, which comes back later if the QP is busy.
    #[inline]
    pub fn try_enter(&self, member: &Member, segment: &Segment) -> Option<Entered<'_>> {
        if self.published.wanted.load(Relaxed) != 0 {
            return None;
        }
        let mut held = self.activity.lock.try_take(member)?;
        if held.needs_repair {
            self.repair(member, segment, Waiting::Forbidden)?;
            held.needs_repair = false;
        }
        Some(Entered { responder: self, has_touched: Cell::new(false), _held: held })
    }

    /// For the owner, which waits for a sender that is inside, and calls `on_death` if one died there.
    pub fn enter(&self, member: &Member, segment: &Segment, on_death: impl FnOnce()) -> Entered<'_> {
        self.published.wanted.store(1, Relaxed);
        let mut held = self.activity.lock.take(member);
        self.published.wanted.store(0, Relaxed);
        if held.needs_repair {
            on_death();
            held.needs_repair = self.repair(member, segment, Waiting::Allowed).is_none();
        }
        Entered { responder: self, has_touched: Cell::new(false), _held: held }
    }

    /// A dead sender may have held the queues' locks too, and taking them completes its work.
    #[cold]
    fn repair(&self, member: &Member, segment: &Segment, waiting: Waiting) -> Option<()> {
        let Some(settings) = self.settings() else { return Some(()) };
        if let Some(srq) = settings.srq {
            ReceiveRing::open(segment, srq).ok()?.lock(member, segment, waiting)?;
        }
        Inbox::open(segment, settings.inbox).ok()?.lock_for_sending(member, segment, waiting)?;
        Some(())
    }

    /// Waits until no live sender can still be using the key with this index, which is revoked.
    pub fn wait_until_unused(&self, member: &Member, index: u32) {
        let activity = &self.activity;
        let visit = activity.visits.load(SeqCst);
        let mut patience = Patience::default();
        while activity.lock.has_live_holder(member)
            && activity.visits.load(SeqCst) == visit
            && [index, SEVERAL_KEYS].contains(&activity.touching.load(SeqCst))
            && patience.wait(member)
        {}
    }

    pub fn take_notices(&self) -> Notices {
        Notices::from_bits_retain(self.activity.notices.swap(0, SeqCst))
    }
}

impl Entered<'_> {
    /// `None` withdraws the QP.
    pub fn publish(&self, settings: Option<&Settings>) {
        let published = &self.responder.published;
        published.kind.store(settings.map_or(0, |settings| settings.kind as u8), Relaxed);
        if let Some(settings) = settings {
            published.port.store(settings.port, Relaxed);
            published.pd.store(settings.pd, Relaxed);
            published.receive_pd.store(settings.receive_pd, Relaxed);
            published.access.store(settings.access.bits(), Relaxed);
            published.takes_reads.store(settings.takes_reads.into(), Relaxed);
            published.qkey.store(settings.qkey, Relaxed);
            published.pkey_index.store(settings.pkey_index, Relaxed);
            published.mtu.store(settings.mtu as u8, Relaxed);
            published.min_rnr_timer.store(settings.min_rnr_timer, Relaxed);
            published.peer_lid.store(settings.peer_lid.0, Relaxed);
            published.peer_gid[0].store(settings.peer_gid.prefix, Relaxed);
            published.peer_gid[1].store(settings.peer_gid.guid.0, Relaxed);
            published.peer_qpn.store(settings.peer_qpn.get(), Relaxed);
            published.ring.store(settings.ring.0, Relaxed);
            published.srq.store(settings.srq.map_or(0, |place| place.0), Relaxed);
            published.inbox.store(settings.inbox.0, Relaxed);
        }
        published.version.fetch_add(1, Release);
    }

    pub fn set_state(&self, state: QpState) {
        self.responder.published.state.store(state as u8, SeqCst);
    }

    pub fn notify(&self, notices: Notices) {
        self.responder.activity.notices.fetch_or(notices.bits(), SeqCst);
    }

    /// Announces a key before it is checked. Either the check sees it revoked, or whoever revokes it
    /// sees this and waits. The last visit's key costs nothing.
    #[inline]
    pub fn touch(&self, index: u32) {
        let touching = &self.responder.activity.touching;
        let (announced, has_touched) = (touching.load(Relaxed), self.has_touched.replace(true));
        if announced != index && !(has_touched && announced == SEVERAL_KEYS) {
            touching.store(if has_touched { SEVERAL_KEYS } else { index }, SeqCst);
        }
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        let activity = &self.responder.activity;
        activity.visits.store(activity.visits.load(Relaxed).wrapping_add(1), Release);
    }
}
