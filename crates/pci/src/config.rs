//! The configuration space: a type 0 header with 32-bit memory BARs, and one capability, MSI-X.
//!
//! There is no interrupt pin, since QEMU's proxy can raise one only under KVM.

use crate::Description;

pub const SIZE: usize = 256;

const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const REVISION: usize = 0x08;
const CACHE_LINE_SIZE: usize = 0x0c;
const BARS: usize = 0x10;
const SUBSYSTEM: usize = 0x2c;
const CAPABILITIES: usize = 0x34;
const INTERRUPT_LINE: usize = 0x3c;
const MSIX: usize = 0x40;
const MSIX_CONTROL: usize = MSIX + 2;

/// Memory space, bus master, and interrupt disable.
const COMMAND_BITS: u16 = 1 << 1 | 1 << 2 | 1 << 10;
const HAS_CAPABILITIES: u16 = 1 << 4;
const MSIX_ID: u8 = 0x11;
const MSIX_ENABLE: u16 = 1 << 15;
const MSIX_FUNCTION_MASK: u16 = 1 << 14;

pub struct ConfigSpace {
    bytes: [u8; SIZE],
    writable: [u8; SIZE],
    bar_sizes: [u32; 6],
}

impl ConfigSpace {
    pub fn new(description: &Description) -> Self {
        let Description { vendor, device, revision, class, bars, .. } = *description;
        let identity = (u32::from(device) << 16 | u32::from(vendor)).to_le_bytes();
        let bytes = filled(&[
            (0, &identity),
            (STATUS, &HAS_CAPABILITIES.to_le_bytes()),
            (REVISION, &(class << 8 | u32::from(revision)).to_le_bytes()),
            (SUBSYSTEM, &identity),
            (CAPABILITIES, &[MSIX as u8]),
            (MSIX, &[MSIX_ID]),
            (MSIX_CONTROL, &description.vectors.saturating_sub(1).to_le_bytes()),
            (MSIX + 4, &description.vector_table.to_le_bytes()),
            (MSIX + 8, &description.pending_bits.to_le_bytes()),
        ]);
        let writable = filled(&[
            (COMMAND, &COMMAND_BITS.to_le_bytes()),
            // With the latency timer.
            (CACHE_LINE_SIZE, &[0xff; 2]),
            (BARS, bars.map(|size| size.wrapping_neg().to_le_bytes()).as_flattened()),
            (INTERRUPT_LINE, &[0xff]),
            (MSIX_CONTROL, &(MSIX_ENABLE | MSIX_FUNCTION_MASK).to_le_bytes()),
        ]);
        Self { bytes, writable, bar_sizes: bars }
    }

    /// Bytes beyond the end read as zeros.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        into.fill(0);
        into.iter_mut().zip(self.bytes.iter().skip(offset)).for_each(|(to, from)| *to = *from);
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        for ((old, mask), new) in self.bytes.iter_mut().zip(self.writable).skip(offset).zip(bytes) {
            *old = *old & !mask | new & mask;
        }
    }

    /// The BAR that holds a physical address, and the offset in it.
    pub fn locate(&self, address: u64) -> Option<(u8, u32)> {
        let bases = self.bytes[BARS..].as_chunks().0.iter().map(|bar| u32::from_le_bytes(*bar));
        (0..).zip(bases.zip(self.bar_sizes)).find_map(|(bar, (base, size))| {
            let offset = u32::try_from(address).ok()?.checked_sub(base)?;
            (offset < size).then_some((bar, offset))
        })
    }

    /// Whether MSI-X is enabled, and not masked as a whole.
    pub fn may_interrupt(&self) -> bool {
        let control = u16::from_le_bytes([self.bytes[MSIX_CONTROL], self.bytes[MSIX_CONTROL + 1]]);
        control & (MSIX_ENABLE | MSIX_FUNCTION_MASK) == MSIX_ENABLE
    }
}

fn filled(fields: &[(usize, &[u8])]) -> [u8; SIZE] {
    let mut bytes = [0; SIZE];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}
