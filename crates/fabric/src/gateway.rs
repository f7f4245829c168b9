//! The fabric's side of a gateway to Ethernet.
//!
//! An external node on the Ethernet has a spare address of the hosts' subnet, and its GID is that address in IPv6's form. To
//! reach one is to send to the gateway's port with that GID, much as through a router.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use softib_wire::mad::Mad;
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Mtu};

use crate::{Addressee, Fabric, FabricView, Packet, PortId};

/// The fabric's gateway, or the last that it had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gateway {
    pub port: PortId,
    pub is_running: bool,
    /// What connections from the fabric ask for.
    pub mtu: Mtu,
    /// The most that its wire carries.
    pub largest_mtu: Mtu,
    /// How many bytes a QP may have on its wire. It is a power of two.
    pub window: u32,
}

/// A MAD that has reached the gateway's port, with the port that sent it and the external node that it is for.
pub type DepartingMad = (PortId, Ipv4Addr, Mad);

impl FabricView {
    pub fn gateway(&self) -> Option<Gateway> {
        let word = self.memory.header.gateway.load(Relaxed);
        let [is_running, mtu, largest_mtu, window_bits] = ((word >> 32) as u32).to_le_bytes();
        let (mtu, largest_mtu) = (Mtu::from_code(mtu)?, Mtu::from_code(largest_mtu)?);
        let window = 1u32.checked_shl(window_bits.into())?;
        Some(Gateway { port: PortId(word as u32), is_running: is_running != 0, mtu, largest_mtu, window })
    }

    /// Whether a GID would be an external node's. None is, until a gateway has run.
    pub fn is_foreign(&self, gid: Gid) -> bool {
        let IpAddr::V4(address) = gid.ip() else { return false };
        let spare = self.memory.header.spare_addresses.iter().map(|word| word.load(Relaxed));
        spare.map(|word| (word >> 32) as u32..word as u32).any(|range| range.contains(&address.to_bits()))
    }
}

impl Fabric {
    /// `spare` are the addresses that lie beyond it.
    pub fn start_gateway(&mut self, gateway: Gateway, spare: [Range<Ipv4Addr>; 2]) {
        for (word, Range { start, end }) in self.view.memory.header.spare_addresses.iter().zip(spare) {
            word.store(u64::from(start.to_bits()) << 32 | u64::from(end.to_bits()), Relaxed);
        }
        self.set_gateway(gateway);
    }

    pub fn stop_gateway(&mut self) {
        self.view.gateway().inspect(|gateway| self.set_gateway(Gateway { is_running: false, ..*gateway }));
    }

    fn set_gateway(&mut self, Gateway { port, is_running, mtu, largest_mtu, window }: Gateway) {
        let high = u32::from_le_bytes([
            is_running.into(),
            mtu as u8,
            largest_mtu as u8,
            window.max(1).ilog2() as u8,
        ]);
        self.view.memory.header.gateway.store(u64::from(high) << 32 | u64::from(port.0), Relaxed);
        self.advance_epoch();
    }

    /// The next MAD for an external node.
    pub fn poll_departure(&mut self) -> Option<DepartingMad> {
        self.departures.pop_front()
    }

    /// Sends an external node's MAD from the gateway's port to a QP1. It is ready in [`Self::poll_arrival`].
    pub fn send_from_external(&mut self, external: Ipv4Addr, to: PortId, mad: Mad) {
        let Some(Gateway { port: from, .. }) = self.view.gateway() else { return };
        let dgid = self.view.gid_toward_externals(to);
        let (flow, slid) = self
            .view
            .resolve(from, Addressee { dlid: self.view.lid(to), dgid: Some(dgid), ..Addressee::default() });
        let (source_qpn, dest_qpn) = (Qpn::GENERAL, Qpn::GENERAL);
        let mut packet = Packet {
            slid,
            dlid: flow.dlid,
            sl: flow.sl,
            pkey: flow.pkey,
            source_qpn,
            dest_qpn,
            gid: Some(dgid),
            mad,
        };
        self.captured.external_source = Some(Gid::from_ip(external.into()));
        let (arrival, gid) = (self.carry_general(from, &mut packet), self.captured.external_source.take());
        if let Some((to, _)) = arrival {
            self.arrivals.push_back((to, Packet { gid, ..packet }));
        }
    }

    /// Takes a MAD if it is for an external node, and returns whether it was.
    pub(crate) fn send_to_external(&mut self, from: PortId, packet: &mut Packet) -> bool {
        let Some(IpAddr::V4(external)) = packet.gid.filter(|gid| self.view.is_foreign(*gid)).map(Gid::ip)
        else {
            return false;
        };
        if self.carry_general(from, packet).is_some() && packet.dest_qpn == Qpn::GENERAL {
            self.departures.push_back((from, external, packet.mad));
        }
        true
    }
}

impl FabricView {
    /// The GID under which a port takes external nodes' packets.
    pub fn gid_toward_externals(&self, port: PortId) -> Gid {
        self.station(port).map_or(self.gid(port), |own| Gid::from_ip(own.0.into()))
    }

    /// The port of a running gateway, if `gid` is an external node's.
    pub(crate) fn gateway_to(&self, gid: Gid) -> Option<PortId> {
        self.gateway()
            .filter(|gateway| gateway.is_running && self.is_foreign(gid))
            .map(|gateway| gateway.port)
    }
}
