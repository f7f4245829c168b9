//! What stands in for the daemon and the machine.

use std::collections::HashMap;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use softib_fabric::{Frame, NodeId};
use softib_hca::{
    CallSite, ClientId, Group, Identity, PeerFiles, PeerWatch, RecordedRequest, Registry, Scheduler, Services,
};
use softib_verbs::Hazard;
use softib_wire::message::QpMad;
use softib_wire::transport::Qpn;

/// It moves only when a test moves it, or an adapter waits.
#[derive(Clone)]
pub struct Clock(pub Arc<Mutex<Instant>>);

impl Scheduler for Clock {
    fn now(&self) -> Instant {
        *self.0.lock().unwrap()
    }

    fn pause(&self, time: Duration) {
        *self.0.lock().unwrap() += time.max(Duration::from_micros(1));
    }

    fn processor(&self) -> u32 {
        0
    }

    fn program_time(&self) -> Option<Duration> {
        None
    }
}

pub struct Clients {
    pub registry: Registry,
    pub open: HashMap<ClientId, (Identity, PeerWatch)>,
    pub log: Vec<String>,
}

pub struct Session {
    pub id: ClientId,
    pub clients: Arc<Mutex<Clients>>,
    pub connection: PipeReader,
}

impl Services for Session {
    fn meet(&self, client: ClientId) -> io::Result<Option<(Identity, PeerFiles)>> {
        Ok(self.clients.lock().unwrap().open.get(&client).map(|(identity, watch)| {
            let files = watch.files().map(|fd| fd.try_clone_to_owned().unwrap());
            (identity.clone(), PeerFiles::from_fds(files.into()).unwrap())
        }))
    }

    fn claim_qpns(&self, block: u32) -> io::Result<Option<Qpn>> {
        Ok(self.clients.lock().unwrap().registry.grant_qpns(self.id, block))
    }

    fn attach(&self, _: Qpn, _: Group, _: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn members(&self, _: Group) -> io::Result<Vec<(NodeId, Qpn)>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn explain(&self, text: String) {
        self.clients.lock().unwrap().log.push(text);
    }

    fn note(&self, _: String) {}

    fn report_hazard(&self, kind: Hazard, text: String, _: &str, _: CallSite) {
        self.clients.lock().unwrap().log.push(format!("{text} [{kind}]"));
    }

    fn is_recording(&self) -> bool {
        false
    }

    fn record(&self, _: &RecordedRequest) {}

    fn capture(&self, _: Vec<Frame>) {}

    fn await_scenario(&self) {}

    fn send_mad(&self, _: QpMad) {}

    fn meet_gateway(&self) -> io::Result<Option<std::os::fd::OwnedFd>> {
        Ok(None)
    }

    fn take_mads(&self) -> Vec<QpMad> {
        Vec::new()
    }

    fn connection(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}
