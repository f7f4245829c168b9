//! The responder's rules (IBA 9.7.4 and 9.9.3): which requests a QP takes, and what memory they may use.
//!
//! They are functions of an inbound request and the responder's own state. They do no I/O and cannot see the
//! requester, so every way by which a request can arrive uses the same ones.

mod inbound;
pub mod keys;
mod rejection;
mod settings;
#[cfg(test)]
mod tests;

use softib_shm::ring::ScatterEntry;
use softib_wire::transport::{Psn, Qpn};

pub use self::inbound::Inbound;
use self::keys::{Claim, FAST_REGISTERED, Granted, KeyFault, KeyLookup};
pub use self::rejection::{Nak, ReceiveFault, Rejection};
pub use self::settings::Settings;
use crate::verbs::{Access, Operation, QpKind, QpState, Remote, RemoteAddress, Rkey, Sge};

/// Where a responder is in its connection's sequence of PSNs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub expected: Psn,
    /// How many PSNs the last request took, or 0 before the first.
    last_packets: u32,
}

impl Sequence {
    pub fn starting_at(expected: Psn) -> Self {
        Self { expected, last_packets: 0 }
    }

    /// Once a request has been carried out.
    #[inline]
    pub fn after(psn: Psn, packets: u32) -> Self {
        Self { expected: psn.after(packets), last_packets: packets }
    }

    /// It takes 48 bits.
    #[inline]
    pub fn to_bits(self) -> u64 {
        u64::from(self.last_packets) << 24 | u64::from(self.expected.get())
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self { expected: Psn::new(bits as u32), last_packets: (bits >> 24) as u32 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    New,
    /// The last request again, whose answer was lost. It is answered, and not carried out twice.
    Duplicate,
}

/// One QP's rules.
pub struct Rules<'a, K> {
    pub qpn: Qpn,
    pub settings: &'a Settings,
    pub keys: &'a K,
}

impl<K: KeyLookup> Rules<'_, K> {
    /// Whether the QP takes this request now.
    #[inline]
    pub fn admit(
        &self,
        state: QpState,
        sequence: Sequence,
        request: &Inbound,
    ) -> Result<Admission, Rejection> {
        if matches!(state, QpState::Reset | QpState::Init | QpState::Error) {
            return Err(Rejection::State(state));
        }
        match request.qkey {
            Some(qkey) if qkey != self.settings.qkey => Err(Rejection::Qkey { expected: self.settings.qkey }),
            // An unreliable responder takes whatever PSN begins a message.
            _ if self.settings.kind != QpKind::Rc || request.psn == sequence.expected => Ok(Admission::New),
            _ if Sequence::after(request.psn, request.packets) == sequence => Ok(Admission::Duplicate),
            _ => Err(Rejection::Sequence { expected: sequence.expected }),
        }
    }

    /// Every packet of a message but the last must be exactly as long as the responder's MTU.
    #[inline]
    pub fn check_mtu(&self, request: &Inbound) -> Result<(), Rejection> {
        let own = self.settings.mtu;
        match request.mtu == own || request.length <= own.min(request.mtu).bytes() {
            true => Ok(()),
            false => Err(Rejection::Mtu { own }),
        }
    }

    /// The memory that a write, a read or an atomic may use, by the QP's rights and the key's.
    #[inline]
    pub fn locate(&self, request: &Inbound) -> Result<Granted, Rejection> {
        let (Remote { address: RemoteAddress(address), rkey }, needs, is_word) = match request.operation {
            Operation::Write(remote) | Operation::WriteWithImmediate(remote, _) => {
                (remote, Access::REMOTE_WRITE, false)
            }
            Operation::AtomicWrite(remote) => (remote, Access::REMOTE_WRITE, true),
            Operation::Read(remote) => (remote, Access::REMOTE_READ, false),
            Operation::CompareSwap { remote, .. } | Operation::FetchAdd { remote, .. } => {
                (remote, Access::REMOTE_ATOMIC, true)
            }
            _ => return Ok(Granted::default()),
        };
        if !self.settings.access.contains(needs) {
            return Err(Rejection::Rights(needs));
        }
        if request.operation.fetches() && request.reads_ahead >= self.settings.max_reads {
            return Err(Rejection::NoResources(self.settings.max_reads));
        }
        if is_word && address % 8 != 0 {
            return Err(Rejection::Misaligned(address));
        }
        // An empty transfer's key and address are not looked at (IBA 9.4.3).
        if request.length == 0 {
            return Ok(Granted::default());
        }
        let claim = Claim {
            key: rkey.0,
            address,
            length: request.length,
            pd: self.settings.pd,
            needs,
            via: Some(self.qpn),
        };
        self.keys.check(&claim).map_err(|fault| Rejection::Key(Box::new((fault, claim))))
    }

    /// Gives `place` the memory for bytes `skip..length` of a receive. Only the entries that they use are checked.
    #[inline]
    pub fn scatter(
        &self,
        entries: impl Iterator<Item = ScatterEntry>,
        (mut skip, length): (u32, u32),
        mut place: impl FnMut(Granted),
    ) -> Result<(), ReceiveFault> {
        let mut left = length;
        for entry in entries {
            let used = entry.length.min(left);
            let skipped = used.min(skip);
            (left, skip) = (left - used, skip - skipped);
            if used > skipped {
                let address = entry.address.wrapping_add(skipped.into());
                let part = Sge { address, length: used - skipped, lkey: entry.lkey };
                let claim = Claim::local(part, self.settings.receive_pd, Access::LOCAL_WRITE);
                place(self.keys.check(&claim).map_err(|fault| ReceiveFault::Key(Box::new((fault, claim))))?);
            }
        }
        match left {
            0 => Ok(()),
            _ => Err(ReceiveFault::TooShort {
                room: length - left,
                length,
                has_grh: self.settings.kind == QpKind::Ud,
            }),
        }
    }

    /// A peer can invalidate only a type 2 window that is bound to this QP, a fast-registered region of its domain, or
    /// either once it is invalid.
    pub fn check_invalidation(&self, rkey: Rkey) -> Result<(), Rejection> {
        match self.keys.grant(rkey.0) {
            Ok(grant) if grant.qpn == Some(self.qpn) => Ok(()),
            Ok(grant) if grant.access.contains(FAST_REGISTERED) && grant.pd == self.settings.pd => Ok(()),
            Err(KeyFault::Revoked { is_window: true } | KeyFault::Invalidated) => Ok(()),
            _ => Err(Rejection::Invalidation(rkey)),
        }
    }
}

/// What an atomic leaves in a word that held `found`.
#[inline]
pub fn updated(operation: &Operation, found: u64) -> u64 {
    match *operation {
        Operation::CompareSwap { compare, swap, .. } if found == compare => swap,
        Operation::FetchAdd { add, .. } => found.wrapping_add(add),
        _ => found,
    }
}
