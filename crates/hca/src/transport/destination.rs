//! From an address and a QP number to a responder. The way is found once, and again only when the fabric
//! or the responder changes.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use softib_fabric::{Addressee, Flow, NoRoute, PortId, PortStatus, Route, Violation};
use softib_shm::doorbell::Message;
use softib_shm::inbox::Inbox;
use softib_shm::meter::{MAX_METERS, MeterLease};
use softib_shm::responder::Responder;
use softib_shm::ring::ReceiveRing;
use softib_shm::seal::Obstacle;
use softib_shm::srq::SharedQueue;
use softib_shm::switchboard::ClientId;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid, Mtu, Sl, roce};

use super::addressing::advice_on_crossing;
use super::direct::Direct;
use super::halt::Halt;
use super::looking::Look;
use super::multicast::Members;
use super::origin::Origin;
use super::packets;
use super::probe::Probe;
use super::sharing::CopySharing;
use crate::device::Device;
use crate::notifier::EventRoute;
use crate::peer::Peer;
use crate::request::Request;
use crate::rules::Settings;
use crate::verbs::{Address, QpHandle, QpKind, QpState, Status};
use crate::words::Count;

/// A datagram QP that has sent to more destinations than this finds its ways afresh.
const MAX_LINKS: usize = 1 << 14;

/// The ways from one QP: a connected QP has one, and a datagram QP one for each destination.
#[derive(Default)]
pub struct Destinations {
    current: Option<Box<Destination>>,
    others: HashMap<(Address, Qpn), Box<Destination>>,
}

pub struct Destination {
    pub path: Path,
    pub meter: MeterLease,
    pub probe: Option<Box<Probe>>,
    pub cache: TargetCache,
    /// For a multicast address, in place of `cache`.
    pub members: Option<Members>,
}

/// The QP at the end of a path, once it has been found.
#[derive(Default)]
pub struct TargetCache {
    target: Option<Target>,
    /// The name of the target, if it was reached and its process has since gone.
    departed: Option<String>,
}

/// The way through the switches and routers.
#[derive(Clone)]
pub struct Path {
    pub address: Address,
    pub qpn: Qpn,
    pub epoch: u64,
    pub from: PortId,
    pub source: PortStatus,
    pub is_roce: bool,
    /// Its destination has a [`Probe`], so requests go one at a time.
    pub is_probed: bool,
    /// These two are as the receiver's completion has them. On RoCE the LID is 0.
    pub slid: Lid,
    pub sl: Sl,
    /// These two are as packets arrive, after any routers.
    pub dlid: Lid,
    pub hop_limit: u8,
    /// The SLID with which packets leave.
    pub source_lid: Lid,
    pub sgid: Gid,
    pub flow: Flow,
    pub flow_back: Flow,
    pub route: Result<Route, NoRoute>,
}

/// The QP at the end of a path, as it was at `version`.
pub struct Target {
    pub peer: Arc<Peer>,
    pub handle: QpHandle,
    pub responder: Responder,
    pub qpn: Qpn,
    pub version: u32,
    pub settings: Settings,
    pub port_id: PortId,
    pub port: PortStatus,
    /// The smallest MTU of the links on the way.
    pub link_mtu: Mtu,
    pub receives: Receives,
    pub inbox: Inbox,
    pub events: EventRoute,
    /// Why its answers do not reach us, if they do not.
    pub lost_answer: Option<String>,
    pub sharing: CopySharing,
    pub is_guest: bool,
    pub look: Cell<Option<Look>>,
}

pub enum Receives {
    Own(ReceiveRing),
    Shared(SharedQueue),
}

impl Target {
    /// What an obstacle means for the request. The owner is asked to look at any damage.
    #[cold]
    pub(super) fn blocked(&self, obstacle: Obstacle) -> Halt {
        if obstacle == Obstacle::Busy {
            return Halt::Busy;
        }
        [Message::Qp(self.handle), Message::Cq(self.inbox.cq())]
            .into_iter()
            .for_each(|message| self.peer.doorbell.ring(message));
        Halt::NoAnswer(format!("a stray store has damaged the shared memory of {}", self.name()))
    }

    pub fn name(&self) -> String {
        format!("{} QP {}", self.peer.label, self.qpn)
    }
}

impl Destinations {
    /// The one that the last request took.
    #[inline]
    pub fn current(&self) -> Option<&Destination> {
        self.current.as_deref()
    }

    #[inline]
    pub(super) fn select(
        &mut self,
        origin: &Origin<'_>,
        request: &Request,
    ) -> Result<&mut Destination, Halt> {
        let epoch = origin.device.view.epoch();
        let datagram = request.datagram.as_ref();
        let fits = |destination: &Destination| {
            destination.path.epoch == epoch
                && datagram.is_none_or(|datagram| {
                    destination.path.qpn == datagram.qpn && destination.path.address == datagram.address
                })
        };
        if !self.current.as_deref().is_some_and(fits) {
            let connected = (origin.attributes.address, origin.attributes.dest_qpn);
            self.switch(
                origin,
                datagram.map_or(connected, |datagram| (datagram.address, datagram.qpn)),
                epoch,
            )?;
        }
        Ok(self.current.as_deref_mut().expect("switch sets it"))
    }

    fn switch(&mut self, origin: &Origin<'_>, key: (Address, Qpn), epoch: u64) -> Result<(), Halt> {
        if self.others.len() >= MAX_LINKS {
            self.others.clear();
        }
        if let Some(destination) = self.current.take() {
            self.others.insert((destination.path.address, destination.path.qpn), destination);
        }
        self.current =
            Some(match self.others.remove(&key).filter(|destination| destination.path.epoch == epoch) {
                Some(destination) => destination,
                None => Box::new(Destination::find(origin, key, epoch)?),
            });
        Ok(())
    }

    /// The queue in which the last message looked for a receive.
    pub fn receiver(&self) -> String {
        match self.current.as_ref().and_then(|destination| destination.cache.target.as_ref()) {
            Some(target @ Target { receives: Receives::Shared(_), .. }) => {
                format!("the SRQ of {}", target.name())
            }
            Some(target) => target.name(),
            None => "its destination".to_owned(),
        }
    }

    /// Lets go of peers that have gone, so that their memory and descriptors are released.
    pub fn forget_departed(&mut self, device: &Device) {
        for destination in self.current.iter_mut().chain(self.others.values_mut()) {
            destination.cache.check_peer(device);
            destination.members.iter_mut().for_each(|members| members.forget_departed(device));
        }
        self.others.retain(|_, destination| destination.cache.departed.is_none());
    }
}

impl Destination {
    pub(super) fn find(
        origin: &Origin<'_>,
        (address, qpn): (Address, Qpn),
        epoch: u64,
    ) -> Result<Self, Halt> {
        let device = origin.device;
        let failed = |why| Halt::Failed(Status::LocalQpOperation, why);
        let from = device.port_id(origin.attributes.port).map_err(|error| failed(error.to_string()))?;
        let source = PortStatus { mtu: device.active_mtu(from), ..device.view.port(from) };
        let (Address { dlid, sl, source_path_bits, global, .. }, pkey_index) =
            (address, origin.attributes.pkey_index);
        let (dgid, hop_limit) = (global.map(|route| route.dgid), global.unwrap_or_default().hop_limit);
        let (flow, source_lid) =
            device.view.resolve(from, Addressee { dlid, dgid, hop_limit, sl, source_path_bits, pkey_index });
        let last = device.view.last_leg(from, source_lid, flow);
        let sgid = device.view.gids(from).get(usize::from(global.unwrap_or_default().sgid_index)).copied();
        let (sgid, is_roce) = (sgid.unwrap_or_default(), device.view.is_ethernet());
        let route = device.view.follow(from, flow);
        let to = route.as_ref().ok().map(|route| route.to);
        let lease = move |lost_at| {
            let memory = (&device.own.segment, &device.arena);
            let lease = device.meters.lease(memory, (from, to), source_lid, flow, lost_at);
            lease
                .map_err(|error| failed(device.no_shared_memory("another path", error).to_string()))?
                .ok_or_else(|| {
                    failed(format!("the device has reached its limit of {} paths", Count(MAX_METERS)))
                })
        };
        let (slid, sl) = match address.global.filter(|_| is_roce) {
            Some(route) if origin.kind == QpKind::Ud => {
                (Lid(0), Sl::new(roce::packet_kind(sgid, route.dgid)))
            }
            Some(_) => (Lid(0), Sl::ZERO),
            None => (last.slid, sl),
        };
        let mut path = Path {
            address,
            qpn,
            epoch,
            from,
            source,
            is_roce,
            is_probed: false,
            slid,
            sl,
            dlid: last.flow.dlid,
            hop_limit: last.flow.global.map_or(hop_limit, |global| global.hop_limit),
            source_lid,
            sgid,
            flow,
            flow_back: device.view.flow_back(from, source_lid, flow),
            route,
        };
        let probe = Probe::on(origin, &path, |port| lease(Some(port)))?;
        path.is_probed = probe.is_some();
        Ok(Self { path, meter: lease(None)?, probe, cache: TargetCache::default(), members: None })
    }

    #[inline]
    pub fn mtu(&self) -> Mtu {
        self.path.source.mtu
    }

    /// Counts a request's packets on the ports that they cross, and those of its answer.
    #[inline]
    pub fn count(&self, origin: &Origin<'_>, request: &Request, answered: bool) {
        let (mtu, is_global) = (origin.attributes.mtu(), self.path.address.global.is_some());
        self.meter.count_sent(packets::outbound(request, mtu, is_global));
        if answered {
            self.meter.count_answered(packets::answer(request, mtu, is_global));
        }
    }
}

impl TargetCache {
    #[inline]
    pub fn target(&self) -> Option<&Target> {
        self.target.as_ref()
    }

    pub fn peer(&self) -> Option<&Peer> {
        self.target.as_ref().map(|target| &*target.peer)
    }

    #[inline]
    pub fn check_peer(&mut self, device: &Device) {
        if let Some(target) = self.target.take_if(|target| !target.peer.is_answering(&device.member)) {
            self.departed = Some(target.name());
        }
    }

    /// Runs `work` with the sole use of the responder.
    #[inline]
    pub(super) fn enter<T>(
        &mut self,
        origin: &Origin<'_>,
        path: &Path,
        work: impl FnOnce(Direct<'_>) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let device = origin.device;
        loop {
            self.check_peer(device);
            if let Some(target) =
                self.target.as_ref().filter(|target| target.responder.version() == target.version)
            {
                let entered = target.responder.try_enter(&device.member, &target.peer.segment);
                let entered = entered.map_err(|obstacle| target.blocked(obstacle))?;
                if target.responder.version() == target.version {
                    if !entered.is_watched() {
                        target.peer.doorbell.ring(Message::InUse(target.handle));
                        entered.set_watched(true);
                    }
                    return work(Direct { origin, path, target, entered });
                }
            }
            self.find_target(origin, path)?;
        }
    }

    #[cold]
    fn find_target(&mut self, origin: &Origin<'_>, path: &Path) -> Result<(), Halt> {
        // While the old one is kept, its pages need not be made writable again.
        let _old = self.target.take();
        self.target = Some(path.find_target(origin, self.departed.as_deref()).map_err(Halt::NoAnswer)?);
        self.departed = None;
        Ok(())
    }
}

impl Path {
    /// Makes the checks that a packet passes on its way to a QP (IBA 9.6), or says which it fails.
    fn find_target(&self, origin: &Origin<'_>, departed: Option<&str>) -> Result<Target, String> {
        let (device, view) = (origin.device, &origin.device.view);
        let route = self.arrive(view)?;
        let port = view.port(route.to);
        let arrival = || format!("{} leads to {}", self.destination(), view.name(route.to));
        let absent = || match departed {
            Some(name) => format!("the process that owned {name} has exited or closed the device"),
            None => format!(
                "{}, which has no QP {}: it never had one, or the QP or its process is gone",
                arrival(),
                self.qpn
            ),
        };
        // A guest chooses its own QP numbers, which are therefore not in the switchboard.
        let (guest, listed) = (view.guest(port.node).map(ClientId), device.member.owner(self.qpn));
        let peer = device
            .peer(guest.or(listed.map(|(owner, _)| owner)).ok_or_else(absent)?)
            .map_err(|error| format!("the owner of QP {} is out of reach: {error}", self.qpn))?;
        let peer = peer.ok_or_else(absent)?;
        if !peer.segment.is_intact() {
            peer.doorbell.ring(Message::Wake);
            return Err(format!(
                "the program that has QP {} on {} has overwritten its device",
                self.qpn, peer.label
            ));
        }
        peer.is_answering(&device.member).then_some(()).ok_or_else(absent)?;
        let name = &format_args!("{} QP {}", peer.label, self.qpn);
        let unmappable = |error| format!("the queues of {name} are out of reach: {error}");
        let find = || if guest.is_some() { peer.segment.find_chosen(self.qpn) } else { Some(listed?.1) };
        let handle = find().ok_or_else(absent)?;
        let responder = peer.segment.open_responder(handle).map_err(unmappable)?.ok_or_else(absent)?;
        let (version, state) = (responder.version(), QpState::of(&responder));
        // The guest may have given the handle to another of its QPs meanwhile.
        let (queues, settings) =
            responder.settings().filter(|_| find() == Some(handle)).ok_or_else(absent)?;
        let settings = Settings::from_words(settings).ok_or_else(absent)?;
        if matches!(state, QpState::Reset | QpState::Init) {
            return Err(format!("{name} is in state {state}, and receives nothing before RTR"));
        }
        let home = view.port_id(peer.node, settings.port).ok_or_else(absent)?;
        if home != route.to {
            return Err(format!(
                "{}, but QP {} is on {}, at {}",
                arrival(),
                self.qpn,
                view.name(home),
                self.address_of(view, home)
            ));
        }
        if settings.kind != origin.kind {
            return Err(format!("{name} is of type {}, not {}", settings.kind, origin.kind));
        }
        let pkey = view.pkey(home, settings.pkey_index).unwrap_or_default();
        if !pkey.admits(self.flow.pkey) {
            view.count_violation(home, Violation::Pkey);
            let limited =
                if pkey == self.flow.pkey && pkey.0 != 0 { ": both are limited members" } else { "" };
            return Err(format!(
                "its P_Key {} does not match the P_Key {pkey} of {name}{limited}",
                self.flow.pkey
            ));
        }
        if origin.kind != QpKind::Ud {
            self.check_sender(view, home, &settings, name)?;
        }
        let receives = match queues.claims {
            Some(claims) => peer.segment.open_srq(queues.ring, claims).map(Receives::Shared),
            None => peer.segment.open_ring(queues.ring).map(Receives::Own),
        };
        Ok(Target {
            handle,
            responder,
            qpn: self.qpn,
            version,
            settings,
            port_id: home,
            port,
            link_mtu: route.mtu.min(self.source.mtu).min(device.active_mtu(home)),
            receives: receives.map_err(unmappable)?,
            inbox: peer.segment.open_inbox(queues.inbox).map_err(unmappable)?,
            lost_answer: (origin.kind == QpKind::Rc)
                .then(|| self.lost_answer(origin, home, &settings, name))
                .flatten(),
            sharing: CopySharing::default(),
            is_guest: guest.is_some(),
            look: Cell::new(None),
            events: EventRoute::default(),
            peer: Arc::clone(&peer),
        })
    }

    fn lost_answer(
        &self,
        origin: &Origin<'_>,
        home: PortId,
        settings: &Settings,
        name: &dyn Display,
    ) -> Option<String> {
        let view = &origin.device.view;
        let Settings { peer_lid: dlid, peer_gid, hop_limit, pkey_index, .. } = *settings;
        let requester = Addressee {
            dlid,
            dgid: Some(peer_gid),
            hop_limit,
            sl: self.flow.sl,
            source_path_bits: 0,
            pkey_index,
        };
        match view.follow(home, view.resolve(home, requester).0) {
            Err(lost) => Some(format!("the answers of {name} are lost: {lost}")),
            Ok(route) if route.to != self.from => {
                let advice = advice_on_crossing(view, home, self.from);
                Some(format!("the answers of {name} go to {}{advice}", view.name(route.to)))
            }
            Ok(_) if settings.peer_qpn != origin.qpn => Some(format!(
                "{name} is connected to QP {}, not to this one, and answers there",
                settings.peer_qpn
            )),
            Ok(_) => None,
        }
    }
}
