//! An open device, with the buffers and queues that all of its interfaces share.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use softib_cm::Wiring;
use softib_hca::{
    Access, Address, AhHandle, AttributeMask as M, Capacity, Completion, CompletionChannel, Context,
    CqHandle, Lkey, Operation, PdHandle, QpAttributes, QpHandle, QpKind, QpRequest, QpState, Registration,
    SendFlags, Sge, SrqHandle, Status, VerbError,
};
use softib_hostnet::Host;
use softib_sys::buffers::Buffers;
use softib_sys::program::{ProgramMemory, Span};
use softib_wire::Mtu;
use softib_wire::transport::{Qpn, size};

/// Holds the longest frame that a TAP gives, and so any connected message.
const LARGE_SLOT: usize = (64 << 10) + 64;
const DATAGRAM_SLOT: usize = size::GRH as usize + 4096;
const SEND_SLOTS: usize = 512;
/// The most sends in flight on one connection. It is above the 96 packets of TCP's widest usual window, and leaves
/// slots for others when a neighbour is cut off.
const SENDS_PER_QP: u32 = 128;
/// The receive buffers for each [`Transport`]. A datagram is lost if none is free, so datagrams have many. A
/// connection's sender waits for one, so a few are enough, and they stay in the cache.
const RECEIVE_SLOTS: [usize; 2] = [2048, 32];
/// The code for about 67 ms. A packet is tried 8 times.
const ACK_TIMEOUT: u8 = 14;

/// Which of an adapter's receive queues a QP uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Datagram,
    Connected,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Qp {
    pub handle: QpHandle,
    pub number: Qpn,
}

/// Where a send goes. A datagram has an address handle, a QP number and a Q_Key too.
#[derive(Clone, Copy)]
pub struct Target(pub Qp, pub Option<(AhHandle, Qpn, u32)>);

struct Pool {
    buffers: Buffers,
    lkey: Lkey,
}

impl Pool {
    fn new(context: &Context, pd: PdHandle, count: usize, size: usize) -> Result<Self> {
        let buffers = Buffers::new(count, size)?;
        let Span { address, length } = buffers.whole();
        let region =
            Registration { pd, address, length: length.into(), iova: address, access: Access::LOCAL_WRITE };
        Ok(Self { lkey: Lkey(context.keys.register(&region)?.1), buffers })
    }

    fn sge(&mut self, slot: usize) -> Sge {
        let Span { address, length } = self.buffers.lend(slot);
        Sge { address, length, lkey: self.lkey }
    }
}

/// Closes the device, after which nothing lands in a buffer.
struct Device(Arc<Context>);

impl Drop for Device {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// An open device, with its CQs and its send and receive buffers.
pub struct Adapter {
    // Declared first, so that the device closes before the pools are freed.
    device: Device,
    events: OwnedFd,
    arrivals: OwnedFd,
    pd: PdHandle,
    send_cq: CqHandle,
    receive_cq: CqHandle,
    sends: Pool,
    /// The free send slots. The last is filled next, as it is the likeliest to be in the cache.
    free: Vec<usize>,
    in_flight: HashMap<Qpn, u32>,
    /// By [`Transport`]: the receive buffers, and their SRQ.
    receives: Vec<(Pool, SrqHandle)>,
    /// The QPs that are yet to be destroyed. Destroying a QP discards its completions, so each waits until its buffers
    /// are back.
    retired: Vec<Qp>,
}

impl Adapter {
    /// Opens a device. `None` while the host is down.
    pub fn open(host: &Host, device: u32) -> Result<Option<Self>> {
        let opened = softib_kernel::uverbs::open_for_driver(host, device, ProgramMemory::BUFFERS)?;
        opened.map(|(context, events)| Self::set_up(Device(context), events)).transpose()
    }

    fn set_up(device: Device, events: OwnedFd) -> Result<Self> {
        let (context, (channel, arrivals)) = (&device.0, CompletionChannel::new()?);
        [&events, &arrivals].iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        let pd = context.domains.alloc()?;
        let (send_cq, _) = context.cqs.create(SEND_SLOTS as u32, 0, None, 0)?;
        let all_receives = RECEIVE_SLOTS.iter().sum::<usize>() as u32;
        let (receive_cq, _) = context.cqs.create(all_receives, 0, Some(Arc::new(channel)), 0)?;
        let mut receives = Vec::new();
        for (count, size) in RECEIVE_SLOTS.into_iter().zip([DATAGRAM_SLOT, LARGE_SLOT]) {
            receives
                .push((Pool::new(context, pd, count, size)?, context.srqs.create(pd, count as u32, 1, 0)?));
        }
        let sends = Pool::new(context, pd, SEND_SLOTS, LARGE_SLOT)?;
        let (free, in_flight, retired) = ((0..SEND_SLOTS).rev().collect(), HashMap::new(), Vec::new());
        let mut adapter = Self {
            device,
            events,
            arrivals,
            pd,
            send_cq,
            receive_cq,
            sends,
            free,
            in_flight,
            receives,
            retired,
        };
        for transport in [Transport::Datagram, Transport::Connected] {
            (0..RECEIVE_SLOTS[transport as usize]).for_each(|slot| adapter.post_receive(transport, slot));
        }
        Ok(adapter)
    }

    pub fn context(&self) -> &Context {
        &self.device.0
    }

    /// Two pipes: one is readable after an asynchronous event, and the other after a packet has arrived.
    pub fn pipes(&self) -> [BorrowedFd<'_>; 2] {
        [self.events.as_fd(), self.arrivals.as_fd()]
    }

    pub fn create_address(&self, address: Address) -> Result<AhHandle, VerbError> {
        self.context().addresses.create(self.pd, address)
    }

    /// Creates a QP. A datagram QP is ready to send, and a connected one is ready for [`Self::connect`].
    pub fn create_qp(&self, transport: Transport, port: u8, pkey_index: u16) -> Result<Qp, VerbError> {
        let is_datagram = transport == Transport::Datagram;
        let send_wr = if is_datagram { SEND_SLOTS as u32 } else { SENDS_PER_QP };
        let handle = self.context().qps.create(&QpRequest {
            kind: if is_datagram { QpKind::Ud } else { QpKind::Rc },
            pd: self.pd,
            send_cq: self.send_cq,
            recv_cq: self.receive_cq,
            srq: Some(self.receives[transport as usize].1),
            capacity: Capacity { send_wr, recv_wr: 0, send_sge: 1, recv_sge: 0, inline_data: 0 },
            operations: None,
            signal_all: true,
            user_handle: 0,
        })?;
        let qp = Qp { handle, number: self.context().qps.qpn(handle).unwrap_or_default() };
        let attributes = QpAttributes { port, pkey_index, ..QpAttributes::default() };
        let own = if is_datagram { M::QKEY } else { M::ACCESS_FLAGS };
        self.modify(qp, QpState::Init, M::PORT | M::PKEY_INDEX | own, attributes)
            .inspect_err(|_| _ = self.context().qps.destroy(handle))?;
        if is_datagram {
            self.context().qps.block_own_multicast(handle)?;
            self.modify(qp, QpState::Rtr, M::empty(), attributes)?;
            self.modify(qp, QpState::Rts, M::SQ_PSN, attributes)?;
        }
        Ok(qp)
    }

    pub fn set_qkey(&self, qp: Qp, qkey: u32) -> Result<(), VerbError> {
        self.modify(qp, QpState::Rts, M::QKEY, QpAttributes { qkey, ..QpAttributes::default() })
    }

    pub fn connect(&self, qp: Qp, wiring: &Wiring) -> Result<(), VerbError> {
        let attributes = QpAttributes {
            address: wiring.address,
            path_mtu: Mtu::from_code(wiring.mtu),
            dest_qpn: wiring.remote_qpn,
            rq_psn: wiring.receive_psn,
            sq_psn: wiring.send_psn,
            min_rnr_timer: 1,
            timeout: ACK_TIMEOUT,
            retry_count: 7,
            rnr_retry: 7,
            ..QpAttributes::default()
        };
        let to_receive =
            M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
        self.modify(qp, QpState::Rtr, to_receive, attributes)?;
        let to_send = M::SQ_PSN | M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
        self.modify(qp, QpState::Rts, to_send, attributes)
    }

    fn modify(&self, qp: Qp, state: QpState, mask: M, attributes: QpAttributes) -> Result<(), VerbError> {
        self.context().qps.modify(qp.handle, mask | M::STATE, &QpAttributes { state, ..attributes }, None)
    }

    /// Flushes a QP's work, and leaves the QP for [`Self::destroy_retired`].
    pub fn retire(&mut self, qp: Qp) {
        // This fails only if the device has failed, and then nothing more completes.
        let _ = self.modify(qp, QpState::Error, M::empty(), QpAttributes::default());
        self.retired.push(qp);
    }

    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Destroys the retired QPs that have no sends in flight. Call it when both CQs have just been emptied.
    pub fn destroy_retired(&mut self) {
        for qp in std::mem::take(&mut self.retired) {
            match self.in_flight.contains_key(&qp.number) {
                true => self.retired.push(qp),
                false => drop(self.context().qps.destroy(qp.handle)),
            }
        }
    }

    /// The buffer in which to build the next packet. One is always kept free.
    pub fn draft(&mut self) -> &mut [u8] {
        self.sends.buffers.slot(self.free[self.free.len() - 1])
    }

    /// Sends part of the draft. As on a wire, a packet that finds no room is dropped.
    pub fn send_draft(&mut self, Target(qp, datagram): Target, start: usize, end: usize) {
        let is_full = datagram.is_none() && self.in_flight.get(&qp.number) == Some(&SENDS_PER_QP);
        let [_, .., slot] = self.free[..] else { return };
        let Some(mut poster) =
            self.device.0.qps.post_send(qp.handle, Default::default()).filter(|_| !is_full)
        else {
            return;
        };
        let whole = self.sends.sge(slot);
        poster.stage(slot as u64, SendFlags::empty(), Operation::Send);
        poster.set_sges(&[Sge {
            address: whole.address + start as u64,
            length: (end - start) as u32,
            ..whole
        }]);
        if let Some((handle, qpn, qkey)) = datagram {
            poster.set_destination(handle, qpn.get(), qkey);
        }
        if poster.admit("sending a frame").is_ok() {
            self.free.pop();
            *self.in_flight.entry(qp.number).or_default() += 1;
        }
        poster.finish();
    }

    pub fn send(&mut self, target: Target, packet: &[u8]) {
        self.draft()[..packet.len()].copy_from_slice(packet);
        self.send_draft(target, 0, packet.len());
    }

    /// Takes back the buffers of finished sends, and returns the QPs whose sends have failed.
    pub fn reap_sends(&mut self) -> Vec<Qpn> {
        let Self { device, send_cq, free, in_flight, .. } = self;
        let mut failed = Vec::new();
        if !in_flight.is_empty() {
            let _ = device.0.poll_cq(*send_cq, SEND_SLOTS, |completion| {
                free.push(completion.wr_id as usize);
                let left = in_flight.remove(&completion.qpn).unwrap_or(1) - 1;
                in_flight.extend((left != 0).then_some((completion.qpn, left)));
                failed.extend((completion.status != Status::Success).then_some(completion.qpn));
            });
        }
        failed
    }

    /// Shows each packet that has arrived to `take`, and returns whether there was any.
    pub fn receive(&mut self, mut take: impl FnMut(&Completion, Transport, &[u8])) -> bool {
        let mut completions = Vec::new();
        let _ =
            self.context().poll_cq(self.receive_cq, usize::MAX, |completion| completions.push(*completion));
        for completion in &completions {
            let transport =
                if completion.wr_id & 1 == 0 { Transport::Datagram } else { Transport::Connected };
            let slot = (completion.wr_id >> 1) as usize;
            if completion.status == Status::Success {
                let buffer = self.receives[transport as usize].0.buffers.slot(slot);
                take(completion, transport, &buffer[..completion.byte_len as usize]);
            }
            self.post_receive(transport, slot);
        }
        !completions.is_empty()
    }

    /// Has the next arrival make the pipe readable.
    pub fn expect_arrival(&self) {
        let _ = self.context().arm_cq(self.receive_cq, false);
    }

    fn post_receive(&mut self, transport: Transport, slot: usize) {
        let (pool, srq) = &mut self.receives[transport as usize];
        let request = ((slot as u64) << 1 | transport as u64, &[pool.sge(slot)][..]);
        // The queue has a place for each slot, so this fails only if the device has failed.
        let _ = self.device.0.srqs.post(*srq, [request].into_iter());
    }
}
