//! The guest's memory as the adapter addresses it.
//!
//! The driver gives the adapter pages for its tables, and those make an address space of their own, the ICM. Only two
//! tables there matter, since the driver writes to them itself: the lists of pages, and the regions.

use std::collections::BTreeMap;

use softib_sys::guest::GuestMemory;

use crate::abi::PAGE;
use crate::abi::command::{IcmChunk, Profile};
use crate::abi::contexts::REGION_SIZE;
use crate::error::{Refusal, Result, check_limit};

/// Linux maps 256 KiB at a time where it can, and a page where it cannot.
const MAX_CHUNKS: u64 = 1 << 18;
/// The largest page has 2 GiB.
pub const MAX_PAGE_SHIFT: u32 = 31;

pub struct Memory {
    pub ram: GuestMemory,
    /// By ICM address: the physical address, and the length.
    chunks: BTreeMap<u64, (u64, u64)>,
    pub profile: Profile,
}

impl Memory {
    pub fn new(ram: GuestMemory) -> Self {
        Self { ram, chunks: BTreeMap::new(), profile: Profile::default() }
    }

    pub fn reset(&mut self) {
        (self.chunks, self.profile) = Default::default();
    }

    pub fn read<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.ram.read(address, &mut bytes)?;
        Ok(bytes)
    }

    /// A counter that the guest keeps for the adapter to read.
    pub fn doorbell_record(&self, address: u64) -> Result<u32> {
        Ok(u32::from_be_bytes(self.ram.load(address)?))
    }

    pub fn map_icm(&mut self, mailbox: u64, count: u32) -> Result<()> {
        check_limit("the count of chunks", count.into(), (PAGE / 16).into())?;
        check_limit("the count of all chunks", self.chunks.len() as u64 + u64::from(count), MAX_CHUNKS)?;
        let mailbox = self.read::<{ PAGE as usize }>(mailbox)?;
        for chunk in mailbox.as_chunks().0.iter().take(count as usize).map(IcmChunk::parse) {
            let page = u64::from(PAGE);
            self.chunks.insert(chunk.icm_address, (chunk.first_page * page, page << chunk.log_pages));
        }
        Ok(())
    }

    pub fn unmap_icm(&mut self, start: u64, pages: u32) {
        let range = start..start.saturating_add(u64::from(pages) * u64::from(PAGE));
        let starts = Vec::from_iter(self.chunks.range(range).map(|(start, _)| *start));
        starts.iter().for_each(|start| _ = self.chunks.remove(start));
    }

    fn physical(&self, icm_address: u64) -> Result<u64> {
        let chunk = self.chunks.range(..=icm_address).next_back();
        let chunk = chunk.filter(|(start, (_, length))| icm_address - **start < *length);
        let address = chunk.map(|(start, (physical, _))| physical.wrapping_add(icm_address - start));
        address.ok_or_else(|| Refusal::invalid(format!("the driver has mapped no ICM at {icm_address:#x}")))
    }

    /// The physical address of a region's entry.
    pub fn region_entry(&self, index: u32) -> Result<u64> {
        self.physical(self.profile.regions.wrapping_add(u64::from(index) * REGION_SIZE as u64))
    }

    /// The physical address of a page, from a list in the ICM.
    pub fn page(&self, list: u64, index: u64) -> Result<u64> {
        let entry = self.profile.page_lists.wrapping_add(list).wrapping_add(index.wrapping_mul(8));
        self.page_at(self.physical(entry)?)
    }

    /// The same, from an entry of any list. Its low bits are flags.
    pub fn page_at(&self, entry: u64) -> Result<u64> {
        Ok(u64::from_be_bytes(self.read(entry)?) & !7)
    }
}

/// The pages of a queue. They are looked up at each access, as the adapter would.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    page_list: u64,
    page_shift: u32,
}

impl Buffer {
    pub fn new(page_list: u64, log_page: u8) -> Result<Self> {
        let page_shift = PAGE.ilog2() + u32::from(log_page);
        check_limit("the shift of its pages", page_shift.into(), MAX_PAGE_SHIFT.into())?;
        Ok(Self { page_list, page_shift })
    }

    /// An entry's size is a power of two, and its offset a multiple of that, so it lies in one page.
    pub fn address(&self, memory: &Memory, offset: u64) -> Result<u64> {
        let page = memory.page(self.page_list, offset >> self.page_shift)?;
        Ok(page.wrapping_add(offset & ((1 << self.page_shift) - 1)))
    }
}

/// A queue of work requests within a buffer.
#[derive(Clone, Copy, Debug)]
pub struct WorkRing {
    pub buffer: Buffer,
    pub offset: u64,
    pub log_size: u8,
    pub log_stride: u8,
}

impl WorkRing {
    pub fn size(&self) -> u32 {
        1 << self.log_size
    }

    pub fn stride(&self) -> usize {
        16 << self.log_stride
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.size()) * self.stride() as u64
    }

    /// Where the request is that was posted after `count` others.
    pub fn address(&self, memory: &Memory, count: u32) -> Result<u64> {
        self.buffer.address(memory, self.offset + u64::from(count % self.size()) * self.stride() as u64)
    }
}

/// A queue that the adapter fills: a CQ or an EQ.
#[derive(Debug)]
pub struct EntryRing {
    buffer: Buffer,
    pub size: u32,
    /// How many entries have been written. It wraps.
    pub produced: u32,
}

impl EntryRing {
    const ENTRY: u64 = crate::abi::entries::ENTRY_SIZE as u64;
    const OWNER: u8 = 0x80;
    /// The guest counts in 24 bits.
    const COUNT_MASK: u32 = 0xff_ffff;
    pub const MAX_LOG_SIZE: u8 = 22;

    /// Marks every entry as one that is still to be written, which the driver leaves to the adapter.
    pub fn new(memory: &Memory, buffer: Buffer, log_size: u8, produced: u32) -> Result<Self> {
        check_limit("the logarithm of its size", log_size.into(), Self::MAX_LOG_SIZE.into())?;
        let ring = Self { buffer, size: 1 << log_size, produced };
        let per_page = ring.size.min(PAGE / Self::ENTRY as u32);
        let mut page = vec![[0; Self::ENTRY as usize]; per_page as usize];
        for first in (0..ring.size).step_by(per_page as usize) {
            for (slot, entry) in (first..).zip(&mut page) {
                let next_use = produced.wrapping_add(slot.wrapping_sub(produced) % ring.size);
                entry[31] = ring.owner(next_use) ^ Self::OWNER;
            }
            memory.ram.write(buffer.address(memory, u64::from(first) * Self::ENTRY)?, page.as_flattened())?;
        }
        Ok(ring)
    }

    fn owner(&self, count: u32) -> u8 {
        if count & self.size == 0 { 0 } else { Self::OWNER }
    }

    /// How many entries come after the first `consumed`.
    pub fn unread(&self, consumed: u32) -> u32 {
        self.produced.wrapping_sub(consumed) & Self::COUNT_MASK
    }

    pub fn push(&mut self, memory: &Memory, entry: [u8; Self::ENTRY as usize]) -> Result<()> {
        let address = self.buffer.address(memory, u64::from(self.produced % self.size) * Self::ENTRY)?;
        let [body @ .., a, b, c, last] = entry;
        memory.ram.write(address, &body)?;
        memory.ram.store(address + body.len() as u64, [a, b, c, last | self.owner(self.produced)])?;
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }
}
