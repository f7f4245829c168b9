//! The guest's memory regions. One that has a list of pages gets a [`Window`] for as long as its key is valid.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use softib_hca::{Access, Key, Keys, PdHandle, Registration};
use softib_sys::guest::{ADDRESS_LIMIT, Window, WindowError};

use crate::abi::PAGE;
use crate::abi::command::Status;
use crate::abi::contexts::{REGION_FREE, REGION_SOFTWARE_OWNED, RegionContext};
use crate::abi::entries::FastRegistration;
use crate::error::{Refusal, Result, check_limit};
use crate::memory::{MAX_PAGE_SHIFT, Memory};

/// 64 GiB, in the smallest pages.
const MAX_PAGES: u64 = 1 << 24;
const MAX_RUNS: u64 = 1 << 20;

#[derive(Default)]
pub struct Regions {
    /// By the entry of their key, which the driver's index selects too.
    entries: HashMap<u32, Region>,
    /// The indices of those that the driver has taken back. It may change one in place, and then hand it over again.
    returned: HashSet<u32>,
}

struct Region {
    index: u32,
    context: RegionContext,
    pd: PdHandle,
    key: Key,
    /// It must outlast the key's grant.
    window: Option<Window>,
}

fn entry_at(index: u32) -> u32 {
    Keys::entry_of(Key::new(index, 0))
}

impl Regions {
    pub fn create(
        &mut self,
        (memory, keys): (&Memory, &Keys),
        index: u32,
        (context, pd): (RegionContext, PdHandle),
    ) -> Result<()> {
        let key = Key(context.rotated_key.rotate_left(8));
        if !context.is_region {
            return Err(Refusal::invalid("softib's ConnectX-3 has no memory windows"));
        }
        if Keys::entry_of(key) != entry_at(index) {
            return Err(Refusal::new(
                Status::BadIndex,
                format!("key {:#x} is not that of entry {index:#x}", key.0),
            ));
        }
        if self.entries.contains_key(&entry_at(index)) {
            return Err(Refusal::new(
                Status::LimitExceeded,
                format!("a region has entry {index:#x} already"),
            ));
        }
        let mut region = Region { index, context, pd, key, window: None };
        let RegionContext { start, length, rights, page_list, page_shift, .. } = context;
        if context.is_physical {
            // The kernel's own region spans every address.
            let (first, end) = (start.min(ADDRESS_LIMIT), start.saturating_add(length).min(ADDRESS_LIMIT));
            region.grant(keys, (start, end - first), memory.ram.base() + first, rights)?;
        } else if context.status != REGION_FREE {
            let runs =
                find_runs((start, length), page_shift, MAX_PAGES, |page| memory.page(page_list, page))?;
            region.grant_runs((memory, keys), (start, length), &runs, rights)?;
        }
        self.returned.remove(&index);
        self.entries.insert(entry_at(index), region);
        Ok(())
    }

    /// Once this returns, nothing more lands through the region.
    pub fn give_back(&mut self, (memory, keys): (&Memory, &Keys), index: u32) -> Result<()> {
        let is_there = self.entries.get(&entry_at(index)).is_some_and(|region| region.index == index);
        let region = is_there.then(|| self.entries.remove(&entry_at(index))).flatten();
        let mut region = region.ok_or_else(|| Refusal::unknown("region", index))?;
        region.withdraw(keys);
        let context = RegionContext { status: REGION_SOFTWARE_OWNED, ..region.context };
        if memory.region_entry(index).and_then(|entry| Ok(memory.ram.write(entry, &context.emit())?)).is_ok()
        {
            self.returned.insert(index);
        }
        Ok(())
    }

    /// The regions that the driver has changed in the ICM and marked as the adapter's, for `ibv_rereg_mr`.
    pub fn take_changed(&mut self, memory: &Memory) -> Vec<(u32, RegionContext)> {
        let mut changed = Vec::new();
        self.returned.retain(|&index| {
            let Ok(entry) = memory.region_entry(index).and_then(|entry| memory.read(entry)) else {
                return false;
            };
            let context = RegionContext::parse(&entry);
            changed.extend((context.status == 0 && context.is_region).then_some((index, context)));
            context.status != 0
        });
        changed
    }

    pub fn clear(&mut self, keys: &Keys) {
        self.entries.drain().for_each(|(_, mut region)| region.withdraw(keys));
        self.returned.clear();
    }

    /// Carries out a work request of a QP in the domain `pd` (IBA 10.6.3.2).
    pub fn register_fast(
        &mut self,
        (memory, keys): (&Memory, &Keys),
        pd: PdHandle,
        request: &FastRegistration,
    ) -> Result<()> {
        let region = self.fast_region(Key(request.key), pd)?;
        if keys.is_granted(region.key) {
            return Err(Refusal::invalid(format!(
                "key {:#x} is still valid; invalidate it first",
                region.key.0
            )));
        }
        region.withdraw(keys);
        let (span, most) = ((request.start, request.length), MAX_PAGES.min(region.context.most_pages.into()));
        let page = |index: u64| memory.page_at(request.page_list.wrapping_add(8 * index));
        let runs = find_runs(span, request.page_shift, most, page)?;
        region.key = Key(request.key);
        region.grant_runs((memory, keys), span, &runs, request.rights)
    }

    /// A region that is invalid already may be invalidated again, by any of its keys.
    pub fn invalidate(&mut self, keys: &Keys, pd: PdHandle, key: Key) -> Result<()> {
        let region = self.fast_region(key, pd)?;
        if region.key != key && keys.is_granted(region.key) {
            return Err(Refusal::invalid(format!(
                "the region's key is {:#x}, not {:#x}",
                region.key.0, key.0
            )));
        }
        region.withdraw(keys);
        Ok(())
    }

    /// Frees the window of a key that a peer has invalidated.
    pub fn note_invalidation(&mut self, keys: &Keys, key: Key) {
        if let Some(region) = self.entries.get_mut(&Keys::entry_of(key)).filter(|it| !keys.is_granted(it.key))
        {
            region.withdraw(keys);
        }
    }

    fn fast_region(&mut self, key: Key, pd: PdHandle) -> Result<&mut Region> {
        let region = self.entries.get_mut(&Keys::entry_of(key));
        match region.filter(|region| region.key.index() == key.index() && region.context.is_fast) {
            None => {
                Err(Refusal::invalid(format!("key {:#x} is not that of a fast-registered region", key.0)))
            }
            Some(region) if region.pd != pd || region.context.is_physical => {
                Err(Refusal::invalid("the region and the QP belong to different protection domains"))
            }
            Some(region) => Ok(region),
        }
    }
}

impl Region {
    fn grant_runs(
        &mut self,
        (memory, keys): (&Memory, &Keys),
        span: (u64, u64),
        runs: &[Range<u64>],
        rights: u8,
    ) -> Result<()> {
        let window = memory.ram.window(runs).map_err(|error| match error {
            WindowError::Outside(outside) => outside.into(),
            WindowError::NoRoom => Refusal::new(
                Status::LimitExceeded,
                format!(
                    "its pages lie in {} runs, and the adapter's process has no mappings left for them. Use huge \
                     pages in the guest, or raise vm.max_map_count on this machine",
                    runs.len()
                ),
            ),
        })?;
        self.grant(keys, span, window.address(), rights)?;
        self.window = Some(window);
        Ok(())
    }

    fn grant(&self, keys: &Keys, (iova, length): (u64, u64), address: u64, rights: u8) -> Result<()> {
        let bits = [Access::LOCAL_WRITE, Access::REMOTE_READ, Access::REMOTE_WRITE, Access::REMOTE_ATOMIC];
        let access =
            (1..).zip(bits).filter(|(bit, _)| rights >> bit & 1 != 0).map(|(_, right)| right).collect();
        let registration = Registration { pd: self.pd, address, length, iova, access };
        Ok(keys.grant_chosen(self.key, &registration, self.context.is_fast)?)
    }

    fn withdraw(&mut self, keys: &Keys) {
        if self.window.is_some() || keys.is_granted(self.key) {
            keys.withdraw_chosen(self.key);
            self.window = None;
        }
    }
}

/// The physical addresses of a region's bytes, with neighbouring pages joined. `page` reads its list.
fn find_runs(
    (start, length): (u64, u64),
    page_shift: u32,
    most_pages: u64,
    page: impl Fn(u64) -> Result<u64>,
) -> Result<Vec<Range<u64>>> {
    if !(PAGE.ilog2()..=MAX_PAGE_SHIFT).contains(&page_shift) {
        return Err(Refusal::invalid(format!("a page cannot have 2 to the {page_shift} bytes")));
    }
    check_limit("its length", length, ADDRESS_LIMIT)?;
    let (size, mut runs) = (1 << page_shift, Vec::<Range<u64>>::new());
    let (mut offset, mut left) = (start % size, length);
    check_limit("its count of pages", (offset + length).div_ceil(size), most_pages)?;
    for index in (0..).take_while(|_| length != 0) {
        let (first, part) = (page(index)?.saturating_add(offset), left.min(size - offset));
        match runs.last_mut().filter(|last| last.end == first) {
            Some(last) => last.end = first.saturating_add(part),
            None => runs.push(first..first.saturating_add(part)),
        }
        check_limit("its count of runs of pages", runs.len() as u64, MAX_RUNS)?;
        (offset, left) = (0, left - part);
        if left == 0 {
            break;
        }
    }
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_pages_make_one_run_and_the_ends_are_cut() {
        let pages = [0x5000, 0x6000, 0x2000];
        let runs = |span, most| find_runs(span, 12, most, |index| Ok(pages[index as usize]));
        assert_eq!(runs((0x7_0010, 0x2000), 3).unwrap(), [0x5010..0x7000, 0x2000..0x2010]);
        assert_eq!(runs((0x7_0010, 0x2000), 2).unwrap_err().status, Status::LimitExceeded);
        assert_eq!(runs((0x7_0000, 0), 0).unwrap(), []);
    }
}
