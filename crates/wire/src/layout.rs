//! Wire layouts as tables: one line gives a field's name, type, bit offset and width.
//!
//! Offsets count from the most significant bit of the first byte.

use crate::transport::{Psn, Qpn};
use crate::{Gid, Guid, Lid, Pkey, Sl, Vl};

/// A value that can sit in a field.
pub trait Field: Sized {
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self;
    fn write(&self, bytes: &mut [u8], offset: usize, width: usize);
}

/// The bytes that a field touches, as one number, and how many of its low bits follow the field.
#[inline(always)]
fn surroundings(bytes: &[u8], offset: usize, width: usize) -> (u128, usize) {
    let end = (offset + width).div_ceil(8);
    let mut word = [0; 16];
    word[16 - (end - offset / 8)..].copy_from_slice(&bytes[offset / 8..end]);
    (u128::from_be_bytes(word), end * 8 - offset - width)
}

impl Field for u64 {
    #[inline(always)]
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
        let (word, shift) = surroundings(bytes, offset, width);
        (word >> shift & ((1 << width) - 1)) as u64
    }

    #[inline(always)]
    fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
        let (word, shift) = surroundings(bytes, offset, width);
        let mask = ((1 << width) - 1) << shift;
        let word = word & !mask | u128::from(*self) << shift & mask;
        let target = &mut bytes[offset / 8..(offset + width).div_ceil(8)];
        target.copy_from_slice(&word.to_be_bytes()[16 - target.len()..]);
    }
}

/// Arrays start on a byte boundary, and fill their field.
impl<const N: usize> Field for [u8; N] {
    #[inline(always)]
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
        let mut array = [0; N];
        array.copy_from_slice(&bytes[offset / 8..][..width / 8]);
        array
    }

    #[inline(always)]
    fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
        bytes[offset / 8..][..width / 8].copy_from_slice(self);
    }
}

impl Field for Gid {
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
        Gid::from_bytes(Field::read(bytes, offset, width))
    }

    fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
        self.to_bytes().write(bytes, offset, width);
    }
}

/// Makes arrays of a [`Field`] fields too. Their elements share the width equally.
macro_rules! array_field {
    ($($type:ty),*) => {$(
        impl<const N: usize> $crate::layout::Field for [$type; N] {
            #[inline]
            fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
                let each = width / N;
                std::array::from_fn(|index| $crate::layout::Field::read(bytes, offset + index * each, each))
            }

            #[inline]
            fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
                let each = width / N;
                for (index, element) in self.iter().enumerate() {
                    $crate::layout::Field::write(element, bytes, offset + index * each, each);
                }
            }
        }
    )*};
}

array_field!(Guid);

/// P_Key and multicast tables are read often, so these arrays are copied as whole bytes, and not bit by bit.
impl<const N: usize> Field for [u16; N] {
    #[inline]
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
        let (pairs, _) = bytes[offset / 8..][..width / 8].as_chunks();
        std::array::from_fn(|index| u16::from_be_bytes(pairs[index]))
    }

    #[inline]
    fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
        let (pairs, _) = bytes[offset / 8..][..width / 8].as_chunks_mut();
        pairs.iter_mut().zip(self).for_each(|(pair, value)| *pair = value.to_be_bytes());
    }
}

impl<const N: usize> Field for [Pkey; N] {
    #[inline]
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
        <[u16; N]>::read(bytes, offset, width).map(Pkey)
    }

    #[inline]
    fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
        self.map(|key| key.0).write(bytes, offset, width);
    }
}

/// Lets a layout of `$size` bytes sit, on a byte boundary, in a field of another.
macro_rules! nested_field {
    ($type:ty, $size:expr) => {
        impl $crate::layout::Field for $type {
            #[inline]
            fn read(bytes: &[u8], offset: usize, _width: usize) -> Self {
                Self::parse(&$crate::layout::Field::read(bytes, offset, 8 * $size))
            }

            #[inline]
            fn write(&self, bytes: &mut [u8], offset: usize, _width: usize) {
                let mut own: [u8; $size] = $crate::layout::Field::read(bytes, offset, 8 * $size);
                <$type>::write(self, &mut own);
                $crate::layout::Field::write(&own, bytes, offset, 8 * $size);
            }
        }
    };
}

/// Makes a type a [`Field`], given its conversions from and to the field's bits.
macro_rules! field {
    ($type:ty, |$bits:ident| $from_bits:expr, |$value:ident| $to_bits:expr) => {
        impl $crate::layout::Field for $type {
            #[inline(always)]
            fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
                let $bits = <u64 as $crate::layout::Field>::read(bytes, offset, width);
                $from_bits
            }

            #[inline(always)]
            fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
                let $value = *self;
                $crate::layout::Field::write(&u64::from($to_bits), bytes, offset, width);
            }
        }
    };
}

field!(bool, |bits| bits != 0, |value| value);
field!(u8, |bits| bits as u8, |value| value);
field!(u16, |bits| bits as u16, |value| value);
field!(u32, |bits| bits as u32, |value| value);
field!(Lid, |bits| Lid(bits as u16), |value| value.0);
field!(Guid, |bits| Guid(bits), |value| value.0);
field!(Pkey, |bits| Pkey(bits as u16), |value| value.0);
field!(Sl, |bits| Sl::new(bits as u8), |value| value.get());
field!(Vl, |bits| Vl::new(bits as u8), |value| value.get());
field!(Psn, |bits| Psn::new(bits as u32), |value| value.get());
field!(Qpn, |bits| Qpn::new(bits as u32), |value| value.get());

/// Declares a struct of plain values that is read from, and written to, `$size` bytes.
///
/// Any bytes parse, so unknown codes survive a round trip. A table whose fields are out of order,
/// overlap, or outgrow their type or the size does not compile.
#[macro_export]
macro_rules! layout {
    ($(#[$meta:meta])* pub struct $name:ident[$size:expr] {
        $($(#[$field_meta:meta])* $field:ident: $type:ty = ($offset:expr, $width:expr)),* $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type),*
        }

        const _: () = {
            let mut end = 0;
            $(
                assert!($offset >= end && $width <= 8 * size_of::<$type>(), stringify!($field));
                end = $offset + $width;
            )*
            assert!(end <= 8 * $size);
        };

        impl $name {
            pub fn parse(bytes: &[u8; $size]) -> Self {
                Self { $($field: $crate::layout::Field::read(bytes, $offset, $width)),* }
            }

            /// Writes every field, cut to its width, and leaves the other bits alone.
            pub fn write(&self, bytes: &mut [u8; $size]) {
                $($crate::layout::Field::write(&self.$field, bytes, $offset, $width);)*
            }

            pub fn emit(&self) -> [u8; $size] {
                let mut bytes = [0; $size];
                self.write(&mut bytes);
                bytes
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::parse(&[0; $size])
            }
        }
    };
}

pub(crate) use {array_field, field, layout, nested_field};
