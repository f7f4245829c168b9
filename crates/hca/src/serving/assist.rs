//! The helper's side of a large copy. See [`softib_shm::assist`].

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use softib_shm::assist::{Assist, Job, Shares};
use softib_shm::segment::Worker;
use softib_sys::peer::{Direction, Piece, copy_with_permit};

use crate::device::Device;
use crate::transport::STREAM_GAP;
use crate::verbs::QpHandle;

/// A helper goes back to its other work this often.
const LONGEST_HELP: Duration = Duration::from_millis(1);

/// The caller holds the responder's permit. Returns whether there may be more at once.
pub fn assist(device: &Device, qp: QpHandle) -> bool {
    let Some(responder) = device.queues.responder(qp) else { return false };
    let (assist, scheduler) = (&responder.activity.assist, &device.scheduler);
    let start = scheduler.now();
    let mut listen_until = start;
    loop {
        if let Some(job) = take_chunk(device, assist) {
            assist.is_listening.store(job.is_stream.into(), SeqCst);
            let now = scheduler.now();
            listen_until = now + if job.is_stream { 2 * STREAM_GAP } else { Duration::ZERO };
            if now - start > LONGEST_HELP {
                return true;
            }
        } else if scheduler.now() < listen_until {
            scheduler.pause(Duration::ZERO);
        } else if assist.is_listening.swap(0, SeqCst) == 0 {
            return false;
        }
    }
}

/// Copies one chunk, if there is one, and returns its job.
fn take_chunk(device: &Device, assist: &Assist) -> Option<Job> {
    let before = Some(assist.progress()).filter(|now| now.front < now.back && !now.is_closed)?;
    let job = assist.job(before).filter(|job| job.cpu != device.scheduler.processor())?;
    // The sender's hold on the QP guards the memory, but the sender may die while we copy.
    let _using_memory = device.use_memory();
    let (offset, length) = job.chunk(before.back - 1);
    let permit = device.own.segment.permit(Worker::Responder);
    permit.grant();
    let taken = Shares { back: before.back - 1, is_helping: true, ..before };
    if assist.shift(before, taken) {
        let direction =
            if job.direction == Direction::ToPeer { Direction::FromPeer } else { Direction::ToPeer };
        let piece =
            Piece { local: device.memory.target_of(&job), remote: job.sender }.after(offset).first(length);
        let is_copied = copy_with_permit((job.pid, job.guard), direction, piece, permit);
        assist
            .amend(taken, |now| if is_copied { Shares { is_helping: false, ..now } } else { now.returned() });
    }
    Some(job)
}
