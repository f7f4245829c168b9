//! The adapters and switches that recipes are built from: Mellanox's, of the rate's generation.

use softib_wire::{Guid, Speed};

use super::options::Rates;
use crate::{Node, NodeKind};

const MELLANOX: u32 = 0x2c9;
/// Above every level of switches.
const ROUTER_LEVEL: u8 = 0x80;
const MANAGER_LEVEL: u8 = 0x81;

pub(super) struct Generation {
    adapter_id: u16,
    pub switch_id: u16,
    pub radix: usize,
}

impl Generation {
    pub fn of(speed: Speed) -> Self {
        let (adapter_id, switch_id, radix) = match speed {
            Speed::Sdr => (0x5a44, 0xb924, 24), // InfiniHost, InfiniScale III
            Speed::Ddr => (0x634a, 0xb924, 24), // ConnectX, InfiniScale III
            Speed::Qdr => (0x673c, 0xbd36, 36), // ConnectX, InfiniScale IV
            Speed::Fdr10 | Speed::Fdr => (0x1003, 0xc738, 36), // ConnectX-3, SwitchX
            Speed::Edr => (0x1017, 0xcf08, 36), // ConnectX-5, Switch-IB 2
            Speed::Hdr => (0x101b, 0xd2f0, 40), // ConnectX-6, Quantum
            Speed::Ndr => (0x1021, 0xd2f2, 64), // ConnectX-7, Quantum-2
            Speed::Xdr => (0x1023, 0xd2f4, 144), // ConnectX-8, Quantum-3
        };
        Self { adapter_id, switch_id, radix }
    }

    /// Adapters of the hosts' speed, and switches of the fastest link's.
    pub fn for_rates(rates: Rates) -> Self {
        Self { adapter_id: Self::of(rates.host.speed).adapter_id, ..Self::of(rates.fastest()) }
    }

    /// Hosts count from 1 and rails from 0, as their names do.
    pub fn adapter(&self, host: usize, rail: usize, ports: u8) -> Node {
        let description = format!("node{host} hca{rail}");
        let node = Node::new(NodeKind::Adapter, guid(0, host, rail), ports, description);
        Node { vendor_id: MELLANOX, device_id: self.adapter_id, ..node }
    }

    /// A host for a subnet manager, with one port. They count from 1.
    pub fn manager(&self, number: usize) -> Node {
        let node =
            Node::new(NodeKind::Adapter, guid(MANAGER_LEVEL, number, 0), 1, format!("manager{number} hca0"));
        Node { vendor_id: MELLANOX, device_id: self.adapter_id, ..node }
    }

    /// Levels, and the switches within one, count from 1.
    pub fn switch(&self, role: &str, level: u8, number: usize, ports: u8) -> Node {
        let node = Node::new(NodeKind::Switch, guid(level, number, 0), ports, format!("{role}{number}"));
        Node { vendor_id: MELLANOX, device_id: self.switch_id, ..node }
    }

    /// Mellanox's routers are built on its switches' chips.
    pub fn router(&self, number: usize, ports: u8) -> Node {
        let node =
            Node::new(NodeKind::Adapter, guid(ROUTER_LEVEL, number, 0), ports, format!("router{number}"));
        Node { vendor_id: MELLANOX, device_id: self.switch_id, ..node }
    }
}

/// A GUID depends only on the node's name, so it stays the same as a fabric grows. The low byte is
/// left for port numbers, and the LID space keeps `number` within 16 bits.
fn guid(level: u8, number: usize, rail: usize) -> Guid {
    Guid(u64::from(MELLANOX) << 40 | u64::from(level) << 32 | (number as u64) << 16 | (rail as u64) << 8)
}
