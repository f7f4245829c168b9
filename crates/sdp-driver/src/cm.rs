//! A host's rdma_cm, through the commands that librdmacm uses.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::io::Errno;
use softib_control::Connection;
use softib_hca::{Access, Address, AttributeMask, GlobalRoute, QpAttributes, QpState};
use softib_hostnet::Host;
use softib_kernel::ucma::{self, abi, ip};
use softib_wire::transport::{Psn, Qpn};
use softib_wire::{Gid, Guid, Lid, Mtu, Sl};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// As long as Linux goes on asking by ARP.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRIES: u8 = 7;
/// Credits rule out a missing receive, so a peer that lacks one is not waited for without end.
const RNR_RETRIES: u8 = 6;

pub struct Channel {
    pub host: Host,
    commands: ucma::Channel,
    tokens: Connection,
}

pub struct Event {
    /// The number of the socket that the id is for.
    pub socket: u64,
    /// An [`softib_cm::EventKind`].
    pub kind: u32,
    pub id: u32,
    pub private: Vec<u8>,
    /// Whether the other end serves RDMA reads.
    pub allows_reads: bool,
}

impl Channel {
    /// A `sibling` lends its connection for commands.
    pub fn open(host: Host, sibling: Option<&Self>) -> Result<Self, Errno> {
        let (commands, tokens) = ucma::Channel::open(&host, sibling.map(|other| other.commands.clone()))?;
        Ok(Self { host, commands, tokens })
    }

    pub fn next_event(&self) -> Option<Event> {
        let event: abi::Event = self.ask(abi::GET_EVENT, abi::Ask::new_zeroed()).ok()?;
        let (theirs, _) = abi::Parameters::read_from_prefix(&event.details).ok()?;
        Some(Event {
            socket: event.tag,
            kind: event.kind,
            id: event.id,
            private: theirs.private[..theirs.private_length.into()].to_vec(),
            allows_reads: theirs.initiator_depth != 0,
        })
    }

    fn ask<R: FromBytes>(&self, command: u32, body: impl IntoBytes + Immutable) -> Result<R, Errno> {
        let response =
            self.commands.call(self.as_fd(), command, body.as_bytes(), &[], size_of::<R>() as u16)?;
        R::read_from_bytes(&response).map_err(|_| Errno::IO)
    }
}

/// It is readable while an event waits, and hangs up when the host fails or becomes a guest.
impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tokens.as_fd()
    }
}

/// An id in SDP's port space. Dropping it rejects or ends its connection.
pub struct Id {
    pub channel: Rc<Channel>,
    number: u32,
}

/// Where an id is, as far as that is known.
pub struct Location {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub adapter: Guid,
}

impl Id {
    pub fn create(channel: Rc<Channel>, socket: u64) -> Result<Self, Errno> {
        let number =
            channel.ask(abi::CREATE_SDP_ID, abi::CreateId { tag: socket, ..FromZeros::new_zeroed() })?;
        Ok(Self { channel, number })
    }

    /// The id that came with a connect request.
    pub fn of_request(channel: Rc<Channel>, request: &Event) -> Self {
        Self { channel, number: request.id }
    }

    pub fn keep_to_ipv6(&self) -> Result<(), Errno> {
        const FAMILY_ONLY: u32 = 2;
        let option = abi::SetOption { value: 0, id: self.number, level: 0, name: FAMILY_ONLY, length: 4 };
        let Channel { commands, tokens, .. } = &*self.channel;
        commands.call(tokens.as_fd(), abi::SET_OPTION, option.as_bytes(), 1i32.as_bytes(), 0).map(drop)
    }

    pub fn bind(&self, address: SocketAddr) -> Result<(), Errno> {
        self.channel.ask(abi::BIND_IP, abi::BindIp { response: 0, address: padded(address), id: self.number })
    }

    pub fn listen(&self) -> Result<(), Errno> {
        self.channel.ask(abi::LISTEN, abi::Tell { id: self.number, value: 0 })
    }

    pub fn resolve_address(&self, to: SocketAddr) -> Result<(), Errno> {
        let (id, timeout_ms) = (self.number, RESOLVE_TIMEOUT.as_millis() as u32);
        self.channel
            .ask(abi::RESOLVE_IP, abi::ResolveIp { source: [0; _], destination: padded(to), id, timeout_ms })
    }

    pub fn resolve_route(&self) -> Result<(), Errno> {
        self.channel
            .ask(abi::RESOLVE_ROUTE, abi::Tell { id: self.number, value: RESOLVE_TIMEOUT.as_millis() as u32 })
    }

    pub fn location(&self) -> Result<Location, Errno> {
        let known: abi::QueriedAddresses = self.channel.ask(abi::QUERY, self.question(0))?;
        let (local, peer) = ip::read(&known.source).zip(ip::read(&known.destination)).ok_or(Errno::INVAL)?;
        Ok(Location { local, peer, adapter: Guid(known.node_guid.get()) })
    }

    pub fn connect(&self, qpn: Qpn, hello: &[u8]) -> Result<(), Errno> {
        self.channel.ask(abi::CONNECT, self.offer(qpn, hello, true))
    }

    pub fn accept(&self, socket: u64, qpn: Qpn, hello_ack: &[u8], reads: bool) -> Result<(), Errno> {
        self.channel.ask(abi::ACCEPT, abi::Accept { tag: socket, connect: self.offer(qpn, hello_ack, reads) })
    }

    /// Answers the other end's reply.
    pub fn confirm(&self) -> Result<(), Errno> {
        let connect = abi::Connect { id: self.number, ..FromZeros::new_zeroed() };
        self.channel.ask(abi::ACCEPT, abi::Accept { tag: 0, connect })
    }

    /// What takes the id's QP to a state.
    pub fn qp_attributes(&self, state: QpState) -> Result<(AttributeMask, QpAttributes), Errno> {
        let given: abi::QpAttributes = self.channel.ask(abi::INIT_QP_ATTR, self.question(state as u32))?;
        let attributes = QpAttributes {
            state,
            access: Access::from_bits_truncate(given.access),
            pkey_index: given.pkey_index,
            port: given.port,
            address: address(given.route),
            path_mtu: Mtu::from_code(given.path_mtu as u8),
            timeout: given.timeout,
            retry_count: given.retry_cnt,
            rnr_retry: given.rnr_retry,
            min_rnr_timer: given.min_rnr_timer,
            rq_psn: Psn::new(given.rq_psn),
            sq_psn: Psn::new(given.sq_psn),
            max_rd_atomic: given.max_rd_atomic,
            max_dest_rd_atomic: given.max_dest_rd_atomic,
            dest_qpn: Qpn::new(given.dest_qpn),
            ..QpAttributes::default()
        };
        Ok((AttributeMask::from_bits_truncate(given.mask), attributes))
    }

    fn question(&self, value: u32) -> abi::Ask {
        abi::Ask { response: 0, id: self.number, value }
    }

    fn offer(&self, qpn: Qpn, private: &[u8], reads: bool) -> abi::Connect {
        let mut parameters = abi::Parameters {
            qpn: qpn.get(),
            private_length: private.len() as u8,
            responder_resources: 1,
            initiator_depth: reads.into(),
            retry_count: RETRIES,
            rnr_retry_count: RNR_RETRIES,
            valid: 1,
            ..FromZeros::new_zeroed()
        };
        parameters.private[..private.len()].copy_from_slice(private);
        abi::Connect { parameters, id: self.number, ..FromZeros::new_zeroed() }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // It fails only if the channel is gone, and the id with it.
        let _ = self.channel.ask::<u32>(abi::DESTROY_ID, self.question(0));
    }
}

fn padded(address: SocketAddr) -> abi::ShortAddress {
    let bytes = ip::bytes(address);
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

fn address(route: abi::Route) -> Address {
    let abi::Route {
        flow_label,
        sgid_index,
        hop_limit,
        traffic_class,
        port,
        source_path_bits,
        static_rate,
        ..
    } = route;
    let global =
        GlobalRoute { dgid: Gid::from_bytes(route.dgid), flow_label, sgid_index, hop_limit, traffic_class };
    let global = (route.is_global != 0).then_some(global);
    Address { port, dlid: Lid(route.dlid), sl: Sl::new(route.sl), source_path_bits, static_rate, global }
}
