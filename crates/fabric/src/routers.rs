//! Forwarding by GID between subnets (IBA 19).
//!
//! A route is a list of legs, one in each subnet, and each leg follows that subnet's tables. A router that a packet
//! reaches by its LID gives it a new LRH, and lowers its hop limit.
//!
//! The architecture defines no routing protocol, and OpenSM loads no table into a router. So routers here know what
//! such a protocol would tell them: which routers' ports are Active, and the LID that goes with each GID. They take
//! the way with the fewest routers, even where that leaves by the port that the packet came in by.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use softib_topo::{NodeId, router_rank};
use softib_wire::smp::NodeInfo;
use softib_wire::{Gid, Guid, Lid, PortState};

use crate::forward::{Cause, Dropped, Lane};
use crate::{Addressee, FabricView, Flow, PortId};

/// The fields of a GRH that routers read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Global {
    pub dgid: Gid,
    pub hop_limit: u8,
}

impl Global {
    /// What an administrator gives for a path that leaves its subnet, and what every MAD starts with.
    pub const MAX_HOP_LIMIT: u8 = u8::MAX;
}

/// The part of a route that lies in one subnet, with the headers that packets have there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leg {
    pub from: PortId,
    pub slid: Lid,
    pub flow: Flow,
}

/// What routers need of the cabling, which never changes. A process makes it when it first meets a router.
pub(crate) struct RouterIndex {
    routers: Vec<NodeId>,
    /// The end ports of the subnets that routers join.
    ports: HashMap<Guid, PortId>,
}

impl FabricView {
    pub fn is_router(&self, node: NodeId) -> bool {
        self.node_record(node).node_type.load(Relaxed) == NodeInfo::ROUTER
    }

    /// The number of a port's subnet, from 1. `None` unless a router joins it to another.
    pub fn subnet(&self, port: PortId) -> Option<u16> {
        Some(self.port_record(port).subnet.load(Relaxed)).filter(|&number| number != 0)
    }

    /// Whether two ports are in different subnets, which both have routers.
    pub fn is_beyond_router(&self, from: PortId, to: PortId) -> bool {
        self.subnet(from).zip(self.subnet(to)).is_some_and(|(own, other)| own != other)
    }

    /// The legs of a flow's route, up to the one in which its packets arrive or are dropped. There is at least one.
    pub fn legs(&self, from: PortId, slid: Lid, flow: Flow) -> Vec<Leg> {
        let next = |leg: &Leg| {
            let global = leg.flow.global?;
            let entry = self.walk_leg(leg.from, leg.flow.dlid, leg.flow.lane(), &mut |_| {}).ok()?;
            let (from, dlid, global) = self.forward(entry, global).ok()??;
            Some(Leg { from, slid: self.lid(from), flow: Flow { dlid, global: Some(global), ..flow } })
        };
        std::iter::successors(Some(Leg { from, slid, flow }), next).collect()
    }

    /// The last of a flow's [`legs`](Self::legs), whose headers its receiver sees.
    pub fn last_leg(&self, from: PortId, slid: Lid, flow: Flow) -> Leg {
        let last = flow.global.and_then(|_| self.legs(from, slid, flow).pop());
        last.unwrap_or(Leg { from, slid, flow })
    }

    /// Where a packet that has reached `entry` goes next: the router's output, the new DLID and the new GRH. `None` if
    /// the packet ends here.
    pub(crate) fn forward(
        &self,
        entry: PortId,
        Global { dgid, hop_limit }: Global,
    ) -> Result<Option<(PortId, Lid, Global)>, Dropped> {
        let router = self.node_of(entry);
        if !self.is_router(router) || self.answers_to_gid(entry, dgid) {
            return Ok(None);
        }
        let dropped = |cause| Dropped { at: entry, cause };
        // A packet whose hop limit is 0 or 1 stays in its subnet (IBA 8.3.6).
        if hop_limit <= 1 {
            return Err(dropped(Cause::HopLimit));
        }
        let target = self.routed_port_with(dgid).ok_or(dropped(Cause::UnknownGid))?;
        let (out, next) = self.next_hop(router, target).ok_or(dropped(Cause::NoRouteToSubnet))?;
        Ok(Some((out, self.lid(next), Global { dgid, hop_limit: hop_limit - 1 })))
    }

    /// A router's output towards a port, and the port that takes the packet next.
    fn next_hop(&self, router: NodeId, target: PortId) -> Option<(PortId, PortId)> {
        let side = |router, subnet| self.active_ports(router).find(|&port| self.subnet(port) == subnet);
        // Spreads out from the target. Each subnet is listed with its port that is nearest to the target.
        let mut nearest = vec![target];
        for done in 0.. {
            let next = *nearest.get(done)?;
            if let Some(out) = side(router, self.subnet(next)) {
                return Some((out, next));
            }
            for &other in
                self.index().routers.iter().filter(|&&other| side(other, self.subnet(next)).is_some())
            {
                for port in self.active_ports(other) {
                    if nearest.iter().all(|&known| self.subnet(known) != self.subnet(port)) {
                        nearest.push(port);
                    }
                }
            }
        }
        None
    }

    fn active_ports(&self, router: NodeId) -> impl Iterator<Item = PortId> {
        self.port_range(router).map(PortId).filter(|&port| self.state(port) == PortState::Active)
    }

    fn routed_port_with(&self, gid: Gid) -> Option<PortId> {
        self.index().ports.get(&gid.guid).copied().filter(|&port| self.gid(port) == gid)
    }

    fn index(&self) -> &RouterIndex {
        self.router_index.get_or_init(|| {
            let nodes = (0..self.node_count() as u32).map(NodeId);
            let ports = (0..self.port_count() as u32).map(PortId);
            let ports = ports.filter(|&port| self.subnet(port).is_some() && self.is_end_port(port));
            RouterIndex {
                routers: nodes.filter(|&node| self.is_router(node)).collect(),
                ports: ports.map(|port| (self.gid(port).guid, port)).collect(),
            }
        })
    }

    /// The router's port to which softib's administrator sends one port's packets for another.
    fn router_between(&self, from: PortId, to: PortId) -> Option<PortId> {
        let ends = [from, to].map(|port| self.gid(port).guid);
        let ports = self.index().routers.iter().flat_map(|&router| self.active_ports(router));
        let rank =
            |&port: &PortId| router_rank(ends, Guid(self.node_record(self.node_of(port)).guid.load(Relaxed)));
        ports.filter(|&port| self.subnet(port) == self.subnet(from)).min_by_key(rank)
    }

    /// The address that a port needs for one in another subnet, or why there is none.
    pub fn address_beyond(&self, from: PortId, to: PortId) -> Result<Addressee, String> {
        let (own, dgid) = (self.gid(from), self.gid(to));
        let hint = "give each subnet's manager a prefix of its own, as with `opensm --subnet_prefix`";
        if dgid.prefix == Gid::DEFAULT_PREFIX {
            return Err(format!(
                "{} has the link-local prefix, which no router forwards; {hint}",
                self.name(to)
            ));
        } else if dgid.prefix == own.prefix {
            return Err(format!("both subnets have the prefix {:#018x}; {hint}", own.prefix));
        }
        let router = self.router_between(from, to);
        let router = router
            .ok_or_else(|| format!("no router has an Active port in the subnet of {}", self.name(from)))?;
        let (dlid, hop_limit) = (self.lid(router), Global::MAX_HOP_LIMIT);
        Ok(Addressee { dlid, dgid: Some(dgid), hop_limit, ..Addressee::default() })
    }

    /// The port with this GID's GUID, if that is in another subnet than `from`.
    pub fn port_beyond(&self, from: PortId, gid: Gid) -> Option<PortId> {
        self.subnet(from)?;
        self.index().ports.get(&gid.guid).copied().filter(|&to| self.is_beyond_router(from, to))
    }

    /// What stops packets, either way, between ports of different subnets, even if they are rightly addressed.
    pub fn obstacle_between(&self, a: PortId, b: PortId) -> Option<String> {
        [(a, b), (b, a)].into_iter().find_map(|(from, to)| {
            let flow = self.address_beyond(from, to).map(|address| self.resolve(from, address).0);
            flow.and_then(|flow| self.follow(from, flow).map_err(|lost| lost.to_string())).err()
        })
    }

    /// Follows a packet over all its legs. See [`walk_leg`](Self::walk_leg).
    #[inline]
    pub(crate) fn walk(
        &self,
        mut from: PortId,
        mut dlid: Lid,
        lane: Lane,
        mut crossed: impl FnMut(crate::forward::Hop),
    ) -> Result<PortId, Dropped> {
        let mut global = lane.global();
        loop {
            let entry = self.walk_leg(from, dlid, lane, &mut crossed)?;
            let Some(header) = global else { return Ok(entry) };
            let Some(next) = self.forward(entry, header)? else { return Ok(entry) };
            (from, dlid, global) = (next.0, next.1, Some(next.2));
        }
    }
}
