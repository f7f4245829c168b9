//! The sender's side of a large copy that the target helps with. See [`softib_shm::assist`].

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use softib_shm::assist::{CHUNK, Job, Shares};
use softib_shm::doorbell::Message;
use softib_shm::segment::Worker;
use softib_sys::peer::{CopyError, Direction, Piece};

use super::destination::Target;
use crate::device::Device;

/// A copy that starts this soon after the last is part of a stream, and a helper waits as long for one.
pub const STREAM_GAP: Duration = Duration::from_micros(30);
/// A helper that keeps the sender waiting this long is short of a processor.
const SLOW_HELP: Duration = Duration::from_micros(200);
const MOST_SKIPPED: u32 = 256;

/// What a sender has learnt of one target's help.
#[derive(Default)]
pub struct CopySharing {
    last_end: Cell<Option<Instant>>,
    /// After help that did not come or did not pay, this many copies are made alone, and more each time.
    skip: Cell<u32>,
    penalty: Cell<u32>,
}

impl CopySharing {
    /// As [`softib_sys::peer::PeerMemory::copy`]. The caller has entered the target.
    #[inline]
    pub fn copy(
        &self,
        device: &Device,
        target: &Target,
        direction: Direction,
        pieces: &[Piece<'_>],
    ) -> Result<(), CopyError> {
        let peer = &target.peer;
        let is_large = |piece: &Piece<'_>| piece.length() > CHUNK + CHUNK / 2;
        let mut done = 0;
        for run in pieces.chunk_by(|a, b| !is_large(a) && !is_large(b)) {
            let copied = match run {
                [piece] if is_large(piece) => {
                    let is_peer_copying = peer.directory().load.is_copying.load(Relaxed) != 0;
                    let is_copying = &device.own.directory().load.is_copying;
                    is_copying.store(1, Relaxed);
                    let copied = match is_peer_copying {
                        true => peer.memory.copy(direction, run),
                        false => self.share(device, target, direction, *piece),
                    };
                    is_copying.store(0, Relaxed);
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
        device: &Device,
        target: &Target,
        direction: Direction,
        piece: Piece<'_>,
    ) -> Result<(), CopyError> {
        let (peer, assist, scheduler) = (&target.peer, &target.responder.activity.assist, &device.scheduler);
        if self.skip.replace(self.skip.get().saturating_sub(1)) != 0 {
            return peer.memory.copy(direction, &[piece]);
        }
        let guard = device.own.directory().process.guard.load(Relaxed);
        let is_stream = self.last_end.get().is_some_and(|end| scheduler.now() - end < STREAM_GAP);
        let job = Job {
            direction,
            sender: piece.local.span().address,
            target: piece.remote_span(),
            pid: device.pid,
            guard,
            cpu: scheduler.processor(),
            is_stream,
        };
        assist.publish(&job);
        if assist.is_listening.load(SeqCst) == 0 {
            peer.doorbell.ring(Message::Assist(target.handle));
        }
        let (mut outcome, mut waited) = (Ok(()), Duration::ZERO);
        let last = loop {
            let now = assist.progress();
            if now.front < now.back {
                // After a failure the chunks are still taken, so that the helper stops too.
                if assist.shift(now, Shares { front: now.front + 1, ..now }) {
                    let (offset, length) = job.chunk(now.front);
                    outcome = outcome
                        .and_then(|()| peer.memory.copy(direction, &[piece.after(offset).first(length)]));
                }
            } else if now.is_helping {
                waited += wait_for_helper(device, target, now);
            } else {
                break now;
            }
        };
        let has_paid = u32::from(last.back) < piece.length().div_ceil(CHUNK) && waited < SLOW_HELP;
        self.penalty.set(if has_paid { 0 } else { (2 * self.penalty.get() + 1).min(MOST_SKIPPED) });
        // A helper that was asleep may miss one copy, and be in time for the next.
        self.skip.set(self.penalty.get() / 4);
        self.last_end.set(Some(scheduler.now()));
        outcome
    }
}

/// Returns, with how long it took, once the helper's chunk is done or has been taken back.
fn wait_for_helper(device: &Device, target: &Target, waiting_at: Shares) -> Duration {
    let (peer, assist, scheduler) = (&target.peer, &target.responder.activity.assist, &device.scheduler);
    let start = scheduler.now();
    while assist.progress() == waiting_at {
        let waited = scheduler.now() - start;
        if waited < SLOW_HELP {
            scheduler.pause(Duration::ZERO);
        } else if !peer.is_answering(&device.member) || peer.segment.withdraw_permit(Worker::Responder) {
            assist.shift(waiting_at, waiting_at.returned());
        } else {
            scheduler.pause((waited / 8).min(Duration::from_millis(10)));
        }
    }
    scheduler.now() - start
}
