//! Directed routes, which may start or end with a part that is routed by LID (IBA 14.2.2).
//!
//! A request sets out with a hop pointer of 0 and arrives with one past the hop count. A response
//! does the reverse.

use softib_wire::Lid;
use softib_wire::mad::Class;
use softib_wire::smp::{MAX_HOPS, Smp};

use crate::counters::{Counter, Load};
use crate::forward::{Cause, Dropped, Lane};
use crate::{Fabric, Packet, PortId};

/// The fabric takes the steps of a route that a host's kernel would. These give an SMP as it is on the cable, for a
/// capture, and for a guest's kernel, which takes its own steps.
impl Packet {
    /// On its first link, an SMP whose route starts directed has permissive LIDs and has taken one step.
    pub(crate) fn after_first_step(&self) -> Self {
        let first = |smp: &Smp| if smp.returning { smp.hop_count } else { smp.hop_count.min(1) };
        let stepped = self.with_hop_pointer(End::Sender, first);
        stepped.map_or_else(
            || self.clone(),
            |packet| Self { slid: Lid::PERMISSIVE, dlid: Lid::PERMISSIVE, ..packet },
        )
    }

    /// Takes back the step that the sender's kernel has taken, for [`Fabric::send`].
    pub fn before_first_step(self) -> Self {
        let start = |smp: &Smp| match smp.returning {
            true => smp.hop_pointer.wrapping_add(1),
            false => smp.hop_pointer.wrapping_sub(1),
        };
        self.with_hop_pointer(End::Sender, start).unwrap_or(self)
    }

    /// Takes back from an arrival the step that the receiver's kernel is to take.
    pub fn before_last_step(self) -> Self {
        let last = |smp: &Smp| if smp.returning { 1 } else { smp.hop_count };
        self.with_hop_pointer(End::Receiver, last).unwrap_or(self)
    }

    /// `None` unless the packet is an SMP whose route is directed at that end.
    fn with_hop_pointer(&self, end: End, pointer: impl FnOnce(&Smp) -> u8) -> Option<Self> {
        let mut smp = Smp::parse(&self.mad);
        let lid = if smp.returning == (end == End::Sender) { smp.dr_dlid } else { smp.dr_slid };
        (smp.class == Class::SUBNET_DIRECTED && lid == Lid::PERMISSIVE).then(|| {
            let mut packet = self.clone();
            smp.hop_pointer = pointer(&smp);
            smp.write(&mut packet.mad);
            packet
        })
    }
}

#[derive(PartialEq)]
enum End {
    Sender,
    Receiver,
}

impl Fabric {
    /// Returns the port by which the SMP enters its last node. `smp` and `packet` are left as they arrive there.
    pub(crate) fn carry_directed(
        &mut self,
        from: PortId,
        packet: &mut Packet,
        smp: &mut Smp,
    ) -> Option<PortId> {
        let hops = usize::from(smp.hop_count);
        let (start, end, own_lid, far_lid) = match smp.returning {
            false => (0, hops + 1, smp.dr_slid, smp.dr_dlid),
            true => (hops + 1, 0, smp.dr_dlid, smp.dr_slid),
        };
        if hops > MAX_HOPS || usize::from(smp.hop_pointer) != start {
            return self.refuse_route(from);
        }
        let starts_by_lid = own_lid != Lid::PERMISSIVE;
        let mut at = match starts_by_lid {
            true => self.carry_by_lid(from, packet.dlid, Lane::Management, Load::SMP)?,
            false => from,
        };
        for taken in 0..hops {
            let is_own = taken == 0 && !starts_by_lid;
            if smp.returning {
                at = self.step(at, smp.return_path[hops - taken], is_own)?;
            } else {
                at = self.step(at, smp.initial_path[taken + 1], is_own)?;
                smp.return_path[taken + 1] = self.view.number(at);
            }
        }
        smp.hop_pointer = end as u8;
        if hops > 0 || !starts_by_lid {
            (packet.slid, packet.dlid) = (Lid::PERMISSIVE, Lid::PERMISSIVE);
        }
        if far_lid == Lid::PERMISSIVE {
            return Some(at);
        }
        if hops > 0 && !self.view.is_switch(self.view.node_of(at)) {
            return self.refuse_route(at);
        }
        let sender = self.view.end_port(at);
        (packet.slid, packet.dlid) = (self.view.lid(sender), far_lid);
        self.carry_by_lid(sender, far_lid, Lane::Management, Load::SMP)
    }

    /// One directed hop. An adapter forwards nothing, and sends its own SMPs only by the port they are on.
    #[inline]
    fn step(&mut self, at: PortId, number: u8, is_own: bool) -> Option<PortId> {
        let node = self.view.node_of(at);
        let may_leave = |&out: &PortId| number != 0 && (self.view.is_switch(node) || (is_own && out == at));
        let Some(out) = self.view.port_id(node, number).filter(may_leave) else {
            return self.refuse_route(at);
        };
        let crossing = self.view.cross(at, out, Lane::Management).and_then(|hop| {
            match self.view.loses_mad(hop.receiver) {
                true => Err(Dropped { at: hop.receiver, cause: Cause::Corrupted }),
                false => Ok(hop),
            }
        });
        match crossing {
            Ok(hop) => {
                self.counters.cross(hop, Load::SMP);
                Some(hop.receiver)
            }
            Err(dropped) => {
                self.counters.drop_at(&self.view, dropped, Load::SMP);
                None
            }
        }
    }

    #[cold]
    fn refuse_route(&mut self, at: PortId) -> Option<PortId> {
        self.counters.add(at, Counter::Vl15Dropped, 1);
        None
    }
}
