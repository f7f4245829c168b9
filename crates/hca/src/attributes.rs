//! A QP's attributes, and which of them each change of state takes (IBA 11.2.4.2).

pub use softib_verbs::AttributeMask;
use softib_verbs::flag_names;
use softib_wire::Mtu;
use softib_wire::transport::{Psn, Qpn};

use crate::verbs::{Access, Address, QpKind, QpState, VerbError};

#[derive(Clone, Copy, Debug, Default)]
pub struct QpAttributes {
    pub state: QpState,
    pub notify_when_drained: bool,
    pub access: Access,
    pub pkey_index: u16,
    pub port: u8,
    pub qkey: u32,
    pub address: Address,
    pub path_mtu: Option<Mtu>,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub rq_psn: Psn,
    pub sq_psn: Psn,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub dest_qpn: Qpn,
}

impl QpAttributes {
    /// A datagram QP has no path MTU, and is bound by its port's alone.
    #[inline]
    pub(crate) fn mtu(&self) -> Mtu {
        self.path_mtu.unwrap_or(Mtu::B4096)
    }

    /// Copies what `mask` selects. As on an adapter, a small field keeps only the bits it has.
    pub(crate) fn update(&mut self, mask: AttributeMask, new: &Self) {
        fn set<T>(selected: bool, field: &mut T, value: T) {
            if selected {
                *field = value;
            }
        }
        use AttributeMask as M;
        let has = |flag| mask.contains(flag);
        self.notify_when_drained = has(M::EN_SQD_ASYNC_NOTIFY) && new.notify_when_drained;
        set(has(M::ACCESS_FLAGS), &mut self.access, new.access);
        set(has(M::PKEY_INDEX), &mut self.pkey_index, new.pkey_index);
        set(has(M::PORT), &mut self.port, new.port);
        set(has(M::QKEY), &mut self.qkey, new.qkey);
        set(has(M::AV), &mut self.address, new.address);
        set(has(M::PATH_MTU), &mut self.path_mtu, new.path_mtu);
        set(has(M::TIMEOUT), &mut self.timeout, new.timeout & 31);
        set(has(M::RETRY_CNT), &mut self.retry_count, new.retry_count & 7);
        set(has(M::RNR_RETRY), &mut self.rnr_retry, new.rnr_retry & 7);
        set(has(M::MIN_RNR_TIMER), &mut self.min_rnr_timer, new.min_rnr_timer & 31);
        set(has(M::RQ_PSN), &mut self.rq_psn, new.rq_psn);
        set(has(M::SQ_PSN), &mut self.sq_psn, new.sq_psn);
        set(has(M::MAX_QP_RD_ATOMIC), &mut self.max_rd_atomic, new.max_rd_atomic);
        set(has(M::MAX_DEST_RD_ATOMIC), &mut self.max_dest_rd_atomic, new.max_dest_rd_atomic);
        set(has(M::DEST_QPN), &mut self.dest_qpn, new.dest_qpn);
    }
}

/// The attributes that a transition requires and those it allows too, or `None` if it is illegal.
pub fn transition_attributes(
    kind: QpKind,
    from: QpState,
    to: QpState,
) -> Option<(AttributeMask, AttributeMask)> {
    use AttributeMask as M;
    use QpState::*;
    let by_kind = |datagram: M, connected: M, reliable_too: M| match kind {
        QpKind::Ud => datagram,
        QpKind::Uc => connected,
        QpKind::Rc => connected | reliable_too,
    };
    let none = M::empty();
    let identity = M::PKEY_INDEX | M::PORT | by_kind(M::QKEY, M::ACCESS_FLAGS, none);
    let retries = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let responding = M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
    let tuning = M::ALT_PATH | M::ACCESS_FLAGS | M::PATH_MIG_STATE;
    let running = M::CUR_STATE | by_kind(M::QKEY, tuning, M::MIN_RNR_TIMER);
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Reset, Init) => (identity, none),
        (Init, Init) => (none, identity),
        (Init, Rtr) => (
            by_kind(none, M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN, responding),
            M::PKEY_INDEX | by_kind(M::QKEY, M::ALT_PATH | M::ACCESS_FLAGS, none),
        ),
        (Rtr, Rts) => (M::SQ_PSN | by_kind(none, none, retries), running),
        (Rts | Sqd, Rts) => (none, running),
        (Rts, Sqd) => (none, M::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) => {
            (none, M::PKEY_INDEX | by_kind(M::QKEY, M::AV | tuning, M::PORT | retries | responding))
        }
        (Sqe, Rts) => (none, M::CUR_STATE | by_kind(M::QKEY, M::ACCESS_FLAGS, none)),
        _ => return None,
    })
}

pub(crate) fn check_transition(
    kind: QpKind,
    from: QpState,
    to: QpState,
    mask: AttributeMask,
) -> Result<(), VerbError> {
    let (required, optional) = transition_attributes(kind, from, to).ok_or_else(|| {
        let way = match from {
            QpState::Error => "a QP leaves ERR only for RESET",
            _ => "the order is RESET, INIT, RTR, RTS",
        };
        VerbError::invalid(format!("a QP cannot go from {from} to {to}; {way}"))
    })?;
    let surplus = mask - required - optional - AttributeMask::STATE;
    let problem = if !mask.contains(required) {
        format!("needs {} as well", flag_names("IBV_QP_", &(required - mask)))
    } else if AttributeMask::from_bits(mask.bits()).is_none() {
        format!("does not take the mask bits {:#x}", surplus.bits())
    } else if !surplus.is_empty() {
        format!("does not take {}", flag_names("IBV_QP_", &surplus))
    } else {
        return Ok(());
    };
    Err(VerbError::invalid(format!("for {kind}, going from {from} to {to} {problem}")))
}
