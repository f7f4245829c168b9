//! Forwarding by LID: the one walk that routes, counters and LID-routed MADs all take.

use std::sync::atomic::Ordering::Relaxed;

use softib_topo::NodeId;
use softib_wire::smp::LinearForwardingBlock;
use softib_wire::{Lid, Mtu, PortState};

use crate::{FabricView, PortId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub to: PortId,
    /// The smallest MTU of any port on the way.
    pub mtu: Mtu,
}

/// Where a packet is dropped, and why, in plain words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoRoute(String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Needs ports that are Active.
    Data,
    /// VL15, which needs only a link.
    Management,
}

/// The port at which a packet is dropped, and why.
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
}

impl FabricView {
    /// Follows a data packet from a port to `dlid`. A switch always sends from its port 0.
    pub fn route(&self, from: PortId, dlid: Lid) -> Result<Route, NoRoute> {
        let mut mtu = self.mtu(self.end_port(from));
        let narrow = |sender, receiver| mtu = mtu.min(self.mtu(sender)).min(self.mtu(receiver));
        match self.walk(from, dlid, Lane::Data, narrow) {
            Ok(arrival) => {
                let to = self.end_port(arrival);
                Ok(Route { to, mtu: mtu.min(self.mtu(to)) })
            }
            Err(dropped) => Err(self.explain(&dropped, dlid)),
        }
    }

    /// Calls `cross` with the sender and receiver of each link, and returns the port by which the
    /// packet enters its destination's node.
    pub(crate) fn walk(
        &self,
        from: PortId,
        dlid: Lid,
        lane: Lane,
        mut cross: impl FnMut(PortId, PortId),
    ) -> Result<PortId, Dropped> {
        let require_up = |at: PortId, cause: fn(PortState) -> Cause| match (lane, self.state(at)) {
            (_, PortState::Active) | (Lane::Management, PortState::Init | PortState::Armed) => Ok(()),
            (_, state) => Err(Dropped { at, cause: cause(state) }),
        };
        let from = self.end_port(from);
        require_up(from, Cause::CannotSend)?;
        if !dlid.is_unicast() {
            return Err(Dropped { at: from, cause: Cause::NotUnicast });
        }
        if self.answers_to(from, dlid) {
            cross(from, from);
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
                require_up(out, Cause::CannotReceive)?;
                let mismatch = Dropped { at: out, cause: Cause::WrongLid };
                return if self.answers_to(out, dlid) { Ok(at) } else { Err(mismatch) };
            }
            require_up(out, Cause::CannotSend)?;
            at = self.peer(out).ok_or(Dropped { at: out, cause: Cause::CannotSend(PortState::Down) })?;
            require_up(at, Cause::CannotReceive)?;
            cross(out, at);
        }
        Err(Dropped { at, cause: Cause::Loop })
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

    fn answers_to(&self, port: PortId, dlid: Lid) -> bool {
        let (lid, lmc) = (self.lid(port), self.port_record(port).lmc.load(Relaxed));
        lid.is_unicast() && lid.0 >> lmc == dlid.0 >> lmc
    }

    fn explain(&self, dropped: &Dropped, dlid: Lid) -> NoRoute {
        let (port, node) = (self.name(dropped.at), self.node_name(self.node_of(dropped.at)));
        NoRoute(match dropped.cause {
            Cause::NotUnicast => format!("{port} cannot send to LID {dlid}, which is not a unicast LID"),
            Cause::CannotSend(state) | Cause::CannotReceive(state) => {
                let reason = match (state, self.peer(dropped.at)) {
                    (PortState::Down, None) => "it has no cable",
                    (PortState::Down, Some(_)) => "its link is disabled",
                    _ => "no subnet manager has activated it",
                };
                format!("{port} is in state {state:?}: {reason}")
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
        })
    }
}
