//! Queue pairs: creating, describing and destroying them.

mod attributes;
mod failure;
mod modify;
mod multicast;
mod post;
mod send_queue;
mod streaming;

use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use softib_shm::arena::Block;
use softib_shm::place::{Place, Queues};
use softib_shm::responder::{Entered, Responder, SettingsWords};
use softib_shm::ring::ReceiveRing;
use softib_sys::spin::SpinLock;
use softib_wire::transport::Qpn;

pub use self::attributes::{AttributeMask, QpAttributes};
use self::failure::Failure;
pub use self::multicast::Group;
pub use self::post::Poster;
use self::post::Staged;
pub(crate) use self::send_queue::{Progress, Request, SendQueue};
use crate::limits::{MAX_INLINE, MAX_SGE, MAX_WR};
use crate::receive::{ReceiveQueue, ring_slots};
use crate::rules::Settings;
use crate::srq::SrqReference;
use crate::table::{Live, Reference, lock};
use crate::transport::{Destinations, Handover, StreamDetector};
use crate::words::Repeats;
use crate::{Context, QpKind, QpState, VerbError};

impl QpState {
    #[inline]
    pub(crate) fn of(responder: &Responder) -> Self {
        responder.state().and_then(Self::from_code).unwrap_or(Self::Error)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub send_wr: u32,
    pub recv_wr: u32,
    pub send_sge: u32,
    pub recv_sge: u32,
    pub inline_data: u32,
}

impl Capacity {
    /// What a QP gets when it asks for `self`.
    fn granted(self, has_srq: bool) -> Result<Self, VerbError> {
        let (recv_wr, recv_sge) = if has_srq { (0, 0) } else { (self.recv_wr, self.recv_sge.max(1)) };
        VerbError::check_limit("max_send_wr", self.send_wr, MAX_WR)?;
        VerbError::check_limit("max_recv_wr", recv_wr, MAX_WR)?;
        VerbError::check_limit("max_send_sge", self.send_sge, MAX_SGE)?;
        VerbError::check_limit("max_recv_sge", recv_sge, MAX_SGE)?;
        VerbError::check_limit("max_inline_data", self.inline_data, MAX_INLINE)?;
        let round = |count: u32| if count == 0 { 0 } else { count.next_power_of_two() };
        let (send_wr, recv_wr) = (round(self.send_wr), round(recv_wr));
        Ok(Self { send_wr, recv_wr, send_sge: self.send_sge.max(1), recv_sge, inline_data: self.inline_data })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct QpRequest {
    pub kind: QpKind,
    pub pd: u32,
    pub send_cq: u32,
    pub recv_cq: u32,
    pub srq: Option<u32>,
    pub capacity: Capacity,
    pub signal_all: bool,
    pub user_handle: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct QpDescription {
    pub qpn: Qpn,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// In state SQD, a request that had begun has not finished.
    pub draining: bool,
    pub attributes: QpAttributes,
}

/// A QP, and beside it what a poller needs without waiting for a thread that is posting.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct QpSlot {
    qp: SpinLock<Option<Qp>>,
    qpn: AtomicU32,
    /// The SRQ's handle plus 1, or 0.
    srq: AtomicU32,
    recv_cq: AtomicU32,
    /// Made with the slot's first QP.
    pub responder: OnceLock<Responder>,
    pub sends_polled: AtomicU32,
    pub receives: ReceiveQueue,
}

impl QpSlot {
    #[inline]
    pub fn qpn(&self) -> Qpn {
        Qpn::new(self.qpn.load(Relaxed))
    }

    pub fn recv_cq(&self) -> u32 {
        self.recv_cq.load(Relaxed)
    }

    #[inline]
    pub fn srq(&self) -> Option<u32> {
        self.srq.load(Relaxed).checked_sub(1)
    }
}

pub(crate) struct Qp {
    handle: u32,
    pub qpn: Qpn,
    pub kind: QpKind,
    pub pd: Reference,
    send_cq: Reference,
    recv_cq: Reference,
    srq: Option<SrqReference>,
    user_handle: u64,
    capacity: Capacity,
    signal_all: bool,
    pub blocks_own_multicast: bool,
    /// Its `state` and `rq_psn` are out of date: senders change those, in the [`Responder`].
    pub attributes: QpAttributes,
    responder: Responder,
    /// Its own receives, unless it has an SRQ.
    ring: Option<(ReceiveRing, Block)>,
    inbox: Place,
    pub sends: SendQueue,
    staged: Staged,
    pub destinations: Destinations,
    handover: Option<Box<Handover>>,
    streams: StreamDetector,
    groups: HashSet<Group>,
    /// Why the QP is in error, once its owner has noticed.
    failure: Option<Failure>,
    refusals: Repeats,
    flushes: Repeats,
}

impl Qp {
    pub fn uses_cq(&self, cq: u32) -> bool {
        self.send_cq.handle == cq || self.recv_cq.handle == cq
    }

    #[inline]
    fn state(&self) -> QpState {
        QpState::of(&self.responder)
    }

    /// What senders are shown.
    fn published(&self) -> Option<(Queues, SettingsWords)> {
        let attributes = &self.attributes;
        let ring =
            self.srq.as_ref().map(|srq| &srq.queue.ring).or(self.ring.as_ref().map(|(ring, _)| ring))?;
        let queues =
            Queues { ring: ring.place, claims: self.srq.as_ref().map(|srq| srq.claims), inbox: self.inbox };
        let settings = Settings {
            kind: self.kind,
            port: attributes.port,
            pd: self.pd.handle,
            receive_pd: self.srq.as_ref().map_or(self.pd.handle, |srq| srq.pd),
            access: attributes.access,
            takes_reads: attributes.max_dest_rd_atomic != 0,
            qkey: attributes.qkey,
            pkey_index: attributes.pkey_index,
            mtu: attributes.mtu(),
            min_rnr_timer: attributes.min_rnr_timer,
            peer_lid: attributes.address.dlid,
            peer_gid: attributes.address.global.unwrap_or_default().dgid,
            peer_qpn: attributes.dest_qpn,
        };
        Some((queues, settings.to_words()))
    }
}

impl Context {
    /// Returns the handle.
    pub fn create_qp(&self, request: &QpRequest) -> Result<u32, VerbError> {
        let capacity = request.capacity.granted(request.srq.is_some())?;
        let pd = self.refer_to_pd(request.pd)?;
        let srq = request.srq.map(|srq| self.refer_to_srq(srq)).transpose()?;
        let send_cq = self.cq(request.send_cq)?.hold()?;
        let recv_cq = self.cq(request.recv_cq)?.hold()?;
        let _alone = lock(&self.inbox_changes);
        let inbox = self.cq(request.recv_cq)?.inbox_place(self)?;
        let (handle, slot) = self.qps.allocate_with(|block, slots| self.number_qps(block, slots))?;
        let (responder, ring) = self
            .allocate(|segment, arena| {
                let responder = segment.create_responder(arena, handle)?;
                let create_ring =
                    || segment.create_ring(arena, ring_slots(capacity.recv_wr), capacity.recv_sge);
                Ok((
                    slot.responder.get_or_init(|| responder).clone(),
                    srq.is_none().then(create_ring).transpose()?,
                ))
            })
            .inspect_err(|_| self.qps.release(handle))?;
        slot.srq.store(request.srq.map_or(0, |srq| srq + 1), Relaxed);
        slot.recv_cq.store(request.recv_cq, Relaxed);
        slot.sends_polled.store(0, Relaxed);
        slot.receives.completed.store(0, Relaxed);
        if let Some((ring, _)) = &ring {
            slot.receives.open(ring.clone(), capacity.recv_wr, capacity.recv_sge);
        }
        let qp = Qp {
            handle,
            qpn: slot.qpn(),
            kind: request.kind,
            pd,
            send_cq,
            recv_cq,
            srq,
            user_handle: request.user_handle,
            capacity,
            signal_all: request.signal_all,
            blocks_own_multicast: false,
            attributes: QpAttributes::default(),
            responder,
            ring,
            inbox,
            sends: SendQueue::default(),
            staged: Staged::default(),
            destinations: Destinations::default(),
            handover: None,
            streams: StreamDetector::default(),
            groups: HashSet::new(),
            failure: None,
            refusals: Repeats::default(),
            flushes: Repeats::default(),
        };
        let entered = self.enter(handle);
        entered.reset(0);
        entered.set_state(QpState::Reset as u8);
        entered.publish(qp.published());
        entered.set_watched(true);
        self.messages.watch(handle);
        drop(entered);
        *slot.qp.lock() = Some(qp);
        Ok(handle)
    }

    /// Shows senders the new inbox of a CQ. Once this returns, none is in the old one.
    pub(crate) fn redirect_qps(&self, cq: u32, inbox: Place) {
        for (handle, slot) in self.qps.slots().filter(|(_, slot)| slot.recv_cq() == cq) {
            if let Some(mut qp) = Live::new(slot.qp.lock()) {
                qp.inbox = inbox;
                self.enter(handle).publish(qp.published());
            }
        }
    }

    fn number_qps(&self, block: u32, slots: &[QpSlot]) -> Result<(), VerbError> {
        let first =
            self.services.claim_qpns(block).map_err(|error| VerbError::system("reach the fabric", error))?;
        let first =
            first.ok_or_else(|| VerbError::new(Errno::NOMEM, "the fabric has run out of QP numbers"))?;
        (first.get()..).zip(slots).for_each(|(qpn, slot)| slot.qpn.store(qpn, Relaxed));
        Ok(())
    }

    /// The number of a QP, for messages.
    pub fn qpn(&self, handle: u32) -> Option<Qpn> {
        self.qps.get(handle).map(QpSlot::qpn)
    }

    pub fn query_qp(&self, handle: u32) -> Result<QpDescription, VerbError> {
        let qp = self.qp(handle)?;
        let attributes = self.current_attributes(&qp);
        let draining = attributes.state == QpState::Sqd && qp.sends.has_begun();
        Ok(QpDescription {
            qpn: qp.qpn,
            capacity: qp.capacity,
            signal_all: qp.signal_all,
            draining,
            attributes,
        })
    }

    /// Returns how many of its events the program has read.
    pub fn destroy_qp(&self, handle: u32) -> Result<u32, VerbError> {
        self.finish_streaming(handle);
        self.linger(handle);
        let mut qp = self.qp(handle)?;
        if let Some(group) = qp.groups.iter().next() {
            return Err(VerbError::new(
                Errno::BUSY,
                format!("QP {} is still attached to {group}; detach it first", qp.qpn),
            ));
        }
        self.reset(&mut qp);
        self.own.segment.destroy_responder(handle, self.enter(handle));
        self.messages.unwatch(handle);
        let qp = qp.remove();
        if let Some(slot) = self.qps.get(handle) {
            slot.receives.close();
        }
        qp.ring.into_iter().for_each(|(_, block)| self.release(block));
        self.qps.release(handle);
        Ok(self.events.retire(qp.user_handle, 0))
    }

    /// Makes every QP unreachable, and waits for the senders that are inside.
    pub(crate) fn withdraw_qps(&self) {
        for (handle, slot) in self.qps.slots() {
            if slot.responder.get().and_then(Responder::settings).is_some() {
                self.enter(handle).publish(None);
            }
        }
        self.wait_for_memory_users();
    }

    #[inline]
    fn qp(&self, handle: u32) -> Result<Live<'_, Qp>, VerbError> {
        self.qps.lock(handle, |slot| &slot.qp)
    }

    pub(crate) fn responder(&self, handle: u32) -> &Responder {
        self.qps.get(handle).and_then(|slot| slot.responder.get()).expect("the handle has been a QP's")
    }

    fn enter(&self, handle: u32) -> Entered<'_> {
        // Our thread may still be helping a sender that has died.
        self.responder(handle).enter(&self.member, &self.own.segment, || self.wait_for_memory_users())
    }

    /// Changes the state of a QP that has been entered. What is carrying out its sender's mailbox sees that, or has
    /// finished, when this returns.
    fn set_state(&self, entered: &Entered<'_>, state: QpState) {
        entered.set_state(state as u8);
        self.wait_for_memory_users();
    }
}
