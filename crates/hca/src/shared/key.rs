//! Memory keys: what each lkey and rkey grants, and the check that every access passes.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use softib_sys::program::Span;
use softib_sys::shared_struct;
use softib_wire::transport::Qpn;

use super::array::GrowingArray;
use crate::Access;
use crate::words::{Count, counted};

const VALID: u64 = 1 << 32;

shared_struct! {
    /// Its owner changes an entry only while it is invalid and no sender is using it.
    #[repr(align(64))]
    pub struct KeyEntry {
        /// The key, which stays after it is revoked, and the `VALID` bit.
        state: AtomicU64,
        iova: AtomicU64,
        length: AtomicU64,
        address: AtomicU64,
        pd: AtomicU32,
        access: AtomicU32,
        region: AtomicU32,
        qpn: AtomicU32,
        is_window: AtomicU8,
    }
}

pub struct KeyTable(pub GrowingArray<KeyEntry>);

/// A key is an index into the table and, in its low byte, a tag that changes with each use.
#[inline]
pub fn index_of(key: u32) -> u32 {
    key >> 8
}

/// What a valid key allows.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub pd: u32,
    pub access: Access,
    /// The address by which requests name the first byte.
    pub iova: u64,
    pub length: u64,
    /// Where the first byte is in the owner's process.
    pub address: u64,
    /// The index of the region: the key's own, or that of the region under a window.
    pub region: u32,
    pub is_window: bool,
    /// The one QP that may use a type 2 window.
    pub qpn: Option<Qpn>,
}

impl Grant {
    /// Where `length` bytes at `iova` are in the owner's process, if they are all within the grant.
    #[inline]
    pub fn locate(&self, iova: u64, length: u64) -> Result<u64, KeyFault> {
        match iova.checked_sub(self.iova) {
            Some(offset) if offset <= self.length && length <= self.length - offset => {
                Ok(self.address + offset)
            }
            _ => Err(KeyFault::Range { start: self.iova, size: self.length, is_window: self.is_window }),
        }
    }
}

/// A request to use some memory.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub key: u32,
    pub address: u64,
    pub length: u32,
    pub pd: u32,
    pub needs: Access,
    /// The QP on which a remote request arrived, or `None` for the use of an lkey.
    pub via: Option<Qpn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFault {
    Unknown,
    /// This process has no address space left for the entry.
    Unmappable,
    Revoked {
        is_window: bool,
    },
    WindowAsLkey,
    OtherDomain,
    OtherQp(Qpn),
    Lacks(Access),
    Range {
        start: u64,
        size: u64,
        is_window: bool,
    },
}

impl KeyTable {
    #[inline]
    fn entry(&self, key: u32) -> Result<&KeyEntry, KeyFault> {
        self.0.get(index_of(key)).map_err(|_| KeyFault::Unmappable)?.ok_or(KeyFault::Unknown)
    }

    /// The table has been grown to hold the key.
    pub fn publish(&self, key: u32, grant: &Grant) {
        let entry = self.entry(key).expect("the table grew when the key was allocated");
        entry.iova.store(grant.iova, Relaxed);
        entry.length.store(grant.length, Relaxed);
        entry.address.store(grant.address, Relaxed);
        entry.pd.store(grant.pd, Relaxed);
        entry.access.store(grant.access.bits(), Relaxed);
        entry.region.store(grant.region, Relaxed);
        entry.qpn.store(grant.qpn.map_or(0, Qpn::get), Relaxed);
        entry.is_window.store(grant.is_window.into(), Relaxed);
        entry.state.store(VALID | u64::from(key), SeqCst);
    }

    /// Makes a key invalid, if it is valid.
    pub fn revoke(&self, key: u32) {
        if let Ok(entry) = self.entry(key) {
            let _ = entry.state.compare_exchange(VALID | u64::from(key), key.into(), SeqCst, SeqCst);
        }
    }

    #[inline]
    pub fn grant(&self, key: u32) -> Result<Grant, KeyFault> {
        let entry = self.entry(key)?;
        let state = entry.state.load(SeqCst);
        let is_window = entry.is_window.load(Relaxed) != 0;
        if state != VALID | u64::from(key) {
            let was_valid = key != 0 && state == u64::from(key);
            return Err(if was_valid { KeyFault::Revoked { is_window } } else { KeyFault::Unknown });
        }
        Ok(Grant {
            pd: entry.pd.load(Relaxed),
            access: Access::from_bits_retain(entry.access.load(Relaxed)),
            iova: entry.iova.load(Relaxed),
            length: entry.length.load(Relaxed),
            address: entry.address.load(Relaxed),
            region: entry.region.load(Relaxed),
            is_window,
            qpn: Some(entry.qpn.load(Relaxed)).filter(|qpn| *qpn != 0).map(Qpn::new),
        })
    }

    /// Returns where the bytes are, and whether they are paged on demand.
    #[inline]
    pub fn check(&self, claim: &Claim) -> Result<(Span, bool), KeyFault> {
        let grant = self.grant(claim.key)?;
        if grant.is_window && claim.via.is_none() {
            return Err(KeyFault::WindowAsLkey);
        }
        if grant.pd != claim.pd {
            return Err(KeyFault::OtherDomain);
        }
        if let Some(owner) = grant.qpn.filter(|_| grant.qpn != claim.via) {
            return Err(KeyFault::OtherQp(owner));
        }
        if !grant.access.contains(claim.needs) {
            return Err(KeyFault::Lacks(claim.needs - grant.access));
        }
        let span = Span { address: grant.locate(claim.address, claim.length.into())?, length: claim.length };
        Ok((span, grant.access.contains(Access::ON_DEMAND)))
    }
}

impl KeyFault {
    /// Completes a sentence such as "node9 QP 0x12 wrote", for a claim that failed.
    #[cold]
    pub fn explain(self, claim: &Claim) -> String {
        let bytes = counted(claim.length, "byte");
        let key = format!("{} {:#x}", if claim.via.is_some() { "rkey" } else { "lkey" }, claim.key);
        let problem = match self {
            Self::Range { start, size, is_window } => {
                let offset = Count(i128::from(claim.address) - i128::from(start));
                let kind = if is_window { "window" } else { "region" };
                return format!(
                    "{bytes} at offset {offset} of a {}-byte {kind} ({key}; address {:#x}, {kind} at {start:#x})",
                    Count(size),
                    claim.address
                );
            }
            Self::Unknown if claim.via.is_none() => {
                "which is not the key of any registered region".to_owned()
            }
            Self::Unknown => "which is not the key of any registered region or bound window".to_owned(),
            Self::Unmappable => {
                "which the sender cannot look up, since its `ulimit -v` is reached".to_owned()
            }
            Self::Revoked { is_window: false } => "whose region has been deregistered".to_owned(),
            Self::Revoked { is_window: true } => "whose window has been invalidated".to_owned(),
            Self::WindowAsLkey => "which is a memory window's key; windows have no lkey".to_owned(),
            Self::OtherDomain => "which belongs to another protection domain".to_owned(),
            Self::OtherQp(owner) => format!("whose type 2 window is bound to another QP, {owner}"),
            Self::Lacks(right) => format!("which does not grant {right}"),
        };
        format!("{bytes} with {key}, {problem}")
    }
}
