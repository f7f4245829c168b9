//! What Linux's `ib_sa` and `ib_cm` do for its own network drivers: joins, paths and connections by GID.
//!
//! Drivers use the same kind of id as programs do, so a port joins a group once for both.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use softib_verbs::{Address, GlobalRoute, VerbError};
use softib_wire::roce::HOP_LIMIT;
use softib_wire::sa::JoinState;
use softib_wire::transport::{IPOIB_QKEY, Psn, Qpn};
use softib_wire::{Gid, Mtu, Pkey, PortId};

use super::{Attachment, ChannelId, Handle, Id, Location, PortSpace, QpType, RdmaCm, State, port_of};
use crate::{Event, EventKind, IbAddress, Network, Parameters, SocketAddress};

const ROUTE_TIMEOUT: Duration = Duration::from_secs(1);
const BACKLOG: u32 = 1024;
/// Set in the tags of incoming connect requests, so that they differ from every tag that a driver chooses.
const REQUEST_TAG: u64 = 1 << 63;

/// A driver names each job by a tag below 2^63, and not 0. The job lasts until it is released, even if it fails.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Begin { tag: u64, port: PortId, pkey: Pkey, job: Job },
    Accept { tag: u64, ours: Offer },
    Release { tag: u64 },
}

/// What a driver asks the connection manager to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    Join { mgid: Gid, receives: bool },
    FindPath(Gid),
    Listen { service_id: u64 },
    Connect { gid: Gid, service_id: u64, ours: Offer },
}

/// One end of a connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub qpn: Qpn,
    pub private: Vec<u8>,
}

/// What has happened to a [`Job`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Progress {
    Joined {
        address: Address,
        qkey: u32,
        mtu: u8,
    },
    Path(Address),
    /// The request is a job of its own, to be accepted or released.
    Requested {
        tag: u64,
        wiring: Wiring,
    },
    Connected(Wiring),
    Ended,
}

/// What an RC QP needs of the other end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Wiring {
    pub address: Address,
    pub mtu: u8,
    pub remote_qpn: Qpn,
    pub receive_psn: Psn,
    pub send_psn: Psn,
}

impl From<Offer> for Parameters {
    fn from(Offer { qpn, private }: Offer) -> Self {
        Self { qpn, private, has_srq: true, retry_count: 7, rnr_retry_count: 7, ..Self::default() }
    }
}

impl RdmaCm {
    pub fn take_order(&mut self, network: &impl Network, channel: ChannelId, order: Order, now: Instant) {
        let (handle, outcome) = match order {
            Order::Release { tag } => {
                let handle = self.channel(channel).jobs.remove(&tag);
                return handle.into_iter().for_each(|handle| _ = self.destroy_id(network, handle, now));
            }
            Order::Accept { tag, ours } => {
                let Some(&handle) = self.channel(channel).jobs.get(&tag) else { return };
                (handle, self.accept(handle, Some((tag, &ours.into())), now))
            }
            Order::Begin { tag, port, pkey, job } => {
                let Some(handle) = self.add_job(network, channel, tag, (port, pkey), &job) else {
                    return;
                };
                (handle, self.begin(network, handle, job))
            }
        };
        // `advance` takes any failure's event for the end of the job.
        if let Err(error) = outcome {
            self.post(handle, Event::failure(EventKind::AddressError, error.errno()));
        }
    }

    fn add_job(
        &mut self,
        network: &impl Network,
        channel: ChannelId,
        tag: u64,
        (port, pkey): (PortId, Pkey),
        job: &Job,
    ) -> Option<Handle> {
        let port = network.port(port)?;
        let (space, qp_type, gid, service_id) = match *job {
            Job::Join { mgid: gid, .. } | Job::FindPath(gid) => (PortSpace::Ipoib, QpType::Ud, gid, 0),
            Job::Listen { service_id } => (PortSpace::Ib, QpType::Rc, Gid::default(), service_id),
            Job::Connect { gid, service_id, .. } => (PortSpace::Ib, QpType::Rc, gid, service_id),
        };
        let [source, destination] = [(port.gid, 0), (gid, service_id)].map(|(gid, service_id)| {
            SocketAddress::Ib(IbAddress { pkey, gid, service_id, ..Default::default() })
        });
        let location = Location {
            source: Some(source),
            destination: Some(destination),
            attachment: Some(Attachment::new(&port, pkey, &source)),
            destination_gid: gid,
            path: None,
        };
        let (state, job) = (State::AddressResolved, Some(Box::new(job.clone())));
        let id = Id { tag, state, location, job, ..Id::new(channel, port.host, space, qp_type) };
        let handle = self.add_id(id).ok()?;
        self.channel(channel).jobs.insert(tag, handle);
        Some(handle)
    }

    fn begin(&mut self, network: &impl Network, handle: Handle, job: Job) -> Result<(), VerbError> {
        let id = self.id_mut(handle);
        match job {
            Job::Join { .. } if !port_of(network, &id.attachment()?).has_administrator() => {
                // With no subnet administrator there is no membership. `advance` takes this event to mean joined.
                self.post(handle, Event::new(EventKind::RouteResolved))
            }
            Job::Join { mgid: gid, receives } => {
                // A send-only full member keeps the group, and so its LID, from being deleted.
                let state = if receives { JoinState::FULL } else { JoinState::SEND_ONLY_FULL };
                let tag = id.tag;
                self.join(
                    network,
                    handle,
                    tag,
                    SocketAddress::Ib(IbAddress { gid, ..Default::default() }),
                    state,
                )?;
            }
            Job::FindPath(_) | Job::Connect { .. } => self.resolve_route(network, handle, ROUTE_TIMEOUT)?,
            Job::Listen { service_id } => {
                (id.state, id.backlog) = (State::Listening, BACKLOG);
                let host = id.host;
                self.services.insert((host, service_id), handle);
            }
        }
        Ok(())
    }

    /// The next thing that has happened to one of a driver's jobs.
    pub fn next_progress(
        &mut self,
        network: &impl Network,
        channel: ChannelId,
        now: Instant,
    ) -> Option<(u64, Progress)> {
        loop {
            let event = self.next_event(channel)?;
            let Some(&handle) = self.channel(channel).jobs.get(&event.tag) else { continue };
            if let Some(progress) =
                self.advance(network, handle, &event, now).unwrap_or(Some(Progress::Ended))
            {
                return Some((event.tag, progress));
            }
        }
    }

    fn advance(
        &mut self,
        network: &impl Network,
        handle: Handle,
        event: &Event,
        now: Instant,
    ) -> Result<Option<Progress>, VerbError> {
        let id = self.id(handle);
        let port = port_of(network, &id.attachment()?);
        Ok(match (event.kind, id.job.as_deref().cloned()) {
            (EventKind::RouteResolved, Some(Job::Join { mgid: dgid, .. })) => {
                let global = Some(GlobalRoute { dgid, hop_limit: HOP_LIMIT, ..GlobalRoute::default() });
                let address = Address { port: port.number, global, ..Address::default() };
                Some(Progress::Joined { address, qkey: IPOIB_QKEY, mtu: Mtu::B4096 as u8 })
            }
            (EventKind::MulticastJoin, _) => (event.datagrams.zip(self.groups.mtu_of(event.handle)))
                .map(|(group, mtu)| Progress::Joined { address: group.address, qkey: group.qkey, mtu }),
            (EventKind::RouteResolved, Some(Job::Connect { ours, .. })) => {
                self.connect(network, handle, &ours.into(), now).map(|()| None)?
            }
            (EventKind::RouteResolved, _) => id.location.path.map(|path| Progress::Path(port.address(&path))),
            (EventKind::ConnectRequest, _) => {
                let (channel, request) = (id.channel, Handle(event.handle));
                self.last_request += 1;
                let tag = REQUEST_TAG | self.last_request;
                self.id_mut(request).tag = tag;
                self.channel(channel).jobs.insert(tag, request);
                Some(Progress::Requested { tag, wiring: self.wiring(request)? })
            }
            (EventKind::ConnectResponse, _) => {
                self.accept(handle, None, now)?;
                Some(Progress::Connected(self.wiring(handle)?))
            }
            (EventKind::Established | EventKind::TimewaitExit, _) => None,
            _ => Some(Progress::Ended),
        })
    }

    fn wiring(&self, handle: Handle) -> Result<Wiring, VerbError> {
        let connection =
            self.id(handle).connection.ok_or_else(|| VerbError::new(Errno::NOTCONN, "it has ended"))?;
        let own = &self.connections[connection];
        Ok(Wiring {
            address: own.port.address(&own.path),
            mtu: own.path.mtu,
            remote_qpn: own.remote_qpn,
            receive_psn: own.receive_psn,
            send_psn: own.send_psn,
        })
    }
}
