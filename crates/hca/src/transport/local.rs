//! A request's own buffers.

use std::ops::Range;

use smallvec::SmallVec;
use softib_sys::local::Local;
use softib_sys::peer::{Direction, Piece};
use softib_sys::program::Span;

use super::halt::Halt;
use super::origin::{Origin, Touched};
use crate::request::Request;
use crate::rules::keys::{Backing, Claim};
use crate::verbs::{Access, Sge, Status};

pub type Spans = SmallVec<[Span; 4]>;
pub type Locals<'a> = SmallVec<[Local<'a>; 4]>;
pub type Pieces<'a> = SmallVec<[Piece<'a>; 8]>;

const CACHE_LINE: u64 = 64;

/// Checks the request's lkeys, and appends where its bytes are.
#[inline]
pub fn resolve<'a>(origin: &Origin<'_>, request: &'a Request, spans: &mut Locals<'a>) -> Result<(), Halt> {
    if request.sges.is_empty() && request.length != 0 {
        spans.push(Local::of(request.inline()));
    }
    for sge in &request.sges {
        spans.push(resolve_entry(origin, *sge, request.operation.fetches())?);
    }
    Ok(())
}

/// As [`resolve`], for the bytes of one packet.
pub fn resolve_part<'a>(
    origin: &Origin<'_>,
    request: &'a Request,
    part: Range<u32>,
) -> Result<Locals<'a>, Halt> {
    let (mut spans, mut start) = (Locals::new(), 0);
    if request.sges.is_empty() && !part.is_empty() {
        spans.push(Local::of(&request.inline()[part.start as usize..part.end as usize]));
    }
    for sge in &request.sges {
        let (from, to) = (part.start.max(start), part.end.min(start + sge.length));
        if from < to {
            let entry =
                Sge { address: sge.address.wrapping_add((from - start).into()), length: to - from, ..*sge };
            spans.push(resolve_entry(origin, entry, request.operation.fetches())?);
        }
        start += sge.length;
    }
    Ok(spans)
}

#[inline(always)]
fn resolve_entry<'a>(origin: &Origin<'_>, sge: Sge, fetches: bool) -> Result<Local<'a>, Halt> {
    let claim = Claim::local(sge, origin.pd, if fetches { Access::LOCAL_WRITE } else { Access::empty() });
    let granted = origin.check(None, &claim).map_err(|fault| {
        let action = if fetches { "it was to fill" } else { "it was to read" };
        Halt::Failed(Status::LocalProtection, format!("{action} {}", fault.explain(&claim)))
    })?;
    if granted.backing == Backing::Plain {
        softib_sys::tools::check_buffer(granted.span(), fetches);
    }
    Ok(origin.device.memory.granted(&granted))
}

/// Appends the pieces that join two lists of equal total length.
pub fn pair<'a>(local: &[Local<'a>], remote: &[Span], pieces: &mut Pieces<'a>) {
    let mut locals = local.iter().copied();
    let mut here = Local::of(&[]);
    for mut there in remote.iter().copied() {
        while there.length != 0 {
            if here.length() == 0 {
                let Some(next) = locals.next() else { return };
                here = next;
            }
            let length = here.length().min(there.length);
            pieces.push(Piece { local: here.first(length), remote: there.address });
            here = here.after(length);
            there =
                Span { address: there.address.wrapping_add(length.into()), length: there.length - length };
        }
    }
}

/// How many bytes of a write come before its last cache line. That must land last, by a copy of its own: programs poll
/// on it, and the bytes of one copy land in any order.
#[inline]
pub fn before_last_line(target: Span) -> u32 {
    ((target.end() - 1) & !(CACHE_LINE - 1)).saturating_sub(target.address) as u32
}

/// Makes the last cache line a piece of its own.
pub fn split_last_line(pieces: &mut Pieces<'_>) {
    let Some(last) = pieces.last_mut() else { return };
    let (whole, before) = (*last, before_last_line(last.remote_span()));
    if before != 0 {
        *last = whole.first(before);
        pieces.push(whole.after(before));
    }
}

/// Copies the buffers, end to end, to the start of `to`.
#[inline]
pub fn gather(local: &[Local<'_>], to: Local<'_>) {
    local.iter().fold(to, |rest, part| {
        softib_sys::tools::copy(*part, rest);
        rest.after(part.length())
    });
}

/// The reverse of [`gather`].
#[inline]
pub fn scatter(from: Local<'_>, local: &[Local<'_>]) {
    local.iter().fold(from, |rest, part| {
        softib_sys::tools::copy(rest.first(part.length()), *part);
        softib_sys::tools::mark_initialised(part.span().address, part.length().into());
        rest.after(part.length())
    });
}

/// Gives the program an atomic's result.
pub fn store(origin: &Origin<'_>, local: &[Local<'_>], result: u64) -> Result<(), Halt> {
    let bytes = result.to_ne_bytes();
    if !origin.is_plain() {
        return store_by_kernel(origin, local, Local::of(&bytes));
    }
    scatter(Local::of(&bytes), local);
    Ok(())
}

/// Fills the program's buffers by a system call, which fails where a store would crash.
pub fn store_by_kernel(origin: &Origin<'_>, local: &[Local<'_>], from: Local<'_>) -> Result<(), Halt> {
    if origin.memory.get().contains(Touched::DISTRUSTED_HERE) {
        return force(origin, Direction::ToPeer, from, local);
    }
    let mut pieces = Pieces::new();
    pair(local, &[from.span()], &mut pieces);
    origin.device.own.memory.copy(Direction::FromPeer, &pieces).map_err(|_| unmapped(Direction::FromPeer))
}

/// The reverse of [`store_by_kernel`].
pub fn load_by_kernel(origin: &Origin<'_>, local: &[Local<'_>], to: Local<'_>) -> Result<(), Halt> {
    if origin.memory.get().contains(Touched::DISTRUSTED_HERE) {
        return force(origin, Direction::FromPeer, to, local);
    }
    let mut pieces = Pieces::new();
    pair(local, &[to.span()], &mut pieces);
    origin.device.own.memory.copy(Direction::ToPeer, &pieces).map_err(|_| unmapped(Direction::ToPeer))
}

/// Copies between our own `bytes` and the program's buffers, which are taken for the peer's. The kernel reaches those
/// as it would for a debugger, however they are protected.
#[cold]
pub fn force(
    origin: &Origin<'_>,
    direction: Direction,
    bytes: Local<'_>,
    buffers: &[Local<'_>],
) -> Result<(), Halt> {
    let mut pieces = Pieces::new();
    pair(&[bytes], &Spans::from_iter(buffers.iter().map(|buffer| buffer.span())), &mut pieces);
    let seen_from_program =
        if direction == Direction::ToPeer { Direction::FromPeer } else { Direction::ToPeer };
    origin.device.own.memory.copy(direction, &pieces).map_err(|_| unmapped(seen_from_program))
}

#[cold]
pub fn unmapped(direction: Direction) -> Halt {
    let buffer = if direction == Direction::ToPeer { "source" } else { "destination" };
    Halt::Failed(
        Status::LocalProtection,
        format!("its {buffer} buffer is unmapped or protected, though still registered"),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use softib_sys::program::ProgramMemory;

    use super::*;

    /// Spans of these lengths, with gaps between them.
    fn spans(start: u64, lengths: &[u32]) -> Vec<Span> {
        (0..)
            .zip(lengths)
            .map(|(index, length)| Span { address: start + index * 1000, length: *length })
            .collect()
    }

    fn addresses(spans: impl IntoIterator<Item = Span>) -> Vec<u64> {
        spans.into_iter().flat_map(|span| span.address..span.end()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pieces_move_every_byte_in_order_and_end_within_one_line(
            lengths in prop::collection::vec(1..300u32, 1..6),
            start in 0..64u64,
        ) {
            let reversed: Vec<u32> = lengths.iter().rev().copied().collect();
            let (local, remote) = (spans(100_000, &lengths), spans(start, &reversed));
            let mut pieces = Pieces::new();
            pair(&Vec::from_iter(local.iter().map(|span| ProgramMemory::BUFFERS.at(*span))), &remote, &mut pieces);
            split_last_line(&mut pieces);
            prop_assert_eq!(addresses(pieces.iter().map(|piece| piece.local.span())), addresses(local));
            prop_assert_eq!(addresses(pieces.iter().map(Piece::remote_span)), addresses(remote));
            let last = pieces.last().unwrap();
            prop_assert_eq!(last.remote / 64, (last.remote + u64::from(last.length()) - 1) / 64);
        }
    }
}
