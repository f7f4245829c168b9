//! Memory keys: what each lkey and rkey grants, and the check that every access passes.

use softib_shm::holes::Hole;
use softib_shm::keys::GrantWords;
use softib_sys::null_area::HALF;
use softib_sys::program::Span;
use softib_wire::transport::Qpn;

use crate::verbs::{Access, Key, Lkey, PageLoss, PdHandle, Rkey, Sge};
use crate::words::{Count, counted};

/// Marks the grant of the process's [null area](softib_sys::null_area). No program can ask for this bit.
pub const NULL_REGION: Access = Access::from_bits_retain(1 << 31);

/// Marks a region that a work request registered, and that a peer may invalidate. Only a guest has those.
pub const FAST_REGISTERED: Access = Access::from_bits_retain(1 << 30);

/// Marks all of a guest's regions.
pub const GUEST_MEMORY: Access = Access::from_bits_retain(1 << 29);

/// What a valid key allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub pd: PdHandle,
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
        let offset = iova
            .checked_sub(self.iova)
            .filter(|offset| *offset <= self.length && length <= self.length - offset);
        let address =
            offset.and_then(|offset| self.address.checked_add(offset + length).map(|end| end - length));
        address.ok_or(KeyFault::Range { start: self.iova, size: self.length, is_window: self.is_window })
    }
}

/// A request to use some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub key: Key,
    pub address: u64,
    pub length: u32,
    pub pd: PdHandle,
    pub needs: Access,
    /// The QP on which a remote request arrived, or `None` for the use of an lkey.
    pub via: Option<Qpn>,
}

impl Claim {
    /// A request's use of one of its own buffers.
    #[inline]
    pub fn local(Sge { address, length, lkey: Lkey(key) }: Sge, pd: PdHandle, needs: Access) -> Self {
        Self { key, address, length, pd, needs, via: None }
    }

    pub fn key_name(&self) -> String {
        if self.via.is_some() { Rkey(self.key).to_string() } else { Lkey(self.key).to_string() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFault {
    Unknown,
    /// This process has no address space left for the entry.
    Unmappable,
    Revoked {
        is_window: bool,
    },
    /// It was a fast-registered region's.
    Invalidated,
    /// The pages that were registered are gone.
    Stale(PageLoss),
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

/// The memory that a claim may use. Only the check of a key makes one that is not empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Granted {
    span: Span,
    pub backing: Backing,
}

/// What is known of the pages behind a grant. Unless they are plain, only the kernel may touch them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backing {
    #[default]
    Plain,
    /// They are whatever is mapped now, and a request fails if that is absent or protected.
    OnDemand,
    /// They are a guest's. Where it has no RAM, every kind of copy fails.
    Guest,
    /// They are pinned, so a request succeeds however the program has protected them.
    Distrusted,
    /// The program has lost them, and the span is where they are kept.
    Retained(PageLoss),
}

impl Granted {
    #[inline]
    pub fn span(&self) -> Span {
        self.span
    }

    /// The same bytes of a region whose mapping has changed. `hole` is the first that overlaps them, if any does.
    #[cold]
    pub fn after_changes(self, hole: Option<Hole>) -> Result<Self, KeyFault> {
        let Some(Hole { range, retained_at, cause, .. }) = hole else {
            return Ok(Self { backing: Backing::Distrusted, ..self });
        };
        let (cause, Span { address, length }) = (PageLoss::from_code(cause), self.span);
        let start = retained_at.filter(|_| range.start <= address && self.span.end() <= range.end);
        let address = start.ok_or(KeyFault::Stale(cause))?.wrapping_add(address - range.start);
        Ok(Self { span: Span { address, length }, backing: Backing::Retained(cause) })
    }
}

/// A device's table of keys.
pub trait KeyLookup {
    fn grant(&self, key: Key) -> Result<Grant, KeyFault>;
    fn check(&self, claim: &Claim) -> Result<Granted, KeyFault>;
}

impl Grant {
    #[inline]
    pub fn check(&self, claim: &Claim) -> Result<Granted, KeyFault> {
        if self.is_window && claim.via.is_none() {
            return Err(KeyFault::WindowAsLkey);
        }
        if self.pd != claim.pd {
            return Err(KeyFault::OtherDomain);
        }
        if let Some(owner) = self.qpn.filter(|_| self.qpn != claim.via) {
            return Err(KeyFault::OtherQp(owner));
        }
        if !self.access.contains(claim.needs) {
            return Err(KeyFault::Lacks(claim.needs - self.access));
        }
        let null_half = || if claim.needs.contains(Access::LOCAL_WRITE) { HALF } else { 0 };
        let iova = if self.access.contains(NULL_REGION) { null_half() } else { claim.address };
        let span = Span { address: self.locate(iova, claim.length.into())?, length: claim.length };
        let backing = match self.access & (Access::ON_DEMAND | GUEST_MEMORY) {
            marks if marks.is_empty() => Backing::Plain,
            GUEST_MEMORY => Backing::Guest,
            _ => Backing::OnDemand,
        };
        Ok(Granted { span, backing })
    }

    /// What a claim finds after the key has been revoked.
    pub fn once_revoked(&self) -> KeyFault {
        match self.access.contains(FAST_REGISTERED) {
            true => KeyFault::Invalidated,
            false => KeyFault::Revoked { is_window: self.is_window },
        }
    }

    pub fn to_words(self) -> GrantWords {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let owner = pair(self.region, self.qpn.map_or(0, Qpn::get));
        [
            self.iova,
            self.length,
            self.address,
            pair(self.pd.0, self.access.bits()),
            owner,
            self.is_window.into(),
        ]
    }

    #[inline]
    pub fn from_words([iova, length, address, rights, owner, is_window]: GrantWords) -> Self {
        Self {
            pd: PdHandle((rights >> 32) as u32),
            access: Access::from_bits_retain(rights as u32),
            iova,
            length,
            address,
            region: (owner >> 32) as u32,
            is_window: is_window != 0,
            qpn: Some(owner as u32).filter(|qpn| *qpn != 0).map(Qpn::new),
        }
    }
}

impl KeyFault {
    /// Completes a sentence such as "node9 QP 0x12 wrote", for a claim that failed.
    #[cold]
    pub fn explain(self, claim: &Claim) -> String {
        let bytes = counted(claim.length, "byte");
        let key = claim.key_name();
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
            Self::Invalidated => "whose fast-registered region has been invalidated".to_owned(),
            Self::Stale(cause) => format!("whose memory was {cause} while it was registered"),
            Self::WindowAsLkey => "which is a memory window's key; windows have no lkey".to_owned(),
            Self::OtherDomain => "which belongs to another protection domain".to_owned(),
            Self::OtherQp(owner) => format!("whose type 2 window is bound to another QP, {owner}"),
            Self::Lacks(right) => format!("which does not grant {right}"),
        };
        format!("{bytes} with {key}, {problem}")
    }
}
