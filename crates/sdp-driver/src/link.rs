//! One connection's RC QP, and its buffers.

use std::rc::Rc;

use rustix::io::Errno;
use softib_hca::{
    Access, Capacity, Completion, Lkey, MrHandle, Operation, PdHandle, QpHandle, QpKind, QpRequest, QpState,
    Registration, Remote, RemoteAddress, Rkey, SendFlags, Sge, Status, VerbError,
};
use softib_sdp::{Receives, Region, Settings, Stream, Violation};
use softib_sys::buffers::Buffers;
use softib_sys::program::Span;
use softib_wire::transport::Qpn;

use crate::adapter::{Adapter, MOST_CONNECTIONS};
use crate::{cm, errno};

/// A message is one packet on most fabrics.
pub const RECEIVES: Receives = Receives { count: 32, size: 4096 };
const SENDS: usize = 16;
/// The receives, the sends and one RDMA read.
pub const MOST_REQUESTS: u32 = RECEIVES.count as u32 + SENDS as u32 + 1;
const BULK_SIZE: u32 = 256 << 10;
/// Beyond this, one RDMA read costs less than the sends would.
const LONGEST_BUFFERED: u32 = 16 << 10;

/// The slots of `messages` are the receives, and then the sends. A request's id is its socket's number and this byte.
const FIRST_SEND: usize = RECEIVES.count as usize;
const READ: usize = 0xff;
/// The slots of `bulk`.
const SOURCE: usize = 0;
const SINK: usize = 1;

pub fn socket_of(completion: &Completion) -> u64 {
    completion.wr_id >> 8
}

pub struct Link {
    // Declared first, so that the QP and the regions go before their buffers do.
    objects: Objects,
    socket: u64,
    qp: QpHandle,
    messages: Buffers,
    bulk: Buffers,
    messages_key: Lkey,
    source_key: Rkey,
    sink_key: Lkey,
    sends_posted: usize,
    sends_completed: usize,
}

/// A domain of its own keeps other connections' peers from reading the source.
struct Objects {
    adapter: Rc<Adapter>,
    pd: PdHandle,
    regions: Vec<MrHandle>,
    qp: Option<QpHandle>,
}

/// Why a connection can carry nothing more.
pub enum Failure {
    /// The adapter has logged the cause.
    Transport,
    Protocol(Violation),
}

fn refused(error: VerbError) -> Errno {
    error.errno()
}

impl Link {
    /// The QP is in state INIT, with its receives posted.
    pub fn new(adapter: Rc<Adapter>, socket: u64, id: &cm::Id) -> Result<Self, Errno> {
        // The driver holds one reference, and this link another.
        if Rc::strong_count(&adapter) > MOST_CONNECTIONS + 1 {
            adapter
                .context
                .device
                .explain(&format!("an adapter has at most {MOST_CONNECTIONS} SDP connections"));
            return Err(Errno::NOBUFS);
        }
        let messages = Buffers::new(FIRST_SEND + SENDS, RECEIVES.size as usize).map_err(errno)?;
        let mut bulk = Buffers::new(2, BULK_SIZE as usize).map_err(errno)?;
        let pd = adapter.context.domains.alloc().map_err(refused)?;
        let mut objects = Objects { adapter, pd, regions: Vec::new(), qp: None };
        let mut link = Self {
            messages_key: Lkey(objects.register(messages.whole(), Access::LOCAL_WRITE)?),
            source_key: Rkey(objects.register(bulk.lend(SOURCE), Access::REMOTE_READ)?),
            sink_key: Lkey(objects.register(bulk.lend(SINK), Access::LOCAL_WRITE)?),
            qp: objects.create_qp()?,
            objects,
            socket,
            messages,
            bulk,
            sends_posted: 0,
            sends_completed: 0,
        };
        link.modify(id, QpState::Init)?;
        (0..FIRST_SEND).try_for_each(|slot| link.post_receive(slot))?;
        Ok(link)
    }

    pub fn adapter(&self) -> &Rc<Adapter> {
        &self.objects.adapter
    }

    pub fn qpn(&self) -> Qpn {
        self.adapter().context.qps.qpn(self.qp).unwrap_or_default()
    }

    /// Connects the QP, once the id knows the other end.
    pub fn open(&mut self, id: &cm::Id, peers: Receives, may_read: bool) -> Result<Stream, Errno> {
        // INIT comes again, since only now is it known whether the other end reads.
        [QpState::Init, QpState::Rtr, QpState::Rts]
            .into_iter()
            .try_for_each(|state| self.modify(id, state))?;
        let Span { address, length } = self.bulk.lend(SOURCE);
        Ok(Stream::new(Settings {
            own: RECEIVES,
            peers,
            source: Region { length, rkey: self.source_key.0.0, address },
            sink_size: if may_read { BULK_SIZE } else { 0 },
            longest_buffered: LONGEST_BUFFERED,
        }))
    }

    fn modify(&self, id: &cm::Id, state: QpState) -> Result<(), Errno> {
        let (mask, attributes) = id.qp_attributes(state)?;
        self.adapter().context.qps.modify(self.qp, mask, &attributes, None).map_err(refused)
    }

    pub fn source(&mut self) -> &mut [u8] {
        self.bulk.slot(SOURCE)
    }

    pub fn sink(&mut self) -> &[u8] {
        self.bulk.slot(SINK)
    }

    /// Whether every message that was sent has arrived.
    pub fn is_idle(&self) -> bool {
        self.sends_posted == self.sends_completed
    }

    /// Posts all that the stream has ready, as far as there are slots.
    pub fn transmit(&mut self, stream: &mut Stream) -> Result<(), Errno> {
        while self.sends_posted - self.sends_completed < SENDS {
            let slot = FIRST_SEND + self.sends_posted % SENDS;
            let Some(length) = stream.poll_message(self.bulk.slot(SOURCE), self.messages.slot(slot)) else {
                break;
            };
            let sge = Sge { length: length as u32, ..self.message(slot) };
            self.post(slot, Operation::Send, sge)?;
            self.sends_posted += 1;
        }
        let Some(Region { length, rkey, address }) = stream.poll_read() else { return Ok(()) };
        let remote = Remote { address: RemoteAddress(address), rkey: Rkey(softib_hca::Key(rkey)) };
        let sink = Sge { address: self.bulk.lend(SINK).address, length, lkey: self.sink_key };
        self.post(READ, Operation::Read(remote), sink)
    }

    pub fn handle_completion(&mut self, completion: &Completion, stream: &mut Stream) -> Result<(), Failure> {
        match usize::from(completion.wr_id as u8) {
            _ if completion.status != Status::Success => return Err(Failure::Transport),
            READ => stream.handle_read(),
            FIRST_SEND.. => self.sends_completed += 1,
            slot => {
                let message = &self.messages.slot(slot)[..completion.byte_len as usize];
                stream.handle_message(message).map_err(Failure::Protocol)?;
                self.post_receive(slot).map_err(|_| Failure::Transport)?;
            }
        }
        Ok(())
    }

    fn message(&mut self, slot: usize) -> Sge {
        let Span { address, length } = self.messages.lend(slot);
        Sge { address, length, lkey: self.messages_key }
    }

    fn request_id(&self, slot: usize) -> u64 {
        self.socket << 8 | slot as u64
    }

    fn post_receive(&mut self, slot: usize) -> Result<(), Errno> {
        let request = (self.request_id(slot), &[self.message(slot)][..]);
        self.adapter().context.qps.post_recv(self.qp, [request].into_iter())
    }

    fn post(&self, slot: usize, operation: Operation, sge: Sge) -> Result<(), Errno> {
        let mut poster =
            self.adapter().context.qps.post_send(self.qp, Default::default()).ok_or(Errno::IO)?;
        poster.stage(self.request_id(slot), SendFlags::empty(), operation);
        poster.set_sges(&[sge]);
        let admitted = poster.admit("sending for an SDP socket");
        poster.finish();
        admitted
    }
}

impl Objects {
    fn register(&mut self, Span { address, length }: Span, access: Access) -> Result<softib_hca::Key, Errno> {
        let region = Registration { pd: self.pd, address, length: length.into(), iova: address, access };
        let (handle, key) = self.adapter.context.keys.register(&region).map_err(refused)?;
        self.regions.push(handle);
        Ok(key)
    }

    fn create_qp(&mut self) -> Result<QpHandle, Errno> {
        let (send_wr, recv_wr) = (SENDS as u32 + 1, RECEIVES.count.into());
        let request = QpRequest {
            kind: QpKind::Rc,
            pd: self.pd,
            send_cq: self.adapter.cq,
            recv_cq: self.adapter.cq,
            srq: None,
            capacity: Capacity { send_wr, recv_wr, send_sge: 1, recv_sge: 1, inline_data: 0 },
            operations: None,
            signal_all: true,
            user_handle: 0,
        };
        Ok(*self.qp.insert(self.adapter.context.qps.create(&request).map_err(refused)?))
    }
}

impl Drop for Objects {
    /// Nothing else refers to these objects, so none of the calls can fail.
    fn drop(&mut self) {
        let context = &self.adapter.context;
        let _ = self.qp.map(|qp| context.qps.destroy(qp));
        self.regions.iter().for_each(|region| _ = context.keys.deregister(*region));
        let _ = context.dealloc_pd(self.pd);
    }
}
