//! Virtual lanes: which one a service level takes, and how they share a link.

use super::DATA_SIZE;
use crate::layout::{array_field, layout, nested_field};
use crate::{Sl, Vl};

/// How many data VLs a code of PortInfo's `vl_cap` or `operational_vls` stands for.
pub fn data_vls(code: u8) -> u8 {
    match code {
        0..=1 => 1,
        2..=4 => 1 << (code - 1),
        _ => 15,
    }
}

layout! {
    /// The VL of each SL (IBA 14.2.5.8). A switch has a table for each pair of ports.
    pub struct SlToVlTable[DATA_SIZE] {
        /// Four bits for each SL, with SL 0 in the highest.
        packed: u64 = (0, 64),
    }
}

impl SlToVlTable {
    /// Data packets that are mapped to this VL are discarded.
    pub const DROP: Vl = Vl::MANAGEMENT;
    /// Bits of the modifier of a Set, for switches with `optimized_sl_to_vl`.
    pub const ALL_OUTPUTS: u32 = 1 << 16;
    pub const ALL_INPUTS: u32 = 1 << 17;

    pub fn new(vls: [Vl; 16]) -> Self {
        Self { packed: vls.into_iter().fold(0, |packed, vl| packed << 4 | u64::from(vl.get())) }
    }

    /// The attribute modifier for a pair of ports. An adapter ignores it.
    pub fn modifier(input: u8, output: u8) -> u32 {
        u32::from(input) << 8 | u32::from(output)
    }

    pub fn vl(&self, sl: Sl) -> Vl {
        Vl::new((self.packed >> (60 - 4 * sl.get())) as u8)
    }
}

layout! {
    /// A VL's turn on the link. The weight is in units of 64 bytes, and 0 skips the turn.
    pub struct VlWeight[2] {
        vl: Vl = (4, 4),
        weight: u8 = (8, 8),
    }
}

nested_field!(VlWeight, 2);
array_field!(VlWeight);

layout! {
    /// Half of a port's low- or high-priority arbitration table (IBA 14.2.5.9).
    pub struct VlArbitrationBlock[DATA_SIZE] {
        entries: [VlWeight; 32] = (0, 512),
    }
}

impl VlArbitrationBlock {
    pub const LEN: usize = 32;
    /// The blocks that hold each table's first 32 entries. The rest are in the block after.
    pub const LOW: u16 = 1;
    pub const HIGH: u16 = 3;

    /// The attribute modifier for a block of a port's table. An adapter ignores `port`.
    pub fn modifier(block: u16, port: u8) -> u32 {
        u32::from(block) << 16 | u32::from(port)
    }
}
