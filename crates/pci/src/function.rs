//! What a device gives to the transports. They keep its configuration space and its MSI-X table.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Description {
    pub vendor: u16,
    pub device: u16,
    pub revision: u8,
    /// The class, the subclass and the programming interface, from the high byte down.
    pub class: u32,
    /// The size of each memory BAR, which is a power of two, or 0 for none.
    pub bars: [u32; 6],
    pub vectors: u16,
    /// Where the MSI-X table and its pending bits are, in BAR 0.
    pub vector_table: u32,
    pub pending_bits: u32,
}

/// A part of the guest's memory.
#[derive(Debug)]
pub struct Ram {
    /// Its physical address in the guest.
    pub address: u64,
    pub length: u64,
    pub file: OwnedFd,
    pub offset: u64,
}

/// A device. Its descriptor is readable while [`Self::work`] has something to do.
///
/// Every argument comes from a guest, and may be anything.
pub trait Function: AsFd + Send {
    fn describe(&self) -> Description;
    /// `offset` is a multiple of 4. The bytes are in the order of their addresses.
    fn read(&mut self, bar: u8, offset: u32) -> [u8; 4];
    /// As [`Self::read`]. A wider write comes as several, from the lowest address up.
    fn write(&mut self, bar: u8, offset: u32, bytes: [u8; 4]);
    /// Replaces whatever was at these addresses.
    fn add_ram(&mut self, ram: Ram) -> io::Result<()>;
    fn remove_ram(&mut self, address: u64, length: u64);
    fn reset(&mut self);
    /// Call it after each access has been answered, when the descriptor is readable, and at the time that it last gave.
    /// An error means that the device's host has lost power, or its fabric has stopped.
    fn work(&mut self) -> io::Result<Option<Instant>>;
    /// The next MSI-X vector to raise. Ask after each [`Self::work`], until there is none.
    fn poll_interrupt(&mut self) -> Option<u16>;
}
