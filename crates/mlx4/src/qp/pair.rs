//! One RC, UC or UD QP: its life, its receives and its completions.

use std::collections::{HashSet, VecDeque};

use softib_hca::limits::MAX_SGE;
use softib_hca::{
    AttributeMask, Capacity, Completion, CompletionFlags, Group, Key, Opcode, QpAttributes, QpHandle, QpKind,
    QpRequest, QpState, Status,
};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid};

use super::attributes::{attributes_of, mask_for};
use super::queues::{Posted, Queues, Receives};
use crate::abi::contexts::{QpContext, transport};
use crate::abi::entries::{Cqe, cqe_opcode, event};
use crate::cq::error_entry;
use crate::error::{Refusal, Result};
use crate::multicast::Membership;
use crate::objects::Objects;
use crate::quota::Share;

pub struct Qp {
    pub handle: QpHandle,
    pub kind: QpKind,
    pub queues: Queues,
    pub is_privileged: bool,
    /// The sends that have not completed. Each is signalled to the adapter underneath.
    pub in_flight: VecDeque<Posted>,
    /// Its next send cannot start until more have completed.
    pub is_waiting: bool,
    pkey_index: u16,
    groups: HashSet<Gid>,
    _share: Share,
}

impl Qp {
    /// It is in state RESET. The adapter hears of a QP only when that leaves it.
    pub fn create(objects: &mut Objects, qpn: Qpn, context: &QpContext) -> Result<Self> {
        let kind = match context.transport {
            transport::RC => QpKind::Rc,
            transport::UC => QpKind::Uc,
            transport::UD => QpKind::Ud,
            other => {
                return Err(Refusal::invalid(format!("softib's ConnectX-3 has no transport {other} here")));
            }
        };
        let queues = Queues::new(objects, qpn, context)?;
        let (srq, recv_wr, recv_sge) = match &queues.receives {
            Receives::Own(own) => (None, own.ring.size(), own.max_sge()),
            Receives::Shared(srq) => (Some(objects.srqs.get(*srq)?.handle), 0, 0),
        };
        let request = QpRequest {
            kind,
            pd: queues.pd,
            send_cq: objects.verbs.cq,
            recv_cq: objects.verbs.cq,
            srq,
            capacity: Capacity {
                send_wr: queues.sends.ring.size(),
                recv_wr,
                send_sge: MAX_SGE,
                recv_sge,
                inline_data: 0,
            },
            operations: None,
            signal_all: true,
            user_handle: qpn.get().into(),
        };
        Ok(Self {
            _share: objects.quota.take(&objects.memory, queues.sends.ring.size() + recv_wr)?,
            handle: objects.verbs.context.qps.create_numbered(qpn, &request)?,
            kind,
            queues,
            is_privileged: context.is_privileged,
            in_flight: VecDeque::new(),
            is_waiting: false,
            pkey_index: 0,
            groups: HashSet::new(),
        })
    }

    /// What has not completed is lost.
    pub fn destroy(mut self, objects: &Objects) {
        let _ = self.join(objects, None);
        let _ = objects.verbs.context.qps.destroy(self.handle);
    }

    pub fn state(&self, objects: &Objects) -> QpState {
        objects.verbs.context.qps.describe(self.handle).map_or(QpState::Reset, |qp| qp.attributes.state)
    }

    pub fn modify(
        &mut self,
        objects: &Objects,
        context: &QpContext,
        to: QpState,
        notifies: bool,
    ) -> Result<()> {
        let (qps, from) = (&objects.verbs.context.qps, self.state(objects));
        let new = QpAttributes { state: to, notify_when_drained: notifies, ..attributes_of(context) };
        if to == QpState::Rtr {
            // The driver gives the port only now.
            qps.modify(self.handle, AttributeMask::PORT, &new, None)?;
        }
        let mask = mask_for(self.kind, (from, to), context);
        qps.modify(self.handle, mask, &new, None)?;
        if mask.contains(AttributeMask::PKEY_INDEX) {
            self.pkey_index = new.pkey_index;
        }
        Ok(())
    }

    pub fn fail(&self, objects: &Objects) {
        let error = QpAttributes { state: QpState::Error, ..QpAttributes::default() };
        let _ = objects.verbs.context.qps.modify(self.handle, AttributeMask::STATE, &error, None);
    }

    /// Attaches it to these groups and no others.
    pub fn join(&mut self, objects: &Objects, membership: Option<&Membership>) -> Result<()> {
        let (qps, none) = (&objects.verbs.context.qps, Membership::default());
        let (Membership { mgids, blocks_loopback }, group) =
            (membership.unwrap_or(&none), |mgid| Group { mlid: Lid(0), mgid });
        self.groups
            .extract_if(|mgid| !mgids.contains(mgid))
            .for_each(|mgid| _ = qps.detach(self.handle, group(mgid)));
        if *blocks_loopback {
            qps.block_own_multicast(self.handle)?;
        }
        for mgid in mgids {
            qps.attach(self.handle, group(*mgid))?;
            self.groups.insert(*mgid);
        }
        Ok(())
    }

    /// Shows senders the receives that the guest has posted.
    pub fn supply(&mut self, objects: &mut Objects) {
        let Objects { verbs, memory, srqs, .. } = objects;
        match &mut self.queues.receives {
            Receives::Shared(srq) => {
                srqs.get(*srq).into_iter().for_each(|srq| srq.supply(memory, &verbs.context))
            }
            Receives::Own(own) => {
                let posted = Vec::from_iter(std::iter::from_fn(|| own.take(memory)));
                if !posted.is_empty() {
                    let requests = posted.iter().map(|(index, sges)| ((*index).into(), &sges[..]));
                    let _ = verbs.context.qps.post_recv(self.handle, requests);
                }
            }
        }
    }

    /// Passes a completion on to the guest.
    pub fn complete(&mut self, objects: &mut Objects, completion: &Completion) {
        if !matches!(completion.opcode, Opcode::Receive | Opcode::ReceiveWrite) {
            if let Some(send) = self.in_flight.pop_front() {
                self.queues.complete_send(objects, send, completion.status, completion.byte_len);
            }
            return;
        }
        if completion.flags.contains(CompletionFlags::WITH_INVALIDATE) {
            objects.regions.note_invalidation(&objects.verbs.context.keys, Key(completion.immediate));
        }
        let mut limited = None;
        match &mut self.queues.receives {
            Receives::Own(own) => own.note_completion(),
            Receives::Shared(number) => {
                let srq = objects.srqs.get(*number);
                let is_low =
                    srq.is_ok_and(|srq| srq.note_completion(&objects.memory, &objects.verbs.context));
                limited = is_low.then_some(*number);
            }
        }
        objects.complete(self.queues.recv_cq, &self.receive_entry(completion), completion.is_solicited);
        limited.into_iter().for_each(|srq| objects.raise(event::SRQ_LIMIT, srq));
        self.supply(objects);
    }

    fn receive_entry(&self, completion: &Completion) -> Cqe {
        let (qpn, wqe_index, flags) = (self.queues.qpn, completion.wr_id as u16, completion.flags);
        let immediate = u32::from_be_bytes(completion.immediate.to_ne_bytes());
        let (opcode, detail) = match completion.opcode {
            _ if completion.status != Status::Success => {
                return error_entry(qpn, wqe_index, false, completion.status);
            }
            Opcode::ReceiveWrite => (cqe_opcode::WRITE_WITH_IMMEDIATE, immediate),
            _ if flags.contains(CompletionFlags::WITH_IMMEDIATE) => {
                (cqe_opcode::RECEIVE_WITH_IMMEDIATE, immediate)
            }
            _ if flags.contains(CompletionFlags::WITH_INVALIDATE) => {
                (cqe_opcode::RECEIVE_WITH_INVALIDATE, completion.immediate)
            }
            _ => (cqe_opcode::RECEIVE, self.pkey_index.into()),
        };
        Cqe {
            qpn,
            detail,
            has_grh: flags.contains(CompletionFlags::GRH),
            path_bits: completion.dlid_path_bits,
            source_qpn: completion.source_qpn,
            sl: completion.sl,
            slid: completion.slid,
            length: completion.byte_len,
            wqe_index,
            opcode,
            ..Cqe::default()
        }
    }
}
