//! What the adapter and its driver agree on. The source is Linux 6.12: `include/linux/mlx4`, and the drivers
//! `net/ethernet/mellanox/mlx4` and `infiniband/hw/mlx4`. Everything is big-endian.

pub mod command;
pub mod contexts;
pub mod entries;

/// The offset of a field whose highest bit is `bit` of the 32-bit word at byte `word`, as the driver counts them.
const fn at(word: usize, bit: usize) -> usize {
    8 * word + 31 - bit
}

/// The BAR with the [`register`]s.
pub const REGISTER_BAR: u8 = 0;
/// The BAR whose pages each have the [`doorbell`]s. The driver gives each process a page, or UAR, of its own.
pub const DOORBELL_BAR: u8 = 2;
pub const PAGE: u32 = 4096;
pub const UARS: u32 = 2048;
pub const VECTORS: u16 = 32;

pub mod register {
    pub const SIZE: u32 = 1 << 20;
    /// The driver polls these words for a fatal error.
    pub const ERROR_BUFFER: u32 = 0x1_f020;
    pub const VECTOR_TABLE: u32 = 0x7_c000;
    pub const PENDING_BITS: u32 = 0x7_d000;
    /// The [command register](super::command::Command).
    pub const COMMAND: u32 = 0x8_0680;
    pub const RESET: u32 = 0xf_0010;
    pub const CLEAR_INTERRUPT: u32 = 0xf_0058;
}

pub mod doorbell {
    pub const SEND: u32 = 0x14;
    /// The two halves of a request for a CQ's event: which CQ, and how far it has been polled.
    pub const CQ_REQUEST: u32 = 0x20;
    pub const CQ_POLLED: u32 = 0x24;
    /// From here on a page has the doorbells of four EQs, 8 bytes apart.
    pub const EQS: u32 = 0x800;
}
