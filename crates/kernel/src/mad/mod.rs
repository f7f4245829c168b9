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

use softib_fabric::PortId;
use softib_hca::VerbError;
use softib_wire::Lid;
use softib_wire::mad::{BASE_VERSION, Class, Header, MAD_SIZE, Mad, Method, Status};
use softib_wire::message::{Message, Peer};

use self::agents::Agents;
pub use self::agents::{AgentId, Registration, Rmpp};
use self::rmpp::{Receiver, Segment, Sender};

/// The common header, which is all that comes back with a request that timed out.
pub const HEADER_SIZE: usize = 24;
/// The longest message. A table of every node of the largest subnet is a tenth of it.
pub const MAX_MESSAGE: usize = 64 << 20;
/// Linux's patience with a transfer's acknowledgements, and how long it remembers a transfer.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(10);
/// Sends and transfers that may be under way on a whole fabric.
const MAX_PENDING: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for every MAD")]
pub enum Output {
    /// For the fabric.
    Packet {
        port: PortId,
        peer: Peer,
        mad: Mad,
    },
    Received {
        agent: AgentId,
        message: Message,
    },
    /// The message has only the request's common header.
    TimedOut {
        agent: AgentId,
        message: Message,
    },
}

/// How a request waits for its response. With no timeout it does not, and a response is dropped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patience {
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
    /// 0 for our own requests, whose ids are unique.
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
    Sending { message: Message, patience: Patience, transfer: Option<Sender> },
    Receiving(Receiver),
}

#[derive(Default)]
pub struct MadLayer {
    agents: Agents,
    pending: HashMap<Key, Pending>,
    deadlines: BTreeSet<(Instant, Key)>,
    /// So that an agent that leaves costs only what it has pending itself.
    pending_by_agent: HashMap<AgentId, HashSet<Key>>,
    outputs: VecDeque<Output>,
}

/// TrapRepress keeps its trap's transaction id, and so counts as a response.
fn is_response(method: Method) -> bool {
    method.has_response_bit() || method == Method::TRAP_REPRESS
}

fn first_mad(bytes: &[u8]) -> Mad {
    let mut mad = [0; MAD_SIZE];
    let length = bytes.len().min(MAD_SIZE);
    mad[..length].copy_from_slice(&bytes[..length]);
    mad
}

/// Refuses what Linux refuses to send.
pub fn check_message(bytes: &[u8], rmpp: Rmpp) -> Result<(), VerbError> {
    let is_transfer = rmpp == Rmpp::Kernel && rmpp::is_active(&first_mad(bytes));
    let most = if is_transfer { MAX_MESSAGE } else { MAD_SIZE };
    match (rmpp::HEADER_END..=most).contains(&bytes.len()) {
        true => Ok(()),
        false => Err(VerbError::invalid(format!(
            "the MAD has {} bytes, and must have {} to {most}. A longer one needs an agent with an RMPP version, and the active flag",
            bytes.len(),
            rmpp::HEADER_END
        ))),
    }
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

    pub fn send(
        &mut self,
        agent: AgentId,
        mut message: Message,
        patience: Patience,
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
        let is_transfer = registration.rmpp == Rmpp::Kernel && rmpp::is_active(&mad);
        if !is_transfer && (is_response || patience.timeout.is_zero()) {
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
        // The id may have been used before, and its response must not pass for a duplicate.
        self.take(Key { is_ours: false, is_response: true, lid: message.peer.lid, ..key });
        let transfer = is_transfer.then(|| Sender::new(&message.bytes));
        self.transmit(
            key,
            Pending { agent, deadline: now, work: Work::Sending { message, patience, transfer } },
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
        let Work::Sending { message, patience, transfer } = &mut pending.work else { return };
        let mut emit =
            |mad| self.outputs.push_back(Output::Packet { port: PortId(key.port), peer: message.peer, mad });
        let wait = match transfer {
            None => {
                emit(first_mad(&message.bytes));
                patience.timeout
            }
            Some(sender) if sender.is_done() => patience.timeout,
            Some(sender) => {
                std::iter::from_fn(|| sender.next_segment(&message.bytes)).for_each(emit);
                if patience.timeout.is_zero() { ACK_TIMEOUT } else { patience.timeout.min(ACK_TIMEOUT) }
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
            let Work::Sending { message, patience, transfer } = &mut pending.work else { continue };
            if patience.retries == 0 {
                message.bytes.truncate(HEADER_SIZE);
                self.outputs.push_back(Output::TimedOut { agent: pending.agent, message: message.clone() });
            } else {
                patience.retries -= 1;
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
        // What steers a transfer travels against it, with the response bit the other way.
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
        if let (Work::Sending { patience, transfer: Some(sender), .. }, Segment::Ack { number, window }) =
            (&mut pending.work, steering)
        {
            sender.acknowledge(number, window);
            if !sender.is_done() || !key.is_response && !patience.timeout.is_zero() {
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
