//! Who is alive, for up to three clients.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sync::{AtomicU32, Shared, shared};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId(pub u32);

#[derive(Clone)]
pub struct Member {
    pub id: ClientId,
    is_dead: Shared<[AtomicU32; 4]>,
}

impl Member {
    pub fn several<const N: usize>() -> [Self; N] {
        let is_dead = shared();
        std::array::from_fn(|index| Self { id: ClientId(index as u32 + 1), is_dead: Shared::clone(&is_dead) })
    }

    pub fn is_alive(&self, client: ClientId) -> bool {
        self.is_dead[client.0 as usize].load(Acquire) == 0
    }

    pub fn is_orphaned(&self) -> bool {
        false
    }

    /// What the daemon does once the client has gone.
    pub fn dismiss(&self) {
        self.is_dead[self.id.0 as usize].store(1, Release);
    }
}
