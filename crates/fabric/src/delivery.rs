//! Carries a MAD to an end port, and there to a built-in agent or to the host's software.

use std::time::Instant;

use softib_wire::mad::{Class, Header, Mad, Method};
use softib_wire::smp::{Smp, attribute};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Pkey, Sl};

use crate::counters::{Counter, Load};
use crate::forward::Lane;
use crate::{Fabric, Flow, Global, Leg, PortId, Traffic, Violation};

const GRH_WORDS: u64 = 10;
/// The alias by which clients may address a subnet's administrator, wherever it runs.
const ADMINISTRATOR_GUID: Guid = Guid(0x0200_0000_0000_0002);

/// A MAD with the fields of its packet's headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// Both LIDs are permissive in an SMP that arrives by a directed route.
    pub slid: Lid,
    pub dlid: Lid,
    pub sl: Sl,
    pub pkey: Pkey,
    pub source_qpn: Qpn,
    pub dest_qpn: Qpn,
    /// The far end's GID, if the packet has a GRH: the destination when sending, and the source on arrival.
    pub gid: Option<Gid>,
    pub mad: Mad,
}

impl Packet {
    /// An SMP between two QP0s. A route that is directed from its start ignores both LIDs.
    pub fn smp(slid: Lid, dlid: Lid, mad: Mad) -> Self {
        let qpn = Qpn::SUBNET;
        Self { slid, dlid, sl: Sl::ZERO, pkey: Pkey::DEFAULT, source_qpn: qpn, dest_qpn: qpn, gid: None, mad }
    }

    fn turn_round(&mut self) {
        std::mem::swap(&mut self.slid, &mut self.dlid);
        std::mem::swap(&mut self.source_qpn, &mut self.dest_qpn);
    }
}

impl Fabric {
    /// Sends a MAD from an adapter's port or a switch's port 0. The MAD, or its response, is ready at once in
    /// [`poll_arrival`](Self::poll_arrival), unless it is dropped on the way.
    ///
    /// The built-in agents answer subnet management (except SMInfo), performance management and
    /// congestion control. So that they report data traffic, count it before sending.
    pub fn send(&mut self, from: PortId, packet: Packet, now: Instant) {
        let from = self.view.end_port(from);
        // QP0 takes only SMPs, and no other QP takes them.
        match (Header::parse(&packet.mad).class.is_subnet_management(), packet.dest_qpn == Qpn::SUBNET) {
            (true, true) => self.send_smp(from, packet, now),
            (false, false) => self.send_general(from, packet, now),
            _ => self.counters.add(from, Counter::XmitDiscards, 1),
        }
        self.send_raised_traps(now);
    }

    /// The next MAD that is for the software of an end port: any that no built-in agent took.
    pub fn poll_arrival(&mut self) -> Option<(PortId, Packet)> {
        self.arrivals.pop_front()
    }

    pub(crate) fn send_smp(&mut self, from: PortId, mut packet: Packet, now: Instant) {
        let mut smp = Smp::parse(&packet.mad);
        let Some(mut entry) = self.carry_smp(from, &mut packet, &mut smp) else { return };
        if smp.method == Method::TRAP_REPRESS && self.repress(entry, packet.slid, &smp, now) {
            return;
        }
        let is_directed = smp.class == Class::SUBNET_DIRECTED;
        if let Some(method) = smp.method.response()
            && smp.attribute != attribute::SM_INFO
            && !(is_directed && smp.returning)
            && !self.is_for_guests_driver(from, entry, &smp)
        {
            if !self.answer_smp(entry, packet.slid, &mut smp, now) {
                return;
            }
            (smp.method, smp.returning) = (method, is_directed);
            packet.turn_round();
            let Some(back) = self.carry_smp(self.view.end_port(entry), &mut packet, &mut smp) else { return };
            entry = back;
        }
        smp.write(&mut packet.mad);
        packet.gid = None;
        self.arrivals.push_back((self.view.end_port(entry), packet));
    }

    /// Returns the port by which the SMP enters the node that it is for.
    fn carry_smp(&mut self, from: PortId, packet: &mut Packet, smp: &mut Smp) -> Option<PortId> {
        let copy = self.captured.is_on.then(|| {
            let mut copy = Box::new(packet.clone());
            smp.write(&mut copy.mad);
            copy
        });
        let entry = match smp.class {
            Class::SUBNET_DIRECTED => self.carry_directed(from, packet, smp),
            _ => self.carry_by_lid(from, packet.dlid, Lane::Management, Load::SMP),
        };
        copy.inspect(|copy| self.copy_mad(from, copy, entry));
        entry
    }

    /// A MAD for its sender's own port crosses no link, and so moves no counter.
    pub(crate) fn carry_by_lid(&mut self, from: PortId, dlid: Lid, lane: Lane, load: Load) -> Option<PortId> {
        if self.view.answers_to(from, dlid) && self.view.may_send(from, lane).is_ok() {
            return Some(from);
        }
        self.counters.carry(&self.view, from, dlid, lane, load, |port| self.view.loses_mad(port))
    }

    fn send_general(&mut self, from: PortId, mut packet: Packet, now: Instant) {
        if self.send_to_external(from, &mut packet) {
            return;
        }
        let Some((mut to, own_key)) = self.carry_general(from, &mut packet) else { return };
        let header = Header::parse(&packet.mad);
        let has_agent = [Class::PERFORMANCE, Class::CONGESTION_CONTROL].contains(&header.class);
        if let Some(method) = header.method.response()
            && has_agent
            && packet.dest_qpn == Qpn::GENERAL
        {
            if header.class == Class::PERFORMANCE {
                self.answer_performance(to, &mut packet.mad);
            } else if !self.answer_congestion(to, &mut packet.mad, now) {
                return;
            }
            Header { method, ..Header::parse(&packet.mad) }.write(&mut packet.mad);
            packet.turn_round();
            packet.pkey = own_key;
            let Some((back, _)) = self.carry_general(to, &mut packet) else { return };
            to = back;
        }
        self.arrivals.push_back((to, packet));
    }

    /// Returns the end port that accepts the packet, and the P_Key by which it does.
    pub(crate) fn carry_general(&mut self, from: PortId, packet: &mut Packet) -> Option<(PortId, Pkey)> {
        let flow = self.flow_of(from, packet);
        let words = Traffic::MAD.words + packet.gid.map_or(0, |_| GRH_WORDS);
        let load = Load::of(flow, Traffic { packets: 1, words });
        let entry = self.carry_by_lid(from, flow.dlid, flow.lane(), load);
        if self.captured.is_on {
            self.copy_mad(from, packet, entry);
        }
        let to = self.view.end_port(entry?);
        let Leg { slid, flow: Flow { dlid, .. }, .. } = self.view.last_leg(from, packet.slid, flow);
        (packet.slid, packet.dlid) = (slid, dlid);
        if packet.gid.is_some_and(|gid| !self.answers_to_gid(to, gid)) {
            self.counters.add(to, Counter::RcvErrors, 1);
            self.counters.add(to, Counter::MalformedPackets, 1);
            return None;
        }
        let Some((_, own_key)) = self.view.admitting_pkey(to, packet.pkey) else {
            self.view.count_violation(to, Violation::Pkey);
            return None;
        };
        packet.gid = packet.gid.map(|to| self.view.source_gid(from, to));
        Some((to, own_key))
    }

    pub(crate) fn flow_of(
        &self,
        from: PortId,
        &Packet { dlid, sl, pkey, gid, dest_qpn, .. }: &Packet,
    ) -> Flow {
        let global = self.view.global(from, gid.filter(|_| dest_qpn != Qpn::SUBNET), Global::MAX_HOP_LIMIT);
        Flow { dlid, sl, pkey, global }
    }

    fn answers_to_gid(&self, port: PortId, gid: Gid) -> bool {
        let is_alias = gid.guid == ADMINISTRATOR_GUID && self.ports[port.index()].is_sm();
        let gid = if is_alias { Gid { guid: self.view.gid(port).guid, ..gid } } else { gid };
        self.view.answers_to_gid(port, gid) || self.view.gateway_to(gid) == Some(port)
    }
}
