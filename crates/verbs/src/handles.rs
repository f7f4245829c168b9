//! Handles, by which a program names its objects to the device that made them.

use std::fmt::Debug;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An index into one of a device's tables. Each kind of object has a table, and a type, of its own.
pub trait Handle: Copy + Debug {
    /// What the objects are called in messages.
    const NOUN: &'static str;

    fn from_index(index: u32) -> Self;
    fn index(self) -> u32;
}

macro_rules! handles {
    ($($name:ident: $noun:literal,)*) => {$(
        #[doc = concat!("The handle of a ", $noun, ".")]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, Immutable, IntoBytes)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl Handle for $name {
            const NOUN: &'static str = $noun;

            #[inline]
            fn from_index(index: u32) -> Self {
                Self(index)
            }

            #[inline]
            fn index(self) -> u32 {
                self.0
            }
        }
    )*};
}

handles! {
    PdHandle: "protection domain",
    AhHandle: "address handle",
    MrHandle: "memory region",
    MwHandle: "memory window",
    CqHandle: "CQ",
    SrqHandle: "SRQ",
    QpHandle: "QP",
}
