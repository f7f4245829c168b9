//! Memory regions and windows. Once a key is withdrawn, nothing more lands through it.

use std::collections::{BTreeSet, HashMap, VecDeque};

use rustix::io::Errno;
use softib_sys::maps::{self, Unusable};
use softib_wire::transport::Qpn;

use crate::limits::MAX_KEYS;
use crate::messages::Watched;
use crate::rules::keys::Grant;
use crate::table::{BLOCK, Reference, lock};
use crate::words::{Count, counted};
use crate::{Access, Binding, Context, VerbError};
use softib_shm::keys::index_of;
use softib_shm::switchboard::ClientId;

#[derive(Clone, Copy, Debug)]
pub struct Registration {
    pub pd: u32,
    pub address: u64,
    pub length: u64,
    /// The address by which requests will name the first byte.
    pub iova: u64,
    pub access: Access,
}

/// What `ibv_rereg_mr` is to change.
#[derive(Clone, Copy, Debug)]
pub struct RegionChange {
    pub pd: Option<u32>,
    /// An address and a length.
    pub range: Option<(u64, u64)>,
    pub access: Option<Access>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    Type1 = 1,
    Type2 = 2,
}

struct Key {
    key: u32,
    pd: Reference,
}

/// Regions and windows by handle, which is the index of their key.
pub(crate) struct Keys {
    regions: HashMap<u32, (Key, Registration)>,
    windows: HashMap<u32, (Key, WindowKind)>,
    /// The last key of each index that is free again, oldest first.
    free: VecDeque<u32>,
    unused_index: u32,
    /// Differs between clients, so that a key meant for one rarely works on another.
    tag: u8,
}

impl Keys {
    pub fn new(client: ClientId) -> Self {
        let tag = (client.0.wrapping_mul(0x9e37_79b1) >> 24) as u8;
        Self { regions: HashMap::new(), windows: HashMap::new(), free: VecDeque::new(), unused_index: 1, tag }
    }

    /// An index rests before it is used again, so that a stale key stays invalid for a long time.
    fn allocate(&mut self, context: &Context) -> Result<u32, VerbError> {
        if self.free.len() < BLOCK as usize && self.unused_index <= MAX_KEYS {
            context.allocate(|segment, arena| segment.make_room_for_key(arena, self.unused_index))?;
            self.unused_index += 1;
            self.tag = self.tag.wrapping_add(0x4b);
            return Ok((self.unused_index - 1) << 8 | u32::from(self.tag));
        }
        let last =
            self.free.pop_front().ok_or_else(|| VerbError::exhausted(MAX_KEYS, "regions and windows"))?;
        Ok(last & !0xff | u32::from((last as u8).wrapping_add(0x4b)))
    }
}

impl Registration {
    fn grant(&self, key: u32) -> Grant {
        Grant {
            pd: self.pd,
            access: self.access,
            iova: if self.access.contains(Access::ZERO_BASED) { 0 } else { self.iova },
            length: self.length,
            address: self.address,
            region: index_of(key),
            is_window: false,
            qpn: None,
        }
    }

    fn check(&self) -> Result<(), VerbError> {
        let access = self.access;
        if access.intersects(Access::FLUSH_GLOBAL | Access::FLUSH_PERSISTENT) {
            return Err(VerbError::unsupported("the FLUSH operation"));
        }
        if Access::from_bits(access.bits()).is_none() {
            return Err(VerbError::invalid(format!(
                "the access flags {:#x} have unknown bits",
                access.bits()
            )));
        }
        if access.needs_local_write() && !access.contains(Access::LOCAL_WRITE) {
            return Err(VerbError::invalid(
                "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE as well",
            ));
        }
        let page = rustix::param::page_size() as u64;
        if self.address % page != self.iova % page {
            return Err(VerbError::invalid(
                "the iova and the address must have the same offset within a page",
            ));
        }
        let end =
            self.address.checked_add(self.length).filter(|_| self.iova.checked_add(self.length).is_some());
        // Linux refuses a region that touches no page, and so takes an empty one that starts inside a page.
        let touches_a_page =
            self.length != 0 || !self.address.is_multiple_of(page) && !access.contains(Access::ON_DEMAND);
        let end = end.filter(|_| touches_a_page).ok_or_else(|| {
            VerbError::invalid(format!("a region cannot be {} long", counted(self.length, "byte")))
        })?;
        // Such memory need be there only when a request uses it.
        if access.contains(Access::ON_DEMAND) {
            return Ok(());
        }
        let write = access.intersects(Access::LOCAL_WRITE | Access::MW_BIND);
        let unusable = maps::find_unusable(self.address..end, write)
            .map_err(|error| VerbError::system("read the process's memory map", error))?;
        let (address, problem) = match unusable {
            None => return Ok(()),
            Some(Unusable::Unmapped(address)) => (address, "is not mapped"),
            Some(Unusable::Unreadable(address)) => (address, "cannot be read"),
            Some(Unusable::ReadOnly(address)) => (address, "is read-only, and write access was asked for"),
        };
        let place =
            format!("{address:#x}, at offset {} of {}", Count(address - self.address), Count(self.length));
        Err(VerbError::new(Errno::FAULT, format!("the memory at {place}, {problem}")))
    }
}

impl Context {
    fn publish_key(&self, key: u32, grant: &Grant) {
        let entry = self.own.segment.key_entry(key).ok().flatten();
        entry.expect("the table grew when the key was allocated").publish(key, grant.to_words());
    }

    /// Returns the handle and the key, which serves as both lkey and rkey.
    pub fn register(&self, request: &Registration) -> Result<(u32, u32), VerbError> {
        let pd = self.refer_to_pd(request.pd)?;
        request.check()?;
        request.expect_remote_writes();
        let mut keys = lock(&self.keys);
        let key = keys.allocate(self)?;
        self.publish_key(key, &request.grant(key));
        keys.regions.insert(index_of(key), (Key { key, pd }, *request));
        Ok((index_of(key), key))
    }

    pub fn deregister(&self, handle: u32) -> Result<(), VerbError> {
        let key = self.retire_region(handle)?;
        lock(&self.keys).free.push_back(key);
        Ok(())
    }

    /// Whether this is a region that is not paged on demand.
    pub fn is_pinned(&self, handle: u32) -> bool {
        lock(&self.keys)
            .regions
            .get(&handle)
            .is_some_and(|(_, region)| !region.access.contains(Access::ON_DEMAND))
    }

    /// Changes a region, which keeps its key. If it fails, nothing has changed.
    pub fn reregister(&self, handle: u32, change: &RegionChange) -> Result<(), VerbError> {
        let old = lock(&self.keys).regions.get(&handle).map(|(_, registration)| *registration);
        let old = old.ok_or_else(|| VerbError::unknown("memory region", handle))?;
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
        let pd = self.refer_to_pd(new.pd)?;
        new.check()?;
        let key = self.retire_region(handle)?;
        new.expect_remote_writes();
        let mut keys = lock(&self.keys);
        self.publish_key(key, &new.grant(key));
        keys.regions.insert(handle, (Key { key, pd }, new));
        Ok(())
    }

    /// Takes a region away, and returns its key once nothing more can land through it.
    fn retire_region(&self, handle: u32) -> Result<u32, VerbError> {
        self.mark_arrivals();
        let mut keys = lock(&self.keys);
        let mut bound = keys.windows.values().filter_map(|(window, _)| self.own.grant(window.key).ok());
        if bound.any(|window| window.region == handle) {
            return Err(VerbError::new(Errno::BUSY, "a memory window is still bound to the region"));
        }
        let (region, _) =
            keys.regions.remove(&handle).ok_or_else(|| VerbError::unknown("memory region", handle))?;
        drop(keys);
        let watched = self.withdraw(region.key);
        // A small send's payload may still be in its CQ's inbox.
        let cqs = watched.iter().filter_map(|watched| Some(self.qps.get(watched.qp)?.recv_cq()));
        BTreeSet::from_iter(cqs).into_iter().for_each(|cq| _ = self.service_cq(cq));
        watched.iter().filter(|watched| watched.is_idle).for_each(|watched| self.stop_watching(watched));
        self.mark_arrivals();
        Ok(region.key)
    }

    /// Returns the handle and the first rkey.
    pub fn alloc_window(&self, pd: u32, kind: WindowKind) -> Result<(u32, u32), VerbError> {
        let pd = self.refer_to_pd(pd)?;
        let mut keys = lock(&self.keys);
        let key = keys.allocate(self)?;
        keys.windows.insert(index_of(key), (Key { key, pd }, kind));
        Ok((index_of(key), key))
    }

    pub fn dealloc_window(&self, handle: u32) -> Result<(), VerbError> {
        let mut keys = lock(&self.keys);
        let (window, _) =
            keys.windows.remove(&handle).ok_or_else(|| VerbError::unknown("memory window", handle))?;
        self.withdraw(window.key);
        keys.free.push_back(window.key);
        Ok(())
    }

    /// Carries out a bind that was posted to a QP (IBA 10.6.7.2), or says why it cannot be.
    pub(crate) fn bind_window(&self, binding: &Binding, pd: u32, qpn: Qpn) -> Result<(), String> {
        let mut keys = lock(&self.keys);
        let (window, kind) = keys.window(binding.window_rkey, pd)?;
        match (kind, binding.kind) {
            (WindowKind::Type1, WindowKind::Type2) => {
                return Err("a type 1 window is bound by ibv_bind_mw".into());
            }
            (WindowKind::Type2, WindowKind::Type1) => {
                return Err("a type 2 window is bound by a work request".into());
            }
            (WindowKind::Type2, _) if self.own.grant(window.key).is_ok() => {
                return Err("the type 2 window is still bound; invalidate it first".into());
            }
            (WindowKind::Type2, _) if binding.length == 0 => {
                return Err("a type 2 window cannot be bound to 0 bytes".into());
            }
            _ => {}
        }
        let grant = (binding.length != 0).then(|| self.window_grant(binding, pd, qpn)).transpose()?;
        self.withdraw(window.key);
        // Only the tag is the program's to choose.
        window.key = window.key & !0xff | binding.new_rkey & 0xff;
        if let Some(grant) = grant {
            self.publish_key(window.key, &grant);
        }
        Ok(())
    }

    fn window_grant(&self, binding: &Binding, pd: u32, qpn: Qpn) -> Result<Grant, String> {
        let region = self.own.grant(binding.region_lkey).ok().filter(|region| !region.is_window);
        let region =
            region.ok_or_else(|| format!("lkey {:#x} is not a registered region's", binding.region_lkey))?;
        if region.pd != pd {
            return Err("the region and the QP belong to different protection domains".into());
        }
        let needs = if binding.access.needs_local_write() {
            Access::MW_BIND | Access::LOCAL_WRITE
        } else {
            Access::MW_BIND
        };
        if !region.access.contains(needs) {
            return Err(format!("the region was registered without {}", needs - region.access));
        }
        let address = region.locate(binding.address, binding.length).map_err(|_| {
            let offset = Count(i128::from(binding.address) - i128::from(region.iova));
            format!(
                "{} at offset {offset} do not fit a {}-byte region",
                counted(binding.length, "byte"),
                Count(region.length)
            )
        })?;
        Ok(Grant {
            pd,
            access: binding.access & Access::REMOTE | region.access & Access::ON_DEMAND,
            iova: if binding.access.contains(Access::ZERO_BASED) { 0 } else { binding.address },
            length: binding.length,
            address,
            region: region.region,
            is_window: true,
            qpn: (binding.kind == WindowKind::Type2).then_some(qpn),
        })
    }

    /// Carries out a local invalidate, or says why it cannot be.
    pub(crate) fn invalidate_window(&self, rkey: u32, pd: u32) -> Result<(), String> {
        let mut keys = lock(&self.keys);
        match keys.window(rkey, pd)? {
            (_, WindowKind::Type1) => Err("a type 1 window is invalidated by binding it to 0 bytes".into()),
            (window, _) if window.key != rkey => {
                Err(format!("the window's rkey is {:#x}, not {rkey:#x}", window.key))
            }
            _ => {
                self.withdraw(rkey);
                Ok(())
            }
        }
    }

    /// Revokes a key, and waits for whoever may be using it. Returns the QPs that it looked at.
    fn withdraw(&self, key: u32) -> Vec<Watched> {
        let _ = self.own.segment.revoke(key);
        let visits_of = |qp| {
            let responder = self.qps.get(qp)?.responder.get()?;
            responder.settings().map(|_| responder.visits())
        };
        let watched = self.messages.watched(&self.own.doorbell, self.qps.extent(), visits_of);
        watched
            .iter()
            .for_each(|watched| self.responder(watched.qp).wait_until_unused(&self.member, index_of(key)));
        self.wait_for_memory_users();
        watched
    }

    /// All that senders had left in the QP's inbox when it was looked at has landed.
    fn stop_watching(&self, watched: &Watched) {
        let responder = self.responder(watched.qp);
        if let Ok(entered) = responder.try_enter(&self.member, &self.own.segment)
            && responder.visits() == watched.visits
        {
            entered.set_watched(false);
            self.messages.unwatch(watched.qp);
        }
    }
}

impl Keys {
    pub fn registrations(&self) -> impl Iterator<Item = &Registration> {
        self.regions.values().map(|(_, registration)| registration)
    }

    /// How many regions and windows a domain has.
    pub fn count_in(&self, pd: u32) -> [usize; 2] {
        let regions = self.regions.values().filter(|(region, _)| region.pd.handle == pd).count();
        [regions, self.windows.values().filter(|(window, _)| window.pd.handle == pd).count()]
    }

    fn window(&mut self, rkey: u32, pd: u32) -> Result<(&mut Key, WindowKind), String> {
        match self.windows.get_mut(&index_of(rkey)) {
            None => Err(format!("rkey {rkey:#x} is not a memory window's")),
            Some((window, _)) if window.pd.handle != pd => {
                Err("the window and the QP belong to different protection domains".into())
            }
            Some((window, kind)) => Ok((window, *kind)),
        }
    }
}
