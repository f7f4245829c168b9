//! Carries a MAD to its agent and the response back, by LID, by directed route or by both (IBA 14.2.2).

use softib_wire::mad::{Class, Header, Mad, Method, Status};
use softib_wire::smp::{MAX_HOPS, Smp};
use softib_wire::{Lid, PortState};

use crate::forward::Lane;
use crate::{Fabric, PortId};

impl Fabric {
    /// Sends a MAD from an adapter's port or a switch's port 0, and returns the response.
    ///
    /// `None` means that the MAD needs no response, or that it or its response was dropped on the
    /// way. A route that is directed from its start ignores `dlid`.
    pub fn send_mad(&mut self, from: PortId, dlid: Lid, mad: &Mad) -> Option<Mad> {
        let from = self.view.end_port(from);
        let header = Header::parse(mad);
        let method = header.method.response()?;
        if !header.class.is_subnet_management() {
            return self.refuse_general_mad(from, dlid, mad);
        }
        let mut smp = Smp::parse(mad);
        if header.class == Class::SUBNET_DIRECTED {
            self.exchange_directed(from, dlid, &mut smp)?;
        } else {
            self.exchange_by_lid(from, dlid, &mut smp)?;
        }
        Some(Smp { method, ..smp }.emit())
    }

    /// No agent serves the other classes. As on Linux, a Get or a Set is then refused, and the rest dropped.
    fn refuse_general_mad(&self, from: PortId, dlid: Lid, mad: &Mad) -> Option<Mad> {
        let header = Header::parse(mad);
        let target = self.view.route(from, dlid).ok()?.to;
        self.reach(target, self.view.lid(from), from, Lane::Data)?;
        let mut response = *mad;
        Header { method: Method::GET_RESPONSE, status: Status::UNSUPPORTED_ATTRIBUTE, ..header }
            .write(&mut response);
        [Method::GET, Method::SET].contains(&header.method).then_some(response)
    }

    fn exchange_by_lid(&mut self, from: PortId, dlid: Lid, smp: &mut Smp) -> Option<()> {
        let entry = self.view.walk(from, dlid, Lane::Management, |_, _| {}).ok()?;
        let slid = self.view.lid(from);
        self.answer(entry, smp);
        self.reach(entry, slid, from, Lane::Management)
    }

    fn exchange_directed(&mut self, from: PortId, dlid: Lid, smp: &mut Smp) -> Option<()> {
        let hops = usize::from(smp.hop_count);
        if smp.returning || smp.hop_pointer != 0 || hops > MAX_HOPS {
            return None;
        }
        let starts_by_lid = smp.dr_slid != Lid::PERMISSIVE;
        let mut at = match starts_by_lid {
            true => self.view.walk(from, dlid, Lane::Management, |_, _| {}).ok()?,
            false => from,
        };
        for hop in 1..=hops {
            at = self.step(at, smp.initial_path[hop], hop == 1 && !starts_by_lid)?;
            smp.return_path[hop] = self.view.number(at);
        }
        if smp.dr_dlid == Lid::PERMISSIVE {
            self.answer(at, smp);
        } else if hops == 0 || self.view.is_switch(self.view.node_of(at)) {
            self.exchange_by_lid(self.view.end_port(at), smp.dr_dlid, smp)?;
        } else {
            return None;
        }
        // The way back may be gone: the request itself can disable a link.
        smp.returning = true;
        for hop in (1..=hops).rev() {
            at = self.step(at, smp.return_path[hop], hop == hops)?;
        }
        if starts_by_lid { self.reach(at, smp.dr_slid, from, Lane::Management) } else { Some(()) }
    }

    /// One directed hop. An adapter forwards nothing, and sends its own SMPs only by the port they are on.
    fn step(&self, at: PortId, number: u8, is_own: bool) -> Option<PortId> {
        let node = self.view.node_of(at);
        let out = self.view.port_id(node, number)?;
        let may_leave = self.view.is_switch(node) || (is_own && out == at);
        self.view.peer(out).filter(|_| may_leave && self.view.state(out) != PortState::Down)
    }

    /// `Some` if a response that `from` sends to `lid` comes to `requester`.
    fn reach(&self, from: PortId, lid: Lid, requester: PortId, lane: Lane) -> Option<()> {
        let arrival = self.view.walk(from, lid, lane, |_, _| {}).ok()?;
        (self.view.end_port(arrival) == requester).then_some(())
    }
}
