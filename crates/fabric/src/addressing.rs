//! From an address, as a program gives it, to the fields that steer its packets; and which packets a port takes.
//!
//! Data and MADs are both addressed here: by LID on InfiniBand, and by GID on RoCE and between subnets.

use softib_wire::message::Peer;
use softib_wire::{Gid, Lid, Sl};

use crate::{FabricView, Flow, Global, Packet, PortId};

/// The destination of a sender's packets, as its program gave it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Addressee {
    pub dlid: Lid,
    /// On RoCE the GID takes the place of `dlid`, except in the subnet manager's own MADs, which have no GID.
    pub dgid: Option<Gid>,
    /// It counts only at routers.
    pub hop_limit: u8,
    pub sl: Sl,
    pub source_path_bits: u8,
    pub pkey_index: u16,
}

impl FabricView {
    /// The flow of a port's packets to an addressee, and their source LID.
    pub fn resolve(&self, from: PortId, to: Addressee) -> (Flow, Lid) {
        let (port, pkey) = (self.port(from), self.pkey(from, to.pkey_index).unwrap_or_default());
        match to.dgid.filter(|_| self.is_ethernet()) {
            // Ethernet carries a service level only in a VLAN tag.
            Some(dgid) => (Flow { dlid: self.carrier_lid(dgid), sl: Sl::ZERO, pkey, global: None }, port.lid),
            None => {
                let slid = Lid(port.lid.0 | u16::from(Lid(to.source_path_bits.into()).path_bits(port.lmc)));
                let global = self.global(from, to.dgid, to.hop_limit);
                (Flow { dlid: to.dlid, sl: to.sl, pkey, global }, slid)
            }
        }
    }

    /// What a router would act on: nothing, unless the GID is of another subnet.
    pub(crate) fn global(&self, from: PortId, dgid: Option<Gid>, hop_limit: u8) -> Option<Global> {
        let is_local = |gid: &Gid| {
            [self.gid(from).prefix, Gid::DEFAULT_PREFIX].contains(&gid.prefix) || gid.ip().is_multicast()
        };
        dgid.filter(|gid| !self.is_ethernet() && !is_local(gid)).map(|dgid| Global { dgid, hop_limit })
    }

    /// The flow of the responses to a flow's packets from `slid`. They go to the SLID that those packets arrive with.
    /// They have a full member's P_Key, since a limited member can only be answered by a full one.
    pub fn flow_back(&self, from: PortId, slid: Lid, flow: Flow) -> Flow {
        let global = flow.global.map(|global| Global { dgid: self.gid(from), ..global });
        Flow { dlid: self.last_leg(from, slid, flow).slid, pkey: flow.pkey.as_full(), global, ..flow }
    }

    /// The address that a program gave for a MAD, less what its port cannot use. Fails if the port cannot send there.
    pub fn mad_destination(&self, from: PortId, peer: Peer) -> Result<Peer, &'static str> {
        match self.station(from) {
            None => Ok(peer),
            Some(_) if peer.gid.is_some_and(|gid| self.station_with(gid).is_some()) => {
                Ok(Peer { lid: Lid(0), ..peer })
            }
            Some(_) => Err(
                "a RoCE port has no LIDs and no subnet administrator, so a MAD needs a GID that a port has",
            ),
        }
    }

    /// The source LID that a MAD's receiver sees. Under RoCE, only the subnet manager's own MADs show one.
    pub fn presented_slid(&self, packet: &Packet) -> Lid {
        if self.is_ethernet() && packet.gid.is_some() { Lid(0) } else { packet.slid }
    }

    /// Whether a port takes a unicast packet with this DGID. An InfiniBand port has the default prefix as well as
    /// its subnet's (IBA 9.6.1.2.2).
    pub fn answers_to_gid(&self, port: PortId, gid: Gid) -> bool {
        match self.station(port) {
            Some(station) => station.gids().contains(&gid),
            None => {
                let own = self.gid(port);
                gid.guid == own.guid && [own.prefix, Gid::DEFAULT_PREFIX].contains(&gid.prefix)
            }
        }
    }
}
