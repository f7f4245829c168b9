//! Null regions, which give zeros to reads and discard writes, at any address. They have only an lkey.

use softib_sys::null_area::{self, HALF};

use super::Keys;
use super::registration::Registration;
use crate::memlock::Charge;
use crate::rules::keys::NULL_REGION;
use crate::table::lock;
use crate::verbs::{Access, Key, MrHandle, PdHandle, VerbError};

impl Keys {
    pub fn register_null(&self, pd: PdHandle) -> Result<(MrHandle, Key), VerbError> {
        let domain = self.domains.refer_to(pd)?;
        let address =
            null_area::address().map_err(|error| VerbError::system("reserve 4 GiB of addresses", error))?;
        let access = NULL_REGION | Access::LOCAL_WRITE | Access::ON_DEMAND;
        let registration = Registration { pd, address, length: 2 * HALF, iova: 0, access };
        let mut table = lock(&self.table);
        let key = table.allocate(&self.device)?;
        Ok((self.add_region(&mut table, key, domain, registration, Charge::default()), key))
    }
}
