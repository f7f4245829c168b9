//! The two sides of a copy that the target helps with. See [`crate::shared::assist`].

use std::cell::Cell;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use softib_sys::peer::{CopyError, Direction, Piece, copy_with_permit};
use softib_sys::spin::back_off;
use softib_sys::{cpu, process};

use crate::Context;
use crate::peer::Peer;
use crate::shared::assist::{Assist, CHUNK, Job, Shares};

/// A copy that starts this soon after the last is part of a stream, and a helper waits as long for one.
const STREAM_GAP: Duration = Duration::from_micros(30);
/// A helper that keeps the sender waiting this long is short of a processor.
const SLOW_HELP: Duration = Duration::from_micros(200);
/// A helper goes back to its other work this often.
const LONGEST_HELP: Duration = Duration::from_millis(1);
const MOST_SKIPPED: u32 = 256;

/// What a sender has learnt of one target's help.
#[derive(Default)]
pub struct Teamwork {
    last_end: Cell<Option<Instant>>,
    /// After help that did not come or did not pay, this many copies are made alone, and more each time.
    skip: Cell<u32>,
    penalty: Cell<u32>,
}

impl Teamwork {
    /// As [`softib_sys::peer::PeerMemory::copy`].
    #[inline]
    pub fn copy(
        &self,
        context: &Context,
        peer: &Peer,
        direction: Direction,
        pieces: &[Piece],
    ) -> Result<(), CopyError> {
        let is_large = |piece: &Piece| piece.length > CHUNK + CHUNK / 2;
        let mut done = 0;
        for run in pieces.chunk_by(|a, b| !is_large(a) && !is_large(b)) {
            let copied = match run {
                [piece] if is_large(piece) => {
                    let is_peer_sending = peer.directory().assist.is_sending.load(Relaxed) != 0;
                    let is_sending = &context.own.directory().assist.is_sending;
                    is_sending.store(1, Relaxed);
                    let copied = match is_peer_sending {
                        true => peer.memory.copy(direction, run),
                        false => self.share(context, peer, direction, *piece),
                    };
                    is_sending.store(0, Relaxed);
                    copied
                }
                _ => peer.memory.copy(direction, run),
            };
            copied.map_err(|error| CopyError { piece: done + error.piece, ..error })?;
            done += run.len();
        }
        Ok(())
    }

    fn share(
        &self,
        context: &Context,
        peer: &Peer,
        direction: Direction,
        piece: Piece,
    ) -> Result<(), CopyError> {
        let assist = &peer.directory().assist;
        let is_skipped = self.skip.replace(self.skip.get().saturating_sub(1)) != 0;
        let Some(mut held) = (!is_skipped).then(|| assist.lock.try_take(&context.member)).flatten() else {
            return peer.memory.copy(direction, &[piece]);
        };
        held.needs_repair = false;
        let guard = context.own.directory().process.guard.load(Relaxed);
        let is_stream = self.last_end.get().is_some_and(|end| end.elapsed() < STREAM_GAP);
        let job = Job { direction, piece, pid: context.pid, guard, cpu: cpu::current() as u32, is_stream };
        assist.publish(&job);
        if assist.is_listening.load(SeqCst) == 0 {
            peer.wake();
        }
        let (mut outcome, mut waited) = (Ok(()), Duration::ZERO);
        let last = loop {
            let now = assist.progress();
            if now.front < now.back {
                // After a failure the chunks are still taken, so that the helper stops too.
                if assist.shift(now, Shares { front: now.front + 1, ..now }) {
                    outcome = outcome.and_then(|()| peer.memory.copy(direction, &[job.chunk(now.front)]));
                }
            } else if now.is_helping {
                waited += wait_for_helper(context, peer, now);
            } else {
                break now;
            }
        };
        let has_paid = u32::from(last.back) < piece.length.div_ceil(CHUNK) && waited < SLOW_HELP;
        self.penalty.set(if has_paid { 0 } else { (2 * self.penalty.get() + 1).min(MOST_SKIPPED) });
        // A helper that was asleep may miss one copy, and be in time for the next.
        self.skip.set(self.penalty.get() / 4);
        self.last_end.set(Some(Instant::now()));
        outcome
    }
}

/// Returns, with how long it took, once the helper's chunk is done or has been taken back.
fn wait_for_helper(context: &Context, peer: &Peer, waiting_at: Shares) -> Duration {
    let (assist, start) = (&peer.directory().assist, Instant::now());
    let is_stopped = || process::is_stopped(peer.directory().process.lifeline.holder());
    let mut round = 0u32;
    while assist.progress() == waiting_at {
        if start.elapsed() < SLOW_HELP {
            std::hint::spin_loop();
        } else if !peer.is_answering(&context.member) || assist.permit.withdraw(is_stopped) {
            assist.shift(waiting_at, waiting_at.returned());
        } else {
            back_off(round);
            round = round.saturating_add(1);
        }
    }
    start.elapsed()
}

impl Context {
    /// Helps with the copies that senders offer. Returns whether there may be more at once.
    pub(crate) fn assist(&self) -> bool {
        let assist = &self.own.directory().assist;
        let start = Instant::now();
        let mut listen_until = start;
        loop {
            if let Some(job) = self.take_chunk(assist) {
                assist.is_listening.store(job.is_stream.into(), SeqCst);
                listen_until = Instant::now() + if job.is_stream { 2 * STREAM_GAP } else { Duration::ZERO };
                if start.elapsed() > LONGEST_HELP {
                    return true;
                }
            } else if Instant::now() < listen_until {
                std::hint::spin_loop();
            } else if assist.is_listening.swap(0, SeqCst) == 0 {
                return false;
            }
        }
    }

    /// Copies one chunk, if there is one, and returns its job.
    fn take_chunk(&self, assist: &Assist) -> Option<Job> {
        let before = Some(assist.progress()).filter(|now| now.front < now.back && !now.is_closed)?;
        let job = Some(assist.job()).filter(|job| job.cpu != cpu::current() as u32)?;
        // The sender's visit guards the memory, but the sender may die while we copy.
        let _fetching = self.fetching.read().unwrap_or_else(PoisonError::into_inner);
        let Piece { local, remote, length } = job.chunk(before.back - 1);
        assist.permit.grant(length);
        let taken = Shares { back: before.back - 1, is_helping: true, ..before };
        if assist.shift(before, taken) {
            let direction =
                if job.direction == Direction::ToPeer { Direction::FromPeer } else { Direction::ToPeer };
            let piece = Piece { local: remote, remote: local, length };
            let is_copied =
                copy_with_permit(self.memory, (job.pid, job.guard), direction, piece, &assist.permit);
            assist.amend(
                taken,
                |now| {
                    if is_copied { Shares { is_helping: false, ..now } } else { now.returned() }
                },
            );
        }
        Some(job)
    }
}
