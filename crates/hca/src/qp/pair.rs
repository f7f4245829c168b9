//! One queue pair: its state, and how it is made. The other modules here each add one side of its behaviour.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Acquire;

use softib_fabric::TransportCounter;
use softib_shm::arena::Block;
use softib_shm::place::{Place, Queues};
use softib_shm::responder::{Entered, Responder};
use softib_shm::ring::ReceiveRing;

use super::description::{Capacity, QpRequest};
use super::held::HeldQueue;
use super::resources::Resources;
use super::stall::Stall;
use crate::attributes::QpAttributes;
use crate::device::Device;
use crate::memlock::Charge;
use crate::queues::QpQueues;
use crate::receive::ring_slots;
use crate::request::CallSite;
use crate::rules::Settings;
use crate::srq::SrqReference;
use crate::table::Reference;
use crate::transport::{Destinations, Halt, Handover, Requester, SendQueue, StreamDetector};
use crate::verbs::{CqHandle, Group, PdHandle, QpHandle, QpState, VerbError};
use crate::words::Repeats;

pub struct Qp {
    pub handle: QpHandle,
    pub requester: Requester,
    _pd: Reference<PdHandle>,
    _charge: Charge,
    pub send_cq: Reference<CqHandle>,
    pub recv_cq: Reference<CqHandle>,
    pub srq: Option<SrqReference>,
    pub user_handle: u64,
    pub capacity: Capacity,
    pub signal_all: bool,
    pub responder: Responder,
    /// Its own receives, unless it has an SRQ.
    pub ring: Option<(ReceiveRing, Block)>,
    pub inbox: Place,
    pub sends: SendQueue,
    pub held: HeldQueue,
    pub staged: Staged,
    pub caller: Caller,
    /// Set while the first request is waiting.
    pub stall: Option<Stall>,
    /// The first request was carried out from a mailbox, and its result could not be stored.
    pub fault: Option<Halt>,
    pub destinations: Destinations,
    pub handover: Option<Box<Handover>>,
    pub streams: StreamDetector,
    /// While it has a mailbox: its CQ may be armed, and then nobody would be there to raise the event.
    pub is_awaited: bool,
    pub groups: HashSet<Group>,
    /// Why the QP is in error, once its owner has noticed.
    pub failure: Option<Failure>,
    pub logged: Logged,
}

/// The requests at the end of a send queue that have not been admitted.
#[derive(Default)]
pub struct Staged {
    pub count: usize,
    /// The first fault found in them.
    pub error: Option<VerbError>,
    /// Whether any request of this post, admitted or not, is signalled.
    pub has_signalled: bool,
    /// How many requests of this post have been admitted.
    pub admitted: usize,
    pub site: CallSite,
}

/// Whose thread is working on a send queue. A program that is posting or polling still has its buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Poster,
    Poller,
    Other,
}

pub enum Failure {
    /// The program moved the QP to ERR, as many do to take it down.
    Asked,
    Fault(String),
}

/// How often a QP has had cause for each kind of line in the log.
#[derive(Default)]
pub struct Logged {
    pub refusals: Repeats,
    pub flushes: Repeats,
    pub drops: Repeats,
    pub long_waits: Repeats,
}

impl Qp {
    /// The caller keeps the receive CQ from changing its inbox, and has got the handle and its `queues`.
    pub fn create(
        env: &Resources,
        request: &QpRequest,
        (handle, queues): (QpHandle, &QpQueues),
    ) -> Result<Self, VerbError> {
        let (capacity, bytes) = request.granted(env.device.model)?;
        let charge = env.device.charge("the QP", 0, bytes)?;
        let pd = env.domains.refer_to(request.pd)?;
        let srq = request.srq.map(|srq| env.srqs.refer_to(srq)).transpose()?;
        let send_cq = env.cqs.lock(request.send_cq)?.hold()?;
        let recv_cq = env.cqs.lock(request.recv_cq)?.hold()?;
        let inbox = env.cqs.lock(request.recv_cq)?.inbox_place(&env.device)?;
        let (responder, ring) = env.device.allocate(|segment, arena| {
            let responder = segment.create_responder(arena, handle)?;
            let create_ring = || segment.create_ring(arena, ring_slots(capacity.recv_wr), capacity.recv_sge);
            Ok((
                queues.responder.get_or_init(|| responder).clone(),
                srq.is_none().then(create_ring).transpose()?,
            ))
        })?;
        queues.open(request.recv_cq, request.srq);
        if let Some((ring, _)) = &ring {
            queues.receives.open(ring.clone(), capacity.recv_wr, capacity.recv_sge);
        }
        let qp = Self {
            handle,
            requester: Requester {
                qpn: queues.qpn(),
                kind: request.kind,
                pd: request.pd,
                blocks_own_multicast: false,
                external: None,
                attributes: QpAttributes::default(),
            },
            _pd: pd,
            _charge: charge,
            send_cq,
            recv_cq,
            srq,
            user_handle: request.user_handle,
            capacity,
            signal_all: request.signal_all,
            responder,
            ring,
            inbox,
            sends: SendQueue::default(),
            held: HeldQueue::new(env.device.schedule.policy, handle),
            staged: Staged::default(),
            caller: Caller::Other,
            stall: None,
            fault: None,
            destinations: Destinations::default(),
            handover: None,
            streams: StreamDetector::default(),
            is_awaited: false,
            groups: HashSet::new(),
            failure: None,
            logged: Logged::default(),
        };
        let entered = qp.enter(&env.device);
        entered.reset(0);
        entered.set_state(QpState::Reset as u8);
        qp.publish(&entered);
        entered.set_watched(true);
        env.device.messages.watch(handle);
        drop(entered);
        Ok(qp)
    }

    /// Frees the shared memory of a QP that has been reset.
    pub fn destroy(self, device: &Device) {
        device.own.segment.destroy_responder(self.handle, self.enter(device));
        device.messages.unwatch(self.handle);
        self.queues(device).receives.close();
        self.ring.into_iter().for_each(|(_, block)| device.release(block));
    }

    #[inline]
    pub fn state(&self) -> QpState {
        QpState::of(&self.responder)
    }

    #[inline]
    pub fn queues<'a>(&self, device: &'a Device) -> &'a QpQueues {
        device.queues.qps.get(self.handle).expect("the handle came from this table")
    }

    /// How many sends still have their place, because no completion has freed it.
    #[inline]
    pub fn unpolled_sends(&self, device: &Device) -> u32 {
        self.sends
            .posted()
            .wrapping_add(self.held.requests.len() as u32)
            .wrapping_sub(self.queues(device).sends_polled.load(Acquire))
    }

    /// Adds to a counter of the QP's port.
    #[cold]
    pub fn count(&self, device: &Device, counter: TransportCounter, amount: u32) {
        if let Some(port) =
            device.view.port_id(device.own.node, self.requester.attributes.port).filter(|_| amount != 0)
        {
            device.view.count_transport(port, counter, amount);
        }
    }

    pub fn explain(&self, device: &Device, text: &str) {
        device.explain_qp(self.requester.qpn, text);
    }

    /// Locks the responder against senders.
    pub fn enter<'a>(&self, device: &'a Device) -> Entered<'a> {
        enter(device, self.queues(device).responder.get().expect("it was set when the QP was made"))
    }

    /// Shows senders the QP's settings and queues.
    pub fn publish(&self, entered: &Entered<'_>) {
        let Requester { kind, pd, ref attributes, .. } = self.requester;
        let ring = self.srq.as_ref().map(|srq| &srq.queue.ring).or(self.ring.as_ref().map(|(ring, _)| ring));
        let claims = self.srq.as_ref().map(|srq| srq.claims);
        let settings = Settings {
            kind,
            port: attributes.port,
            pd,
            receive_pd: self.srq.as_ref().map_or(pd, |srq| srq.pd),
            access: attributes.access,
            max_reads: attributes.max_dest_rd_atomic,
            qkey: attributes.qkey,
            pkey_index: attributes.pkey_index,
            mtu: attributes.mtu(),
            min_rnr_timer: attributes.min_rnr_timer,
            peer_lid: attributes.address.dlid,
            peer_gid: attributes.address.global.unwrap_or_default().dgid,
            hop_limit: attributes.address.global.unwrap_or_default().hop_limit,
            peer_qpn: attributes.dest_qpn,
        };
        entered.publish(
            ring.map(|ring| (Queues { ring: ring.place, claims, inbox: self.inbox }, settings.to_words())),
        );
    }
}

pub fn enter<'a>(device: &Device, responder: &'a Responder) -> Entered<'a> {
    // The device's thread may still be helping a sender that has died.
    responder.enter(&device.member, &device.own.segment, || device.wait_for_memory_users())
}

/// Changes the state of a QP that has been entered. What is carrying out its sender's mailbox sees that, or has
/// finished, when this returns.
pub fn set_state(device: &Device, entered: &Entered<'_>, state: QpState) {
    entered.set_state(state as u8);
    device.wait_for_memory_users();
}
