//! Service levels and virtual lanes (IBA 7.6).

use std::fmt;

use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer, Serialize};

macro_rules! four_bit_number {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(transparent)]
        pub struct $name(u8);

        impl $name {
            pub const ZERO: Self = Self(0);

            /// Keeps the low four bits, as a header's field does.
            #[inline]
            pub const fn new(value: u8) -> Self {
                Self(value & 0xf)
            }

            #[inline]
            pub const fn get(self) -> u8 {
                self.0
            }

            /// The position in a table of 16 entries.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }

            /// All 16, in ascending order.
            pub fn all() -> [Self; 16] {
                std::array::from_fn(|value| Self(value as u8))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match u8::deserialize(deserializer)? {
                    value @ 0..=15 => Ok(Self(value)),
                    value => Err(D::Error::invalid_value(Unexpected::Unsigned(value.into()), &"0 to 15")),
                }
            }
        }
    };
}

four_bit_number! {
    /// A service level: the class of service that a packet keeps from end to end.
    Sl
}

four_bit_number! {
    /// A virtual lane: one of a link's sets of buffers. Each hop chooses it from the packet's SL.
    Vl
}

impl Vl {
    /// VL15, which carries only subnet management.
    pub const MANAGEMENT: Vl = Vl(15);
}

#[cfg(test)]
mod tests {
    use serde::de::IntoDeserializer;
    use serde::de::value::Error;

    use super::*;

    #[test]
    fn a_value_over_15_is_cut_when_made_and_refused_when_read() {
        assert_eq!(Sl::new(0x13).get(), 3);
        let read = |value: u8| Sl::deserialize(IntoDeserializer::<Error>::into_deserializer(value));
        assert_eq!(read(15), Ok(Sl::new(15)));
        assert!(read(16).is_err());
    }
}
