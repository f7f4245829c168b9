//! What subnet managers tell each other.

use super::DATA_SIZE;
use crate::Guid;
use crate::layout::layout;

layout! {
    /// A subnet manager's identity and state. The manager answers for it, and not its port's agent (IBA 14.2.5.13).
    pub struct SmInfo[DATA_SIZE] {
        guid: Guid = (0, 64),
        sm_key: u64 = (64, 64),
        /// Grows while the manager works.
        activity_count: u32 = (128, 32),
        priority: u8 = (160, 4),
        /// The code of an [`SmState`].
        state: u8 = (164, 4),
    }
}

/// A subnet manager's state. The discriminants are the architecture's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SmState {
    NotActive,
    Discovering,
    Standby,
    Master,
}

/// The modifiers of a Set of [`SmInfo`] (IBA 14.4.1).
pub mod sm_control {
    pub const HANDOVER: u32 = 1;
    pub const ACKNOWLEDGE: u32 = 2;
    pub const DISABLE: u32 = 3;
    pub const STANDBY: u32 = 4;
    pub const DISCOVER: u32 = 5;
}
