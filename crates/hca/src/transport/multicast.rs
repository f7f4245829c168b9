//! Multicast: a datagram goes to each attached QP on a port that the switches' tables copy it to.
//!
//! A sender asks the daemon once which QPs are attached to the group, and again when an attachment changes.
//!
//! Routers forward no multicast. But all hosts are on one IP link, so the adapter itself sends a copy of each ARP request
//! and neighbour solicitation to every member in the other subnets, by unicast.

use std::collections::HashSet;

use softib_fabric::{Addressee, PortId, Route};
use softib_sys::local::Local;
use softib_sys::peer::Direction;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid, PortState};

use super::destination::{Destination, Path, TargetCache};
use super::direct::Direct;
use super::halt::Halt;
use super::local;
use super::origin::Origin;
use crate::device::Device;
use crate::request::{Progress, Request};
use crate::verbs::{Address, GlobalRoute, Group};

/// The ways to a group's members, as they were at `version`.
pub struct Members {
    version: u32,
    members: Vec<(Path, TargetCache)>,
    /// The members in other subnets, if the group is one in which IPoIB resolves addresses.
    beyond: Vec<Destination>,
}

/// The length of an ARP packet with IPoIB's addresses, behind IPoIB's header, and how that header starts.
const ARP: (usize, [u8; 2]) = (60, [0x08, 0x06]);

/// What a group of IPoIB has to do with resolving addresses (RFC 4391, section 4).
#[derive(PartialEq, Eq)]
enum Resolving {
    Broadcast,
    SolicitedNode,
}

impl Resolving {
    fn of(mgid: Gid) -> Option<Self> {
        match mgid.guid.0 {
            _ if !mgid.is_ipoib_group() => None,
            0xffff_ffff => Some(Self::Broadcast),
            group => (group >> 24 == 0x1ff).then_some(Self::SolicitedNode),
        }
    }
}

impl Members {
    fn find(origin: &Origin<'_>, path: &Path, group: Group) -> Result<Self, Halt> {
        let (device, view) = (origin.device, &origin.device.view);
        let version = device.member.membership_version();
        let attached = device.services.members(group).map_err(|error| Halt::NoAnswer(error.to_string()))?;
        let mut routes = view.multicast(path.from, path.flow);
        // A switch never sends a packet back by the port it came in, so the adapter does.
        routes.extend(
            (path.source.state == PortState::Active).then_some(Route { to: path.from, mtu: path.source.mtu }),
        );
        routes.sort_by_key(|route| view.port(route.to).node);
        let members = attached.into_iter().flat_map(|(node, qpn)| {
            let first = routes.partition_point(|route| view.port(route.to).node < node);
            let on_node = routes[first..].iter().take_while(move |route| view.port(route.to).node == node);
            on_node
                .map(move |route| (Path { qpn, route: Ok(*route), ..path.clone() }, TargetCache::default()))
        });
        Ok(Self { version, members: members.collect(), beyond: Self::find_beyond(origin, path, group.mgid)? })
    }

    fn find_beyond(origin: &Origin<'_>, path: &Path, mgid: Gid) -> Result<Vec<Destination>, Halt> {
        let (device, view) = (origin.device, &origin.device.view);
        if view.subnet(path.from).and(Resolving::of(mgid)).is_none() {
            return Ok(Vec::new());
        }
        let attached = device.services.members(Group { mlid: Lid::PERMISSIVE, mgid });
        let attached = attached.map_err(|error| Halt::NoAnswer(error.to_string()))?;
        let ports = attached.into_iter().flat_map(|(node, qpn)| {
            (1..=u8::MAX).map_while(move |number| Some((view.port_id(node, number)?, qpn)))
        });
        let addresses =
            ports.filter(|&(to, _)| view.is_beyond_router(path.from, to)).filter_map(|(to, qpn)| {
                let Addressee { dlid, dgid, hop_limit, .. } = view.address_beyond(path.from, to).ok()?;
                let global = dgid.map(|dgid| GlobalRoute { dgid, hop_limit, ..GlobalRoute::default() });
                Some((Address { dlid, global, ..path.address }, qpn))
            });
        addresses.map(|address| Destination::find(origin, address, path.epoch)).collect()
    }

    /// Returns whether any member in another subnet took the datagram. One that is busy misses it, and is asked again.
    fn send_beyond(
        &mut self,
        origin: &Origin<'_>,
        mgid: Gid,
        request: &Request,
        local: &[Local<'_>],
    ) -> bool {
        let is_arp = || {
            let mut bytes = [0; ARP.0];
            request.length == bytes.len() as u64
                && local::force(origin, Direction::FromPeer, Local::of_mut(&mut bytes), local).is_ok()
                && bytes.starts_with(&ARP.1)
        };
        if self.beyond.is_empty() || Resolving::of(mgid) == Some(Resolving::Broadcast) && !is_arp() {
            return false;
        }
        let takers = self.beyond.iter_mut().filter_map(|member| {
            member.count(origin, request, false);
            member.cache.enter(origin, &member.path, |direct| offer(&direct, request, local)).ok()
        });
        takers.count() != 0
    }

    pub fn forget_departed(&mut self, device: &Device) {
        self.members.iter_mut().for_each(|(_, cache)| cache.check_peer(device));
        self.beyond.iter_mut().for_each(|member| member.cache.check_peer(device));
    }
}

fn offer(direct: &Direct<'_>, request: &Request, local: &[Local<'_>]) -> Result<(), Halt> {
    let inbound = direct.inbound(request, direct.origin.attributes.sq_psn);
    direct.admit(request, &inbound).and_then(|_| direct.receive(request, &inbound, local))
}

/// Which of a group's members a datagram is for.
pub struct Audience<'a> {
    pub skips_sender: bool,
    /// If cables have lost copies, the ports that got one.
    pub reached: Option<Vec<PortId>>,
    /// Where a datagram that has to wait keeps the rest, so that none is missed or served twice if the members change.
    pub unserved: &'a mut Vec<(PortId, Qpn)>,
}

fn place(path: &Path) -> (PortId, Qpn) {
    (path.route.as_ref().map_or(path.from, |route| route.to), path.qpn)
}

/// Succeeds if any member takes the datagram, and otherwise says why the last did not.
pub fn send(
    origin: &Origin<'_>,
    destination: &mut Destination,
    request: &Request,
    local: &[Local<'_>],
    Audience { skips_sender, reached, unserved }: Audience<'_>,
) -> Result<usize, Halt> {
    let path = &destination.path;
    let route = path.address.global.filter(|_| path.qpn == Qpn::MULTICAST).ok_or_else(|| {
        Halt::NoAnswer(
            "a multicast needs is_global, with the group's GID, and remote QP number 0xffffff".to_owned(),
        )
    })?;
    let group = Group { mlid: path.flow.dlid, mgid: route.dgid }.on(&origin.device.view);
    let members = match destination.members.take() {
        Some(members) if members.version == origin.device.member.membership_version() => members,
        _ => Members::find(origin, path, group)?,
    };
    let rest = matches!(request.progress.get(), Progress::Offered(_))
        .then(|| HashSet::<_>::from_iter(unserved.drain(..)));
    let is_skipped = |(to, qpn)| match &rest {
        Some(rest) => !rest.contains(&(to, qpn)),
        None if to == path.from => skips_sender && qpn == origin.qpn,
        None => reached.as_ref().is_some_and(|reached| !reached.contains(&to)),
    };
    let members = destination.members.insert(members);
    let is_taken = match request.progress.get() {
        Progress::Offered(is_taken) => is_taken,
        _ => members.send_beyond(origin, group.mgid, request, local),
    };
    let mut outcome = is_taken.then_some(Ok(1));
    let mut members = members.members.iter_mut();
    while let Some((path, cache)) = members.next() {
        if is_skipped(place(path)) {
            outcome = outcome.or(rest.is_none().then_some(Ok(1)));
            continue;
        }
        match cache.enter(origin, path, |direct| offer(&direct, request, local)) {
            Ok(()) => outcome = Some(Ok(1)),
            Err(Halt::Busy) => {
                let others = members.map(|(path, _)| place(path)).filter(|other| !is_skipped(*other));
                *unserved = [place(path)].into_iter().chain(others).collect();
                request.progress.set(Progress::Offered(matches!(outcome, Some(Ok(_)))));
                return Err(Halt::Busy);
            }
            Err(_) if matches!(outcome, Some(Ok(_))) => {}
            Err(Halt::NoReceive(_)) => {
                outcome =
                    Some(Err(Halt::NoAnswer(format!("no receive was posted on QP {} of {group}", path.qpn))))
            }
            Err(halt) => outcome = Some(Err(halt)),
        }
    }
    outcome.unwrap_or_else(|| {
        let join = if path.is_roce { "Receivers must" } else { "Senders and receivers must join it through the subnet administrator, and receivers" };
        Err(Halt::NoAnswer(format!(
            "no QP is attached to {group} on a port that the switches copy it to. {join} call ibv_attach_mcast"
        )))
    })
}
