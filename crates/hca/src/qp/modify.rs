//! Changing a QP's state and attributes.

use std::sync::atomic::Ordering::Relaxed;

use super::pair::{Failure, Logged, Qp, set_state};
use super::resources::Resources;
use crate::attributes::{AttributeMask, QpAttributes, check_transition};
use crate::limits::MAX_READS;
use crate::rules::Sequence;
use crate::transport::{Destinations, SendQueue};
use crate::verbs::{QpState, VerbError};

impl Qp {
    /// `assumed` is the state that the program believes the QP to be in, if it says.
    pub fn modify(
        &mut self,
        env: &Resources,
        mask: AttributeMask,
        new: &QpAttributes,
        assumed: Option<QpState>,
    ) -> Result<(), VerbError> {
        match mask.contains(AttributeMask::STATE).then_some(new.state) {
            Some(QpState::Error) => self.cut_off_held(env),
            Some(QpState::Reset) => self.run_last_held(env),
            _ => self.run_all_held(env),
        }
        self.finish_streaming(env);
        let new = &check_attributes(env, mask, *new)?;
        let entered = self.enter(&env.device);
        let from = self.state();
        let to = if mask.contains(AttributeMask::STATE) { new.state } else { from };
        if let Some(assumed) = assumed.filter(|assumed| *assumed != from) {
            return Err(VerbError::invalid(format!("the QP is in state {from}, not {assumed}")));
        }
        check_transition(self.requester.kind, from, to, mask)?;
        let checks_port = mask.contains(AttributeMask::AV) && env.device.model.is_mlx5();
        let port = match to {
            QpState::Rtr => self.requester.attributes.port,
            _ if mask.contains(AttributeMask::PORT) => new.port,
            // In SQD, Linux moves the QP to the port of its new address.
            _ => new.address.port,
        };
        if checks_port && new.address.port != port {
            let why = format!("ah_attr.port_num is {}, and must be the QP's port, {port}", new.address.port);
            return Err(VerbError::invalid(why));
        }
        if to == QpState::Reset {
            drop(entered);
            self.reset(env);
            return Ok(());
        }
        self.requester.attributes.update(mask, new);
        if checks_port {
            self.requester.attributes.port = port;
        }
        if mask.contains(AttributeMask::RQ_PSN) {
            entered.set_sequence(Sequence::starting_at(new.rq_psn).to_bits());
        }
        self.publish(&entered);
        set_state(&env.device, &entered, to);
        drop(entered);
        self.close_mailbox(env);
        self.destinations = Destinations::default();
        match (from, to) {
            (QpState::Error, _) => {}
            (_, QpState::Error) => self.note_failure(env, Failure::Asked),
            _ => {}
        }
        self.service(env);
        Ok(())
    }

    pub fn current_attributes(&self) -> QpAttributes {
        let rq_psn = Sequence::from_bits(self.responder.sequence().unwrap_or(0)).expected;
        QpAttributes { state: self.state(), rq_psn, ..self.requester.attributes }
    }

    /// Returns the QP to how it was created. Its requests and their completions vanish.
    pub fn reset(&mut self, env: &Resources) {
        let slot = self.queues(&env.device);
        self.close_mailbox(env);
        self.requester.attributes = QpAttributes::default();
        let entered = self.enter(&env.device);
        set_state(&env.device, &entered, QpState::Reset);
        self.publish(&entered);
        drop(entered);
        self.raise_notices(env);
        for cq in [&self.send_cq, &self.recv_cq] {
            if let Ok(mut cq) = env.cqs.lock(cq.handle) {
                cq.purge(&env.device, self.handle);
            }
        }
        // No sender touches a QP in RESET, so its count of receives is ours to change.
        let completed = &slot.receives.completed;
        if let Some(posted) = slot.receives.discard_all() {
            completed.store(posted, Relaxed);
        } else if let Some(srq) = env.device.queues.shared_receives(slot)
            && !matches!(self.responder.activity.taken.get(completed.load(Relaxed)), Ok(None))
        {
            srq.polled.fetch_add(1, Relaxed);
        }
        self.enter(&env.device).reset(completed.load(Relaxed));
        self.end_wait(env);
        slot.sends_polled.store(0, Relaxed);
        self.give_up_held();
        self.held.cut_off = None;
        self.sends = SendQueue::default();
        self.destinations = Destinations::default();
        self.failure = None;
        self.fault = None;
        self.logged = Logged::default();
    }
}

/// Returns the attributes as the adapter will use them.
fn check_attributes(
    env: &Resources,
    mask: AttributeMask,
    mut new: QpAttributes,
) -> Result<QpAttributes, VerbError> {
    use AttributeMask as M;
    let limited = |flag, name, value: u16, limit: u16| match mask.contains(flag) {
        true => VerbError::check_limit(name, value.into(), limit.into()),
        false => Ok(()),
    };
    limited(M::PKEY_INDEX, "pkey_index", new.pkey_index, env.device.view.pkey_table_len() - 1)?;
    limited(M::MAX_QP_RD_ATOMIC, "max_rd_atomic", new.max_rd_atomic.into(), MAX_READS.into())?;
    limited(M::MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", new.max_dest_rd_atomic.into(), MAX_READS.into())?;
    if mask.contains(M::PORT) {
        env.device.port_id(new.port)?;
    }
    if mask.contains(M::AV) {
        new.address = env.addresses.resolve(new.address)?;
    }
    if mask.contains(M::PATH_MTU) && new.path_mtu.is_none() {
        return Err(VerbError::invalid("path_mtu must be one of IBV_MTU_256 to IBV_MTU_4096"));
    }
    match mask.contains(M::ALT_PATH) {
        true => Err(VerbError::unsupported("alternate paths")),
        false => Ok(new),
    }
}
