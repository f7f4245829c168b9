//! The kernel's MAD layer: what lies between a port's two management QPs and the software on it.
//!
//! It gives each incoming MAD to the agent that is waiting or registered for it, sends requests
//! again until they are answered, and cuts long messages into RMPP segments. It does no I/O.

mod agents;
mod rmpp;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use softib_verbs::VerbError;
use softib_verbs::agent::check_message;
pub use softib_verbs::agent::{Registration, Rmpp};
use softib_wire::mad::{BASE_VERSION, Class, Header, MAD_SIZE, Mad, Method, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::{Lid, PortId};

pub use self::agents::AgentId;
use self::agents::Agents;
use self::rmpp::{Receiver, Segment, Sender};

/// The common header, which is all that comes back with a request that timed out.
pub const HEADER_SIZE: usize = 24;
/// How long Linux waits for a transfer's acknowledgements, and how long it remembers a transfer.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(10);
/// Sends and transfers that may be under way on a whole fabric.
const MAX_PENDING: usize = 1 << 20;

/// What the layer gives back: a packet to send, or news for an agent.
#[derive(Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for every MAD")]
pub enum Output {
    /// A MAD to send into the fabric.
    Packet {
        port: PortId,
        peer: Peer,
        mad: Mad,
    },
    Received {
        agent: AgentId,
        message: Message,
    },
    /// A request got no response. The message has only the request's common header.
    TimedOut {
        agent: AgentId,
        message: Message,
    },
}

/// How a request waits for its response. With no timeout it does not, and a response is dropped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retry {
    pub timeout: Duration,
    pub retries: u32,
}

/// What tells one exchange from another. Responses to different peers may share a transaction id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    port: u32,
    transaction: u64,
    class: u8,
    is_response: bool,
    is_ours: bool,
    /// The peer's LID, or 0 for our own requests, whose transaction ids are unique.
    lid: Lid,
}

impl Key {
    fn new(port: PortId, header: &Header, peer: Peer, is_ours: bool, is_response: bool) -> Self {
        let lid = if is_ours && !is_response { Lid(0) } else { peer.lid };
        Self {
            port: port.0,
            transaction: header.transaction,
            class: header.class.0,
            is_response,
            is_ours,
            lid,
        }
    }
}

struct Pending {
    agent: AgentId,
    deadline: Instant,
    work: Work,
}

enum Work {
    Sending { message: Message, retry: Retry, transfer: Option<Sender> },
    Receiving(Receiver),
}

/// The MAD layer of every port in a fabric.
#[derive(Default)]
pub struct MadLayer {
    agents: Agents,
    pending: HashMap<Key, Pending>,
    deadlines: BTreeSet<(Instant, Key)>,
    /// An index of `pending`, so that unregistering an agent need not search all of it.
    pending_by_agent: HashMap<AgentId, HashSet<Key>>,
    outputs: VecDeque<Output>,
}

/// TrapRepress keeps its trap's transaction id, and so counts as a response.
pub fn is_response(method: Method) -> bool {
    method.has_response_bit() || method == Method::TRAP_REPRESS
}

fn first_mad(bytes: &[u8]) -> Mad {
    let mut mad = [0; MAD_SIZE];
    let length = bytes.len().min(MAD_SIZE);
    mad[..length].copy_from_slice(&bytes[..length]);
    mad
}

impl MadLayer {
    pub fn register(&mut self, port: PortId, registration: Registration) -> Result<AgentId, VerbError> {
        self.agents.register(port, registration)
    }

    pub fn unregister(&mut self, agent: AgentId) {
        self.agents.unregister(agent);
        for key in self.pending_by_agent.remove(&agent).unwrap_or_default() {
            self.take(key);
        }
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Sends an agent's message. A request gets the agent's id in the high half of its transaction id.
    pub fn send(
        &mut self,
        agent: AgentId,
        mut message: Message,
        retry: Retry,
        now: Instant,
    ) -> Result<(), VerbError> {
        let (port, registration) =
            self.agents.get(agent).ok_or_else(|| VerbError::invalid("the agent is not registered"))?;
        check_message(&message.bytes, registration.rmpp)?;
        let is_response = is_response(Method(message.bytes[3]));
        if !is_response {
            message.bytes[8..12].copy_from_slice(&agent.0.to_be_bytes());
        }
        let mad = first_mad(&message.bytes);
        let is_transfer = registration.rmpp == Rmpp::Kernel && softib_wire::rmpp::is_active(&mad);
        if !is_transfer && (is_response || retry.timeout.is_zero()) {
            self.outputs.push_back(Output::Packet { port, peer: message.peer, mad });
            return Ok(());
        }
        let key = Key::new(port, &Header::parse(&mad), message.peer, true, is_response);
        if self.pending.contains_key(&key) {
            return Err(VerbError::invalid(format!(
                "transaction {:#x} is still under way",
                key.transaction as u32
            )));
        }
        if self.pending.len() >= MAX_PENDING {
            return Err(VerbError::new(rustix::io::Errno::NOMEM, "too many MADs are waiting for responses"));
        }
        // The transaction id may have been used before, and its response must not pass for a duplicate.
        self.take(Key { is_ours: false, is_response: true, lid: message.peer.lid, ..key });
        let transfer = is_transfer.then(|| Sender::new(&message.bytes));
        self.transmit(
            key,
            Pending { agent, deadline: now, work: Work::Sending { message, retry, transfer } },
            now,
        );
        Ok(())
    }

    /// Sends a MAD of the kernel's own, which keeps its transaction id and waits for nothing.
    pub fn send_alone(&mut self, port: PortId, peer: Peer, mad: Mad) {
        self.outputs.push_back(Output::Packet { port, peer, mad });
    }

    /// Sends a request, or the segments that are due, and waits.
    fn transmit(&mut self, key: Key, mut pending: Pending, now: Instant) {
        let Work::Sending { message, retry, transfer } = &mut pending.work else { return };
        let mut emit =
            |mad| self.outputs.push_back(Output::Packet { port: PortId(key.port), peer: message.peer, mad });
        let wait = match transfer {
            None => {
                emit(first_mad(&message.bytes));
                retry.timeout
            }
            Some(sender) if sender.is_done() => retry.timeout,
            Some(sender) => {
                std::iter::from_fn(|| sender.next_segment(&message.bytes)).for_each(emit);
                if retry.timeout.is_zero() { ACK_TIMEOUT } else { retry.timeout.min(ACK_TIMEOUT) }
            }
        };
        pending.deadline = now + wait;
        self.keep(key, pending);
    }

    fn keep(&mut self, key: Key, pending: Pending) {
        self.deadlines.insert((pending.deadline, key));
        self.pending_by_agent.entry(pending.agent).or_default().insert(key);
        self.pending.insert(key, pending);
    }

    fn take(&mut self, key: Key) -> Option<Pending> {
        let pending = self.pending.remove(&key)?;
        self.deadlines.remove(&(pending.deadline, key));
        self.pending_by_agent.entry(pending.agent).and_modify(|keys| _ = keys.remove(&key));
        Some(pending)
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(_, key)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            let Some(mut pending) = self.take(key) else { return };
            let Work::Sending { message, retry, transfer } = &mut pending.work else { continue };
            if retry.retries == 0 {
                message.bytes.truncate(HEADER_SIZE);
                self.outputs.push_back(Output::TimedOut { agent: pending.agent, message: message.clone() });
            } else {
                retry.retries -= 1;
                transfer.iter_mut().for_each(Sender::go_back);
                self.transmit(key, pending, now);
            }
        }
    }

    /// Takes a MAD that has arrived at a port.
    pub fn handle_packet(&mut self, port: PortId, peer: Peer, mad: &Mad, now: Instant) {
        let header = Header::parse(mad);
        if header.base_version != BASE_VERSION {
            return;
        }
        let is_response = is_response(header.method);
        let segment = Segment::parse(mad);
        // An RMPP ACK, STOP or ABORT travels against its transfer, with the response bit inverted.
        if let Some(steering @ (Segment::Ack { .. } | Segment::End)) = segment
            && self.steer(Key::new(port, &header, peer, true, !is_response), steering, now)
        {
            return;
        }
        let agent = match is_response {
            true => self.agents.on_port(AgentId((header.transaction >> 32) as u32), port),
            false => self.agents.listener(port, &header, mad),
        };
        let Some((agent, registration)) = agent else { return self.refuse(port, peer, header, mad) };
        let request = Key::new(port, &header, peer, true, false);
        let takes_strays =
            registration.takes_every_response || registration.rmpp == Rmpp::User && segment.is_some();
        let is_wanted = !is_response || takes_strays || self.is_awaited(request, peer);
        let bytes = match segment.filter(|_| registration.rmpp == Rmpp::Kernel) {
            None => is_wanted.then(|| mad.to_vec()),
            Some(Segment::Data { number, .. }) => {
                let key = Key::new(port, &header, peer, false, is_response);
                let may_start = is_wanted && number == 1 && self.pending.len() < MAX_PENDING;
                let fresh = may_start.then(|| Pending {
                    agent,
                    deadline: now,
                    work: Work::Receiving(Receiver::default()),
                });
                self.take(key).or(fresh).and_then(|pending| {
                    self.receive(key, Pending { deadline: now + RECEIVE_TIMEOUT, ..pending }, peer, mad)
                })
            }
            Some(_) => None,
        };
        if let Some(bytes) = bytes {
            if is_response && !self.pending.is_empty() {
                self.take(request);
            }
            self.outputs.push_back(Output::Received { agent, message: Message { peer, bytes } });
        }
    }

    /// Whether some agent on a port has registered for a request.
    pub fn has_listener(&self, port: PortId, mad: &Mad) -> bool {
        self.agents.listener(port, &Header::parse(mad), mad).is_some()
    }

    /// A response counts only if it comes from where the request went.
    fn is_awaited(&self, request: Key, peer: Peer) -> bool {
        self.pending.get(&request).is_some_and(|pending| match &pending.work {
            Work::Sending { message, .. } => {
                Class(request.class) == Class::SUBNET_DIRECTED || message.peer.lid == peer.lid
            }
            Work::Receiving(_) => false,
        })
    }

    /// Returns whether the acknowledgement or stop was for a transfer of ours.
    fn steer(&mut self, key: Key, steering: Segment, now: Instant) -> bool {
        let is_transfer = |pending: &Pending| matches!(pending.work, Work::Sending { transfer: Some(_), .. });
        let Some(mut pending) =
            self.pending.get(&key).is_some_and(is_transfer).then(|| self.take(key)).flatten()
        else {
            return false;
        };
        if let (Work::Sending { retry, transfer: Some(sender), .. }, Segment::Ack { number, window }) =
            (&mut pending.work, steering)
        {
            sender.acknowledge(number, window);
            if !sender.is_done() || !key.is_response && !retry.timeout.is_zero() {
                self.transmit(key, pending, now);
            }
        }
        true
    }

    /// Returns the whole message once its last segment is in.
    fn receive(&mut self, key: Key, mut pending: Pending, peer: Peer, mad: &Mad) -> Option<Vec<u8>> {
        let Work::Receiving(receiver) = &mut pending.work else { return None };
        let (ack, whole) = receiver.take(mad);
        self.outputs.extend(ack.map(|mad| Output::Packet { port: PortId(key.port), peer, mad }));
        // A finished transfer stays for a while, in case its last acknowledgement is lost.
        self.keep(key, pending);
        whole
    }

    /// A Get or a Set that nobody is registered for is answered, and anything else dropped.
    fn refuse(&mut self, port: PortId, peer: Peer, header: Header, mad: &Mad) {
        const RETURNING: u16 = 0x8000;
        if [Method::GET, Method::SET].contains(&header.method) {
            let direction = if header.class == Class::SUBNET_DIRECTED { RETURNING } else { 0 };
            let mut mad = *mad;
            Header {
                method: Method::GET_RESPONSE,
                status: Status(Status::UNSUPPORTED_ATTRIBUTE.0 | direction),
                ..header
            }
            .write(&mut mad);
            self.outputs.push_back(Output::Packet { port, peer, mad });
        }
    }
}
