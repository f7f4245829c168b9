//! IPoIB's hardware addresses, and the Ethernet addresses that stand for them in the host's own tables.

use std::collections::HashMap;

use softib_wire::Gid;
use softib_wire::transport::Qpn;

use crate::Mac;

/// An IPoIB hardware address (RFC 4391, section 9.1.1), with the connected-mode flag of RFC 4755, section 3.1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkAddress {
    pub takes_connections: bool,
    /// The number of the interface's UD QP.
    pub qpn: Qpn,
    pub gid: Gid,
}

impl LinkAddress {
    pub const SIZE: usize = 20;
    const RELIABLE_CONNECTED: u8 = 0x80;

    pub fn of_group(mgid: Gid) -> Self {
        Self { takes_connections: false, qpn: Qpn::MULTICAST, gid: mgid }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (first, gid) = bytes.split_first_chunk()?;
        Some(Self {
            takes_connections: first[0] & Self::RELIABLE_CONNECTED != 0,
            qpn: Qpn::new(u32::from_be_bytes(*first)),
            gid: Gid::from_bytes(gid.try_into().ok()?),
        })
    }

    pub fn emit(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..4].copy_from_slice(&self.qpn.get().to_be_bytes());
        bytes[0] = if self.takes_connections { Self::RELIABLE_CONNECTED } else { 0 };
        bytes[4..].copy_from_slice(&self.gid.to_bytes());
        bytes
    }
}

/// The Ethernet addresses that stand in for neighbours' IPoIB addresses. A neighbour keeps its stand-in when its QP or
/// its mode changes, so the host's tables stay right.
#[derive(Default)]
pub(crate) struct StandIns {
    addresses: Vec<LinkAddress>,
    positions: HashMap<Gid, u32>,
}

impl StandIns {
    /// The first bytes of a stand-in. They are locally administered, and differ from those of hosts' own addresses.
    const PREFIX: [u8; 2] = [0x02, 0x1b];
    /// The most neighbours, which is more than a subnet has LIDs.
    const MOST: usize = 1 << 16;
    /// The source address of frames whose sender the host need not know.
    pub const NOBODY: Mac = [0x02, 0x1b, 0xff, 0xff, 0xff, 0xff];

    pub fn learn(&mut self, address: LinkAddress) -> Option<Mac> {
        let position = match self.positions.get(&address.gid) {
            Some(position) => *position,
            None if self.addresses.len() == Self::MOST => return None,
            None => {
                self.addresses.push(address);
                *self.positions.entry(address.gid).or_insert(self.addresses.len() as u32 - 1)
            }
        };
        self.addresses[position as usize] = address;
        let ([a, b], [c, d, e, f]) = (Self::PREFIX, position.to_be_bytes());
        Some([a, b, c, d, e, f])
    }

    pub fn find(&self, mac: &[u8]) -> Option<LinkAddress> {
        let position = u32::from_be_bytes(mac.strip_prefix(&Self::PREFIX)?.try_into().ok()?);
        self.addresses.get(position as usize).copied()
    }
}
