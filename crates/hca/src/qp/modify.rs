//! Changing a QP's state and attributes.

use std::sync::atomic::Ordering::Relaxed;

use super::attributes::check_transition;
use super::{AttributeMask, Failure, Qp, QpAttributes, SendQueue};
use crate::limits::MAX_READS;
use crate::rules::Sequence;
use crate::transport::Destinations;
use crate::{Context, QpState, VerbError};

impl Context {
    /// `assumed` is the state that the program believes the QP to be in, if it says.
    pub fn modify_qp(
        &self,
        handle: u32,
        mask: AttributeMask,
        new: &QpAttributes,
        assumed: Option<QpState>,
    ) -> Result<(), VerbError> {
        self.finish_streaming(handle);
        let mut qp = self.qp(handle)?;
        let new = &self.check_attributes(mask, *new)?;
        let entered = self.enter(handle);
        let from = qp.state();
        let to = if mask.contains(AttributeMask::STATE) { new.state } else { from };
        if let Some(assumed) = assumed.filter(|assumed| *assumed != from) {
            return Err(VerbError::invalid(format!("the QP is in state {from}, not {assumed}")));
        }
        check_transition(qp.kind, from, to, mask)?;
        if to == QpState::Reset {
            drop(entered);
            self.reset(&mut qp);
            return Ok(());
        }
        qp.attributes.update(mask, new);
        if mask.contains(AttributeMask::RQ_PSN) {
            entered.set_sequence(Sequence::starting_at(new.rq_psn).to_bits());
        }
        entered.publish(qp.published());
        self.set_state(&entered, to);
        drop(entered);
        self.close_mailbox(&mut qp);
        qp.destinations = Destinations::default();
        match (from, to) {
            (QpState::Error, _) => {}
            (_, QpState::Error) => self.note_failure(&mut qp, Failure::Asked),
            _ => {}
        }
        self.service(&mut qp);
        Ok(())
    }

    /// Returns them as the adapter will use them.
    fn check_attributes(
        &self,
        mask: AttributeMask,
        mut new: QpAttributes,
    ) -> Result<QpAttributes, VerbError> {
        use AttributeMask as M;
        let limited = |flag, name, value: u16, limit: u16| match mask.contains(flag) {
            true => VerbError::check_limit(name, value.into(), limit.into()),
            false => Ok(()),
        };
        limited(M::PKEY_INDEX, "pkey_index", new.pkey_index, self.view.pkey_table_len() - 1)?;
        limited(M::MAX_QP_RD_ATOMIC, "max_rd_atomic", new.max_rd_atomic.into(), MAX_READS.into())?;
        limited(
            M::MAX_DEST_RD_ATOMIC,
            "max_dest_rd_atomic",
            new.max_dest_rd_atomic.into(),
            MAX_READS.into(),
        )?;
        if mask.contains(M::PORT) {
            self.port_id(new.port)?;
        }
        if mask.contains(M::AV) {
            new.address = self.resolve_address(new.address)?;
        }
        if mask.contains(M::PATH_MTU) && new.path_mtu.is_none() {
            return Err(VerbError::invalid("path_mtu must be one of IBV_MTU_256 to IBV_MTU_4096"));
        }
        match mask.contains(M::ALT_PATH) {
            true => Err(VerbError::unsupported("alternate paths")),
            false => Ok(new),
        }
    }

    pub(super) fn current_attributes(&self, qp: &Qp) -> QpAttributes {
        let rq_psn = Sequence::from_bits(qp.responder.sequence().unwrap_or(0)).expected;
        QpAttributes { state: qp.state(), rq_psn, ..qp.attributes }
    }

    /// Returns a QP to how it was created. Its requests and their completions vanish.
    pub(super) fn reset(&self, qp: &mut Qp) {
        let Some(slot) = self.qps.get(qp.handle) else { return };
        self.close_mailbox(qp);
        qp.attributes = QpAttributes::default();
        let entered = self.enter(qp.handle);
        self.set_state(&entered, QpState::Reset);
        entered.publish(qp.published());
        drop(entered);
        self.raise_notices(qp);
        for cq in [&qp.send_cq, &qp.recv_cq] {
            if let Ok(mut cq) = self.cq(cq.handle) {
                cq.purge(self, qp.handle);
            }
        }
        // No sender touches a QP in RESET, so its count of receives is ours to change.
        let completed = &slot.receives.completed;
        if let Some(posted) = slot.receives.discard_all() {
            completed.store(posted, Relaxed);
        } else if let Some(srq) = slot.srq().and_then(|srq| self.srqs.get(srq))
            && !matches!(qp.responder.activity.taken.get(completed.load(Relaxed)), Ok(None))
        {
            srq.receives.polled.fetch_add(1, Relaxed);
        }
        self.enter(qp.handle).reset(completed.load(Relaxed));
        self.end_wait(qp);
        slot.sends_polled.store(0, Relaxed);
        qp.sends = SendQueue::default();
        qp.destinations = Destinations::default();
        qp.failure = None;
        (qp.refusals, qp.flushes) = Default::default();
    }
}
