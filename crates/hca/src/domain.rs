//! Protection domains.

use softib_sys::spin::SpinLock;

use crate::limits::MAX_PD;
use crate::table::{Reference, Table};
use crate::verbs::{PdHandle, VerbError};
use crate::words::counted;

pub struct Domains(Table<PdHandle, SpinLock<Option<Reference<PdHandle>>>>);

impl Domains {
    pub(crate) fn new() -> Self {
        Self(Table::new(MAX_PD))
    }

    pub fn alloc(&self) -> Result<PdHandle, VerbError> {
        let (handle, slot) = self.0.allocate()?;
        *slot.lock() = Some(Reference::new(handle));
        Ok(handle)
    }

    /// `count_keys` gives the domain's regions and windows, for the message if it is in use.
    pub(crate) fn dealloc(
        &self,
        handle: PdHandle,
        count_keys: impl FnOnce() -> [usize; 2],
    ) -> Result<(), VerbError> {
        let domain = self.0.lock(handle, |slot| slot)?;
        domain.require_unused(|holders| {
            let [regions, windows] = count_keys();
            let kinds = [(regions, "memory region"), (windows, "memory window")];
            let others = holders.saturating_sub(regions + windows);
            let named = kinds.into_iter().chain([(others, "QP, SRQ or address handle")]);
            let named = named.filter(|(count, _)| *count != 0);
            named.map(|(count, noun)| counted(count as u64, noun)).collect::<Vec<_>>().join(" and ")
        })?;
        domain.remove();
        self.0.release(handle);
        Ok(())
    }

    pub(crate) fn try_count(&self) -> Option<usize> {
        self.0.try_count()
    }

    pub(crate) fn refer_to(&self, handle: PdHandle) -> Result<Reference<PdHandle>, VerbError> {
        Ok(self.0.lock(handle, |slot| slot)?.clone())
    }
}
