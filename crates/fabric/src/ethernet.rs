//! A fabric whose adapters present RoCE. Underneath it keeps its LIDs, its tables and its manager; what
//! changes is what hosts see of a port, and that they address one by GID.
//!
//! The daemon writes each host port's IPv4 address into the shared memory. Its MAC address and both GIDs follow from that, so
//! a GID leads to a port with no search. The connection manager makes paths and joins itself.

use std::iter;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::Ordering::Relaxed;

use softib_wire::roce::{LinkLayer, RoceDriver, Station, active_mtu};
use softib_wire::smp::{MulticastForwardingBlock, capability};
use softib_wire::{Gid, Lid, Mtu, PhysicalState, PortState, Sl};

use crate::{Fabric, FabricView, GID_TABLE_LEN, Mode, PKEY_TABLE_LEN, Packet, PortId, PortStatus};

/// What a ConnectX-5 shows its host until a subnet manager gives the port a LID.
const UNASSIGNED_LID: Lid = Lid(0xffff);

/// An entry of a port's GID table. The default is an empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GidEntry {
    pub gid: Gid,
    pub kind: GidType,
}

/// The protocol of the packets that use a GID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GidType {
    #[default]
    InfiniBand,
    RoceV1,
    RoceV2,
}

impl GidEntry {
    /// Whether the GID is an address of the port's network interface.
    pub fn has_interface(&self) -> bool {
        self.kind != GidType::InfiniBand
    }
}

impl Fabric {
    /// Gives the ports consecutive addresses of a subnet, from `first` on. Call it before any client comes.
    pub fn present_ethernet(
        &mut self,
        (subnet, size): (Ipv4Addr, u32),
        first: Ipv4Addr,
        ports: impl Iterator<Item = PortId>,
    ) {
        let memory = &self.view.memory;
        memory.header.subnet.store(subnet.to_bits(), Relaxed);
        memory.header.subnet_size.store(size, Relaxed);
        memory.header.first_station.store(first.to_bits(), Relaxed);
        for ((address, port), slot) in (first.to_bits()..).zip(ports).zip(memory.stations.iter()) {
            self.view.port_record(port).ipv4.store(address, Relaxed);
            slot.store(port.0, Relaxed);
        }
        self.advance_epoch();
    }

    /// Makes the active MTU that a RoCE port shows follow its interface's. The links underneath keep theirs.
    pub fn set_interface_mtu(&mut self, id: PortId, bytes: u32) {
        let code = active_mtu(bytes) as u8;
        if self.view.port_record(id).interface_mtu.swap(code, Relaxed) != code {
            self.announce_port_change(id);
        }
    }

    /// Call it before any client comes.
    pub fn set_roce_driver(&mut self, id: PortId, driver: RoceDriver) {
        self.view.port_record(id).is_mlx5.store((driver == RoceDriver::Mlx5).into(), Relaxed);
    }
}

impl FabricView {
    pub fn link_layer(&self) -> LinkLayer {
        if self.is_ethernet() { LinkLayer::Ethernet } else { LinkLayer::InfiniBand }
    }

    pub fn is_ethernet(&self) -> bool {
        self.memory.header.subnet_size.load(Relaxed) != 0
    }

    /// `None` unless the port is a host's, and presents RoCE.
    pub fn station(&self, id: PortId) -> Option<Station> {
        let address = self.port_record(id).ipv4.load(Relaxed);
        (address != 0).then_some(Station(address.into()))
    }

    /// It means nothing unless the port presents RoCE.
    pub fn roce_driver(&self, id: PortId) -> RoceDriver {
        if self.port_record(id).is_mlx5.load(Relaxed) != 0 { RoceDriver::Mlx5 } else { RoceDriver::Rxe }
    }

    /// The RoCE port that has a GID.
    pub fn station_with(&self, gid: Gid) -> Option<PortId> {
        let station = Station::with_gid(gid)?;
        let position = station.0.to_bits().checked_sub(self.memory.header.first_station.load(Relaxed))?;
        let port = PortId(self.memory.stations.get(position as usize)?.load(Relaxed));
        (self.station(port) == Some(station)).then_some(port)
    }

    /// Whether a host would ask its Ethernet neighbours for this address.
    pub fn is_on_link(&self, gid: Gid) -> bool {
        let header = &self.memory.header;
        match gid.ip() {
            IpAddr::V4(address) => {
                address.to_bits().wrapping_sub(header.subnet.load(Relaxed)) < header.subnet_size.load(Relaxed)
            }
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }

    /// The LID that carries RoCE packets for a GID, which is 0 if none does. All groups share one.
    pub fn carrier_lid(&self, gid: Gid) -> Lid {
        match gid.ip().is_multicast() {
            true => MulticastForwardingBlock::FIRST_LID,
            false => {
                self.station_with(gid).or_else(|| self.gateway_to(gid)).map_or(Lid(0), |port| self.lid(port))
            }
        }
    }

    /// The GIDs that a port has, which fill its table from index 0.
    pub fn gids(&self, id: PortId) -> Vec<Gid> {
        let Some(station) = self.station(id) else { return vec![self.gid(id)] };
        let entries = self.roce_driver(id).entries_per_address().into();
        station.gids().into_iter().flat_map(|gid| iter::repeat_n(gid, entries)).collect()
    }

    /// A port's whole GID table, with its empty entries.
    pub fn gid_table(&self, id: PortId) -> [GidEntry; GID_TABLE_LEN as usize] {
        let kind = |index, gid| match self.station(id) {
            None => GidType::InfiniBand,
            Some(_) if index == self.roce_driver(id).index_like(gid) => GidType::RoceV2,
            Some(_) => GidType::RoceV1,
        };
        let mut in_use =
            (0..).zip(self.gids(id)).map(|(index, gid)| GidEntry { gid, kind: kind(index, gid) });
        std::array::from_fn(|_| in_use.next().unwrap_or_default())
    }

    /// Whether a port has QP0, the subnet management interface, and so can run a subnet manager.
    pub fn has_smi(&self, id: PortId) -> bool {
        self.station(id).is_none()
    }

    /// Whether switches copy a multicast packet to every host, and ignore their multicast tables.
    pub(crate) fn floods_multicast(&self) -> bool {
        self.is_ethernet()
    }

    /// Whether a capture leaves a MAD out. Under RoCE, MADs that go by LID belong to the fabric underneath.
    pub(crate) fn hides_from_capture(&self, packet: &Packet) -> bool {
        self.is_ethernet() && packet.gid.is_none()
    }

    /// The GID from which a port's QP1 sends to `destination`.
    pub(crate) fn source_gid(&self, id: PortId, destination: Gid) -> Gid {
        self.station(id).map_or(self.gid(id), |station| station.gid_like(destination))
    }

    /// How many entries of a P_Key table a host sees.
    pub fn pkey_table_len(&self) -> u16 {
        if self.is_ethernet() { 1 } else { PKEY_TABLE_LEN }
    }

    /// A port as its host sees it. An Ethernet port is either Active or Down, and knows of no manager.
    pub fn presented(&self, id: PortId) -> PortStatus {
        let port = self.port(id);
        if !self.is_ethernet() {
            let is_unassigned = port.lid == Lid(0) && self.policy().mode != Mode::Lenient;
            return if is_unassigned { PortStatus { lid: UNASSIGNED_LID, ..port } } else { port };
        }
        let (state, physical) = match port.state {
            PortState::Active => (PortState::Active, PhysicalState::LinkUp),
            _ => (PortState::Down, PhysicalState::Disabled),
        };
        PortStatus {
            state,
            physical,
            mtu: Mtu::from_code(self.port_record(id).interface_mtu.load(Relaxed))
                .unwrap_or(port.mtu)
                .min(port.mtu),
            lid: Lid(0),
            sm_lid: Lid(0),
            sm_sl: Sl::ZERO,
            capability_mask: capability::COMMUNICATION_MANAGEMENT,
            subnet_timeout: 0,
            vl_cap: 0,
            pkey_changes: 0,
            reregistrations: 0,
            ..port
        }
    }
}
