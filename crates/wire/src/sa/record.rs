//! What all records share: a size, and components by which a query selects them (IBA 15.2.1).

use std::marker::PhantomData;

use super::DATA_SIZE;
use crate::mad::{AttributeId, ClassPortInfo};

pub trait Record: Copy {
    const ATTRIBUTE: AttributeId;
    /// In bytes, padded to a multiple of 8.
    const SIZE: usize;
    /// The width in bits of each component, in the order of the component mask's bits. A negative
    /// width is a reserved component's.
    const COMPONENTS: &[i16];

    /// The record at the start of `bytes`, unless they are too few.
    fn decode(bytes: &[u8]) -> Option<Self>;

    /// Writes over the first [`SIZE`](Self::SIZE) bytes, and panics if there are fewer.
    fn encode(&self, bytes: &mut [u8]);
}

/// Makes a layout a [`Record`]. Components that outgrow the size do not compile.
macro_rules! record {
    ($type:ty, $attribute:expr, $size:expr, $components:expr) => {
        impl $crate::sa::Record for $type {
            const ATTRIBUTE: $crate::mad::AttributeId = $crate::mad::AttributeId($attribute);
            const SIZE: usize = $size;
            const COMPONENTS: &[i16] = &$components;

            fn decode(bytes: &[u8]) -> Option<Self> {
                bytes.first_chunk().map(Self::parse)
            }

            fn encode(&self, bytes: &mut [u8]) {
                bytes[..$size].copy_from_slice(&self.emit());
            }
        }

        const _: () = assert!($crate::sa::record::fit(&$components, $size));
    };
}

/// Lets an SMP's attribute sit in a record, which holds only as much of it as the field is wide.
macro_rules! attribute_field {
    ($($type:ty),*) => {$(
        impl $crate::layout::Field for $type {
            fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
                let mut data = [0; $crate::smp::DATA_SIZE];
                data[..width / 8].copy_from_slice(&bytes[offset / 8..][..width / 8]);
                Self::parse(&data)
            }

            fn write(&self, bytes: &mut [u8], offset: usize, width: usize) {
                bytes[offset / 8..][..width / 8].copy_from_slice(&self.emit()[..width / 8]);
            }
        }
    )*};
}

pub(super) use {attribute_field, record};

pub(super) const fn fit(components: &[i16], size: usize) -> bool {
    let (mut index, mut bits) = (0, 0);
    while index < components.len() {
        bits += components[index].unsigned_abs() as usize;
        index += 1;
    }
    components.len() <= 64 && bits <= 8 * size && size.is_multiple_of(8) && size <= DATA_SIZE
}

record!(ClassPortInfo, 0x01, 72, []);

/// Matches the records that equal a given one in some components.
pub struct Pattern<R> {
    wanted: [u8; DATA_SIZE],
    /// The bits that must be equal.
    significant: [u8; DATA_SIZE],
    matches_all: bool,
    record: PhantomData<R>,
}

impl<R: Record> Pattern<R> {
    /// Bits of the mask that name a reserved component, or no component, are ignored.
    pub fn new(record: &R, component_mask: u64) -> Self {
        let (mut wanted, mut significant) = ([0; DATA_SIZE], [0; DATA_SIZE]);
        record.encode(&mut wanted);
        let mut start = 0;
        for (index, &width) in R::COMPONENTS.iter().enumerate() {
            let end = start + usize::from(width.unsigned_abs());
            if width > 0 && component_mask >> index & 1 != 0 {
                (start..end).for_each(|bit| significant[bit / 8] |= 0x80 >> (bit % 8));
            }
            start = end;
        }
        Self { wanted, significant, matches_all: significant == [0; DATA_SIZE], record: PhantomData }
    }

    pub fn matches(&self, record: &R) -> bool {
        self.matches_all || {
            let mut bytes = [0; DATA_SIZE];
            record.encode(&mut bytes);
            (0..R::SIZE).all(|index| (bytes[index] ^ self.wanted[index]) & self.significant[index] == 0)
        }
    }
}
