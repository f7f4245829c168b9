//! What a program asks for when it registers memory, and the checks of that.

use rustix::io::Errno;
use softib_sys::maps::{self, Area, Unusable};
use softib_sys::{mounts, tools};

use crate::device::Device;
use crate::limits::Model;
use crate::memlock::Charge;
use crate::rules::keys::Grant;
use crate::verbs::{Access, Key, PdHandle, VerbError};
use crate::words::{Count, counted};

/// A longer region stands for the address space, and not for memory.
const LONGEST_MARKED: u64 = 1 << 40;

#[derive(Clone, Copy, Debug)]
pub struct Registration {
    pub pd: PdHandle,
    pub address: u64,
    pub length: u64,
    /// The address by which requests will name the first byte.
    pub iova: u64,
    pub access: Access,
}

/// What `ibv_rereg_mr` is to change.
#[derive(Clone, Copy, Debug)]
pub struct RegionChange {
    pub pd: Option<PdHandle>,
    /// An address and a length.
    pub range: Option<(u64, u64)>,
    pub access: Option<Access>,
}

impl Registration {
    pub(super) fn grant(&self, key: Key) -> Grant {
        Grant {
            pd: self.pd,
            access: self.access,
            iova: if self.access.contains(Access::ZERO_BASED) { 0 } else { self.iova },
            length: self.length,
            address: self.address,
            region: key.index(),
            is_window: false,
            qpn: None,
        }
    }

    pub(super) fn check(&self, model: Model) -> Result<(), VerbError> {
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
        let areas = maps::areas(self.address..end)
            .map_err(|error| VerbError::system("read the process's memory map", error))?;
        let (address, problem) = match maps::find_unusable_among(&areas, self.address..end, write) {
            None if !model.is_mlx5() => return Ok(()),
            None => match areas.iter().find_map(|area| self.find_unpinnable(area, write)) {
                None => return Ok(()),
                Some(found) => found,
            },
            Some(Unusable::Unmapped(address)) => (address, "is not mapped"),
            Some(Unusable::Unreadable(address)) => (address, "cannot be read"),
            Some(Unusable::ReadOnly(address)) => (address, "is read-only, and write access was asked for"),
        };
        let place =
            format!("{address:#x}, at offset {} of {}", Count(address - self.address), Count(self.length));
        Err(VerbError::new(Errno::FAULT, format!("the memory at {place}, {problem}")))
    }

    /// An address of a usable area that Linux would still not pin, and why (`check_vma_flags` in `mm/gup.c`).
    fn find_unpinnable(&self, area: &Area, write: bool) -> Option<(u64, &'static str)> {
        let last = area.range.end.min(self.address + self.length) - 1;
        if area.inode == 0 {
            None
        } else if write && area.is_shared && mounts::writes_back(area.device) {
            let why = "is a shared mapping of a file on disk, which Linux does not pin for writing. Use anonymous \
                       memory, a file in /dev/shm, or IBV_ACCESS_ON_DEMAND";
            Some((area.range.start.max(self.address), why))
        } else {
            let why =
                "lies past the end of the file that is mapped there. Extend the file first, with ftruncate";
            maps::has_no_page(last).then_some((last, why))
        }
    }

    pub(super) fn charge(&self, device: &Device) -> Result<Charge, VerbError> {
        match self.access.contains(Access::ON_DEMAND) {
            true => Ok(Charge::default()),
            false => device.charge("the region", self.address, self.length),
        }
    }

    /// Tells a debugging tool that a peer's write, which needs no completion, may be read at any time from now on.
    pub(super) fn expect_remote_writes(&self) {
        if self.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC | Access::MW_BIND) {
            self.mark_initialised();
        }
    }

    pub(super) fn mark_initialised(&self) {
        if self.access.contains(Access::LOCAL_WRITE) && self.length <= LONGEST_MARKED {
            tools::mark_initialised(self.address, self.length);
        }
    }
}
