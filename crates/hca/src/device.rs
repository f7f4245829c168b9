//! What all the objects of one open device share: its place in the fabric, its shared memory, its clock and its log.
//! It knows nothing of those objects.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Instant;

use rustix::io::Errno;
use softib_fabric::{FabricView, Memlock, Mode, NodeFacts, PortId, PortStatus, Violation};
use softib_shm::arena::{Arena, Block};
use softib_shm::atomics::Locker;
use softib_shm::doorbell::Message;
use softib_shm::meter::MeterPool;
use softib_shm::segment::{Segment, Worker};
use softib_shm::switchboard::{ClientId, Member};
use softib_sys::peer::Guard;
use softib_sys::program::ProgramMemory;
use softib_sys::spin::SpinLock;
use softib_verbs::Hazard;
use softib_wire::Mtu;
use softib_wire::transport::Qpn;

use crate::events::{AsyncEvent, AsyncEvents};
use crate::finding::Finding;
use crate::limits::Model;
use crate::memlock::Charge;
use crate::memory::Memory;
use crate::messages::Messages;
use crate::notifier::Quota;
use crate::peer::{Peer, PeerFiles, ProcessFiles};
use crate::probing::Probing;
use crate::queues::WorkQueues;
use crate::request::{CallSite, Request};
use crate::schedule::{Holder, Schedule};
use crate::scheduler::Scheduler;
use crate::services::{Opening, Services};
use crate::table::lock;
use crate::timers::{Timer, Timers};
use crate::transport::Uplink;
use crate::verbs::{QpHandle, VerbError};
use crate::words::{Count, Repeats};

pub struct Device {
    pub(crate) view: FabricView,
    pub(crate) is_driver: bool,
    /// It is a virtual machine's adapter.
    pub(crate) is_guest: bool,
    pub model: Model,
    memlock: Memlock,
    probing: Mutex<Probing>,
    pub(crate) member: Member,
    pub(crate) memory: Memory,
    pub(crate) services: Box<dyn Services>,
    pub(crate) scheduler: Box<dyn Scheduler>,
    pub(crate) is_recorded: bool,
    /// For a recording: when the program last took completions.
    pub(crate) last_poll: AtomicU64,
    /// The device as its peers see it.
    pub(crate) own: Arc<Peer>,
    peers: Mutex<HashMap<ClientId, Arc<Peer>>>,
    pub(crate) arena: Mutex<Arena>,
    pub(crate) meters: MeterPool,
    pub(crate) queues: WorkQueues,
    memory_users: RwLock<()>,
    /// Held during an atomic, since a device has one permit for those.
    pub(crate) atomic_turn: SpinLock<()>,
    lock_attempts: AtomicU32,
    pub(crate) events: AsyncEvents,
    pub(crate) event_pipes: Quota,
    pub(crate) timers: Timers,
    pub(crate) schedule: Schedule,
    hazards: Mutex<HashMap<(Hazard, CallSite), Repeats>>,
    pub(crate) messages: Messages,
    is_closing: AtomicBool,
    has_failed: AtomicBool,
    /// One of its UD QPs has sent to a QP1, so the daemon may have MADs for it.
    pub(crate) has_sent_mad: AtomicBool,
    uplink: Mutex<Uplink>,
    /// The node's count of outages when the device was opened.
    outages: u16,
    pub(crate) pid: u32,
    _guard: Option<Guard>,
}

impl Device {
    /// `register` gives the daemon this process's files. Also returns the program's descriptor for asynchronous events.
    pub(crate) fn open<S: Services + 'static>(
        memory: ProgramMemory,
        (mut services, scheduler): (S, impl Scheduler + 'static),
        register: impl FnOnce(&mut S, &ProcessFiles) -> io::Result<Opening>,
    ) -> io::Result<(Self, OwnedFd)> {
        let (process, guard) = (ProcessFiles::create()?, Guard::new());
        let opening = register(&mut services, &process)?;
        let view = FabricView::open(opening.fabric)?;
        let member = Member::join(opening.switchboard, opening.identity.id)?;
        let files = PeerFiles { segment: opening.segment, process };
        let own = Arc::new(Peer::open_own(opening.identity, files, guard.as_ref())?);
        let (events, events_fd) = AsyncEvents::new()?;
        let mut policy = view.policy();
        let is_guest = view.guest(own.node) == Some(own.id.0);
        let is_driver = opening.is_driver || is_guest;
        // A recording infers what each request waited for, and would take our delays for the program's.
        if is_driver || services.is_recording() && policy.mode == Mode::Default {
            policy.mode = Mode::Lenient;
        }
        let (model, memlock) = match is_driver {
            true => (Model::Lenient, Memlock::Unlimited),
            false => (Model::of(&view, own.node), view.policy().memlock),
        };
        let device = Self {
            is_driver,
            is_guest,
            model,
            memlock,
            probing: Mutex::default(),
            outages: view.outages(own.node),
            view,
            member,
            memory: Memory::new(memory),
            schedule: Schedule::new(policy, scheduler.now()),
            hazards: Mutex::default(),
            last_poll: AtomicU64::new(0),
            is_recorded: services.is_recording(),
            services: Box::new(services),
            scheduler: Box::new(scheduler),
            arena: Mutex::new(own.segment.arena()),
            own,
            peers: Mutex::default(),
            meters: MeterPool::default(),
            queues: WorkQueues::new(),
            memory_users: RwLock::default(),
            lock_attempts: AtomicU32::new(0),
            atomic_turn: SpinLock::default(),
            events,
            event_pipes: Quota::default(),
            timers: Timers::default(),
            messages: Messages::default(),
            is_closing: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            has_sent_mad: AtomicBool::new(false),
            uplink: Mutex::default(),
            pid: std::process::id(),
            _guard: guard,
        };
        Ok((device, events_fd))
    }

    pub fn node(&self) -> NodeFacts {
        self.view.node(self.own.node)
    }

    pub(crate) fn port_id(&self, number: u8) -> Result<PortId, VerbError> {
        self.view.port_id(self.own.node, number).filter(|_| number != 0).ok_or_else(|| {
            let ports = match self.node().port_count {
                1 => "its only port is 1".to_owned(),
                count => format!("its ports are 1 to {count}"),
            };
            VerbError::invalid(format!("the adapter has no port {number}; {ports}"))
        })
    }

    /// The longest payload that a port takes. On RoCE that follows its interface, unless the policy is lenient.
    pub(crate) fn active_mtu(&self, port: PortId) -> Mtu {
        if self.schedule.policy.mode == Mode::Lenient {
            self.view.port(port).mtu
        } else {
            self.view.presented(port).mtu
        }
    }

    pub fn fabric(&self) -> &FabricView {
        &self.view
    }

    /// A port's status as its host sees it, and how many packets it has dropped for a wrong P_Key and Q_Key.
    pub fn port(&self, number: u8) -> Result<(PortStatus, [u32; 2]), VerbError> {
        let id = self.port_id(number)?;
        Ok((
            self.view.presented(id),
            [Violation::Pkey, Violation::Qkey].map(|kind| self.view.violations(id, kind)),
        ))
    }

    /// Fails once the daemon is gone or the host has failed. Objects may still be destroyed then, as after a hot unplug.
    pub fn require_fabric(&self) -> Result<(), VerbError> {
        if self.has_failed() { Err(VerbError::new(Errno::IO, self.fatal_cause())) } else { Ok(()) }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Acquire)
    }

    /// Raises the fatal event. A device that has failed stays so.
    pub(crate) fn fail(&self) {
        self.has_failed.store(true, Release);
        self.raise(AsyncEvent::DeviceFatal, 0);
    }

    pub(crate) fn fatal_cause(&self) -> &'static str {
        match self.view.outages(self.own.node) == self.outages {
            _ if !self.own.segment.is_intact() => {
                "a stray store by its program has overwritten its shared memory"
            }
            true => "the fabric has stopped",
            false => "its host has failed since the device was opened",
        }
    }

    /// Tells the device's thread to end. It takes no lock.
    pub(crate) fn begin_closing(&self) {
        self.is_closing.store(true, Release);
        self.own.doorbell.ring(Message::Wake);
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.is_closing.load(Acquire)
    }

    /// Logs a failure on this device.
    pub fn explain(&self, text: &str) {
        self.services.explain(format!("{}: {text}", self.own.label));
    }

    /// Logs something about this device that is no fault.
    pub fn note(&self, text: &str) {
        self.services.note(format!("{}: {text}", self.own.label));
    }

    pub fn probing(&self) -> MutexGuard<'_, Probing> {
        lock(&self.probing)
    }

    pub fn explain_qp(&self, qpn: Qpn, text: &str) {
        self.services.explain(self.about_qp(qpn, text));
    }

    pub(crate) fn note_qp(&self, qpn: Qpn, text: &str) {
        self.services.note(self.about_qp(qpn, text));
    }

    /// Logs a hazard. Those of one kind from one place in the program are thinned out.
    #[cold]
    pub(crate) fn report_hazard(&self, qpn: Qpn, request: &Request, finding: &Finding) {
        let text = || self.about_qp(qpn, &format!("{} {}", request.describe_fully(), finding.problem()));
        let text = lock(&self.hazards).entry((finding.kind(), request.site)).or_default().thin(text);
        if let Some(text) = text {
            self.services.report_hazard(finding.kind(), text, finding.cure(), request.site);
        }
    }

    fn about_qp(&self, qpn: Qpn, text: &str) -> String {
        format!("{} QP {qpn}: {text}", self.own.label)
    }

    /// `object` is the program's own name for the QP, CQ or SRQ, or a port's number.
    pub(crate) fn raise(&self, event: AsyncEvent, object: u64) {
        if self.events.push(object, event as u32).is_err() {
            self.explain("an asynchronous event was lost, because the program has left too many unread");
        }
    }

    /// `None` if the client has gone.
    pub(crate) fn peer(&self, id: ClientId) -> io::Result<Option<Arc<Peer>>> {
        if id == self.own.id {
            return Ok(Some(Arc::clone(&self.own)));
        }
        let mut peers = lock(&self.peers);
        if !peers.contains_key(&id)
            && let Some((identity, files)) = self.services.meet(id)?
            && let Some(peer) = Peer::open(identity, files)?
        {
            peers.insert(id, Arc::new(peer));
        }
        Ok(peers.get(&id).cloned())
    }

    /// The device that may have a port's QP, and the QP's handle there.
    pub(crate) fn find_qp(&self, port: PortId, qpn: Qpn) -> io::Result<Option<(Arc<Peer>, QpHandle)>> {
        // A guest chooses its own QP numbers, which are therefore not in the switchboard.
        let (guest, listed) =
            (self.view.guest(self.view.port(port).node).map(ClientId), self.member.owner(qpn));
        let Some(owner) = guest.or(listed.map(|(owner, _)| owner)) else { return Ok(None) };
        Ok(self.peer(owner)?.and_then(|peer| {
            let handle = if guest.is_some() { peer.segment.find_chosen(qpn)? } else { listed?.1 };
            Some((peer, handle))
        }))
    }

    pub(crate) fn uplink(&self) -> MutexGuard<'_, Uplink> {
        lock(&self.uplink)
    }

    pub(crate) fn forget_departed_peers(&self) {
        lock(&self.peers).retain(|_, peer| peer.is_answering(&self.member));
    }

    /// `None` stops the timer.
    pub(crate) fn set_timer(&self, timer: Timer, at: Option<Instant>) {
        if self.timers.set(timer, at) {
            self.own.doorbell.ring(Message::Wake);
        }
    }

    pub(crate) fn schedule_held(&self, holder: Holder, is_overtaken: bool, now: Instant) {
        if let Some(at) = self.schedule.add(holder, is_overtaken, now) {
            self.set_timer(Timer::Held, Some(at));
        }
    }

    /// Identifies a new attempt at the locks of atomics.
    pub(crate) fn locker(&self, worker: Worker) -> Locker {
        Locker { client: self.own.id, worker, attempt: self.lock_attempts.fetch_add(1, Relaxed) as u16 }
    }

    /// Held while one of this process's threads uses registered memory that the program may be deregistering: for a
    /// read or an atomic, for a sender, or for a request whose post has returned.
    #[inline]
    pub(crate) fn use_memory(&self) -> RwLockReadGuard<'_, ()> {
        self.memory_users.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for those that [use memory](Self::use_memory), and keeps new ones out while the result is kept.
    pub(crate) fn exclude_memory_users(&self) -> RwLockWriteGuard<'_, ()> {
        self.memory_users.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn wait_for_memory_users(&self) {
        drop(self.exclude_memory_users());
    }

    /// Counts memory against the lock limit. A queue's `address` is 0, since it starts on a page.
    pub(crate) fn charge(&self, what: &str, address: u64, length: u64) -> Result<Charge, VerbError> {
        Charge::new(self.memlock, what, address, length)
    }

    /// Makes a queue, or grows a table, in this device's shared memory.
    pub(crate) fn allocate<T>(
        &self,
        create: impl FnOnce(&Segment, &mut Arena) -> io::Result<T>,
    ) -> Result<T, VerbError> {
        create(&self.own.segment, &mut lock(&self.arena)).map_err(|error| self.no_shared_memory("it", error))
    }

    #[cold]
    pub(crate) fn no_shared_memory(&self, purpose: &str, error: io::Error) -> VerbError {
        let limit = self.own.segment.size_limit().map(|size| Count(size / 1024));
        let limit = limit
            .map(|size| format!(", of which the fabric's `ulimit -f` gives a device {size} KiB"))
            .unwrap_or_default();
        VerbError::system(&format!("get shared memory for {purpose}{limit}"), error)
    }

    pub(crate) fn release(&self, block: Block) {
        self.own.segment.release(&mut lock(&self.arena), block);
    }
}
