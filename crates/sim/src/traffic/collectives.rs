//! Collectives, as the messages that their usual algorithms send. Reduction itself takes no time.

use softib_topo::End;

use super::{Builder, Milestone, Purpose, Service, Workload};
use crate::SimError;

/// A tree passes its buffer on in pieces of at least this size, so that its levels work at once.
const LEAST_PIECE: u64 = 64 << 10;
const MOST_PIECES: u64 = 256;

/// A ring collective, in which each piece goes on to the next rank as it arrives. One lap is an all-gather or a
/// reduce-scatter.
pub(super) fn ring(ends: &[End], bytes: u64, laps: usize) -> Result<Workload, SimError> {
    let (count, steps) = (ends.len(), laps * (ends.len() - 1));
    let mut builder = Builder::for_count((count * steps) as u64)?;
    for step in 0..steps {
        for rank in 0..count {
            let piece = (rank + count - step % count) % count;
            let id = builder.send(
                [ends[rank], ends[(rank + 1) % count]],
                share(bytes, count as u64, piece as u64),
                Service::default(),
            );
            if step > 0 {
                builder.wait(
                    id,
                    Milestone::Arrived,
                    ((step - 1) * count + (rank + count - 1) % count) as u32,
                );
            }
        }
    }
    Ok(builder.finish(Purpose::Collective { bus_bytes: bytes as f64 * steps as f64 / count as f64 }))
}

/// An all-reduce up a binary tree and down again. Rank 0 is the root, and the children of rank r are 2r + 1 and 2r + 2.
pub(super) fn tree(ends: &[End], bytes: u64) -> Result<Workload, SimError> {
    let (count, pieces) = (ends.len(), (bytes / LEAST_PIECE).clamp(1, MOST_PIECES));
    let mut builder = Builder::for_count(2 * (count as u64 - 1) * pieces)?;
    let (parent, children) = (|rank: usize| (rank - 1) / 2, |rank: usize| (2 * rank + 1..count).take(2));
    // By rank: this piece's message to its parent, and from it.
    let (mut up, mut down) = (vec![0; count], vec![0; count]);
    for piece in 0..pieces {
        let bytes = share(bytes, pieces, piece);
        for rank in (1..count).rev() {
            up[rank] = builder.send([ends[rank], ends[parent(rank)]], bytes, Service::default());
            children(rank).for_each(|child| builder.wait(up[rank], Milestone::Arrived, up[child]));
        }
        for rank in 1..count {
            down[rank] = builder.send([ends[parent(rank)], ends[rank]], bytes, Service::default());
            match parent(rank) {
                0 => children(0).for_each(|child| builder.wait(down[rank], Milestone::Arrived, up[child])),
                parent => builder.wait(down[rank], Milestone::Arrived, down[parent]),
            }
        }
    }
    Ok(builder
        .finish(Purpose::Collective { bus_bytes: bytes as f64 * 2.0 * (count - 1) as f64 / count as f64 }))
}

fn share(bytes: u64, pieces: u64, piece: u64) -> u64 {
    bytes / pieces + u64::from(piece < bytes % pieces)
}
