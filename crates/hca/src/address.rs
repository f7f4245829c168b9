//! Address handles, which name a datagram's destination.

use crate::limits::GID_TABLE_LEN;
use crate::table::{Hold, lock};
use crate::{Address, Context, VerbError};

pub(crate) struct AddressHandle {
    address: Address,
    _pd: Hold,
}

impl Context {
    pub fn create_ah(&self, pd: u32, address: Address) -> Result<u32, VerbError> {
        self.check_address(&address)?;
        let _pd = self.hold_pd(pd)?;
        let (handle, slot) = self.addresses.allocate()?;
        *lock(slot) = Some(AddressHandle { address, _pd });
        Ok(handle)
    }

    pub fn destroy_ah(&self, handle: u32) -> Result<(), VerbError> {
        self.addresses.lock(handle, |slot| slot)?.remove();
        self.addresses.release(handle);
        Ok(())
    }

    pub(crate) fn address(&self, handle: u32) -> Result<Address, VerbError> {
        Ok(self.addresses.lock(handle, |slot| slot)?.address)
    }

    pub(crate) fn check_address(&self, address: &Address) -> Result<(), VerbError> {
        self.port_id(address.port)
            .map_err(|error| VerbError::invalid(format!("ah_attr.port_num: {error}")))?;
        match address.global {
            Some(route) if route.sgid_index >= GID_TABLE_LEN => Err(VerbError::invalid(format!(
                "grh.sgid_index is {}, and an InfiniBand port's only GID is at index 0",
                route.sgid_index
            ))),
            _ => Ok(()),
        }
    }
}
