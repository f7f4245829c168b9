//! A request and its answers, cut into packets (IBA 9.4). Only a probed path needs them one by one.

use std::ops::Range;

use smallvec::SmallVec;
use softib_wire::packet::{self, Place, opcode};
use softib_wire::transport::{Psn, packet_count};

use super::origin::Origin;
use crate::request::Request;
use crate::verbs::{Operation, QpKind, Remote, SendFlags};

/// One packet, from its BTH on.
pub struct Packet {
    pub opcode: u8,
    pub psn: Psn,
    pub is_solicited: bool,
    pub wants_ack: bool,
    pub extended: SmallVec<[u8; 32]>,
    /// Its part of the request's own buffers.
    pub payload: Range<u32>,
}

pub struct Segments<'a> {
    origin: &'a Origin<'a>,
    request: &'a Request,
    mtu: u32,
    /// The packets that carry the payload, whichever way it goes.
    pub count: u32,
    /// How many messages the responder has completed before this one.
    earlier: u32,
}

impl<'a> Segments<'a> {
    pub fn of(origin: &'a Origin<'a>, request: &'a Request, earlier: u32) -> Self {
        let mtu = if origin.kind == QpKind::Ud { softib_wire::Mtu::B4096 } else { origin.attributes.mtu() };
        Self { origin, request, mtu: mtu.bytes(), count: packet_count(request.length as u32, mtu), earlier }
    }

    /// The requester's packet with this index. For a read, it asks for the responses from that one on.
    pub fn request(&self, index: u32) -> Packet {
        let (place, length) = (Place::of(index, self.count), self.request.length as u32);
        let mut extended = SmallVec::new();
        if let Some(datagram) = self.request.datagram {
            extended.extend(packet::deth(datagram.qkey, self.origin.qpn));
        }
        let mut target = |remote: Remote, offset: u32, rest: &[u8]| {
            extended.extend(remote.address.0.wrapping_add(offset.into()).to_be_bytes());
            extended.extend(remote.rkey.get().to_be_bytes());
            extended.extend_from_slice(rest);
        };
        let operation = self.request.operation;
        match operation {
            Operation::Write(remote)
            | Operation::WriteWithImmediate(remote, _)
            | Operation::AtomicWrite(remote)
                if place.begins() =>
            {
                target(remote, 0, &length.to_be_bytes())
            }
            Operation::Read(remote) => {
                target(remote, index * self.mtu, &(length - index * self.mtu).to_be_bytes())
            }
            Operation::CompareSwap { remote, compare, swap } => {
                target(remote, 0, [swap, compare].map(u64::to_be_bytes).as_flattened())
            }
            Operation::FetchAdd { remote, add } => {
                target(remote, 0, [add, 0].map(u64::to_be_bytes).as_flattened())
            }
            _ => {}
        }
        let (code, last_header) = match operation {
            // Programs give immediate data in the wire's order, and a key in their own.
            Operation::SendWithImmediate(data) => (opcode::SEND_WITH_IMMEDIATE, Some(data.to_ne_bytes())),
            Operation::WriteWithImmediate(_, data) => {
                (opcode::WRITE_WITH_IMMEDIATE, Some(data.to_ne_bytes()))
            }
            Operation::SendWithInvalidate(rkey) => {
                (opcode::SEND_WITH_INVALIDATE, Some(rkey.get().to_be_bytes()))
            }
            Operation::Write(_) => (opcode::WRITE, None),
            Operation::AtomicWrite(_) => ([opcode::ATOMIC_WRITE; 4], None),
            Operation::Read(_) => ([opcode::READ; 4], None),
            Operation::CompareSwap { .. } => ([opcode::COMPARE_SWAP; 4], None),
            Operation::FetchAdd { .. } => ([opcode::FETCH_ADD; 4], None),
            Operation::Send | Operation::Bind(_) | Operation::Invalidate(_) => (opcode::SEND, None),
        };
        extended.extend(last_header.filter(|_| place.ends()).into_iter().flatten());
        let transport = match self.origin.kind {
            QpKind::Rc => opcode::RC,
            QpKind::Uc => opcode::UC,
            QpKind::Ud => opcode::UD,
        };
        let takes_receive = last_header.is_some() || matches!(operation, Operation::Send);
        Packet {
            opcode: transport | code[place as usize],
            psn: self.psn(index),
            is_solicited: takes_receive && place.ends() && self.request.flags.contains(SendFlags::SOLICITED),
            wants_ack: self.origin.kind == QpKind::Rc && (place.ends() || operation.fetches()),
            extended,
            payload: if operation.fetches() { 0..0 } else { self.payload(index) },
        }
    }

    /// A packet of the response to a read that asked for those from `first` on.
    pub fn read_response(&self, first: u32, index: u32) -> Packet {
        let place = Place::of(index - first, self.count - first);
        let mut segment = self.acknowledgement(index, packet::syndrome::ACK);
        if place == Place::Middle {
            segment.extended.clear();
        }
        Packet { opcode: opcode::READ_RESPONSE[place as usize], payload: self.payload(index), ..segment }
    }

    pub fn atomic_response(&self, found: u64) -> Packet {
        let mut segment = self.acknowledgement(0, packet::syndrome::ACK);
        segment.extended.extend(found.to_be_bytes());
        Packet { opcode: opcode::ATOMIC_ACKNOWLEDGE, ..segment }
    }

    /// An ACK or a NAK.
    pub fn acknowledgement(&self, index: u32, syndrome: u8) -> Packet {
        let completed = self.earlier.wrapping_add((syndrome == packet::syndrome::ACK).into());
        let [_, high, middle, low] = completed.to_be_bytes();
        Packet {
            opcode: opcode::ACKNOWLEDGE,
            psn: self.psn(index),
            is_solicited: false,
            wants_ack: false,
            extended: SmallVec::from_slice(&[syndrome, high, middle, low]),
            payload: 0..0,
        }
    }

    fn psn(&self, index: u32) -> Psn {
        self.origin.attributes.sq_psn.after(index)
    }

    fn payload(&self, index: u32) -> Range<u32> {
        let start = index * self.mtu;
        start..(self.request.length as u32).min(start.saturating_add(self.mtu))
    }
}
