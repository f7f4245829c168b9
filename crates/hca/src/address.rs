//! Address handles, which name a datagram's destination.

use crate::table::Hold;
use crate::{Address, Context, VerbError};

pub(crate) struct AddressHandle {
    address: Address,
    pd: Hold,
}

impl Context {
    pub fn create_ah(&self, pd: u32, address: Address) -> Result<u32, VerbError> {
        self.check_address(&address)?;
        let pd = self.hold_pd(pd)?;
        let (handle, slot) = self.addresses.allocate()?;
        *slot.lock() = Some(AddressHandle { address, pd });
        Ok(handle)
    }

    pub fn destroy_ah(&self, handle: u32) -> Result<(), VerbError> {
        self.addresses.lock(handle, |slot| slot)?.remove();
        self.addresses.release(handle);
        Ok(())
    }

    /// A handle's address and domain.
    pub(crate) fn address(&self, handle: u32) -> Result<(Address, u32), VerbError> {
        let ah = self.addresses.lock(handle, |slot| slot)?;
        Ok((ah.address, ah.pd.handle))
    }

    pub(crate) fn check_address(&self, address: &Address) -> Result<(), VerbError> {
        self.port_id(address.port)
            .map_err(|error| VerbError::invalid(format!("ah_attr.port_num: {error}")))?;
        match address.global {
            Some(route) if route.sgid_index != 0 => Err(VerbError::invalid(format!(
                "sgid_index {} names no GID: an InfiniBand port has one, at index 0",
                route.sgid_index
            ))),
            _ => Ok(()),
        }
    }
}
