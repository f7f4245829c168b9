//! Memory regions and windows. Once a key is withdrawn, nothing more lands through it.

mod census;
mod chosen;
mod null;
mod paging;
mod pinning;
mod pins;
mod ranges;
mod region;
mod registration;
mod revocation;
mod table;
mod windows;

use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use softib_shm::keys::Changes;
use softib_sys::tools;

pub use self::pinning::LostPages;
pub use self::pins::{has_pinned_regions, may_be_pinned, registrations};
use self::region::Region;
pub use self::registration::{RegionChange, Registration};
use self::table::KeyTable;
use crate::cq::Cqs;
use crate::device::Device;
use crate::domain::Domains;
use crate::memlock::Charge;
use crate::rules::keys::{Grant, KeyLookup};
use crate::table::{Reference, lock};
use crate::verbs::{Access, Key, MrHandle, PdHandle, VerbError};

pub struct Keys {
    device: Arc<Device>,
    domains: Arc<Domains>,
    cqs: Arc<Cqs>,
    table: Mutex<KeyTable>,
}

impl Keys {
    pub(crate) fn new(device: &Arc<Device>, domains: &Arc<Domains>, cqs: &Arc<Cqs>) -> Self {
        let table = Mutex::new(KeyTable::new(device.own.id));
        Self { device: Arc::clone(device), domains: Arc::clone(domains), cqs: Arc::clone(cqs), table }
    }

    /// The key serves as both lkey and rkey.
    pub fn register(&self, request: &Registration) -> Result<(MrHandle, Key), VerbError> {
        let pd = self.domains.refer_to(request.pd)?;
        request.check(self.device.model)?;
        let charge = request.charge(&self.device)?;
        let mut table = lock(&self.table);
        let key = table.allocate(&self.device)?;
        Ok((self.add_region(&mut table, key, pd, *request, charge), key))
    }

    pub fn deregister(&self, handle: MrHandle) -> Result<(), VerbError> {
        let key = self.retire_region(handle)?;
        lock(&self.table).release(key);
        Ok(())
    }

    /// Whether this is a region that is not paged on demand.
    pub fn is_pinned(&self, handle: MrHandle) -> bool {
        self.registration(handle).is_some_and(|region| !region.access.contains(Access::ON_DEMAND))
    }

    /// Changes a region, which keeps its key. If it fails, nothing has changed.
    pub fn reregister(&self, handle: MrHandle, change: &RegionChange) -> Result<(), VerbError> {
        let old = self.registration(handle).ok_or_else(|| VerbError::unknown(handle))?;
        let mut new = Registration {
            pd: change.pd.unwrap_or(old.pd),
            access: change.access.unwrap_or(old.access),
            ..old
        };
        if let Some((address, length)) = change.range {
            new = Registration { address, length, iova: address, ..new };
        }
        if (new.access ^ old.access).contains(Access::ON_DEMAND) {
            return Err(VerbError::unsupported("turning a region's on-demand paging on or off"));
        }
        let pd = self.domains.refer_to(new.pd)?;
        new.check(self.device.model)?;
        let charge = self.charge_for_change(handle, change, &new)?;
        let key = self.retire_region(handle)?;
        self.add_region(&mut lock(&self.table), key, pd, new, charge);
        Ok(())
    }

    /// How many regions and windows a domain has.
    pub(crate) fn count_in(&self, pd: PdHandle) -> [usize; 2] {
        let table = lock(&self.table);
        let regions = table.regions.values().filter(|region| region.pd.handle == pd).count();
        [regions, table.windows.values().filter(|window| window.pd.handle == pd).count()]
    }

    /// Tells a debugging tool that whatever has been written into this process since the last call is initialised.
    #[inline]
    pub(crate) fn mark_arrivals(&self) {
        if tools::tracks_initialisation() {
            self.read_journal();
        }
    }

    #[cold]
    fn read_journal(&self) {
        let table = lock(&self.table);
        let Some(journal) = &self.device.own.journal else { return };
        if !journal.read(|span| tools::mark_initialised(span.address, span.length.into())) {
            table.regions.values().for_each(|region| region.registration.mark_initialised());
        }
    }

    fn registration(&self, handle: MrHandle) -> Option<Registration> {
        lock(&self.table).regions.get(&handle).map(|region| region.registration)
    }

    fn publish(&self, key: Key, grant: &Grant, changes: Changes) {
        let entry = self.device.own.segment.key_entry(key).ok().flatten();
        entry.expect("the table grew when the key was allocated").publish(key, grant.to_words(), changes);
    }

    fn add_region(
        &self,
        table: &mut KeyTable,
        key: Key,
        pd: Reference<PdHandle>,
        registration: Registration,
        charge: Charge,
    ) -> MrHandle {
        registration.expect_remote_writes();
        self.publish(key, &registration.grant(key), Changes::NONE);
        table.insert(Region::new(key, pd, registration, charge))
    }

    /// Takes a region away, and returns its key once nothing more can land through it.
    fn retire_region(&self, handle: MrHandle) -> Result<Key, VerbError> {
        self.mark_arrivals();
        let mut table = lock(&self.table);
        let mut bound = table.windows.values().filter_map(|window| self.device.own.grant(window.key).ok());
        if bound.any(|window| window.region == handle.0) {
            return Err(VerbError::new(Errno::BUSY, "a memory window is still bound to the region"));
        }
        let region = table.remove(handle).ok_or_else(|| VerbError::unknown(handle))?;
        drop(table);
        revocation::withdraw(&self.device, region.key).land_payloads(&self.device, &self.cqs);
        self.mark_arrivals();
        Ok(region.key)
    }
}
