//! One open device, and its life from opening to closing.

use std::collections::HashMap;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Instant;

use rustix::io::Errno;
use softib_fabric::{FabricView, Frame, NodeFacts, NodeId, PortId, PortStatus, Violation};
use softib_shm::arena::{Arena, Block};
use softib_shm::atomics::Locker;
use softib_shm::doorbell::Message;
use softib_shm::meter::MeterPool;
use softib_shm::segment::{Segment, Worker};
use softib_shm::switchboard::{ClientId, Member};
use softib_sys::peer::Guard;
use softib_sys::program::ProgramMemory;
use softib_sys::spin::SpinLock;
use softib_sys::thread::Thread;
use softib_wire::transport::Qpn;

use crate::VerbError;
use crate::address::AddressHandle;
use crate::background::Background;
use crate::cq::CqSlot;
use crate::events::{AsyncEvent, AsyncEvents};
use crate::keys::Keys;
use crate::limits::{MAX_AH, MAX_CQ, MAX_PD, MAX_QP, MAX_SRQ};
use crate::messages::Messages;
use crate::notifier::Quota;
use crate::peer::{Identity, Peer, PeerFiles, ProcessFiles};
use crate::qp::{Group, QpSlot};
use crate::scheduler::{Scheduler, System};
use crate::serving::Server;
use crate::srq::SrqSlot;
use crate::table::{Reference, Table, lock};
use crate::timers::{Timer, Timers};
use crate::transport::Mailboxes;
use crate::words::Count;

/// What an adapter needs of the daemon. The data path calls it to meet a new peer, when a group's members have changed,
/// and for a recording, a capture or a scenario that counts bytes.
pub trait Services: Send + Sync {
    /// Another client's identity and files, or `None` if it has gone.
    fn meet(&self, client: ClientId) -> io::Result<Option<(Identity, PeerFiles)>>;
    /// The first of a run of QP numbers for this client's `block`th block of handles.
    fn claim_qpns(&self, block: u32) -> io::Result<Option<Qpn>>;
    /// Records that a QP takes a group's packets, or no longer does.
    fn attach(&self, qpn: Qpn, group: Group, is_attached: bool) -> io::Result<()>;
    /// The QPs that are attached to a group, all over the fabric.
    fn members(&self, group: Group) -> io::Result<Vec<(NodeId, Qpn)>>;
    /// Logs why something failed.
    fn explain(&self, text: String);
    /// Logs something that is no fault.
    fn note(&self, text: String);
    fn is_recording(&self) -> bool;
    fn record(&self, entry: &crate::RecordedRequest);
    fn capture(&self, frames: Vec<Frame>);
    /// Returns once the steps that waited for the bytes sent so far have been taken.
    fn await_scenario(&self);
    /// Hangs up when the daemon ends, or the host fails.
    fn connection(&self) -> BorrowedFd<'_>;
}

/// The daemon's answer to a request to open a device.
pub struct Opening {
    pub identity: Identity,
    pub fabric: OwnedFd,
    pub switchboard: OwnedFd,
    /// The daemon makes it, so that the program's own limit on the size of files does not apply.
    pub segment: OwnedFd,
}

/// Locks are taken in this order: `inbox_changes`, a QP's send side, its receive side, `keys`, a shared responder,
/// a CQ, its inbox.
pub struct Context {
    pub(crate) view: FabricView,
    pub(crate) member: Member,
    pub(crate) memory: ProgramMemory,
    pub(crate) services: Box<dyn Services>,
    pub(crate) scheduler: Box<dyn Scheduler>,
    pub(crate) is_recorded: bool,
    /// If it is, when the program last took completions.
    pub(crate) last_poll: AtomicU64,
    pub(crate) own: Arc<Peer>,
    pub(crate) peers: Mutex<HashMap<ClientId, Arc<Peer>>>,
    pub(crate) arena: Mutex<Arena>,
    pub(crate) meters: MeterPool,
    pub(crate) domains: Table<SpinLock<Option<Reference>>>,
    pub(crate) addresses: Table<SpinLock<Option<AddressHandle>>>,
    pub(crate) keys: Mutex<Keys>,
    /// Read-locked while one of this process's threads fills registered memory: for a read, for an
    /// atomic, or for a sender.
    pub(crate) memory_users: RwLock<()>,
    /// Held during an atomic, since a device has one permit for those.
    pub(crate) atomic_turn: SpinLock<()>,
    lock_attempts: AtomicU32,
    /// Held while a QP learns where its CQ's inbox is, and while a CQ gets another.
    pub(crate) inbox_changes: Mutex<()>,
    pub(crate) cqs: Table<CqSlot>,
    pub(crate) srqs: Table<SrqSlot>,
    pub(crate) qps: Table<QpSlot>,
    pub(crate) attachments: AtomicU32,
    pub(crate) events: AsyncEvents,
    pub(crate) event_pipes: Quota,
    pub(crate) timers: Timers,
    pub(crate) messages: Messages,
    pub(crate) mailboxes: Mailboxes,
    pub(crate) server: Server,
    pub(crate) closing: AtomicBool,
    /// The fatal event has been raised.
    pub(crate) has_failed: AtomicBool,
    /// Its node's count of outages when it was opened.
    outages: u16,
    pub(crate) pid: u32,
    thread: Mutex<Option<Thread>>,
    _guard: Option<Guard>,
}

impl Context {
    /// `register` gives the daemon this process's files. Also returns the program's descriptor for
    /// asynchronous events. The caller must [`close`](Self::close) the context.
    pub fn open<S: Services + 'static>(
        memory: ProgramMemory,
        services: S,
        register: impl FnOnce(&mut S, &ProcessFiles) -> io::Result<Opening>,
    ) -> io::Result<(Arc<Self>, OwnedFd)> {
        let (context, events, background) = Self::open_without_thread(memory, (services, System), register)?;
        *lock(&context.thread) = Some(background.spawn()?);
        Ok((context, events))
    }

    /// As [`Self::open`], for a caller that keeps the time and does the background work itself.
    pub fn open_without_thread<S: Services + 'static>(
        memory: ProgramMemory,
        (mut services, scheduler): (S, impl Scheduler + 'static),
        register: impl FnOnce(&mut S, &ProcessFiles) -> io::Result<Opening>,
    ) -> io::Result<(Arc<Self>, OwnedFd, Background)> {
        let (process, guard) = (ProcessFiles::create()?, Guard::new());
        let opening = register(&mut services, &process)?;
        let view = FabricView::open(opening.fabric)?;
        let member = Member::join(opening.switchboard, opening.identity.id)?;
        let files = PeerFiles { segment: opening.segment, process };
        let own = Arc::new(Peer::open_own(opening.identity, files, guard.as_ref())?);
        let (events, events_fd) = AsyncEvents::new()?;
        let context = Arc::new(Self {
            keys: Mutex::new(Keys::new(own.id)),
            outages: view.outages(own.node),
            view,
            member,
            memory,
            last_poll: AtomicU64::new(0),
            is_recorded: services.is_recording(),
            services: Box::new(services),
            scheduler: Box::new(scheduler),
            arena: Mutex::new(own.segment.arena()),
            own,
            peers: Mutex::default(),
            meters: MeterPool::default(),
            domains: Table::new("protection domain", MAX_PD),
            addresses: Table::new("address handle", MAX_AH),
            memory_users: RwLock::default(),
            lock_attempts: AtomicU32::new(0),
            inbox_changes: Mutex::default(),
            atomic_turn: SpinLock::default(),
            cqs: Table::new("CQ", MAX_CQ),
            srqs: Table::new("SRQ", MAX_SRQ),
            qps: Table::new("QP", MAX_QP),
            attachments: AtomicU32::new(0),
            events,
            event_pipes: Quota::default(),
            timers: Timers::default(),
            messages: Messages::default(),
            mailboxes: Mailboxes::default(),
            server: Server::default(),
            closing: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            pid: std::process::id(),
            thread: Mutex::default(),
            _guard: guard,
        });
        let background = Background::new(&context);
        Ok((context, events_fd, background))
    }

    /// Stops the device. Once this returns, nothing more lands in the program's memory.
    pub fn close(&self) {
        self.end_thread();
        if let Some(thread) = lock(&self.thread).take() {
            thread.join();
        }
        self.withdraw_qps();
    }

    /// Stops the device and never frees it, for a caller that may have interrupted one of its verbs. It takes no
    /// lock. Peers get no more answers once the device's thread has ended.
    pub fn abandon(self: Arc<Self>) {
        self.end_thread();
        std::mem::forget(self);
    }

    fn end_thread(&self) {
        self.closing.store(true, Release);
        self.own.doorbell.ring(Message::Wake);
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
        match self.has_failed.load(Acquire) {
            false => Ok(()),
            true => Err(VerbError::new(Errno::IO, self.fatal_cause())),
        }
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

    /// Logs a line about this device.
    pub fn explain(&self, text: &str) {
        self.services.explain(format!("{}: {text}", self.own.label));
    }

    pub fn explain_qp(&self, qpn: Qpn, text: &str) {
        self.services.explain(self.about_qp(qpn, text));
    }

    pub(crate) fn about_qp(&self, qpn: Qpn, text: &str) -> String {
        format!("{} QP {qpn}: {text}", self.own.label)
    }

    /// `object` is the program's own name for the QP, CQ or SRQ, or a port's number.
    pub(crate) fn raise(&self, event: AsyncEvent, object: u64) {
        if self.events.push(object, event as u32).is_err() {
            self.explain("an asynchronous event was lost, because the program has left too many unread");
        }
    }

    pub(crate) fn peer(&self, id: ClientId) -> io::Result<Option<Arc<Peer>>> {
        if id == self.own.id {
            return Ok(Some(Arc::clone(&self.own)));
        }
        let mut peers = lock(&self.peers);
        if !peers.contains_key(&id)
            && let Some((identity, files)) = self.services.meet(id)?
        {
            peers.insert(id, Arc::new(Peer::open(identity, files)?));
        }
        Ok(peers.get(&id).cloned())
    }

    /// `None` stops the timer.
    pub(crate) fn set_timer(&self, timer: Timer, at: Option<Instant>) {
        if self.timers.set(timer, at) {
            self.own.doorbell.ring(Message::Wake);
        }
    }

    /// For a new attempt at the locks of atomics.
    pub(crate) fn locker(&self, worker: Worker) -> Locker {
        Locker { client: self.own.id, worker, attempt: self.lock_attempts.fetch_add(1, Relaxed) as u16 }
    }

    pub(crate) fn wait_for_memory_users(&self) {
        drop(self.memory_users.write().unwrap_or_else(PoisonError::into_inner));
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
