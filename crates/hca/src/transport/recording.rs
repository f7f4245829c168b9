//! Tells the services of each request that was carried out, while the fabric is being recorded.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::destination::Destination;
use crate::device::Device;
use crate::request::Request;
use crate::services::RecordedRequest;
use crate::verbs::Operation;

const PACED_BYTES: u64 = 32 << 10;
const NANOSECONDS_PER_BYTE: u64 = 2;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) struct Beginning {
    time: u64,
    processor_time: u64,
}

thread_local! {
    /// This thread's processor time at the end of its last request.
    static LAST: Cell<u64> = const { Cell::new(0) };
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cold]
pub(crate) fn record_poll(device: &Device) {
    device.last_poll.store(read(ClockId::Monotonic), Relaxed);
}

impl Beginning {
    #[cold]
    pub fn now() -> Self {
        Self { processor_time: read(ClockId::ThreadCPUTime), time: read(ClockId::Monotonic) }
    }

    /// Multicast has no one responder, and is left out.
    #[cold]
    pub fn record<'a>(
        self,
        device: &Device,
        destination: &Destination,
        requests: impl Iterator<Item = &'a Request>,
    ) {
        let Some(peer) = destination.cache.peer() else { return };
        let (ended, mut computed) =
            (read(ClockId::Monotonic), self.processor_time.saturating_sub(LAST.get()));
        let mut bytes = 0;
        for request in requests {
            bytes += request.length;
            device.services.record(&RecordedRequest {
                clients: [device.own.id.0, peer.id.0],
                nodes: [device.own.node.0, peer.node.0],
                bytes: request.length,
                began: self.time,
                ended,
                polled: device.last_poll.load(Relaxed),
                is_announced: (!matches!(request.operation, Operation::Write(_) | Operation::AtomicWrite(_)))
                    .into(),
                computed: std::mem::take(&mut computed),
                fetches: request.operation.fetches().into(),
                sl: destination.path.flow.sl.get().into(),
            });
        }
        // With fewer cores than ranks, one rank would finish a transfer before the next had begun, and
        // that would be taken for a dependency. So a transfer takes about as long as on a slow link.
        match bytes {
            ..PACED_BYTES => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_nanos(bytes * NANOSECONDS_PER_BYTE).min(LONGEST_PAUSE)),
        }
        LAST.set(read(ClockId::ThreadCPUTime));
    }
}
