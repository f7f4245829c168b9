//! Opening a device, and the connection to the daemon that lasts until it is closed.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};

use softib_control::{self as control, Connection, Frame, Reply, Request};
use softib_hca::limits::COMPLETION_VECTORS;
use softib_hca::{ClientId, Context, Group, Identity, Opening, PeerFiles, Services, VerbError};
use softib_hostnet::Host;
use softib_sys::program::ProgramMemory;
use softib_topo::NodeId;
use softib_wire::transport::Qpn;

use super::Program;
use super::abi::MapInfo;
use super::command::Command;
use crate::recording::{RecordedRequest, Recorder};

/// Every ring that the provider maps is this one, which stays empty.
pub const IDLE_RING: MapInfo = MapInfo { offset: 0, size: 4096, pad: 0 };

pub fn open(host: &Host, device: u32, command: &Command<'_>, program: &dyn Program) -> Result<(), VerbError> {
    let failed = |error| VerbError::system("join the fabric", error);
    let request = Request::Open { host: host.name.clone(), device, program: softib_hostnet::program_name() };
    let record = |node: NodeId| Recorder::open(host, device, node.0);
    let (context, events, rings) = join(host, &request, program.memory(), record).map_err(failed)?;
    program.install(context, rings)?;
    command.respond([program.add_async_events(events) as u32, COMPLETION_VECTORS])
}

/// Opens a device for the host's own interfaces, whose traffic is not recorded. Also returns the descriptor for
/// asynchronous events. `None` while the host is down.
pub fn open_for_driver(
    host: &Host,
    device: u32,
    memory: ProgramMemory,
) -> io::Result<Option<(Arc<Context>, OwnedFd)>> {
    match join(host, &Request::OpenForDriver { host: host.name.clone(), device }, memory, |_| Ok(None)) {
        Err(error) if error.kind() == io::ErrorKind::HostUnreachable => Ok(None),
        opened => opened.map(|(context, events, _rings)| Some((context, events))),
    }
}

/// Also returns the descriptor for asynchronous events, and the [`idle_ring`].
fn join(
    host: &Host,
    request: &Request,
    memory: ProgramMemory,
    record: impl FnOnce(NodeId) -> io::Result<Option<Recorder>>,
) -> io::Result<(Arc<Context>, OwnedFd, OwnedFd)> {
    let mut ring = None;
    let daemon = Daemon { connection: host.connect()?, turn: Mutex::new(()), recorder: None };
    let (context, events) = Context::open(memory, daemon, |daemon, files| {
        let (reply, fds) = daemon.exchange(request, &files.to_fds())?;
        let identity = identity(reply)?;
        daemon.recorder = record(identity.node)?;
        let [fabric, switchboard, segment, idle_ring] =
            fds.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
        ring = Some(idle_ring);
        Ok(Opening { identity, fabric, switchboard, segment })
    })?;
    Ok((context, events, ring.ok_or(io::ErrorKind::InvalidData)?))
}

/// The file behind a program's descriptor for an open device. The daemon makes it, as it does the device's segment.
pub fn idle_ring() -> io::Result<OwnedFd> {
    let file = softib_sys::shm::create(super::FILE_NAME, IDLE_RING.size.into())?;
    // The provider checks that a slot can hold a completion; this is the logarithm of its size.
    rustix::io::pwrite(&file, &8u32.to_ne_bytes(), 0)?;
    // A write that escapes our hook then fails, since the file cannot grow.
    rustix::fs::seek(&file, rustix::fs::SeekFrom::End(0))?;
    Ok(file)
}

fn identity(reply: Reply) -> io::Result<Identity> {
    match reply {
        Reply::Client { id, node, label } => Ok(Identity { id: ClientId(id), node: NodeId(node), label }),
        Reply::Absent => Err(io::ErrorKind::HostUnreachable.into()),
        other => Err(other.unexpected()),
    }
}

struct Daemon {
    connection: Connection,
    /// Keeps each reply with the thread that asked.
    turn: Mutex<()>,
    recorder: Option<Recorder>,
}

impl Daemon {
    fn exchange(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> io::Result<(Reply, Vec<OwnedFd>)> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        self.connection.exchange(request, fds)
    }
}

impl Services for Daemon {
    fn meet(&self, client: ClientId) -> io::Result<Option<(Identity, PeerFiles)>> {
        match self.exchange(&Request::Meet(client.0), &[])? {
            (Reply::Absent, _) => Ok(None),
            (reply, fds) => {
                Ok(Some((identity(reply)?, PeerFiles::from_fds(fds).ok_or(io::ErrorKind::InvalidData)?)))
            }
        }
    }

    fn claim_qpns(&self, block: u32) -> io::Result<Option<Qpn>> {
        match self.exchange(&Request::ClaimQpns(block), &[])?.0 {
            Reply::Qpns(first) => Ok(Some(Qpn::new(first))),
            Reply::Absent => Ok(None),
            other => Err(other.unexpected()),
        }
    }

    fn attach(&self, qpn: Qpn, group: Group, is_attached: bool) -> io::Result<()> {
        let request =
            Request::Attach { qpn: qpn.get(), mlid: group.mlid.0, mgid: group.mgid.to_bytes(), is_attached };
        self.exchange(&request, &[]).map(drop)
    }

    fn members(&self, group: Group) -> io::Result<Vec<(NodeId, Qpn)>> {
        match self.exchange(&Request::Members { mlid: group.mlid.0, mgid: group.mgid.to_bytes() }, &[])?.0 {
            Reply::Members(members) => {
                Ok(members.into_iter().map(|(node, qpn)| (NodeId(node), Qpn::new(qpn))).collect())
            }
            other => Err(other.unexpected()),
        }
    }

    fn explain(&self, text: String) {
        // With the daemon gone there is no log to write to.
        let _ = self.connection.send(&Request::Explain(text), &[]);
    }

    fn note(&self, text: String) {
        let _ = self.connection.send(&Request::Note(text), &[]);
    }

    fn is_recording(&self) -> bool {
        self.recorder.is_some()
    }

    fn record(&self, entry: &RecordedRequest) {
        self.recorder.iter().for_each(|recorder| recorder.add(entry));
    }

    fn capture(&self, frames: Vec<Frame>) {
        let mut frames = VecDeque::from(frames);
        while !frames.is_empty() {
            let _ = self.connection.send(&Request::Frames(control::packetful(&mut frames)), &[]);
        }
    }

    fn await_scenario(&self) {
        let _ = self.exchange(&Request::BytesReached, &[]);
    }

    fn connection(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}
