//! Starting the requests on a QP's send queue.
//!
//! Transfers go to the adapter underneath, several at a time. All else is done here, and only once every earlier request
//! has completed, which keeps completions in order.

use softib_hca::{Address, CallSite, GlobalRoute, PdHandle, Poster, QpKind, QpState, SendFlags, Status};

use super::pair::Qp;
use crate::abi::command;
use crate::abi::entries::{Control, Destination, event};
use crate::error::{Refusal, Result};
use crate::objects::Objects;
use crate::sends::{Transfer, Work};

/// A turn starts no more than this of one QP's, since the guest's next access to a register waits for it.
const REQUESTS_PER_TURN: usize = 64;
const BYTES_PER_TURN: u64 = 1 << 20;

/// Why a run of transfers has ended.
enum Stop {
    Empty,
    Full,
    TurnOver,
    /// The next request is no transfer, or is faulty.
    At(Control, Result<Work>),
    Unreadable(Refusal),
}

impl Qp {
    /// Returns whether there may be more to start at once.
    pub fn send(&mut self, objects: &mut Objects) -> bool {
        let state = self.state(objects);
        if matches!(state, QpState::Reset | QpState::Init | QpState::Rtr) {
            return false;
        }
        let stop = self.start_transfers(objects);
        self.is_waiting = !matches!(stop, Stop::Empty | Stop::TurnOver) && !self.in_flight.is_empty();
        match stop {
            Stop::TurnOver => return true,
            _ if self.is_waiting || state == QpState::Sqd => {}
            Stop::At(control, work) => {
                self.carry_out(objects, &control, work);
                return true;
            }
            Stop::Unreadable(refusal) if state != QpState::Error => {
                objects
                    .explain_qp(self.queues.qpn, &format!("its send queue cannot be read: {}", refusal.why));
                objects.raise(event::QP_FATAL, self.queues.qpn.get());
                self.fail(objects);
            }
            _ => {}
        }
        false
    }

    fn start_transfers(&mut self, objects: &Objects) -> Stop {
        let Some(mut poster) = objects.verbs.context.qps.post_send(self.handle, CallSite::default()) else {
            return Stop::Empty;
        };
        let (before, mut bytes) = (self.in_flight.len(), 0);
        let stop = loop {
            if self.in_flight.len() >= self.queues.sends.ring.size() as usize {
                break Stop::Full;
            } else if self.in_flight.len() - before >= REQUESTS_PER_TURN || bytes >= BYTES_PER_TURN {
                break Stop::TurnOver;
            }
            let wqe = match self.queues.sends.peek(&objects.memory) {
                Ok(Some(wqe)) => wqe,
                Ok(None) => break Stop::Empty,
                Err(refusal) => break Stop::Unreadable(refusal),
            };
            let transfer = match wqe.decode(self.kind == QpKind::Ud) {
                Ok(Work::Transfer(transfer)) => transfer,
                other => break Stop::At(wqe.control, other),
            };
            if let Err(refusal) = self.stage(objects, &mut poster, &wqe.control, &transfer) {
                break Stop::At(wqe.control, Err(refusal));
            }
            bytes += transfer.length();
            self.in_flight.push_back(self.queues.pop_send(&wqe.control));
        };
        poster.finish();
        stop
    }

    fn stage(
        &self,
        objects: &Objects,
        poster: &mut Poster<'_>,
        control: &Control,
        transfer: &Transfer,
    ) -> Result<()> {
        let mut flags = SendFlags::empty();
        flags.set(SendFlags::FENCE, control.has_fence);
        flags.set(SendFlags::SOLICITED, control.is_solicited);
        // The guest keeps the program's wr_id, so the log has the request's number in its queue.
        poster.stage(self.queues.sends.taken.into(), flags, transfer.operation);
        match transfer.inline.is_empty() {
            true => poster.set_sges(&transfer.sges),
            false => poster.set_bytes(&transfer.inline),
        }
        if let Some(to) = &transfer.destination {
            let pd = objects.find_domain(to.pd).unwrap_or(PdHandle(u32::MAX));
            poster.set_address((address_of(to), pd), to.qpn.get(), to.qkey);
        }
        Ok(poster.admit_or_refuse()?)
    }

    /// For the next request, with none in flight.
    fn carry_out(&mut self, objects: &mut Objects, control: &Control, work: Result<Work>) {
        let (send, pd) = (self.queues.pop_send(control), self.queues.pd);
        if matches!(self.state(objects), QpState::Error | QpState::Sqe) {
            return self.queues.complete_send(objects, send, Status::Flushed, 0);
        }
        let Objects { verbs, memory, regions, .. } = objects;
        let (keys, of_keys) = (&*verbs.context.keys, |refusal| (Status::WindowBind, refusal));
        let outcome = match work {
            Ok(Work::Register(_)) if !self.is_privileged => {
                Err((Status::LocalQpOperation, Refusal::invalid("only the kernel's QPs may register memory")))
            }
            Ok(Work::Register(request)) => {
                regions.register_fast((memory, keys), pd, &request).map_err(of_keys)
            }
            Ok(Work::Invalidate(key)) => regions.invalidate(keys, pd, key).map_err(of_keys),
            Ok(Work::Nothing | Work::Transfer(_)) => Ok(()),
            Err(refusal) if refusal.status == command::Status::BadSize => Err((Status::LocalLength, refusal)),
            Err(refusal) => Err((Status::LocalQpOperation, refusal)),
        };
        if let Err((status, Refusal { why, .. })) = &outcome {
            let request = format!("request {} (opcode {:#x})", send.index, control.opcode);
            objects.explain_qp(self.queues.qpn, &format!("{request} failed with {status}: {why}"));
            self.fail(objects);
        }
        self.queues.complete_send(
            objects,
            send,
            outcome.map_or_else(|(status, _)| status, |()| Status::Success),
            0,
        );
    }
}

fn address_of(destination: &Destination) -> Address {
    let Destination { port, dlid, sl, dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } =
        *destination;
    let global = GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class };
    let global = destination.is_global.then_some(global);
    Address { port, dlid, sl, source_path_bits: destination.path_bits, static_rate: 0, global }
}
