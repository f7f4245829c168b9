//! Opening a device, and the connection to the daemon that lasts until it is closed.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use softib_control::command::Log;
use softib_control::device::{self, Attach, BytesReached, Captured, ClaimQpns, FindPeer, ListMembers};
use softib_control::opening::{
    self, DriverDevice, OpenDevice, OpenDriverDevice, OpenGuestDevice, OpenSdpDevice,
};
use softib_control::{Call, Connection, Frame, packets};
use softib_hca::limits::COMPLETION_VECTORS;
use softib_hca::{
    CallSite, ClientId, Context, Group, Identity, Opening, PeerFiles, ProcessFiles, Services, VerbError,
};
use softib_hostnet::Host;
use softib_sys::program::ProgramMemory;
use softib_topo::NodeId;
use softib_verbs::{CodePlace, Hazard};
use softib_wire::message::QpMad;
use softib_wire::transport::Qpn;

use super::Program;
use super::abi::MapInfo;
use super::command::Command;
use crate::recording::{RecordedRequest, Recorder};

/// Every ring that the provider maps is this one, which stays empty.
pub const IDLE_RING: MapInfo = MapInfo { offset: 0, size: 4096, pad: 0 };

pub fn open(host: &Host, device: u32, command: &Command<'_>, program: &dyn Program) -> Result<(), VerbError> {
    let failed = |error| VerbError::system("join the fabric", error);
    let request = OpenDevice { host: host.name.clone(), device, program: softib_hostnet::program_name() };
    let record = |node: NodeId| Recorder::open(host, device, node.0);
    let (context, events, rings) =
        join(host, (request, false), Ok, program.memory(), record).map_err(failed)?;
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
    let opened = |reply| match reply {
        DriverDevice::Opened(identity) => Ok(identity),
        DriverDevice::HostIsDown => Err(io::ErrorKind::HostUnreachable.into()),
    };
    match join(host, (OpenDriverDevice { host: host.name.clone(), device }, true), opened, memory, |_| {
        Ok(None)
    }) {
        Err(error) if error.kind() == io::ErrorKind::HostUnreachable => Ok(None),
        opened => opened.map(|(context, events, _rings)| Some((context, events))),
    }
}

/// As [`open_for_driver`], for the host's SDP sockets.
pub fn open_for_sdp(host: &Host, device: u32, memory: ProgramMemory) -> io::Result<(Arc<Context>, OwnedFd)> {
    let request = OpenSdpDevice { host: host.name.clone(), device };
    join(host, (request, true), Ok, memory, |_| Ok(None)).map(|(context, events, _rings)| (context, events))
}

/// Opens the device through which a gateway sends. Its traffic counts as RDMA, but is no program's.
pub fn open_for_gateway(host: &Host, device: u32) -> io::Result<(Arc<Context>, OwnedFd)> {
    let request = OpenDevice { host: host.name.clone(), device, program: "gateway".to_owned() };
    join(host, (request, true), Ok, ProgramMemory::BUFFERS, |_| Ok(None))
        .map(|(context, events, _)| (context, events))
}

/// Also returns the descriptor for asynchronous events, and the [`idle_ring`].
fn join<C: Call<Role = opening::Request>>(
    host: &Host,
    (request, is_driver): (C, bool),
    opened: impl FnOnce(C::Reply) -> io::Result<device::Identity>,
    memory: ProgramMemory,
    record: impl FnOnce(NodeId) -> io::Result<Option<Recorder>>,
) -> io::Result<(Arc<Context>, OwnedFd, OwnedFd)> {
    let mut ring = None;
    let (context, events) = Context::open(memory, Daemon::at(&host.directory)?, |daemon, files| {
        let (opening, idle_ring) = daemon.register((request, is_driver), opened, files)?;
        daemon.recorder = record(opening.identity.node)?;
        ring = Some(idle_ring);
        Ok(opening)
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

fn identity(device::Identity { client, node, label }: device::Identity) -> Identity {
    Identity { id: ClientId(client), node: NodeId(node), label }
}

/// An adapter's connection to the daemon.
pub struct Daemon {
    connection: Connection,
    /// Keeps each reply with the thread that asked.
    turn: Mutex<()>,
    recorder: Option<Recorder>,
}

impl Daemon {
    /// Connects to the fabric in `directory`.
    pub fn at(directory: &Path) -> io::Result<Self> {
        Ok(Self { connection: Connection::to(directory)?, turn: Mutex::new(()), recorder: None })
    }

    /// Opens the client that has a guest's QPs, on an adapter that this process holds for the guest. As with a driver,
    /// there is no user's program to check.
    pub fn register_guest(&self, host: &str, device: u32, files: &ProcessFiles) -> io::Result<Opening> {
        Ok(self.register((OpenGuestDevice { host: host.to_owned(), device }, true), Ok, files)?.0)
    }

    /// Also returns the [`idle_ring`].
    fn register<C: Call<Role = opening::Request>>(
        &self,
        (request, is_driver): (C, bool),
        opened: impl FnOnce(C::Reply) -> io::Result<device::Identity>,
        files: &ProcessFiles,
    ) -> io::Result<(Opening, OwnedFd)> {
        let (reply, fds) = self.connection.call_with(request, &files.to_fds())?;
        let identity = identity(opened(reply)?);
        let [fabric, switchboard, segment, idle_ring] =
            fds.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
        Ok((Opening { identity, fabric, switchboard, segment, is_driver }, idle_ring))
    }

    fn call<C: Call<Role = device::Request>>(&self, call: C) -> io::Result<(C::Reply, Vec<OwnedFd>)> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(self.connection.call_with(call, &[])?)
    }
}

impl Services for Daemon {
    fn meet(&self, client: ClientId) -> io::Result<Option<(Identity, PeerFiles)>> {
        let (Some(peer), fds) = self.call(FindPeer { client: client.0 })? else { return Ok(None) };
        Ok(Some((identity(peer), PeerFiles::from_fds(fds).ok_or(io::ErrorKind::InvalidData)?)))
    }

    fn claim_qpns(&self, block: u32) -> io::Result<Option<Qpn>> {
        Ok(self.call(ClaimQpns { block })?.0)
    }

    fn attach(&self, qpn: Qpn, Group { mlid, mgid }: Group, is_attached: bool) -> io::Result<()> {
        self.call(Attach { qpn, mlid, mgid, is_attached }).map(drop)
    }

    fn members(&self, Group { mlid, mgid }: Group) -> io::Result<Vec<(NodeId, Qpn)>> {
        let (members, _) = self.call(ListMembers { mlid, mgid })?;
        Ok(members.into_iter().map(|member| (NodeId(member.node), member.qpn)).collect())
    }

    fn send_mad(&self, mad: QpMad) {
        // With the daemon gone there is no QP1 to send to.
        let _ = self.connection.notify(device::SendMad(mad));
    }

    fn take_mads(&self) -> Vec<QpMad> {
        self.call(device::TakeMads).map(|(mads, _)| mads).unwrap_or_default()
    }

    fn meet_gateway(&self) -> io::Result<Option<OwnedFd>> {
        Ok(self.call(device::FindGateway)?.1.pop())
    }

    fn explain(&self, text: String) {
        // With the daemon gone there is no log to write to.
        let _ = self.connection.notify(device::Log(Log::Failure(text)));
    }

    fn note(&self, text: String) {
        let _ = self.connection.notify(device::Log(Log::Event(text)));
    }

    fn report_hazard(&self, kind: Hazard, text: String, cure: &str, CallSite(addresses): CallSite) {
        let places = addresses.into_iter().map_while(softib_sys::maps::file_at);
        let places = places.map(|(module, offset)| CodePlace { module, offset }).collect();
        let _ = self.connection.notify(device::ReportHazard { kind, text, cure: cure.to_owned(), places });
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
            let _ = self.connection.notify(Captured(packets::packetful(&mut frames)));
        }
    }

    fn await_scenario(&self) {
        let _ = self.call(BytesReached);
    }

    fn connection(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}
