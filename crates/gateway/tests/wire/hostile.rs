//! An external node that sends whatever some bytes say, to a host that is connected to it. It starts from sound packets
//! and then damages them, since random ones would not get past the ICRC. The seeded test and the fuzz target both use it.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rustix::net::{self, RecvFlags, SendFlags as Flags};
use softib_control::gateway::{Request, ToGateway};
use softib_control::opening::OpenGateway;
use softib_control::{Answer, Connection, packets};
use softib_gateway::{Ends, Forwarder, Outlets, frame_batch};
use softib_hca::*;
use softib_hostnet::Host;
use softib_kernel::uverbs::open_for_gateway;
use softib_sys::buffers::Buffers;
use softib_transport::batch::{self, Envelope};
use softib_wire::cm;
use softib_wire::packet::{Aeth, AtomicEth, Body, Deth, Headers, Place, Reth, Trailer};
use softib_wire::transport::{GENERAL_QKEY, Psn, Qpn};
use softib_wire::{Gid, Mtu, Pkey};

/// The region is the second of three slots. The others hold only this byte, which no frame may change or bring out.
const SLOT: usize = 8192;
const SECRET: u8 = 0xa7;
const MTU: u32 = 256;
/// The PSNs soon wrap.
const FIRST_PSN: u32 = 0xff_fffd;
const DEPTH: u32 = 16;

pub struct Hostile {
    forwarder: Forwarder,
    outlets: Inner,
    ends: Ends,
    envelope: Envelope,
    victim: Victim,
    gateway: (Arc<Context>, OwnedFd),
    /// How many of the host's work requests have succeeded, and after how many inputs its region has changed.
    pub completions: u32,
    pub writes: u32,
}

struct Victim {
    context: Arc<Context>,
    events: OwnedFd,
    buffers: Buffers,
    region: Sge,
    cq: CqHandle,
    qps: [QpHandle; 3],
    /// Of the external node.
    address: Address,
}

/// The gateway's other ends.
struct Inner {
    daemon: Connection,
    client: Option<OwnedFd>,
}

impl Outlets for Inner {
    fn takes_runs(&self) -> bool {
        true
    }

    fn to_wire(&mut self, _: &[u8], body: &[u8]) {
        assert!(
            !body.windows(32).any(|bytes| bytes == [SECRET; 32]),
            "a frame has bytes from outside the region"
        );
    }

    fn to_host(&mut self, _: &[u8]) {}

    fn to_daemon(&mut self, message: Request) {
        match message {
            Request::ExternalMad(mad) => self.daemon.notify(mad).unwrap(),
            Request::Found(found) => self.daemon.notify(found).unwrap(),
        }
    }

    fn to_client(&mut self, _: Owner, batch: &[u8]) {
        self.client.iter().for_each(|client| _ = net::send(client, batch, Flags::DONTWAIT));
    }
}

/// Zeros follow the last of its bytes.
struct Choices<'a>(std::slice::Iter<'a, u8>);

impl Choices<'_> {
    fn byte(&mut self) -> u8 {
        self.0.next().copied().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[usize::from(self.byte()) % among.len()]
    }

    /// Mostly it changes nothing.
    fn damage(&mut self, bytes: &mut Vec<u8>) {
        match self.byte() % 16 {
            0 => bytes.truncate(self.byte().into()),
            1 | 2 => {
                let (at, new) = (self.byte(), self.byte());
                bytes.iter_mut().skip(usize::from(at) % 96).take(1).for_each(|old| *old = new);
            }
            _ => {}
        }
    }
}

impl Hostile {
    pub fn new(directory: &Path) -> Self {
        let [own, other] = ["node4", "node1"].map(|name| Host::named(name.to_owned(), directory.to_owned()));
        let (daemon, network) = (Connection::to(directory).unwrap(), own.network().unwrap());
        let place = daemon
            .call(OpenGateway { host: own.name.clone(), mtus: [Mtu::B4096 as u8; 2], window: 1 << 18 })
            .unwrap();
        rustix::io::ioctl_fionbio(&daemon, true).unwrap();
        let (gateway, interface) = (open_for_gateway(&own, place.device).unwrap(), network.first_interface());
        let forwarder =
            Forwarder::new(&gateway.0, network.plan.clone(), interface, place.port, Instant::now());
        let (external, host) =
            (network.plan.spare_addresses()[1].start, other.network().unwrap().first_interface());
        let global = Some(GlobalRoute { dgid: Gid::from_ip(external.into()), ..GlobalRoute::default() });
        let dlid = gateway.0.device.fabric().port(interface.port).lid;
        Self {
            forwarder,
            outlets: Inner { daemon, client: None },
            ends: Ends { macs: [[2; 6], Forwarder::mac(&interface)], addresses: [external, host.ipv4] },
            envelope: Envelope { port: host.port, external, traffic_class: 0, hop_limit: 64 },
            victim: Victim::open(&other, Address { port: 1, dlid, global, ..Address::default() }),
            gateway,
            completions: 0,
            writes: 0,
        }
    }

    /// Panics if the gateway or the host's device does, or if a frame reaches outside the region.
    pub fn play(&mut self, bytes: &[u8]) {
        let (mut choices, mut psns) = (Choices(bytes.iter()), [FIRST_PSN; 2]);
        self.victim.connect();
        while choices.0.len() != 0 {
            let mut frames = Vec::new();
            for _ in 0..choices.pick(&[1, 1, 2, 5]) {
                self.add_frames(&mut choices, &mut psns, &mut frames);
            }
            self.forwarder.handle_frames(frames.iter().map(Vec::as_slice), Instant::now(), &mut self.outlets);
            self.forwarder.resume(Instant::now(), &mut self.outlets);
            self.forwarder.handle_timeout(Instant::now(), &mut self.outlets);
            self.pass_on_the_fabrics();
            let count = |it: &Completion| self.completions += u32::from(it.status == Status::Success);
            self.victim.context.poll_cq(self.victim.cq, usize::MAX, count).unwrap();
        }
        self.writes += u32::from(self.victim.check());
    }

    fn pass_on_the_fabrics(&mut self) {
        while let Ok((message, mut fds)) = packets::receive::<Answer<ToGateway>>(self.outlets.daemon.as_fd())
        {
            match message.unwrap() {
                ToGateway::Mad(mad) => self.forwarder.handle_mad(mad, Instant::now(), &mut self.outlets),
                ToGateway::Find(_) => {}
                ToGateway::Client(_) => self.outlets.client = fds.pop(),
            }
        }
        let mut buffer = vec![0; batch::LONGEST];
        while let Some(Ok((length @ 1.., _))) =
            self.outlets.client.as_ref().map(|client| net::recv(client, &mut buffer[..], RecvFlags::DONTWAIT))
        {
            self.forwarder.handle_batch(&mut buffer[..length], Instant::now(), &mut self.outlets);
        }
    }

    /// `psns` are the next that the RC QP expects of a request, and of an answer.
    fn add_frames(&self, choices: &mut Choices<'_>, psns: &mut [u32; 2], frames: &mut Vec<Vec<u8>>) {
        let (headers, payload) = self.choose_packet(choices);
        let psn = &mut psns[usize::from(headers.body.is_answer())];
        let headers = Headers {
            psn: Psn::new(psn.wrapping_add_signed(choices.pick(&[0, 0, 0, 0, 0, 0, -1, 1]))),
            ..headers
        };
        *psn += u32::from(headers.is_reliable && headers.psn == Psn::new(*psn));
        let (mut packet, mut bytes, mut ends) = (Vec::new(), Vec::new(), self.ends);
        headers.emit(payload.len(), &mut packet).copy_from_slice(&payload);
        choices.damage(&mut packet);
        self.envelope.begin(&mut bytes);
        (0..choices.pick(&[1, 1, 1, 3])).for_each(|_| batch::add(&mut bytes, 0, |out| out.extend(&packet)));
        batch::end(&mut bytes);
        ends.addresses[0] =
            Ipv4Addr::from(ends.addresses[0].to_bits() + choices.pick(&[0, 0, 0, 0, 0, 0, 0, 1]));
        match choices.byte() {
            0xf8.. => {
                frames.push(Ends { macs: [[2; 6], choices.pick(&[[0xff; 6], ends.macs[1]])], ..ends }.arp())
            }
            _ => frame_batch(&mut bytes, ends, true, |head, body| frames.push([head, body].concat())),
        }
        frames.last_mut().into_iter().for_each(|frame| choices.damage(frame));
    }

    fn choose_packet(&self, choices: &mut Choices<'_>) -> (Headers, Vec<u8>) {
        let Sge { address, length, lkey } = self.victim.region;
        let (place, size) =
            (choices.pick(&[Place::Only, Place::Only, Place::First, Place::Middle, Place::Last]), MTU);
        let offset = choices.pick(&[0, 0, 8, 4096, u64::from(length) - 8, u64::from(length), u64::MAX - 7]);
        let (address, rkey) = (address.wrapping_add(offset), lkey.0.0);
        let range = Reth { address, rkey, length: choices.pick(&[size, size, 8, 2 * size, length, 1 << 31]) };
        let (word, verdict) = (AtomicEth { address, rkey, swap_or_add: 1, compare: 0 }, choices.byte());
        let verdict = Aeth { syndrome: choices.pick(&[0x1f, 0x1f, 0x1f, 0x21, 0x60, verdict]), msn: 0 };
        let [immediate, key] = [Trailer::Immediate([1; 4]), Trailer::Invalidate(rkey)].map(Some);
        let trailer = choices.pick(&[None, None, immediate, key]).filter(|_| place.ends());
        let deth = Deth { qkey: GENERAL_QKEY, source: Qpn::GENERAL };
        let (body, length) = choices.pick(&[
            (Body::Send(place, trailer), size),
            (Body::Write(place, place.begins().then_some(range), trailer.map(|_| [1; 4])), size),
            (Body::Write(Place::Only, Some(range), None), range.length.min(size)),
            (Body::AtomicWrite(range), 8),
            (Body::Read(range), 0),
            (Body::FetchAdd(word), 0),
            (Body::CompareSwap(word), 0),
            (Body::Datagram(deth, None), size),
            (Body::Acknowledge(verdict), 0),
            (Body::ReadResponse(place, (place != Place::Middle).then_some(verdict)), size),
            (Body::AtomicAcknowledge(verdict, 5), 0),
        ]);
        let mut payload = vec![1; length as usize];
        let qp = if matches!(body, Body::Datagram(..)) { 2 } else { choices.pick(&[0, 0, 0, 1]) };
        let mut dest_qpn = self.victim.context.qps.qpn(self.victim.qps[qp]).unwrap();
        if qp == 2 && choices.byte() < 0x80 {
            let [local_gid, remote_gid] = self.ends.addresses.map(|address| Gid::from_ip(address.into()));
            let request =
                cm::Request { local_gid, remote_gid, mtu: 3, local_id: offset as u32, ..Default::default() };
            payload =
                cm::Message { transaction: 1, modifier: 0, body: cm::Body::Request(request) }.emit().into();
            (dest_qpn, payload[17]) = (Qpn::GENERAL, 0x10 + choices.byte() % 12);
        }
        (
            Headers {
                is_reliable: qp == 0,
                wants_ack: true,
                body,
                ..Headers::datagram(Pkey::DEFAULT, dest_qpn, deth)
            },
            payload,
        )
    }
}

impl Drop for Hostile {
    fn drop(&mut self) {
        [&self.gateway.0, &self.victim.context].iter().for_each(|context| context.close());
    }
}

impl Victim {
    const RIGHTS: Access = Access::REMOTE_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_ATOMIC);

    fn open(host: &Host, address: Address) -> Self {
        let ((context, events), mut buffers) =
            (open_for_gateway(host, 0).unwrap(), Buffers::new(3, SLOT).unwrap());
        [0, 2].into_iter().for_each(|slot| buffers.slot(slot).fill(SECRET));
        let (pd, span) = (context.domains.alloc().unwrap(), buffers.lend(1));
        let (length, access) = (span.length.into(), Access::LOCAL_WRITE | Self::RIGHTS);
        let registration = Registration { pd, address: span.address, length, iova: span.address, access };
        let lkey = Lkey(context.keys.register(&registration).unwrap().1);
        let cq = context.cqs.create(8 * DEPTH, 0, None, 0).unwrap().0;
        let capacity = Capacity { send_wr: DEPTH, recv_wr: DEPTH, send_sge: 1, recv_sge: 1, inline_data: 0 };
        let qps = [QpKind::Rc, QpKind::Uc, QpKind::Ud].map(|kind| {
            let (srq, operations, signal_all, user_handle) = (None, None, true, 0);
            let request = QpRequest {
                kind,
                pd,
                send_cq: cq,
                recv_cq: cq,
                srq,
                capacity,
                operations,
                signal_all,
                user_handle,
            };
            context.qps.create(&request).unwrap()
        });
        rustix::io::ioctl_fionbio(&events, true).unwrap();
        Self {
            context,
            events,
            buffers,
            region: Sge { address: span.address, length: span.length, lkey },
            cq,
            qps,
            address,
        }
    }

    /// Connects its QPs and posts receives. The RC one also posts requests, for answers to be forged.
    fn connect(&self) {
        use AttributeMask as M;
        let attributes = QpAttributes {
            access: Self::RIGHTS,
            port: 1,
            address: self.address,
            path_mtu: Some(Mtu::B256),
            qkey: GENERAL_QKEY,
            retry_count: 7,
            rnr_retry: 7,
            max_rd_atomic: 2,
            max_dest_rd_atomic: 2,
            dest_qpn: Qpn::new(9),
            rq_psn: Psn::new(FIRST_PSN),
            sq_psn: Psn::new(FIRST_PSN),
            ..QpAttributes::default()
        };
        let connected = [M::ACCESS_FLAGS, M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN, M::empty()];
        let reliable = [
            connected[0],
            connected[1] | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
            M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC,
        ];
        let (qps, buffer) = (&self.context.qps, |length| [Sge { length, ..self.region }]);
        for (qp, masks) in self.qps.into_iter().zip([reliable, connected, [M::QKEY, M::empty(), M::empty()]])
        {
            let steps = [
                (QpState::Init, M::PKEY_INDEX | M::PORT),
                (QpState::Rtr, M::empty()),
                (QpState::Rts, M::SQ_PSN),
            ];
            for ((state, usual), own) in steps.into_iter().zip(masks) {
                qps.modify(qp, M::STATE | usual | own, &QpAttributes { state, ..attributes }, None).unwrap();
            }
            let buffers = [2 * MTU, SLOT as u32, MTU].map(buffer);
            qps.post_recv(qp, buffers.iter().map(|entries| (0, &entries[..]))).unwrap();
        }
        let (mut poster, remote) = (
            qps.post_send(self.qps[0], CallSite::default()).unwrap(),
            Remote { address: RemoteAddress(0), rkey: Rkey::default() },
        );
        for (operation, length) in [
            (Operation::Send, 8),
            (Operation::Read(remote), 2 * MTU),
            (Operation::FetchAdd { remote, add: 1 }, 8),
        ] {
            poster.stage(0, SendFlags::empty(), operation);
            poster.set_sges(&buffer(length));
        }
        poster.admit("a request").unwrap();
        poster.finish();
    }

    /// Resets its QPs, and returns whether its region has been written.
    fn check(&mut self) -> bool {
        let reset = QpAttributes { state: QpState::Reset, ..QpAttributes::default() };
        self.qps
            .iter()
            .for_each(|qp| self.context.qps.modify(*qp, AttributeMask::STATE, &reset, None).unwrap());
        let _ = rustix::io::read(&self.events, &mut [0; 4096]);
        assert!(
            [0, 2].into_iter().all(|slot| self.buffers.slot(slot) == [SECRET; SLOT]),
            "a write has left the region"
        );
        let is_written = self.buffers.slot(1) != [0; SLOT];
        self.buffers.slot(1).fill(0);
        self.buffers.lend(1);
        is_written
    }
}
