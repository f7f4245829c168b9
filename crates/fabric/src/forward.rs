//! Forwarding by LID: the one walk through a subnet that routes, counters and LID-routed MADs all take.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use softib_topo::NodeId;
use softib_wire::smp::{LinearForwardingBlock, SlToVlTable};
use softib_wire::{Lid, Mtu, PhysicalState, Pkey, PortState, Sl, Vl};

use crate::{FabricView, Global, PortId};

/// The fields of a data packet that decide where it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub dlid: Lid,
    pub sl: Sl,
    pub pkey: Pkey,
    /// Set only if the DGID is of another subnet.
    pub global: Option<Global>,
}

/// Where a flow's packets arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub to: PortId,
    /// The smallest MTU of any port on the way.
    pub mtu: Mtu,
}

/// A packet's whole route, up to where it arrives or is dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// The sending and the receiving port of each link that the packet crosses.
    pub links: Vec<(PortId, PortId)>,
    /// The port at which the packet is dropped, and why, if it is.
    pub dropped: Option<(PortId, NoRoute)>,
}

/// Where a packet is dropped, and why, in plain words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoRoute(String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Leaves only Active ports, and is subject to their tables.
    Data { sl: Sl, pkey: Pkey, global: Option<Global> },
    /// VL15, which needs only a link.
    Management,
}

impl Flow {
    pub(crate) fn lane(self) -> Lane {
        Lane::Data { sl: self.sl, pkey: self.pkey, global: self.global }
    }
}

impl Lane {
    /// Routers forward no SMP.
    #[inline]
    pub(crate) fn global(self) -> Option<Global> {
        if let Self::Data { global, .. } = self { global } else { None }
    }
}

/// The crossing of one link. A packet for its sender's own LID has the same port at both ends.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub sender: PortId,
    pub receiver: PortId,
    pub vl: Vl,
}

/// The port at which a packet is dropped, and why.
#[derive(Clone, Copy)]
pub(crate) struct Dropped {
    pub at: PortId,
    pub cause: Cause,
}

#[derive(Clone, Copy)]
pub(crate) enum Cause {
    NotUnicast,
    CannotSend(PortState),
    CannotReceive(PortState),
    NoEntry,
    NoSuchPort(u8),
    TurnsBack,
    Loop,
    WrongLid,
    /// The SL has no working VL on the way from the port where it is dropped to `output`.
    NoLane {
        output: PortId,
        vl: Vl,
    },
    /// The receiver does not operate the VL that the sender chose.
    UnknownLane(Vl),
    FilteredInbound,
    FilteredOutbound,
    Corrupted,
    /// This and the next two are a router's reasons.
    HopLimit,
    UnknownGid,
    NoRouteToSubnet,
}

impl FabricView {
    /// Follows a unicast data packet from a port. A switch always sends from its port 0.
    ///
    /// Whether the destination accepts the P_Key is left to the caller, since that depends on the QP.
    pub fn follow(&self, from: PortId, flow: Flow) -> Result<Route, NoRoute> {
        let mut mtu = self.mtu(self.end_port(from));
        match self.walk(from, flow.dlid, flow.lane(), |hop| mtu = mtu.min(self.hop_mtu(hop))) {
            Ok(arrival) => {
                let to = self.end_port(arrival);
                Ok(Route { to, mtu: mtu.min(self.mtu(to)) })
            }
            Err(dropped) => Err(self.explain(dropped, from, flow)),
        }
    }

    pub fn trace(&self, from: PortId, flow: Flow) -> Trace {
        let mut hops = Vec::new();
        let dropped = self.list_hops(from, flow.dlid, flow.lane(), &mut hops).err();
        let links =
            hops.iter().filter(|hop| hop.sender != hop.receiver).map(|hop| (hop.sender, hop.receiver));
        Trace {
            links: links.collect(),
            dropped: dropped.map(|dropped| (dropped.at, self.explain(dropped, from, flow))),
        }
    }

    /// As [`walk`](Self::walk), but packets go round a loop once, and time out in the queue that closes it.
    pub(crate) fn list_hops(
        &self,
        from: PortId,
        dlid: Lid,
        lane: Lane,
        hops: &mut Vec<Hop>,
    ) -> Result<PortId, Dropped> {
        self.walk(from, dlid, lane, |hop| hops.push(hop)).map_err(|mut dropped| {
            let mut seen = HashSet::new();
            if let Cause::Loop = dropped.cause
                && let Some(repeat) = hops.iter().position(|hop| !seen.insert(hop.sender))
            {
                dropped.at = hops[repeat].sender;
                hops.truncate(repeat);
            }
            dropped
        })
    }

    /// Calls `crossed` for each link, and returns the port by which the packet enters the node that has the LID.
    pub(crate) fn walk_leg(
        &self,
        from: PortId,
        dlid: Lid,
        lane: Lane,
        crossed: &mut impl FnMut(Hop),
    ) -> Result<PortId, Dropped> {
        let from = self.end_port(from);
        self.may_send(from, lane)?;
        if !dlid.is_unicast() {
            return Err(Dropped { at: from, cause: Cause::NotUnicast });
        }
        if self.answers_to(from, dlid) {
            crossed(Hop { sender: from, receiver: from, vl: Vl::ZERO });
            return Ok(from);
        }
        let mut at = from;
        // A packet that crosses more links than this has met some switch twice.
        for hops in 0..self.memory.tables.len() + 2 {
            let out = match self.is_switch(self.node_of(at)) {
                true => self.relay(at, dlid).map_err(|cause| Dropped { at, cause })?,
                false => at,
            };
            if hops > 0 && self.is_end_port(out) {
                self.may_receive(out, lane)?;
                let mismatch = Dropped { at: out, cause: Cause::WrongLid };
                return if self.answers_to(out, dlid) { Ok(at) } else { Err(mismatch) };
            }
            let hop = self.cross(at, out, lane)?;
            crossed(hop);
            at = hop.receiver;
        }
        Err(Dropped { at, cause: Cause::Loop })
    }

    /// The links that the tables give from one port to another, whether or not they are up. Where the tables
    /// lead nowhere, the last link is still known.
    pub(crate) fn former_hops(&self, from: PortId, to: PortId, flow: Flow) -> Vec<Hop> {
        let link = |entry, out| {
            Some(Hop {
                sender: out,
                receiver: self.peer(out)?,
                vl: self.sl_to_vl(self.number(entry), out).vl(flow.sl),
            })
        };
        let next = |hop: &Hop| {
            let entry = Some(hop.receiver).filter(|entry| self.is_switch(self.node_of(*entry)))?;
            link(entry, self.relay(entry, flow.dlid).ok()?)
        };
        let mut hops: Vec<_> =
            std::iter::successors(link(from, from), next).take(self.memory.tables.len() + 1).collect();
        if hops.last().is_none_or(|hop| hop.receiver != to) {
            hops.extend(self.peer(to).and_then(|out| link(out, out)));
        }
        hops
    }

    /// Takes a packet that came in by `entry`, or starts there, over the link of `out`.
    #[inline]
    pub(crate) fn cross(&self, entry: PortId, out: PortId, lane: Lane) -> Result<Hop, Dropped> {
        self.may_send(out, lane)?;
        let no_link = Dropped { at: out, cause: Cause::CannotSend(PortState::Down) };
        let receiver = self.peer(out).ok_or(no_link)?;
        let Lane::Data { sl, pkey, .. } = lane else {
            return Ok(Hop { sender: out, receiver, vl: Vl::MANAGEMENT });
        };
        let (near, far) = (self.port_record(out), self.port_record(receiver));
        let vl = self.sl_to_vl(self.number(entry), out).vl(sl);
        if vl.get() >= near.data_vls.load(Relaxed) {
            return Err(Dropped { at: entry, cause: Cause::NoLane { output: out, vl } });
        }
        // Outbound enforcement checks only the partition. The end port is the one to refuse two limited members.
        if near.enforces_outbound.load(Relaxed) != 0 && !self.grants_membership(out, pkey.as_limited()) {
            return Err(Dropped { at: out, cause: Cause::FilteredOutbound });
        }
        self.may_receive(receiver, lane)?;
        if vl.get() >= far.data_vls.load(Relaxed) {
            return Err(Dropped { at: receiver, cause: Cause::UnknownLane(vl) });
        }
        if far.enforces_inbound.load(Relaxed) != 0 && !self.grants_membership(receiver, pkey) {
            return Err(Dropped { at: receiver, cause: Cause::FilteredInbound });
        }
        Ok(Hop { sender: out, receiver, vl })
    }

    pub(crate) fn may_send(&self, at: PortId, lane: Lane) -> Result<(), Dropped> {
        match (lane, self.state(at)) {
            (_, PortState::Active) | (Lane::Management, PortState::Init | PortState::Armed) => Ok(()),
            (_, state) => Err(Dropped { at, cause: Cause::CannotSend(state) }),
        }
    }

    /// An Armed port receives data, although it sends none (IBA 7.2.7).
    pub(crate) fn may_receive(&self, at: PortId, lane: Lane) -> Result<(), Dropped> {
        match (lane, self.state(at)) {
            (_, PortState::Active | PortState::Armed) | (Lane::Management, PortState::Init) => Ok(()),
            (_, state) => Err(Dropped { at, cause: Cause::CannotReceive(state) }),
        }
    }

    pub(crate) fn hop_mtu(&self, hop: Hop) -> Mtu {
        self.mtu(hop.sender).min(self.mtu(hop.receiver))
    }

    /// Whether a port's table grants at least the membership that `key` claims.
    fn grants_membership(&self, port: PortId, key: Pkey) -> bool {
        key.as_limited().0 != 0
            && self.pkeys(port).keys.iter().any(|&own| own == key || own.as_limited() == key)
    }

    /// The port by which a switch passes on a packet that came in by `entry` (IBA 18.2.4.3).
    fn relay(&self, entry: PortId, dlid: Lid) -> Result<PortId, Cause> {
        let switch = self.node_of(entry);
        let number = self.table_entry(switch, dlid).ok_or(Cause::NoEntry)?;
        let out = self.port_id(switch, number).ok_or(Cause::NoSuchPort(number))?;
        if out == entry { Err(Cause::TurnsBack) } else { Ok(out) }
    }

    fn table_entry(&self, switch: NodeId, dlid: Lid) -> Option<u8> {
        let table = self.table(switch)?;
        let is_listed = dlid.0 <= self.node_record(switch).table_top.load(Relaxed);
        is_listed.then(|| table.get(dlid.0.into())).filter(|&port| port != LinearForwardingBlock::NO_PORT)
    }

    pub(crate) fn answers_to(&self, port: PortId, dlid: Lid) -> bool {
        let (lid, lmc) = (self.lid(port), self.port_record(port).lmc.load(Relaxed));
        lid.is_unicast() && lid.0 >> lmc == dlid.0 >> lmc
    }

    fn explain(&self, dropped: Dropped, from: PortId, flow: Flow) -> NoRoute {
        let Flow { dlid, sl, pkey, global } = self.last_leg(from, Lid(0), flow).flow;
        let (dgid, hop_limit) = global.map(|global| (global.dgid, global.hop_limit)).unwrap_or_default();
        let (port, node) = (self.name(dropped.at), self.node_name(self.node_of(dropped.at)));
        NoRoute(match dropped.cause {
            Cause::NotUnicast => format!("{port} cannot send to LID {dlid}, which is not a unicast LID"),
            Cause::CannotSend(PortState::Down) | Cause::CannotReceive(PortState::Down) => {
                format!("{port} is in state Down: {}", self.why_down(dropped.at))
            }
            Cause::CannotSend(state) | Cause::CannotReceive(state) => {
                format!("{port} is in state {state:?}: no subnet manager has activated it")
            }
            Cause::NoEntry => format!("{node} has no route to LID {dlid}"),
            Cause::NoSuchPort(number) => {
                format!("{node} routes LID {dlid} to port {number}, which it does not have")
            }
            Cause::TurnsBack => format!("the route to LID {dlid} enters and leaves by {port}"),
            Cause::Loop => format!("the route to LID {dlid} goes round in a loop through {node}"),
            Cause::WrongLid => {
                format!("the route to LID {dlid} ends at {port}, whose LID is {}", self.lid(dropped.at))
            }
            Cause::NoLane { output, vl: SlToVlTable::DROP } => {
                format!("{} maps SL {sl} to VL 15, which discards data", self.name(output))
            }
            Cause::NoLane { output, vl } => {
                format!("{} maps SL {sl} to VL {vl}, which it does not operate", self.name(output))
            }
            Cause::UnknownLane(vl) => format!("SL {sl} reaches {port} on VL {vl}, which it does not operate"),
            Cause::FilteredInbound | Cause::FilteredOutbound => {
                format!("{port} enforces partitions, and its table does not allow P_Key {pkey}")
            }
            Cause::Corrupted => format!("the cable into {port} corrupts packets"),
            Cause::HopLimit => {
                format!(
                    "{node} forwards no packet that comes with a hop limit of {hop_limit}; raise grh.hop_limit"
                )
            }
            Cause::UnknownGid => format!("{node} has no route to GID {dgid}: no port of any subnet has it"),
            Cause::NoRouteToSubnet => {
                format!("{node} has no route to GID {dgid}: no routers with Active ports lead to its subnet")
            }
        })
    }

    fn why_down(&self, port: PortId) -> String {
        let is_disabled = |end| self.port(end).physical == PhysicalState::Disabled;
        let mut nodes = [port].into_iter().chain(self.peer(port)).map(|end| self.node_of(end));
        if let Some(node) = nodes.find(|&node| !self.has_power(node)) {
            return format!("{} has failed", self.node_name(node));
        }
        let why = match self.peer(port) {
            None => "it has no cable",
            Some(_) if self.is_unplugged(port) => "its cable is unplugged",
            Some(peer) if is_disabled(port) || is_disabled(peer) => "its link is disabled",
            Some(_) => "the ends of its link enable no common width and speed",
        };
        why.to_owned()
    }
}
