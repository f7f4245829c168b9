//! How hard a fabric's adapters are on programs. The daemon sets it once, before any client can look.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::{Fabric, FabricView};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub mode: Mode,
    /// Decides which requests run late, and in what order.
    pub seed: u64,
    pub memlock: Memlock,
}

impl Policy {
    /// It is fixed, so that runs repeat.
    pub const DEFAULT_SEED: u64 = 1;
    /// What a new [`Fabric`] has.
    pub const LENIENT: Self =
        Self { mode: Mode::Lenient, seed: Self::DEFAULT_SEED, memlock: Memlock::Unlimited };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Every request runs as it is posted, and limits are not narrowed to an adapter's.
    Lenient,
    /// Some requests run late. Graces hide the races that only shared processors would lose.
    Default,
    /// The least favourable schedule that the architecture allows, and no graces.
    Strict,
}

/// How much memory a process may lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memlock {
    Unlimited,
    /// Each process's own `RLIMIT_MEMLOCK`.
    Inherit,
    Bytes(u64),
}

impl Fabric {
    pub fn set_policy(&mut self, Policy { mode, seed, memlock }: Policy) {
        let record = &self.view.memory.header.policy;
        let (memlock_kind, memlock_bytes) = match memlock {
            Memlock::Unlimited => (0, 0),
            Memlock::Inherit => (1, 0),
            Memlock::Bytes(bytes) => (2, bytes),
        };
        record.mode.store(mode as u32, Relaxed);
        record.seed.store(seed, Relaxed);
        record.memlock_kind.store(memlock_kind, Relaxed);
        record.memlock_bytes.store(memlock_bytes, Relaxed);
    }
}

impl FabricView {
    pub fn policy(&self) -> Policy {
        let record = &self.memory.header.policy;
        let mode = match record.mode.load(Relaxed) {
            0 => Mode::Lenient,
            1 => Mode::Default,
            _ => Mode::Strict,
        };
        let memlock = match record.memlock_kind.load(Relaxed) {
            0 => Memlock::Unlimited,
            1 => Memlock::Inherit,
            _ => Memlock::Bytes(record.memlock_bytes.load(Relaxed)),
        };
        Policy { mode, seed: record.seed.load(Relaxed), memlock }
    }
}
