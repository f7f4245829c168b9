//! RDMA writes, reads and atomics, which are copies into and out of the responder's process.

use std::collections::VecDeque;
use std::mem::discriminant;

use smallvec::SmallVec;
use softib_shm::segment::Worker;
use softib_shm::switchboard::ClientId;
use softib_sys::local::Local;
use softib_sys::peer::{Direction, Piece};
use softib_sys::program::Span;

use super::carried;
use super::direct::Direct;
use super::halt::Halt;
use super::local::{self, Locals, Pieces};
use super::origin::Touched;
use crate::request::{Progress, Request};
use crate::rules::{self, Inbound};
use crate::verbs::Operation;

/// A system call takes requests until it has this many, or this many bytes, so that completions
/// flow and the responder's lock is never held for long.
const BATCH_REQUESTS: usize = 64;
const BATCH_BYTES: u64 = 1 << 20;

impl Direct<'_> {
    /// Carries out the first request, and the plain writes or reads like it that follow, in one
    /// system call. Returns how many succeeded; a later one that fails is reported when it is first.
    pub fn transfer(
        &self,
        direction: Direction,
        first: &Inbound,
        requests: &VecDeque<Request>,
        first_local: &[Local<'_>],
    ) -> Result<usize, Halt> {
        let (rules, mut batch) = (self.rules(), Batch::default());
        let granted =
            rules.locate(first).map_err(|rejection| self.reject_transfer(&requests[0], first, &rejection))?;
        batch.add(direction, first_local, granted.span());
        let memory = self.origin.memory.get();
        let batches = matches!(first.operation, Operation::Write(_) | Operation::Read(_))
            // A read with nowhere to land is about to fail, and takes no others with it.
            && (first.length == 0 || !first_local.is_empty())
            && self.lost_answer().is_none()
            && !self.path.is_probed
            && !self.origin.is_resuming
            && (memory - Touched::ON_DEMAND - Touched::GUEST).is_empty();
        let (mut bytes, mut inbound) = (u64::from(first.length), *first);
        for request in requests.iter().take(if batches { BATCH_REQUESTS } else { 1 }).skip(1) {
            (bytes, inbound) =
                (bytes + request.length, self.inbound(request, inbound.psn.after(inbound.packets)));
            let mut spans = Locals::new();
            let goes_along = bytes <= BATCH_BYTES
                && discriminant(&request.operation) == discriminant(&first.operation)
                && request.progress.get() != Progress::Done
                && self.fits_links(&inbound)
                && rules.check_mtu(&inbound).is_ok()
                && local::resolve(self.origin, request, &mut spans).is_ok();
            match goes_along.then(|| rules.locate(&inbound)) {
                Some(Ok(granted)) if self.origin.memory.get() == memory => {
                    batch.add(direction, &spans, granted.span())
                }
                _ => {
                    // Whatever was unusual about it is found again when it is first.
                    self.origin.memory.set(memory);
                    self.origin.finding.take();
                    break;
                }
            }
        }
        self.land_carried(&batch.targets)?;
        match self.copy(direction, &batch.pieces) {
            Ok(()) => Ok(batch.ends.len()),
            Err(fault) if fault.piece >= batch.ends[0] => {
                Ok(batch.ends.partition_point(|end| *end <= fault.piece))
            }
            Err(fault) => Err(self.explain_stop(direction, fault.cause)),
        }
    }

    /// Moves part of a write or a read, from `offset` on, if all of it is allowed. Returns how many bytes that is.
    pub fn transfer_part(
        &self,
        direction: Direction,
        (request, inbound): (&Request, &Inbound),
        offset: u32,
        local: &[Local<'_>],
    ) -> Result<u32, Halt> {
        let granted = self
            .rules()
            .locate(inbound)
            .map_err(|rejection| self.reject_transfer(request, inbound, &rejection))?;
        let length = local.iter().map(|part| part.length()).sum();
        let mut batch = Batch::default();
        batch.add(direction, local, Span { address: granted.span().address + u64::from(offset), length });
        self.land_carried(&batch.targets)?;
        self.copy(direction, &batch.pieces)
            .map(|()| length)
            .map_err(|fault| self.explain_stop(direction, fault.cause))
    }

    #[inline]
    fn land_carried(&self, spans: &[Span]) -> Result<(), Halt> {
        carried::land_in_any_inbox(&self.origin.device.member, self.target, spans).map_err(|_| Halt::Busy)
    }

    /// Replaces a word, atomically with respect to every other atomic through the same adapter. Returns what it held.
    pub fn update_word(&self, inbound: &Inbound) -> Result<u64, Halt> {
        let granted = self.rules().locate(inbound).map_err(|rejection| self.reject(inbound, &rejection))?;
        let (device, word) = (self.origin.device, granted.span());
        self.land_carried(&[word])?;
        let _turn = device.atomic_turn.lock();
        let permit = device.own.segment.permit(Worker::Requester);
        permit.grant();
        // A stopped holder is looked for only once the request has had to wait.
        let evicts = |holder: ClientId, worker| {
            let is_evicted = || Some(device.peer(holder).ok()??.segment.withdraw_permit(worker));
            self.origin.is_resuming && is_evicted() == Some(true)
        };
        let lock = device.member.atomics_lock(self.target.port.node, word.address).map_err(|_| Halt::Busy)?;
        let _held =
            lock.try_take(&device.member, device.locker(Worker::Requester), evicts).ok_or(Halt::Busy)?;
        let mut bytes = [0; 8];
        let piece = Piece { local: Local::of_mut(&mut bytes), remote: word.address };
        self.copy(Direction::FromPeer, &[piece])
            .map_err(|fault| self.explain_stop(Direction::FromPeer, fault.cause))?;
        let (old, peer) = (u64::from_ne_bytes(bytes), &self.target.peer);
        let new = rules::updated(&inbound.operation, old);
        peer.note_write(word);
        let written = match self.origin.memory.get().contains(Touched::ON_DEMAND) {
            true => peer.memory.write_word_if_permitted(word.address, new, permit),
            // A word that stays as it is was read in one step, whoever held the lock by then.
            false if new == old => Ok(true),
            false => peer.memory.write_word(word.address, new, permit),
        };
        match written {
            Ok(true) => Ok(old),
            Ok(false) => Err(Halt::Busy),
            Err(cause) => Err(self.explain_stop(Direction::ToPeer, cause)),
        }
    }
}

#[derive(Default)]
struct Batch<'a> {
    pieces: Pieces<'a>,
    targets: SmallVec<[Span; 8]>,
    /// For each request, how many pieces there are up to its last.
    ends: SmallVec<[usize; 8]>,
}

impl<'a> Batch<'a> {
    #[inline]
    fn add(&mut self, direction: Direction, local: &[Local<'a>], granted: Span) {
        if granted.length != 0 {
            self.targets.push(granted);
            local::pair(local, &[granted], &mut self.pieces);
            if direction == Direction::ToPeer {
                local::split_last_line(&mut self.pieces);
            }
        }
        self.ends.push(self.pieces.len());
    }
}
