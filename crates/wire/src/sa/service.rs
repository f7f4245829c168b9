//! The services that ports advertise (IBA 15.2.5.14).

use super::record::record;
use crate::layout::layout;
use crate::{Gid, Pkey};

layout! {
    /// A service, which its id, GID and P_Key identify. The constants are bits of the component mask.
    pub struct ServiceRecord[176] {
        id: u64 = (0, 64),
        gid: Gid = (64, 128),
        pkey: Pkey = (192, 16),
        /// The lease in seconds.
        lease: u32 = (224, 32),
        key: [u8; 16] = (256, 128),
        name: [u8; 64] = (384, 512),
        /// Numbers of 8, 16, 32 and 64 bits, 16 bytes of each kind. Each is a component.
        data: [u8; 64] = (896, 512),
    }
}

#[rustfmt::skip]
const COMPONENTS: [i16; 37] = [
    64, 128, 16, -16, 32, 128, 512,
    8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8,
    16, 16, 16, 16, 16, 16, 16, 16,
    32, 32, 32, 32,
    64, 64,
];

record!(ServiceRecord, 0x31, 176, COMPONENTS);

impl ServiceRecord {
    pub const ID: u64 = 1 << 0;
    pub const GID: u64 = 1 << 1;
    pub const PKEY: u64 = 1 << 2;
    pub const LEASE: u64 = 1 << 4;
    pub const KEY: u64 = 1 << 5;
    pub const NAME: u64 = 1 << 6;
    /// The lease that never ends.
    pub const FOREVER: u32 = u32::MAX;
}
