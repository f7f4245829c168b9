//! The memory of the program that we are loaded into, reached by the addresses it gives us.

use crate::local::{Local, Rights};

/// Leave to use addresses in this process as an adapter would.
#[derive(Clone, Copy, Debug)]
pub struct ProgramMemory(Rights);

/// A run of bytes in some process. It gives no right to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub address: u64,
    pub length: u32,
}

impl Span {
    #[inline]
    pub fn end(self) -> u64 {
        self.address.saturating_add(self.length.into())
    }
}

impl ProgramMemory {
    /// # Safety
    /// The holder may pass only addresses that the program has handed over for that use: a registered region,
    /// inline data, or a command's response.
    pub const unsafe fn new() -> Self {
        Self(Rights::Write)
    }

    /// For an adapter that is given no address but those of [`Buffers`](crate::buffers::Buffers) or of a
    /// [guest](crate::guest). A copy panics on any other.
    pub const BUFFERS: Self = Self(Rights::IfInBuffers);

    #[inline]
    pub fn at(self, span: Span) -> Local<'static> {
        // SAFETY: either the caller of `new` has vouched for the address, or each use checks it.
        unsafe { Local::new(span, self.0) }
    }

    #[inline]
    pub fn read(self, address: u64, into: &mut [u8]) {
        let into = Local::of_mut(into);
        self.at(Span { address, length: into.length() }).copy_to(into);
    }

    #[inline]
    pub fn write(self, address: u64, bytes: &[u8]) {
        let bytes = Local::of(bytes);
        bytes.copy_to(self.at(Span { address, length: bytes.length() }));
        crate::tools::mark_initialised(address, bytes.length().into());
    }
}
