//! Protection domains.

use crate::table::{Reference, lock};
use crate::words::counted;
use crate::{Context, VerbError};

impl Context {
    pub fn alloc_pd(&self) -> Result<u32, VerbError> {
        let (handle, slot) = self.domains.allocate()?;
        *slot.lock() = Some(Reference::new(handle));
        Ok(handle)
    }

    pub fn dealloc_pd(&self, handle: u32) -> Result<(), VerbError> {
        let domain = self.domains.lock(handle, |slot| slot)?;
        let [regions, windows] = lock(&self.keys).count_in(handle);
        domain.require_unused(|holders| {
            let kinds = [(regions, "memory region"), (windows, "memory window")];
            let others = holders.saturating_sub(regions + windows);
            let named = kinds.into_iter().chain([(others, "QP, SRQ or address handle")]);
            let named = named.filter(|(count, _)| *count != 0);
            named.map(|(count, noun)| counted(count as u64, noun)).collect::<Vec<_>>().join(" and ")
        })?;
        domain.remove();
        self.domains.release(handle);
        Ok(())
    }

    pub(crate) fn refer_to_pd(&self, handle: u32) -> Result<Reference, VerbError> {
        Ok(self.domains.lock(handle, |slot| slot)?.clone())
    }
}
