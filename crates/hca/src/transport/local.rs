//! A request's own buffers.

use smallvec::SmallVec;
use softib_sys::peer::{Direction, Piece};
use softib_sys::program::Span;

use super::Halt;
use super::link::Origin;
use crate::qp::Request;
use crate::rules::keys::{Claim, Granted};
use crate::{Access, Status};

pub type Spans = SmallVec<[Span; 4]>;
pub type Pieces = SmallVec<[Piece; 8]>;

const CACHE_LINE: u64 = 64;

/// Checks the request's lkeys, and appends where its bytes are. The request must not move meanwhile.
#[inline]
pub fn resolve(origin: &Origin<'_>, request: &Request, spans: &mut Spans) -> Result<(), Halt> {
    if request.sges.is_empty() && request.length != 0 {
        spans.push(Span::of(request.inline()));
    }
    let fetches = request.operation.fetches();
    let needs = if fetches { Access::LOCAL_WRITE } else { Access::empty() };
    for sge in &request.sges {
        let claim = Claim {
            key: sge.lkey,
            address: sge.address,
            length: sge.length,
            pd: origin.pd,
            needs,
            via: None,
        };
        let Granted { span: granted, is_on_demand } = origin.context.own.check(&claim).map_err(|fault| {
            let action = if fetches { "it was to fill" } else { "it was to read" };
            Halt::Failed(Status::LocalProtection, format!("{action} {}", fault.explain(&claim)))
        })?;
        origin.is_paging.update(|so_far| so_far | is_on_demand);
        if !is_on_demand {
            softib_sys::tools::check_buffer(granted, fetches);
        }
        spans.push(granted);
    }
    Ok(())
}

/// Appends the pieces that join two lists of equal total length.
pub fn pair(local: &[Span], remote: &[Span], pieces: &mut Pieces) {
    let mut locals = local.iter().copied();
    let mut here = Span::default();
    for mut there in remote.iter().copied() {
        while there.length != 0 {
            if here.length == 0 {
                let Some(next) = locals.next() else { return };
                here = next;
            }
            let length = here.length.min(there.length);
            pieces.push(Piece { local: here.address, remote: there.address, length });
            for span in [&mut here, &mut there] {
                *span = Span { address: span.address + u64::from(length), length: span.length - length };
            }
        }
    }
}

/// Makes the last cache line a piece of its own, so that it lands last: programs poll on it, and
/// the bytes of one copy land in any order.
pub fn split_last_line(pieces: &mut Pieces) {
    let Some(last) = pieces.last_mut() else { return };
    let line = (last.remote + u64::from(last.length) - 1) & !(CACHE_LINE - 1);
    if line > last.remote {
        let before = line - last.remote;
        let tail = Piece { local: last.local + before, remote: line, length: last.length - before as u32 };
        last.length = before as u32;
        pieces.push(tail);
    }
}

/// Gives the program an atomic's result.
pub fn store(origin: &Origin<'_>, local: &[Span], result: u64) -> Result<(), Halt> {
    let bytes = result.to_ne_bytes();
    if origin.is_paging.get() {
        return store_by_kernel(origin, local, Span::of(&bytes));
    }
    let mut rest = &bytes[..];
    for span in local {
        let (part, after) = rest.split_at(span.length as usize);
        origin.context.memory.write(span.address, part);
        rest = after;
    }
    Ok(())
}

/// Fills the program's buffers by a system call, which fails where a store would crash.
pub fn store_by_kernel(origin: &Origin<'_>, local: &[Span], from: Span) -> Result<(), Halt> {
    let mut pieces = Pieces::new();
    pair(local, &[from], &mut pieces);
    origin.context.own.memory.copy(Direction::FromPeer, &pieces).map_err(|_| unmapped(Direction::FromPeer))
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
            pair(&local, &remote, &mut pieces);
            split_last_line(&mut pieces);
            let side = |address: fn(&Piece) -> u64| {
                addresses(pieces.iter().map(|piece| Span { address: address(piece), length: piece.length }))
            };
            prop_assert_eq!(side(|piece| piece.local), addresses(local));
            prop_assert_eq!(side(|piece| piece.remote), addresses(remote));
            let last = pieces.last().unwrap();
            prop_assert_eq!(last.remote / 64, (last.remote + u64::from(last.length) - 1) / 64);
        }
    }
}
