//! A work request on a send queue.

use std::cell::Cell;
use std::ops::Range;

use smallvec::SmallVec;
use softib_sys::program::Span;
use softib_wire::transport::Qpn;

use crate::verbs::{Address, Operation, PdHandle, Rkey, SendFlags, Sge};
use crate::words::counted;

#[derive(Clone)]
pub(crate) struct Request {
    pub wr_id: u64,
    pub flags: SendFlags,
    pub operation: Operation,
    pub length: u64,
    /// Empty if the data is inline.
    pub sges: SmallVec<[Sge; 2]>,
    /// Inline data is here if it fits, and otherwise in `long_inline`.
    short_inline: [u8; 32],
    long_inline: Vec<u8>,
    pub datagram: Option<Datagram>,
    pub progress: Cell<Progress>,
    /// Where inline data was copied from. UCX gives a header and a payload.
    pub inline_sources: SmallVec<[Span; 2]>,
    /// For a read or an atomic that was held: how many others are in flight when it arrives.
    pub reads_ahead: u8,
    pub site: CallSite,
}

/// Where a program posted a request: a return address, and a guess at the one before it or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallSite(pub [u64; 2]);

#[derive(Clone, Copy)]
pub(crate) struct Datagram {
    pub address: Address,
    /// The address handle's domain.
    pub pd: PdHandle,
    pub qpn: Qpn,
    pub qkey: u32,
}

/// How far a request has got, so that trying it again repeats no effect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Fresh,
    /// A write's data has landed, and its immediate data has not.
    Written,
    /// It has reached the responder, whose answer was lost.
    Delivered,
    /// It is in the QP's mailbox, with its data at this offset.
    HandedOver(u32),
    /// A multicast datagram has yet to be offered to the members that its queue lists. The flag says whether any has
    /// taken it.
    Offered(bool),
    /// It was carried out ahead of its turn, and waits only to complete.
    Done,
}

impl Request {
    #[inline]
    pub fn new(wr_id: u64, flags: SendFlags, operation: Operation, site: CallSite) -> Self {
        Self {
            wr_id,
            flags,
            operation,
            length: 0,
            sges: SmallVec::new(),
            short_inline: [0; 32],
            long_inline: Vec::new(),
            datagram: None,
            progress: Cell::new(Progress::Fresh),
            inline_sources: SmallVec::new(),
            reads_ahead: 0,
            site,
        }
    }

    /// A message that has come as packets, and has no buffers of its own.
    pub fn arrived(operation: Operation, length: u32, is_solicited: bool) -> Self {
        let flags = if is_solicited { SendFlags::SOLICITED } else { SendFlags::empty() };
        Self { length: length.into(), ..Self::new(0, flags, operation, CallSite::default()) }
    }

    #[inline]
    pub fn set_sges(&mut self, sges: &[Sge]) {
        self.sges.clear();
        self.length = 0;
        for sge in sges.iter().filter(|sge| sge.length != 0) {
            self.sges.push(*sge);
            self.length += u64::from(sge.length);
        }
    }

    #[inline]
    pub fn reserve_inline(&mut self, length: usize) -> &mut [u8] {
        self.sges.clear();
        self.length = length as u64;
        self.short_inline.get_mut(..length).unwrap_or_else(|| {
            self.long_inline.resize(length, 0);
            &mut self.long_inline
        })
    }

    /// The data of a request that has no gather list.
    #[inline]
    pub fn inline(&self) -> &[u8] {
        self.short_inline.get(..self.length as usize).unwrap_or(&self.long_inline)
    }

    /// The addresses in its gather or scatter list.
    pub fn buffers(&self) -> impl Iterator<Item = Range<u64>> {
        self.sges.iter().map(|sge| sge.address..sge.address.saturating_add(sge.length.into()))
    }

    /// The part of its peer's memory that it names, if it names any.
    pub fn target(&self) -> Option<(Rkey, Range<u64>)> {
        match self.operation {
            Operation::Write(remote)
            | Operation::WriteWithImmediate(remote, _)
            | Operation::AtomicWrite(remote)
            | Operation::Read(remote)
            | Operation::CompareSwap { remote, .. }
            | Operation::FetchAdd { remote, .. } => {
                Some((remote.rkey, remote.address.0..remote.address.0.saturating_add(self.length)))
            }
            _ => None,
        }
    }

    /// As [`Self::describe`], with its buffer.
    pub fn describe_fully(&self) -> String {
        let first = self
            .buffers()
            .next()
            .map(|buffer| buffer.start)
            .or(self.inline_sources.first().map(|span| span.address));
        let parts =
            if self.sges.len() > 1 { format!(" in {} parts", self.sges.len()) } else { String::new() };
        let place = first.map(|address| format!(" at {address:#x}")).unwrap_or_default();
        format!("{} of {}{parts}{place}", self.describe(), counted(self.length, "byte"))
    }

    pub fn describe(&self) -> String {
        format!("{} (wr_id {})", self.operation.name(), self.wr_id)
    }
}
