//! The keys of a guest, whose driver chooses them. Its adapter keeps the record of them, and their memory.

use softib_shm::keys::Changes;
use softib_shm::segment::Segment;
use softib_sys::local::Local;
use softib_sys::peer::{Direction, Piece};

use super::revocation::withdraw;
use super::{Keys, Registration};
use crate::rules::keys::{Claim, FAST_REGISTERED, GUEST_MEMORY, Grant, KeyLookup};
use crate::verbs::{Access, Key, PdHandle, Sge, VerbError};

impl Keys {
    /// Keys with the same entry cannot be granted together.
    pub fn entry_of(key: Key) -> u32 {
        Segment::key_index(key)
    }

    /// The key's entry must have no other that has not been withdrawn. A peer may invalidate one that `is_fast`.
    pub fn grant_chosen(&self, key: Key, region: &Registration, is_fast: bool) -> Result<(), VerbError> {
        self.device.allocate(|segment, arena| segment.make_room_for_key(arena, Self::entry_of(key)))?;
        let marks = GUEST_MEMORY | if is_fast { FAST_REGISTERED } else { Access::empty() };
        self.publish(key, &Grant { access: region.access | marks, ..region.grant(key) }, Changes::NONE);
        Ok(())
    }

    pub fn is_granted(&self, key: Key) -> bool {
        self.device.own.grant(key).is_ok()
    }

    /// Once this returns, nothing more lands through the key.
    pub fn withdraw_chosen(&self, key: Key) {
        withdraw(&self.device, key).land_payloads(&self.device, &self.cqs);
    }

    /// Copies between a buffer of a QP's and `bytes`, which are as long. `ToPeer` fills the buffer.
    pub fn copy(&self, pd: PdHandle, sge: Sge, direction: Direction, bytes: &mut [u8]) -> Result<(), String> {
        let needs = if direction == Direction::ToPeer { Access::LOCAL_WRITE } else { Access::empty() };
        let (own, claim) = (&self.device.own, Claim::local(sge, pd, needs));
        let granted = own.check(&claim).map_err(|fault| format!("it names {}", fault.explain(&claim)))?;
        let piece = Piece { local: Local::of_mut(bytes).first(sge.length), remote: granted.span().address };
        own.memory.copy(direction, &[piece]).map_err(|_| "its buffer is not in RAM".to_owned())
    }
}
