//! The checks of a RoCE address. Linux makes them as it looks for the destination's MAC address.

use rustix::io::Errno;
use softib_wire::Gid;
use softib_wire::roce::{HOP_LIMIT, RoceDriver};

use crate::{FabricView, GID_TABLE_LEN, PortId};

/// Why a RoCE port cannot send from one of its GIDs to another GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoNeighbour {
    #[error("sgid_index {index} names no GID: the port has {}", driver.indexes())]
    NoSource { index: u8, driver: RoceDriver },
    #[error("dgid {} is empty; the other end may have read a GID index above {last_index}", Gid::default())]
    EmptyDestination { sgid: Gid, last_index: u8 },
    #[error(
        "dgid {dgid} is not of the same IP version as {sgid}, at sgid_index {index}; it goes with index {right_index}"
    )]
    OtherIpVersion { sgid: Gid, dgid: Gid, index: u8, right_index: u8 },
    #[error("dgid {dgid} is no port's; this port's is {sgid}")]
    NoSuchPort { sgid: Gid, dgid: Gid },
    #[error("dgid {dgid} is outside the fabric's subnet; this port's is {sgid}")]
    OutsideSubnet { sgid: Gid, dgid: Gid },
}

impl NoNeighbour {
    /// What Linux returns.
    pub fn errno(&self) -> Errno {
        match self {
            Self::NoSource { index: ..GID_TABLE_LEN, .. } => Errno::NODATA,
            Self::NoSource { .. } | Self::OtherIpVersion { .. } => Errno::INVAL,
            Self::EmptyDestination { sgid, .. } if sgid.ip().is_ipv4() => Errno::INVAL,
            Self::EmptyDestination { .. } | Self::OutsideSubnet { .. } => Errno::NETUNREACH,
            Self::NoSuchPort { .. } => Errno::TIMEDOUT,
        }
    }
}

impl FabricView {
    /// Checks an address on the RoCE port `from`. For a unicast one, returns the hop limit that replaces the program's.
    pub fn resolve_neighbour(&self, from: PortId, index: u8, dgid: Gid) -> Result<Option<u8>, NoNeighbour> {
        let driver = self.roce_driver(from);
        let sgid = *self.gids(from).get(usize::from(index)).ok_or(NoNeighbour::NoSource { index, driver })?;
        if dgid.ip().is_multicast() {
            Ok(None)
        } else if dgid == Gid::default() {
            Err(NoNeighbour::EmptyDestination { sgid, last_index: driver.entries_in_use() - 1 })
        } else if dgid.ip().is_ipv4() != sgid.ip().is_ipv4() {
            Err(NoNeighbour::OtherIpVersion { sgid, dgid, index, right_index: driver.index_like(dgid) })
        } else if self.station_with(dgid).or_else(|| self.gateway_to(dgid)).is_some() {
            Ok(Some(HOP_LIMIT))
        } else if self.is_on_link(dgid) {
            Err(NoNeighbour::NoSuchPort { sgid, dgid })
        } else {
            Err(NoNeighbour::OutsideSubnet { sgid, dgid })
        }
    }
}
