//! Protection domains.

use crate::table::{Hold, lock};
use crate::{Context, VerbError};

impl Context {
    pub fn alloc_pd(&self) -> Result<u32, VerbError> {
        let (handle, slot) = self.domains.allocate()?;
        *lock(slot) = Some(Hold::new(handle));
        Ok(handle)
    }

    pub fn dealloc_pd(&self, handle: u32) -> Result<(), VerbError> {
        let domain = self.domains.lock(handle, |slot| slot)?;
        domain.require_unused("a QP, SRQ, memory region, window or address handle")?;
        domain.remove();
        self.domains.release(handle);
        Ok(())
    }

    pub(crate) fn hold_pd(&self, handle: u32) -> Result<Hold, VerbError> {
        Ok(self.domains.lock(handle, |slot| slot)?.clone())
    }
}
