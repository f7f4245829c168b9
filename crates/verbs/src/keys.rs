//! Memory keys, and the addresses that go with them.

use std::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An entry of a device's table of regions and windows: its index and, in the low byte, a tag that changes with each
/// use of the entry. A program holds it as an [`Lkey`], an [`Rkey`] or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, Immutable, IntoBytes)]
#[repr(transparent)]
pub struct Key(pub u32);

/// A key that a request gives for its own buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Lkey(pub Key);

/// A key that a request gives for its peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Rkey(pub Key);

/// An address in a peer's region or window. It has a meaning only with an [`Rkey`], and only to that peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct RemoteAddress(pub u64);

impl Key {
    pub fn new(index: u32, tag: u8) -> Self {
        Self(index << 8 | u32::from(tag))
    }

    #[inline]
    pub fn index(self) -> u32 {
        self.0 >> 8
    }

    pub fn tag(self) -> u8 {
        self.0 as u8
    }

    pub fn with_tag(self, tag: u8) -> Self {
        Self::new(self.index(), tag)
    }
}

impl Rkey {
    /// The number that programs and packets carry.
    #[inline]
    pub fn get(self) -> u32 {
        self.0.0
    }
}

impl fmt::Display for Lkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lkey {:#x}", self.0.0)
    }
}

impl fmt::Display for Rkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rkey {:#x}", self.get())
    }
}
