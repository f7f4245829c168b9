//! Reading the work requests on a guest's send queue.

use softib_hca::{Key, Operation, Remote, Rkey};

use crate::abi::command::Status;
use crate::abi::entries::wqe_opcode::*;
use crate::abi::entries::{
    Control, Data, Destination, FastRegistration, Invalidation, Operands, RemoteAddress, SEGMENT,
};
use crate::error::{Refusal, Result};
use crate::memory::{Memory, WorkRing};
use crate::receives::{Sges, sge_of};

/// The most that a request's count of segments can say.
pub const LONGEST_REQUEST: usize = 63 * SEGMENT;

/// The driver keeps this in a signed number, so it is half of what InfiniBand allows.
pub const LONGEST_MESSAGE: u64 = 1 << 30;

pub struct SendQueue {
    pub ring: WorkRing,
    /// How many requests have been read. It wraps.
    pub taken: u32,
}

/// A copy of one request, which the guest can no longer change.
pub struct Wqe {
    pub control: Control,
    bytes: [u8; LONGEST_REQUEST],
    /// `None` if it claims to be empty, or longer than its place in the queue.
    length: Option<usize>,
}

impl SendQueue {
    /// The next request, if the guest has posted it.
    pub fn peek(&self, memory: &Memory) -> Result<Option<Wqe>> {
        let address = self.ring.address(memory, self.taken)?;
        if (memory.ram.load(address)?[0] >> 7 != 0) != (self.taken & self.ring.size() != 0) {
            return Ok(None);
        }
        let (control, mut bytes) = (Control::parse(&memory.read(address)?), [0; LONGEST_REQUEST]);
        let length = Some(usize::from(control.segments) * SEGMENT);
        let length = length.filter(|length| (SEGMENT..=self.ring.stride()).contains(length));
        memory.ram.read(address, &mut bytes[..length.unwrap_or(0)])?;
        Ok(Some(Wqe { control, bytes, length }))
    }

    /// Passes over the next request, and returns the index for its completion.
    pub fn pop(&mut self) -> u16 {
        self.taken = self.taken.wrapping_add(1);
        self.taken.wrapping_sub(1) as u16
    }
}

pub enum Work {
    Transfer(Transfer),
    Register(FastRegistration),
    Invalidate(Key),
    Nothing,
}

pub struct Transfer {
    pub operation: Operation,
    pub destination: Option<Destination>,
    /// It has either these or inline data.
    pub sges: Sges,
    pub inline: Vec<u8>,
}

impl Transfer {
    pub fn length(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.length)).sum::<u64>() + self.inline.len() as u64
    }
}

impl Wqe {
    /// What follows its first segment.
    pub fn segments(&self) -> Result<Segments<'_>> {
        let why = || Refusal::invalid(format!("{} segments do not fit its queue", self.control.segments));
        Ok(Segments(&self.bytes[SEGMENT..self.length.ok_or_else(why)?]))
    }

    pub fn decode(&self, is_datagram: bool) -> Result<Work> {
        let (mut segments, Control { opcode, detail, .. }) = (self.segments()?, self.control);
        let destination = is_datagram.then(|| segments.take().map(Destination::parse)).transpose()?;
        // Immediate data keeps the wire's order.
        let immediate = u32::from_ne_bytes(detail.to_be_bytes());
        let operation = match opcode {
            NOP => return Ok(Work::Nothing),
            FAST_REGISTER => return Ok(Work::Register(FastRegistration::parse(segments.take()?))),
            INVALIDATE => return Ok(Work::Invalidate(Key(Invalidation::parse(segments.take()?).key))),
            SEND => Operation::Send,
            SEND_WITH_IMMEDIATE => Operation::SendWithImmediate(immediate),
            SEND_WITH_INVALIDATE => Operation::SendWithInvalidate(Rkey(Key(detail))),
            WRITE => Operation::Write(segments.remote()?),
            WRITE_WITH_IMMEDIATE => Operation::WriteWithImmediate(segments.remote()?, immediate),
            READ => Operation::Read(segments.remote()?),
            COMPARE_SWAP | FETCH_ADD | MASKED_COMPARE_SWAP | MASKED_FETCH_ADD => segments.atomic(opcode)?,
            _ => return Err(Refusal::invalid(format!("softib's ConnectX-3 has no opcode {opcode:#x}"))),
        };
        let mut transfer = Transfer { operation, destination, sges: Sges::new(), inline: Vec::new() };
        while let Some(part) = segments.data()? {
            match part {
                Part::Inline(bytes) => transfer.inline.extend_from_slice(bytes),
                Part::Buffer(sge) => transfer.sges.extend(Some(sge).filter(|sge| sge.length != 0)),
            }
        }
        match transfer.inline.is_empty() || transfer.sges.is_empty() {
            true if transfer.length() > LONGEST_MESSAGE => {
                Err(Refusal::new(Status::BadSize, "a message holds at most 1 GiB"))
            }
            true => Ok(Work::Transfer(transfer)),
            false => Err(Refusal::invalid("it has both inline data and buffers")),
        }
    }
}

/// The segments of a request that have not been read.
pub struct Segments<'a>(&'a [u8]);

pub enum Part<'a> {
    Inline(&'a [u8]),
    Buffer(softib_hca::Sge),
}

impl<'a> Segments<'a> {
    fn take<const N: usize>(&mut self) -> Result<&'a [u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(first)
    }

    fn remote(&mut self) -> Result<Remote> {
        let RemoteAddress { address, rkey } = RemoteAddress::parse(self.take()?);
        Ok(Remote { address: softib_hca::RemoteAddress(address), rkey: Rkey(Key(rkey)) })
    }

    /// Linux offers masked atomics wherever there are plain ones, and RDS uses them for those too.
    fn atomic(&mut self, opcode: u8) -> Result<Operation> {
        let (remote, Operands { swap_or_add, compare }) = (self.remote()?, Operands::parse(self.take()?));
        let is_plain = match opcode {
            MASKED_COMPARE_SWAP => *self.take()? == [0xff; SEGMENT],
            MASKED_FETCH_ADD => compare == 0,
            _ => true,
        };
        match opcode {
            _ if !is_plain => Err(Refusal::invalid("softib's ConnectX-3 has no atomics on part of a word")),
            COMPARE_SWAP | MASKED_COMPARE_SWAP => {
                Ok(Operation::CompareSwap { remote, compare, swap: swap_or_add })
            }
            _ => Ok(Operation::FetchAdd { remote, add: swap_or_add }),
        }
    }

    /// The next part of its payload.
    pub fn data(&mut self) -> Result<Option<Part<'a>>> {
        let Some(data) = self.0.first_chunk().map(Data::parse) else { return Ok(None) };
        let end = if data.is_inline { 4 + data.length as usize } else { SEGMENT };
        let (own, rest) = self.0.split_at_checked(end.next_multiple_of(SEGMENT)).ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(Some(if data.is_inline { Part::Inline(&own[4..end]) } else { Part::Buffer(sge_of(data)) }))
    }
}

fn cut_short() -> Refusal {
    Refusal::invalid("it has too few segments")
}
