//! Address handles, which name a datagram's destination, and the checks of any address.

use std::sync::Arc;

use softib_sys::spin::SpinLock;
use softib_wire::roce::{Station, multicast_mac};
use softib_wire::{Gid, Lid};

use crate::device::Device;
use crate::domain::Domains;
use crate::limits::MAX_AH;
use crate::table::{Reference, Table};
use crate::verbs::{Address, AhHandle, GlobalRoute, PdHandle, ROCE_ADVICE, VerbError};

pub struct AddressHandles {
    device: Arc<Device>,
    domains: Arc<Domains>,
    table: Table<AhHandle, SpinLock<Option<AddressHandle>>>,
}

struct AddressHandle {
    address: Address,
    pd: Reference<PdHandle>,
}

impl AddressHandles {
    pub(crate) fn new(device: &Arc<Device>, domains: &Arc<Domains>) -> Self {
        Self { device: Arc::clone(device), domains: Arc::clone(domains), table: Table::new(MAX_AH) }
    }

    pub fn create(&self, pd: PdHandle, address: Address) -> Result<AhHandle, VerbError> {
        let address = self.resolve(address)?;
        let pd = self.domains.refer_to(pd)?;
        let (handle, slot) = self.table.allocate()?;
        *slot.lock() = Some(AddressHandle { address, pd });
        Ok(handle)
    }

    pub fn destroy(&self, handle: AhHandle) -> Result<(), VerbError> {
        self.table.lock(handle, |slot| slot)?.remove();
        self.table.release(handle);
        Ok(())
    }

    pub(crate) fn try_count(&self) -> Option<usize> {
        self.table.try_count()
    }

    /// A handle's address and domain.
    pub(crate) fn get(&self, handle: AhHandle) -> Result<(Address, PdHandle), VerbError> {
        let ah = self.table.lock(handle, |slot| slot)?;
        Ok((ah.address, ah.pd.handle))
    }

    /// Checks a program's address, and returns it as the adapter will use it.
    pub(crate) fn resolve(&self, address: Address) -> Result<Address, VerbError> {
        let port = self
            .device
            .port_id(address.port)
            .map_err(|error| VerbError::invalid(format!("ah_attr.port_num: {error}")))?;
        match (self.device.view.station(port), address.global) {
            (None, Some(route)) if route.sgid_index != 0 => Err(VerbError::invalid(format!(
                "sgid_index {} names no GID: an InfiniBand port has one, at index 0. {ROCE_ADVICE}",
                route.sgid_index
            ))),
            (None, _) => Ok(address),
            (Some(_), None) => Err(VerbError::invalid(
                "a RoCE port has no LIDs, so an address needs is_global, a dgid and an sgid_index. Give the \
                 program a GID index, such as 1, or start the fabric without --link-layer ethernet",
            )),
            (Some(_), Some(route)) => {
                let hop_limit = (self.device.view.resolve_neighbour(port, route.sgid_index, route.dgid))
                    .map_err(|why| VerbError::new(why.errno(), why.to_string()))?;
                let global = Some(GlobalRoute { hop_limit: hop_limit.unwrap_or(route.hop_limit), ..route });
                Ok(Address { dlid: Lid(0), source_path_bits: 0, global, ..address })
            }
        }
    }

    /// The MAC address that packets for a GID go to.
    pub fn neighbour(&self, port: u8, sgid_index: u8, dgid: [u8; 16]) -> Result<[u8; 6], VerbError> {
        let dgid = Gid::from_bytes(dgid);
        let global = Some(GlobalRoute { dgid, sgid_index, ..GlobalRoute::default() });
        self.resolve(Address { port, global, ..Address::default() })?;
        if !self.device.view.is_ethernet() {
            return Err(VerbError::invalid(format!(
                "an InfiniBand port has no MAC addresses. {ROCE_ADVICE}"
            )));
        }
        Ok(Station::with_gid(dgid)
            .filter(|_| !dgid.ip().is_multicast())
            .map_or(multicast_mac(dgid), Station::mac))
    }
}
