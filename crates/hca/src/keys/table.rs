//! The owner's own record of its regions and windows. What senders see of them is in the segment.

use std::collections::{HashMap, VecDeque};

use softib_shm::switchboard::ClientId;

use super::ranges::RangeIndex;
use super::region::Region;
use crate::device::Device;
use crate::limits::MAX_KEYS;
use crate::table::{BLOCK, Reference};
use crate::verbs::{Key, MrHandle, MwHandle, PdHandle, VerbError, WindowKind};

/// It is odd, so an index goes through every tag before it repeats one.
const TAG_STEP: u8 = 0x4b;

pub struct Window {
    pub key: Key,
    pub pd: Reference<PdHandle>,
    pub kind: WindowKind,
}

/// The handle of a region or a window is the index of its key.
pub struct KeyTable {
    pub regions: HashMap<MrHandle, Region>,
    pub windows: HashMap<MwHandle, Window>,
    /// The pages of the regions that are pinned.
    pub pinned: RangeIndex,
    pub holes_made: u64,
    pub has_run_out_of_holes: bool,
    /// The last key of each index that is free again, oldest first.
    free: VecDeque<Key>,
    unused_index: u32,
    /// Differs between clients, so that a key meant for one rarely works on another.
    tag: u8,
}

impl KeyTable {
    pub fn new(client: ClientId) -> Self {
        let tag = (client.0.wrapping_mul(0x9e37_79b1) >> 24) as u8;
        Self {
            regions: HashMap::new(),
            windows: HashMap::new(),
            pinned: RangeIndex::default(),
            holes_made: 0,
            has_run_out_of_holes: false,
            free: VecDeque::new(),
            unused_index: 1,
            tag,
        }
    }

    /// An index rests before it is used again, so that a deregistered key stays invalid for a long time.
    pub fn allocate(&mut self, device: &Device) -> Result<Key, VerbError> {
        if self.free.len() < BLOCK as usize && self.unused_index <= MAX_KEYS {
            device.allocate(|segment, arena| segment.make_room_for_key(arena, self.unused_index))?;
            self.unused_index += 1;
            self.tag = self.tag.wrapping_add(TAG_STEP);
            return Ok(Key::new(self.unused_index - 1, self.tag));
        }
        let last =
            self.free.pop_front().ok_or_else(|| VerbError::exhausted(MAX_KEYS, "regions and windows"))?;
        Ok(last.with_tag(last.tag().wrapping_add(TAG_STEP)))
    }

    pub fn insert(&mut self, region: Region) -> MrHandle {
        let handle = MrHandle(region.key.index());
        if region.is_pinned() {
            self.pinned.insert(region.pages(), handle);
        }
        self.regions.insert(handle, region);
        handle
    }

    pub fn remove(&mut self, handle: MrHandle) -> Option<Region> {
        self.regions.remove(&handle).inspect(|region| self.pinned.remove(&region.pages(), handle))
    }

    pub fn release(&mut self, key: Key) {
        self.free.push_back(key);
    }
}
