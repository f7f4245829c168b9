//! Posting to a send queue. It serves both `ibv_post_send` and the `ibv_wr_*` calls.

use rustix::io::Errno;
use softib_sys::program::Span;
use softib_sys::tools::{self, Handoff};
use softib_wire::transport::Qpn;

use super::pair::{Caller, Qp, Staged};
use super::resources::Resources;
use crate::pace;
use crate::request::{CallSite, Datagram, Request};
use crate::table::Live;
use crate::tools::publish_post;
use crate::verbs::{Address, AhHandle, Operation, PdHandle, QpKind, QpState, SendFlags, Sge, VerbError};
use crate::words::{Count, counted};

/// The sole use of a send queue. Requests are staged, then admitted or refused as a group, and
/// those admitted start when the poster is finished. It is two words, and so moves in registers.
pub struct Poster<'a> {
    env: &'a Resources,
    qp: Live<'a, Qp>,
}

impl<'a> Poster<'a> {
    #[inline]
    pub(super) fn new(env: &'a Resources, mut qp: Live<'a, Qp>, site: CallSite) -> Self {
        qp.staged.site = site;
        Self { env, qp }
    }

    #[inline]
    pub fn is_datagram(&self) -> bool {
        self.qp.requester.kind == QpKind::Ud
    }

    /// Stages a request with no data. The `set_*` methods complete it.
    #[inline]
    pub fn stage(&mut self, wr_id: u64, flags: SendFlags, operation: Operation) {
        if self.qp.staged.error.is_some() {
            return;
        }
        let qp = &mut *self.qp;
        if !operation.is_allowed_on(qp.requester.kind) {
            let why = format!("wr_id {wr_id}: a {} QP cannot do {}", qp.requester.kind, operation.name());
            return self.refuse(VerbError::invalid(why));
        }
        if qp.unpolled_sends(&self.env.device) >= qp.capacity.send_wr {
            let why = format!(
                "the send queue is full. Each of its {} places is freed only when its own completion, or a later \
                 one, is polled; so some requests must be signalled",
                Count(qp.capacity.send_wr)
            );
            return self.refuse(VerbError::new(Errno::NOMEM, why));
        }
        let flags = if qp.signal_all { flags | SendFlags::SIGNALED } else { flags };
        qp.sends.requests.push_back(Request::new(wr_id, flags, operation, qp.staged.site));
        qp.staged.count += 1;
        qp.staged.has_signalled |= flags.contains(SendFlags::SIGNALED);
    }

    #[cold]
    pub fn refuse(&mut self, error: VerbError) {
        self.qp.staged.error.get_or_insert(error);
    }

    #[inline]
    fn amend(&mut self, change: impl FnOnce(&mut Request) -> Result<(), VerbError>) {
        let qp = &mut *self.qp;
        let last = qp.sends.requests.back_mut().filter(|_| qp.staged.count != 0 && qp.staged.error.is_none());
        let Some(request) = last else {
            return self.refuse(VerbError::invalid("data was set before any work request was begun"));
        };
        if let Err(why) = change(request) {
            let error = VerbError::new(why.errno(), format!("wr_id {}: {why}", request.wr_id));
            self.refuse(error);
        }
    }

    #[inline]
    pub fn set_sges(&mut self, sges: &[Sge]) {
        self.check_entries(sges.len());
        self.amend(|request| {
            request.set_sges(sges);
            Ok(())
        });
    }

    /// Inline data from `ibv_post_send`, whose entries mlx5 counts like any others.
    #[inline]
    pub fn set_inline_sges(&mut self, sges: &[Sge]) {
        if self.env.device.model.is_mlx5() {
            self.check_entries(sges.len());
        }
        self.set_inline(sges.iter().map(|sge| Span { address: sge.address, length: sge.length }));
    }

    #[inline]
    fn check_entries(&mut self, count: usize) {
        let (most, model) = (self.qp.capacity.send_sge, self.env.device.model);
        if count > most as usize {
            let why = format!("it has {count} gather entries, and the QP's max_send_sge is {most}");
            self.amend(|_| Err(model.oversized_send(why)));
        }
    }

    /// Copies the data now, so the program may reuse its buffers at once.
    #[inline]
    pub fn set_inline(&mut self, spans: impl Iterator<Item = Span> + Clone) {
        let (most, memory, env) = (self.qp.capacity.inline_data, self.env.device.memory, self.env);
        self.amend(|request| {
            let length: u64 = spans.clone().map(|span| u64::from(span.length)).sum();
            require_source(request)?;
            if length > most.into() && !matches!(request.operation, Operation::AtomicWrite(_)) {
                let length = counted(length, "byte");
                return Err(env.device.model.oversized_send(format!(
                    "it has {length} of inline data, and the QP's max_inline_data is {most}"
                )));
            }
            request.inline_sources.clear();
            spans.clone().for_each(|span| request.inline_sources.push(span));
            let mut rest = request.reserve_inline(length as usize);
            for span in spans {
                let (part, after) = rest.split_at_mut(span.length as usize);
                tools::check_buffer(span, false);
                memory.read_inline(span, part);
                rest = after;
            }
            Ok(())
        });
    }

    /// Inline data that the caller has read already, of any length.
    pub fn set_bytes(&mut self, bytes: &[u8]) {
        self.amend(|request| {
            require_source(request)?;
            request.reserve_inline(bytes.len()).copy_from_slice(bytes);
            Ok(())
        });
    }

    #[inline]
    pub fn set_destination(&mut self, ah: AhHandle, qpn: u32, qkey: u32) {
        // So only a UD QP's requests have a datagram's parts.
        if self.is_datagram() {
            self.set_datagram(self.env.addresses.get(ah), qpn, qkey);
        }
    }

    /// As [`Self::set_destination`], for a guest, whose requests hold the address and its domain.
    pub fn set_address(&mut self, (address, pd): (Address, PdHandle), qpn: u32, qkey: u32) {
        if self.is_datagram() {
            self.set_datagram(self.env.addresses.resolve(address).map(|address| (address, pd)), qpn, qkey);
        }
    }

    #[inline]
    fn set_datagram(&mut self, address: Result<(Address, PdHandle), VerbError>, qpn: u32, qkey: u32) {
        let own_qkey = self.qp.requester.attributes.qkey;
        self.amend(|request| {
            // A Q_Key with its top bit set stands for the QP's own (IBA 10.2.5).
            let qkey = if qkey >> 31 == 1 { own_qkey } else { qkey };
            let (address, pd) = address?;
            request.datagram = Some(Datagram { address, pd, qpn: Qpn::new(qpn), qkey });
            Ok(())
        });
    }

    /// Accepts the staged requests, or discards them all and logs why under the name `verb`.
    #[inline]
    pub fn admit(&mut self, verb: &str) -> Result<(), Errno> {
        self.admit_or_refuse().map_err(|error| self.reject(verb, &error))
    }

    /// As [`Self::admit`], with nothing logged.
    #[inline]
    pub fn admit_or_refuse(&mut self) -> Result<(), VerbError> {
        let state = self.qp.state();
        if matches!(state, QpState::Reset | QpState::Init | QpState::Rtr) {
            self.qp.staged.error =
                Some(VerbError::invalid(format!("the QP is in state {state}; move it to RTS first")));
        }
        if self.is_datagram()
            && self
                .qp
                .sends
                .requests
                .iter()
                .rev()
                .take(self.qp.staged.count)
                .any(|request| request.datagram.is_none())
        {
            self.refuse(VerbError::invalid("a UD send needs an address handle"));
        }
        match self.qp.staged.error.take() {
            None => {
                self.qp.staged.admitted += std::mem::take(&mut self.qp.staged.count);
                Ok(())
            }
            Some(error) => {
                self.discard_staged();
                Err(error)
            }
        }
    }

    #[cold]
    fn reject(&mut self, verb: &str, error: &VerbError) -> Errno {
        if let Some(text) = self.qp.logged.refusals.thin(|| error.explain(verb)) {
            self.qp.explain(&self.env.device, &text);
        }
        error.errno()
    }

    #[inline]
    fn discard_staged(&mut self) {
        let kept = self.qp.sends.requests.len() - std::mem::take(&mut self.qp.staged.count);
        self.qp.sends.requests.truncate(kept);
    }

    /// Starts what was admitted, and discards what was not.
    #[inline]
    pub fn finish(mut self) {
        self.discard_staged();
        let Self { env, mut qp } = self;
        if tools::is_present() {
            publish_sends(&qp);
        }
        let Staged { has_signalled, admitted, .. } = std::mem::take(&mut qp.staged);
        qp.caller = Caller::Poster;
        if !qp.held.lets_pass(admitted) {
            qp.hold_back(env, admitted);
        }
        let wrote =
            qp.sends.requests.back().is_some_and(|request| matches!(request.operation, Operation::Write(_)));
        qp.start_posted(env, has_signalled);
        qp.caller = Caller::Other;
        let has_landed = wrote && qp.handover.is_none();
        drop(qp);
        if has_landed && !env.device.is_guest {
            pace::after_write(&env.device);
        }
    }
}

#[inline]
fn require_source(request: &Request) -> Result<(), VerbError> {
    match request.operation.fetches() {
        true => Err(VerbError::invalid(format!("{} cannot be inline", request.operation.name()))),
        false => Ok(()),
    }
}

/// Tells a debugging tool of a post of sends, whose receiver may be in this process too.
#[cold]
fn publish_sends(qp: &Qp) {
    publish_post(Handoff::Qp(qp.requester.qpn.get()));
    // The peer's answer to this post may be all that shows the program that its reads have ended.
    Handoff::Fetches(qp.requester.qpn.get()).observe();
    let datagrams = qp.sends.requests.iter().map_while(|request| request.datagram);
    for receiver in datagrams.map(|datagram| datagram.qpn).chain([qp.requester.attributes.dest_qpn]) {
        // A datagram QP has no `dest_qpn`.
        if receiver.get() != 0 {
            Handoff::Qp(receiver.get()).publish();
        }
    }
}
