//! One link between a host and a partition: its TAPs, its encapsulation, and its session while the port is Active.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use anyhow::Result;
use softib_cm::Progress;
use softib_hostnet::Host;
use softib_hostnet::taps::{Disguise, Folder};
use softib_ipoib::{Departure, Destination, Eoib, IN_PLACE, Ipoib, LinkAddress, Mode, Sender};
use softib_wire::{Gid, Mtu, Pkey};

use crate::adapter::Adapter;
use crate::memberships;
use crate::nic::Nic;
use crate::session::Session;

pub enum Encapsulation {
    Ip(Ipoib),
    Ethernet(Eoib),
}

/// An IPoIB or EoIB interface on one port.
pub struct Interface<'a> {
    /// Which of the host's devices it is on, and which of the host's ports.
    pub device: u32,
    pub port: usize,
    /// The partition of a child interface. `None` for the port's main interface, which is in its first partition.
    pub child_of: Option<Pkey>,
    /// The interface's own TAP, and then one for each VLAN.
    pub nics: Vec<Nic>,
    /// The sysfs folder that programs see for the interface. `None` where they see the kernel's own.
    folder: Option<Folder>,
    encapsulation: Encapsulation,
    pub session: Option<Session<'a>>,
    has_carrier: bool,
    /// Whether neighbours may know an earlier address of this interface, and so must be told the next.
    may_be_known: bool,
    has_dropped_long_frame: bool,
}

impl<'a> Interface<'a> {
    pub fn new(
        (device, port, child_of): (u32, usize, Option<Pkey>),
        nics: Vec<Nic>,
        folder: Option<Folder>,
        encapsulation: Encapsulation,
        may_be_known: bool,
    ) -> Result<Self> {
        let new = Self {
            device,
            port,
            child_of,
            nics,
            folder,
            encapsulation,
            session: None,
            has_carrier: false,
            may_be_known,
            has_dropped_long_frame: false,
        };
        if let (Encapsulation::Ip(ipoib), Some(folder)) = (&new.encapsulation, &new.folder) {
            folder.set_mode(ipoib.mode().name())?;
        }
        new.publish().map(|()| new)
    }

    /// Whether programs can use it, or it is clear that they cannot.
    pub fn is_settled(&self) -> bool {
        self.session.as_ref().is_none_or(|session| session.ways.is_settled())
            && !(self.has_carrier && self.nics.iter().any(Nic::is_starting))
    }

    fn publish(&self) -> Result<()> {
        if let (Encapsulation::Ip(ipoib), Some(folder)) = (&self.encapsulation, &self.folder) {
            let broadcast = LinkAddress::of_group(ipoib.broadcast()).emit();
            folder.disguise(&Disguise { address: ipoib.address.emit(), broadcast, pkey: ipoib.pkey })?;
        }
        Ok(())
    }

    /// The group that every station of the link is in.
    fn broadcast(&self) -> Gid {
        match &self.encapsulation {
            Encapsulation::Ip(ipoib) => ipoib.broadcast(),
            Encapsulation::Ethernet(eoib) => eoib.segment(),
        }
    }

    pub fn go_online(&mut self, mut session: Session<'a>, adapter: &mut Adapter, now: Instant) -> Result<()> {
        match &mut self.encapsulation {
            Encapsulation::Ip(ipoib) => {
                (ipoib.pkey, ipoib.address.gid, ipoib.address.qpn) =
                    (session.place.pkey, session.place.gid, session.qp.number);
                session.listen(Ipoib::service_id(session.qp.number), ipoib.private_data());
            }
            Encapsulation::Ethernet(eoib) => eoib.pkey = session.place.pkey,
        }
        self.session = Some(session);
        self.follow_memberships(now);
        if std::mem::replace(&mut self.may_be_known, true) {
            self.announce(adapter, now);
        }
        self.publish()
    }

    pub fn go_offline(&mut self, adapter: &mut Adapter) {
        self.session.take().into_iter().for_each(|session| session.end(adapter));
        self.set_carrier(false)
    }

    fn set_carrier(&mut self, is_on: bool) {
        if std::mem::replace(&mut self.has_carrier, is_on) != is_on {
            self.nics.iter().for_each(|nic| nic.set_carrier(is_on));
        }
    }

    fn announce(&mut self, adapter: &mut Adapter, now: Instant) {
        let Some(session) = &mut self.session else { return };
        for nic in &self.nics {
            let announcement = match &self.encapsulation {
                Encapsulation::Ip(ipoib) => {
                    ipoib.announcement(nic.description.ipv4.map_or(Ipv4Addr::UNSPECIFIED, |(own, _)| own))
                }
                Encapsulation::Ethernet(eoib) => eoib.announcement(nic.description.vlan, nic.description.mac),
            };
            announcement.into_iter().for_each(|(to, packet)| session.send(adapter, to, &packet, now));
        }
    }

    fn follow_memberships(&mut self, now: Instant) {
        let mut groups = HashSet::from([self.broadcast()]);
        if let Encapsulation::Ip(ipoib) = &self.encapsulation {
            // The kernel joins the solicited-node group only when there is a carrier, and neighbours may ask at once.
            let own = memberships::solicited_node(self.nics[0].description.link_local).into();
            groups.extend(
                memberships::of(self.nics[0].tap.index).into_iter().chain([own]).map(|ip| ipoib.group(ip)),
            );
        }
        self.session.iter_mut().for_each(|session| session.ways.receive_from(groups.clone(), now));
    }

    /// Takes up the mode that has been written to its file. Any other text is replaced.
    pub fn follow_mode(&mut self, host: &Host, adapter: Option<&mut Adapter>, now: Instant) -> Result<()> {
        let (Encapsulation::Ip(ipoib), Some(folder)) = (&mut self.encapsulation, &self.folder) else {
            return Ok(());
        };
        let text = folder.mode();
        match Mode::named(&text) {
            Some(mode) if mode != ipoib.mode() => ipoib.address.takes_connections = mode == Mode::Connected,
            None if !text.is_empty() => {
                let name = &self.nics[0].tap.name;
                host.explain(&format!(
                    "{name} keeps its mode, since only `datagram` or `connected` can be written"
                ));
                return Ok(folder.set_mode(ipoib.mode().name())?);
            }
            _ => return Ok(()),
        }
        self.nics[0].set_mtu(ipoib.mtu());
        self.session
            .iter_mut()
            .for_each(|session| session.ways.forget(|to| matches!(to, Destination::Connection(..))));
        adapter.into_iter().for_each(|adapter| self.announce(adapter, now));
        self.publish()
    }

    pub fn handle_progress(&mut self, adapter: &mut Adapter, tag: u64, progress: &Progress, now: Instant) {
        let broadcast = Destination::Group(self.broadcast());
        let Some(session) = &mut self.session else { return };
        let is_broadcast = session.destination(tag) == Some(broadcast);
        session.handle_progress(adapter, tag, progress, now);
        match (progress, &mut self.encapsulation) {
            _ if !is_broadcast => return,
            (&Progress::Joined { mtu, .. }, Encapsulation::Ip(ipoib)) => {
                let mtu = Mtu::from_code(mtu).unwrap_or(ipoib.datagram_mtu);
                if std::mem::replace(&mut ipoib.datagram_mtu, mtu) != mtu {
                    self.nics[0].set_mtu(ipoib.mtu());
                }
            }
            (&Progress::Joined { mtu, .. }, Encapsulation::Ethernet(eoib)) => {
                eoib.datagram_mtu = Mtu::from_code(mtu).unwrap_or(eoib.datagram_mtu);
                eoib.forget_stations();
            }
            // A new subnet manager may have given out other LIDs.
            _ => {
                session.ways.forget(|to| !matches!(to, Destination::Connection(..)));
                return;
            }
        }
        self.set_carrier(true)
    }

    /// Sends the next frame from one of its TAPs. Returns false if there was none. If the frame asks for an address,
    /// `wake` is told first.
    pub fn transmit(
        &mut self,
        nic: usize,
        adapter: &mut Adapter,
        wake: impl FnMut(IpAddr),
        now: Instant,
    ) -> bool {
        let Some(length) = self.nics[nic].read(adapter.draft()) else { return false };
        let frame = &mut adapter.draft()[..length];
        softib_ipoib::solicited(frame).into_iter().for_each(wake);
        if softib_ipoib::reports_membership(frame) {
            self.follow_memberships(now);
            if softib_ipoib::is_idle_report(frame) {
                return true;
            }
        }
        let Some(session) = &mut self.session else { return true };
        let departure = match &self.encapsulation {
            Encapsulation::Ip(ipoib) => ipoib.transmit(frame),
            Encapsulation::Ethernet(eoib) => eoib.transmit(self.nics[nic].description.vlan, frame, now),
        };
        match departure {
            Some(Departure::InPlace(to)) => {
                let target =
                    session.ways.route(to, &frame[IN_PLACE..], now).and_then(|way| session.target(way));
                target.into_iter().for_each(|target| adapter.send_draft(target, IN_PLACE, length));
            }
            Some(Departure::Rewritten(to, packet)) => session.send(adapter, to, &packet, now),
            Some(Departure::Refused(answer)) => self.nics[nic].deliver(&answer, &[]),
            Some(Departure::TooLong(mtu)) if !std::mem::replace(&mut self.has_dropped_long_frame, true) => {
                let name = &self.nics[nic].tap.name;
                adapter.context().device.explain(&format!(
                    "{name} drops frames such as one of {length} bytes, which do not fit a datagram; set its MTU to {mtu} or less"
                ))
            }
            Some(Departure::TooLong(_)) | None => {}
        }
        session.flush(adapter, now);
        true
    }

    pub fn receive(&mut self, packet: &[u8], from: Sender, is_multicast: bool, now: Instant) {
        let arrival = match &mut self.encapsulation {
            Encapsulation::Ip(ipoib) => {
                let arrival = ipoib.receive(packet, is_multicast);
                if let Some((session, gid)) = self.session.as_mut().zip(ipoib.poll_resolved()) {
                    session.check_path(gid, from);
                }
                arrival
            }
            Encapsulation::Ethernet(eoib) => eoib.receive(packet, from, now),
        };
        if let Some(arrival) = arrival
            && let Some(nic) = self.nics.iter().find(|nic| nic.description.vlan == arrival.vlan)
        {
            nic.deliver(&arrival.head, arrival.rest);
        }
    }
}
