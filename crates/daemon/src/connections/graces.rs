//! What the log says when softib has hidden a program's race with the connection manager.

use std::collections::HashMap;

use softib_topo::Count;

use crate::env::Env;
use crate::log::{Kind, Level};
use crate::sessions::SessionId;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Grace {
    LateListener,
    HeldDisconnect,
    ReaderBeforeDestroy,
    ReaderBeforeClose,
}

impl Grace {
    /// What softib did, what a cluster would have done, and the cure.
    fn text(self) -> &'static str {
        match self {
            Self::LateListener => {
                "a connection request came before its listener, and was held for it. A cluster rejects such a \
                 request. Call rdma_listen before telling the client to connect, or have the client try again"
            }
            Self::HeldDisconnect => {
                "a disconnect was held until the messages before it had been polled. On a cluster \
                 RDMA_CM_EVENT_DISCONNECTED can come first. Poll the CQ after that event, before destroying the QP"
            }
            Self::ReaderBeforeDestroy => {
                "rdma_destroy_id was held until another thread had read the id's events. Linux withdraws them, so a \
                 thread that has polled the channel can block for ever in rdma_get_cm_event. Make the channel \
                 non-blocking"
            }
            Self::ReaderBeforeClose => {
                "closing an event channel was held until another thread was back in rdma_get_cm_event. On Linux \
                 that call can fail with EBADF. End the thread before rdma_destroy_event_channel"
            }
        }
    }
}

/// How often each event channel or device has had each grace.
#[derive(Default)]
pub struct GraceLog(HashMap<SessionId, HashMap<Grace, u64>>);

impl GraceLog {
    /// Logs the first time, the 10th, the 100th and so on.
    pub fn note(&mut self, env: &mut Env, id: SessionId, grace: Grace) {
        let Some(host) = env.sessions.get(id).and_then(|session| session.host.clone()) else { return };
        let count = self.0.entry(id).or_default().entry(grace).or_default();
        *count += 1;
        let repeats = match *count {
            1 => String::new(),
            count if count == 10u64.pow(count.ilog10()) => format!(" ({} like it so far)", Count(count)),
            _ => return,
        };
        let text = format!("{host}: {}. --strict turns this grace off{repeats}", grace.text());
        env.log_for(id, Level::Event, Kind::Grace, &text);
    }

    pub fn forget(&mut self, id: SessionId) {
        self.0.remove(&id);
    }
}
