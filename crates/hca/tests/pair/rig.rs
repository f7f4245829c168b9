//! The two ends, each with an RC QP, a CQ and a registered buffer.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use softib_fabric::{Fabric, Mode, NodeId, Packet, Policy, PortId};
use softib_hca::{
    Access, Address, AttributeMask, Background, Capacity, Completion, CompletionChannel, Context, CqHandle,
    Identity, Key, Lkey, MrHandle, Opening, Operation, PeerWatch, QpAttributes, QpHandle, QpKind, QpRequest,
    QpState, Registration, Registry, Remote, RemoteAddress, Rkey, Scheduler, SendFlags, Sge, Status,
};
use softib_sys::buffers::Buffers;
use softib_sys::program::ProgramMemory;
use softib_topo::{Node, NodeKind, Topology};
use softib_wire::mad::Method;
use softib_wire::smp::{DirectedPath, PortInfo, Smp, attribute};
use softib_wire::transport::Qpn;
use softib_wire::{Guid, Lid, Mtu, PortState, Rate, Speed, Width};

use crate::services::{Clients, Clock, Session};

const BUFFER: usize = 1 << 16;
const DEPTH: u32 = 512;
pub const RNR_FOR_EVER: u8 = 7;
/// What a `timeout` of 14 and a `min_rnr_timer` of 12 stand for (IBA 9.7.6.1.3 and 9.7.5.2.8).
pub const TIMEOUT: Duration = Duration::from_nanos(4096 << 14);
pub const RNR_DELAY: Duration = Duration::from_micros(640);

pub struct Pair {
    pub a: End,
    pub b: End,
    pub fabric: Fabric,
    clock: Clock,
    clients: Arc<Mutex<Clients>>,
}

pub struct End {
    pub context: Arc<Context>,
    pub port: PortId,
    pub region: MrHandle,
    background: Background,
    buffer: Buffers,
    key: Key,
    cq: CqHandle,
    qp: QpHandle,
    channel: OwnedFd,
    _events: OwnedFd,
}

impl Pair {
    /// Both QPs are in RESET.
    pub fn new() -> Self {
        Self::with_mode(Mode::Lenient)
    }

    /// A connected pair.
    pub fn under(mode: Mode) -> Self {
        Self::with_mode(mode).connect(0, 0)
    }

    fn with_mode(mode: Mode) -> Self {
        let clock = Clock(Arc::new(Mutex::new(Instant::now())));
        let mut fabric = back_to_back(clock.now());
        fabric.set_policy(Policy { mode, ..Policy::LENIENT });
        let clients =
            Clients { registry: Registry::new().unwrap(), open: Default::default(), log: Vec::new() };
        let clients = Arc::new(Mutex::new(clients));
        let [a, b] = [0, 1].map(|node| End::open(&fabric, NodeId(node), &clients, &clock));
        Self { a, b, fabric, clock, clients }
    }

    pub fn connected(retry_count: u8, rnr_retry: u8) -> Self {
        Self::new().connect(retry_count, rnr_retry)
    }

    fn connect(self, retry_count: u8, rnr_retry: u8) -> Self {
        self.a.connect(&self.b, retry_count, rnr_retry);
        self.b.connect(&self.a, retry_count, rnr_retry);
        self
    }

    /// Does the adapters' background work, each piece at its time.
    pub fn run_for(&mut self, time: Duration) {
        run(&mut [&mut self.a, &mut self.b], &self.clock, time);
    }

    /// The same, while `b`'s process is stopped.
    pub fn run_only_a_for(&mut self, time: Duration) {
        run(&mut [&mut self.a], &self.clock, time);
    }

    /// Checks that `a` completes nothing until so long from now, and gives what it completes then.
    pub fn completions_after(&mut self, time: Duration) -> Vec<(u64, Status)> {
        let moment = Duration::from_nanos(1);
        self.run_for(time - moment);
        assert_eq!(self.a.outcomes(), []);
        self.run_for(moment);
        self.a.outcomes()
    }

    pub fn log(&self) -> String {
        self.clients.lock().unwrap().log.join("\n")
    }
}

fn run(ends: &mut [&mut End], clock: &Clock, time: Duration) {
    let until = clock.now() + time;
    loop {
        let mut turns = || ends.iter_mut().filter_map(|end| end.background.turn(true)).min();
        // Each may leave a message for the other.
        turns();
        let next = turns().filter(|next| *next <= until);
        let now = next.unwrap_or(until).max(clock.now());
        *clock.0.lock().unwrap() = now;
        if next.is_none() {
            return;
        }
    }
}

/// Their LIDs are 1 and 2.
fn back_to_back(now: Instant) -> Fabric {
    let mut topology = Topology::default();
    let [a, b] = [1, 2].map(|lid| {
        let mut node = Node::new(NodeKind::Adapter, Guid(u64::from(lid) << 8), 1, format!("node{lid} hca0"));
        node.ports[1].lid = Some(Lid(lid));
        softib_topo::End { node: topology.add(node), port: 1 }
    });
    topology.connect(a, b, Rate { width: Width::X4, speed: Speed::Fdr10 }).unwrap();
    let mut fabric = Fabric::new(&topology, now).unwrap();
    let port = fabric.view().port_id(a.node, 1).unwrap();
    let mut exchange = |smp: Smp| {
        fabric.send(port, Packet::smp(Lid(1), Lid::PERMISSIVE, smp.emit()), now);
        Smp::parse(&fabric.poll_arrival().unwrap().1.mad)
    };
    let paths = [DirectedPath::LOCAL, DirectedPath::LOCAL.then(1).unwrap()];
    for (state, path) in
        [PortState::Armed, PortState::Active].into_iter().flat_map(|state| paths.map(|path| (state, path)))
    {
        let request = |method| Smp::request(method, attribute::PORT_INFO, 1).along(&path);
        let info = PortInfo::parse(&exchange(request(Method::GET)).data).unchanged();
        exchange(Smp { data: PortInfo { state: state as u8, ..info }.emit(), ..request(Method::SET) });
    }
    fabric
}

impl End {
    fn open(fabric: &Fabric, node: NodeId, clients: &Arc<Mutex<Clients>>, clock: &Clock) -> Self {
        let id = clients.lock().unwrap().registry.admit().unwrap();
        let session = Session { id, clients: Arc::clone(clients), connection: std::io::pipe().unwrap().0 };
        let (context, _events, background) =
            Context::open_without_thread(ProgramMemory::BUFFERS, (session, clock.clone()), |_, process| {
                let files = process.to_fds().map(|fd| fd.try_clone_to_owned().unwrap());
                let watch = PeerWatch::new(softib_hca::ProcessFiles::from_fds(files.into()).unwrap())?;
                let mut clients = clients.lock().unwrap();
                let identity = Identity { id, node, label: format!("node{}", node.0 + 1) };
                let opening = Opening {
                    identity: identity.clone(),
                    fabric: fabric.file().try_clone_to_owned()?,
                    switchboard: clients.registry.file().try_clone_to_owned()?,
                    segment: watch.segment().try_clone_to_owned()?,
                    is_driver: false,
                };
                clients.open.insert(id, (identity, watch));
                Ok(opening)
            })
            .unwrap();
        let (pd, buffer) = (context.domains.alloc().unwrap(), Buffers::new(1, BUFFER).unwrap());
        let (address, access) = (buffer.whole().address, Access::LOCAL_WRITE | Self::REMOTE);
        let (region, key) = context
            .keys
            .register(&Registration { pd, address, length: BUFFER as u64, iova: address, access })
            .unwrap();
        let (events, channel) = CompletionChannel::new().unwrap();
        let cq = context.cqs.create(2 * DEPTH, 0, Some(Arc::new(events)), 1).unwrap().0;
        let capacity = Capacity { send_wr: DEPTH, recv_wr: DEPTH, send_sge: 1, recv_sge: 1, inline_data: 0 };
        let request = QpRequest {
            kind: QpKind::Rc,
            pd,
            send_cq: cq,
            recv_cq: cq,
            srq: None,
            capacity,
            operations: None,
            signal_all: true,
            user_handle: 2,
        };
        let (qp, port) = (context.qps.create(&request).unwrap(), fabric.view().port_id(node, 1).unwrap());
        Self { context, port, region, background, buffer, key, cq, qp, channel, _events }
    }

    const REMOTE: Access = Access::REMOTE_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_ATOMIC);

    fn qpn(&self) -> Qpn {
        self.context.qps.qpn(self.qp).unwrap()
    }

    pub fn connect(&self, to: &Self, retry_count: u8, rnr_retry: u8) {
        use AttributeMask as M;
        let attributes = QpAttributes {
            access: Self::REMOTE,
            port: 1,
            address: Address {
                port: 1,
                dlid: to.context.device.port(1).unwrap().0.lid,
                ..Address::default()
            },
            path_mtu: Some(Mtu::B1024),
            timeout: 14,
            retry_count,
            rnr_retry,
            min_rnr_timer: 12,
            max_rd_atomic: 16,
            max_dest_rd_atomic: 16,
            dest_qpn: to.qpn(),
            ..QpAttributes::default()
        };
        for (state, mask) in [
            (QpState::Init, M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS),
            (
                QpState::Rtr,
                M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
            ),
            (QpState::Rts, M::SQ_PSN | M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC),
        ] {
            self.context
                .qps
                .modify(self.qp, mask | M::STATE, &QpAttributes { state, ..attributes }, None)
                .unwrap();
        }
    }

    pub fn state(&self) -> QpState {
        self.context.qps.query(self.qp).unwrap().attributes.state
    }

    /// The buffer is taken as words, and requests name them by index.
    pub fn remote(&self, word: u64) -> Remote {
        Remote { address: RemoteAddress(self.buffer.whole().address + 8 * word), rkey: Rkey(self.key) }
    }

    fn sge(&self, word: u64) -> Sge {
        Sge { address: self.remote(word).address.0, length: 8, lkey: Lkey(self.key) }
    }

    pub fn get(&self, word: u64) -> u64 {
        let mut bytes = [0; 8];
        ProgramMemory::BUFFERS.read(self.remote(word).address.0, &mut bytes);
        u64::from_ne_bytes(bytes)
    }

    pub fn set(&self, word: u64, value: u64) {
        ProgramMemory::BUFFERS.write(self.remote(word).address.0, &value.to_ne_bytes());
    }

    /// The index of its own word is its `wr_id` too.
    pub fn post(&self, word: u64, operation: Operation) {
        self.post_with(word, operation, SendFlags::empty());
    }

    pub fn post_with(&self, word: u64, operation: Operation, flags: SendFlags) {
        let mut poster = self.context.qps.post_send(self.qp, Default::default()).unwrap();
        poster.stage(word, flags, operation);
        poster.set_sges(&[self.sge(word)]);
        poster.admit("post").unwrap();
        poster.finish();
    }

    pub fn post_receive(&self, word: u64) {
        self.context.qps.post_recv(self.qp, [(word, &[self.sge(word)][..])].into_iter()).unwrap();
    }

    pub fn poll(&self) -> Vec<Completion> {
        self.poll_up_to(usize::MAX)
    }

    pub fn poll_up_to(&self, most: usize) -> Vec<Completion> {
        let mut completions = Vec::new();
        self.context.poll_cq(self.cq, most, |completion| completions.push(*completion)).unwrap();
        completions
    }

    pub fn arm(&self) {
        self.context.arm_cq(self.cq, false).unwrap();
    }

    /// Reads the events in its channel, and returns how many there were.
    pub fn take_events(&self) -> usize {
        let mut events = vec![0; rustix::io::ioctl_fionread(&self.channel).unwrap() as usize];
        rustix::io::read(&self.channel, &mut events).unwrap() / 8
    }

    /// Returns how many events the program is told to acknowledge.
    pub fn destroy_queues(&self) -> u32 {
        self.context.qps.destroy(self.qp).unwrap();
        self.context.cqs.destroy(self.cq).unwrap().completion
    }

    /// Polls until so many have come, for a few polls each.
    pub fn await_outcomes(&self, count: usize) -> Vec<(u64, Status)> {
        (0..4 * count).flat_map(|_| self.outcomes()).take(count).collect()
    }

    pub fn outcomes(&self) -> Vec<(u64, Status)> {
        self.poll().iter().map(|completion| (completion.wr_id, completion.status)).collect()
    }
}

pub fn successes(wr_ids: impl IntoIterator<Item = u64>) -> Vec<(u64, Status)> {
    wr_ids.into_iter().map(|wr_id| (wr_id, Status::Success)).collect()
}
