//! Explains an `rdma_destroy_id` that waits for events which nobody acknowledges.
//!
//! The wait is inside librdmacm, and another thread usually ends it at once. So the daemon looks at the id again later.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use softib_control::ucma::DestroyWaits;
use softib_kernel::ucma::id_record::IdRecord;
use softib_topo::count;

use crate::env::Env;
use crate::log::{Kind, Level};
use crate::sessions::SessionId;

const PATIENCE: Duration = Duration::from_secs(1);
/// Each takes one of the daemon's descriptors. The oldest makes way, since a hang is a program's last destroy.
const MOST_WATCHED: usize = 32;

/// By deadline.
#[derive(Default)]
pub struct StuckDestroys(VecDeque<Watched>);

struct Watched {
    deadline: Instant,
    call: DestroyWaits,
    memory: File,
    record: IdRecord,
}

impl StuckDestroys {
    pub fn watch(&mut self, call: DestroyWaits, memory: OwnedFd, now: Instant) {
        let memory = File::from(memory);
        let Some(record) = IdRecord::read(&memory, call.address, call.id) else { return };
        // An earlier id at this address has been freed, so its wait is over.
        self.0.retain(|other| (other.call.channel, other.call.address) != (call.channel, call.address));
        (self.0.len() == MOST_WATCHED).then(|| self.0.pop_front());
        self.0.push_back(Watched { deadline: now + PATIENCE, call, memory, record });
    }

    pub fn forget(&mut self, channel: SessionId) {
        self.0.retain(|watched| watched.call.channel.0 != channel.0);
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.0.front().map(|watched| watched.deadline)
    }

    pub fn handle_timeout(&mut self, env: &mut Env) {
        while self.poll_timeout().is_some_and(|deadline| deadline <= env.now()) {
            self.0.pop_front().and_then(|watched| watched.explain(env));
        }
    }
}

impl Watched {
    fn explain(self, env: &mut Env) -> Option<()> {
        let Self { call: DestroyWaits { channel, address, id, events_read }, memory, record, .. } = self;
        let now = IdRecord::read(&memory, address, id).filter(|now| now.is_same_id(&record))?;
        let events = Some(now.unacknowledged(events_read)).filter(|events| *events != 0)?;
        let session = SessionId(channel.0);
        let text = format!(
            "{}: rdma_destroy_id is still waiting, because the program has not acknowledged {} of the id at \
             {address:#x}. Call rdma_ack_cm_event for each event from rdma_get_cm_event, before destroying its id",
            env.sessions.get(session)?.host.as_ref()?,
            count(events, "event"),
        );
        env.log_for(session, Level::Failure, Kind::Connection, &text);
        Some(())
    }
}
