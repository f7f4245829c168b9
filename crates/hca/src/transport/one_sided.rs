//! RDMA writes, reads and atomics, which are copies into and out of the responder's process.

use std::collections::VecDeque;
use std::mem::discriminant;

use smallvec::SmallVec;
use softib_sys::peer::{CopyError, Direction, Piece};
use softib_sys::program::Span;

use super::Halt;
use super::local::{self, Pieces, Spans};
use super::visit::{Refusal, Stopped, Visit};
use crate::qp::Request;
use crate::shared::key::Claim;
use crate::{Access, Operation, Remote};

/// A system call takes requests until it has this many, or this many bytes, so that completions
/// flow and the responder's lock is never held for long.
const BATCH_REQUESTS: usize = 64;
const BATCH_BYTES: u64 = 1 << 20;

impl Visit<'_> {
    /// Carries out the first request, and the plain writes or reads like it that follow, in one
    /// system call. Returns how many succeeded; a later one that fails is reported when it is first.
    pub fn transfer(
        &self,
        direction: Direction,
        requests: &VecDeque<Request>,
        first_local: &Spans,
    ) -> Result<usize, Halt> {
        let first = &requests[0];
        let mut batch = Batch::default();
        let granted = self
            .grant(&first.operation, first.length as u32)
            .map_err(|(refusal, why)| self.refuse_transfer(first, refusal, why))?;
        batch.add(direction, first_local, granted);
        let batches = matches!(first.operation, Operation::Write(_) | Operation::Read(_))
            // A read with nowhere to land is about to fail, and takes no others with it.
            && (first.length == 0 || !first_local.is_empty())
            && self.lost_answer().is_none()
            && !self.path.is_tapped
            && !self.origin.is_resuming;
        let mut bytes = first.length;
        for request in requests.iter().take(if batches { BATCH_REQUESTS } else { 1 }).skip(1) {
            bytes += request.length;
            let mut spans = Spans::new();
            let goes_along = bytes <= BATCH_BYTES
                && discriminant(&request.operation) == discriminant(&first.operation)
                && self.fits_every_mtu(request)
                && local::resolve(self.origin, request, &mut spans).is_ok();
            match goes_along.then(|| self.grant(&request.operation, request.length as u32)) {
                Some(Ok(granted)) => batch.add(direction, &spans, granted),
                _ => break,
            }
        }
        match self.copy(direction, &batch.pieces) {
            Ok(()) => Ok(batch.ends.len()),
            Err(Stopped::Fault(fault)) if fault.piece >= batch.ends[0] => {
                Ok(batch.ends.partition_point(|end| *end <= fault.piece))
            }
            Err(stopped) => Err(self.explain_stop(direction, stopped)),
        }
    }

    /// Replaces a word, atomically with respect to every other atomic through the same adapter.
    pub fn update_word(&self, operation: &Operation, update: impl FnOnce(u64) -> u64) -> Result<u64, Halt> {
        let granted = self.grant(operation, 8).map_err(|(refusal, why)| self.refuse(refusal, why))?;
        let (context, remote) = (self.origin.context, granted.address);
        let _turn = context.atomic_turn.lock();
        let permit = &context.member.ticket(context.member.id).permit;
        permit.grant(8);
        let lock = context.member.atomics_lock(self.target.port.node, remote);
        let _held = lock.try_take(&context.member, self.origin.is_resuming).ok_or(Halt::Busy)?;
        let mut bytes = [0; 8];
        let piece = Piece { local: Span::of_mut(&mut bytes).address, remote, length: 8 };
        self.copy(Direction::FromPeer, &[piece])
            .map_err(|stopped| self.explain_stop(Direction::FromPeer, stopped))?;
        let old = u64::from_ne_bytes(bytes);
        let new = update(old);
        self.note_writes([granted]);
        let memory = &self.target.peer.memory;
        let written = match self.origin.is_paging.get() {
            true => memory.write_word_if_permitted(remote, new, permit),
            // A word that stays as it is was read in one step, whoever held the lock by then.
            false if new == old => Ok(true),
            false => memory.write_word(remote, new, permit),
        };
        match written {
            Ok(true) => Ok(old),
            Ok(false) => Err(Halt::Busy),
            Err(cause) => {
                Err(self.explain_stop(Direction::ToPeer, Stopped::Fault(CopyError { piece: 0, cause })))
            }
        }
    }

    /// Checks a request against the QP's rights and the key's. It changes nothing.
    #[inline]
    fn grant(&self, operation: &Operation, length: u32) -> Result<Span, (Refusal, String)> {
        let (Remote { address, rkey }, needs, is_word) = match *operation {
            Operation::Write(remote) | Operation::WriteWithImmediate(remote, _) => {
                (remote, Access::REMOTE_WRITE, false)
            }
            Operation::AtomicWrite(remote) => (remote, Access::REMOTE_WRITE, true),
            Operation::Read(remote) => (remote, Access::REMOTE_READ, false),
            Operation::CompareSwap { remote, .. } | Operation::FetchAdd { remote, .. } => {
                (remote, Access::REMOTE_ATOMIC, true)
            }
            _ => return Ok(Span::default()),
        };
        let target = self.target;
        if !target.settings.access.contains(needs) {
            let why = format!("the qp_access_flags of {} lack {needs}", target.name());
            return Err((Refusal::InvalidRequest, why));
        }
        if operation.fetches() && !target.settings.takes_reads {
            let why =
                format!("the max_dest_rd_atomic of {} is 0, so it takes no reads or atomics", target.name());
            return Err((Refusal::InvalidRequest, why));
        }
        if is_word && address % 8 != 0 {
            return Err((
                Refusal::InvalidRequest,
                format!("the address {address:#x} on {} is not aligned to 8 bytes", target.name()),
            ));
        }
        // An empty transfer's key and address are not looked at (IBA 9.4.3).
        if length == 0 {
            return Ok(Span::default());
        }
        let claim =
            Claim { key: rkey, address, length, pd: target.settings.pd, needs, via: Some(target.qpn) };
        self.check_key(&claim).map_err(|fault| {
            (
                Refusal::Access,
                format!("{} {}, on {}", self.actor(operation), fault.explain(&claim), target.name()),
            )
        })
    }
}

#[derive(Default)]
struct Batch {
    pieces: Pieces,
    /// For each request, how many pieces there are up to its last.
    ends: SmallVec<[usize; 8]>,
}

impl Batch {
    #[inline]
    fn add(&mut self, direction: Direction, local: &[Span], granted: Span) {
        if granted.length != 0 {
            local::pair(local, &[granted], &mut self.pieces);
            if direction == Direction::ToPeer {
                local::split_last_line(&mut self.pieces);
            }
        }
        self.ends.push(self.pieces.len());
    }
}
