//! All of the adapter that its QPs use.

use std::collections::HashMap;

use softib_hca::{GuestContext, PdHandle, Repeats};
use softib_wire::transport::Qpn;

use crate::abi::contexts::RegionContext;
use crate::abi::entries::{Cqe, Eqe};
use crate::cq::{CqFailure, Cqs};
use crate::diagnostics::Diagnostics;
use crate::eq::Eqs;
use crate::error::Result;
use crate::memory::Memory;
use crate::quota::Quota;
use crate::regions::Regions;
use crate::srq::Srqs;

/// The driver counts in the bits of a domain's number that are above these.
pub const LOG_MAX_PDS: u8 = 15;

pub struct Objects {
    /// It is dropped first, so that no peer is still copying when the memory goes.
    pub verbs: GuestContext,
    pub memory: Memory,
    pub eqs: Eqs,
    pub cqs: Cqs,
    pub regions: Regions,
    pub srqs: Srqs,
    pub diagnostics: Diagnostics,
    pub quota: Quota,
    /// The CQs that have failed, and whose QPs have yet to.
    pub failed_cqs: Vec<u32>,
    domains: HashMap<u32, PdHandle>,
    faults: Repeats,
}

impl Objects {
    pub fn new(verbs: GuestContext, memory: Memory) -> Self {
        Self {
            verbs,
            memory,
            eqs: Eqs::default(),
            cqs: Cqs::default(),
            regions: Regions::default(),
            srqs: Srqs::default(),
            diagnostics: Diagnostics::default(),
            quota: Quota::default(),
            failed_cqs: Vec::new(),
            domains: HashMap::new(),
            faults: Repeats::default(),
        }
    }

    /// No QP may be left.
    pub fn reset(&mut self) {
        self.srqs.clear(&self.verbs.context);
        self.regions.clear(&self.verbs.context.keys);
        (self.eqs, self.cqs, self.diagnostics, self.failed_cqs) = Default::default();
    }

    /// The driver never tells the adapter of a domain, so each is made when it is first named.
    pub fn domain(&mut self, number: u32) -> Result<PdHandle> {
        if let Some(pd) = self.find_domain(number) {
            return Ok(pd);
        }
        Ok(*self.domains.entry(number % (1 << LOG_MAX_PDS)).or_insert(self.verbs.context.domains.alloc()?))
    }

    pub fn find_domain(&self, number: u32) -> Option<PdHandle> {
        self.domains.get(&(number % (1 << LOG_MAX_PDS))).copied()
    }

    pub fn create_region(&mut self, index: u32, context: RegionContext) -> Result<()> {
        let pd = self.domain(context.pd)?;
        self.regions.create((&self.memory, &self.verbs.context.keys), index, (context, pd))
    }

    /// Raises an asynchronous event about a QP or an SRQ.
    pub fn raise(&mut self, kind: u8, object: u32) {
        self.diagnostics.note_event(kind);
        self.eqs.raise(&self.memory, Eqe { kind, object, ..Eqe::default() });
    }

    pub fn complete(&mut self, cq: u32, entry: &Cqe, is_solicited: bool) {
        self.diagnostics.note_completion(entry);
        let Err(failure) = self.cqs.push((&self.memory, &mut self.eqs), cq, entry, is_solicited) else {
            return;
        };
        let why = match failure {
            CqFailure::Overrun { size } => {
                self.diagnostics.note_overrun();
                format!(
                    "CQ overrun: its CQ was full, with {size} completions. Poll sooner or create a larger CQ"
                )
            }
            CqFailure::Unreachable(refusal) => format!("its CQ has failed: {}", refusal.why),
        };
        self.explain_qp(entry.qpn, &why);
        self.failed_cqs.push(cq);
    }

    /// Logs a fault of the guest's that the adapter underneath never saw.
    pub fn explain_qp(&mut self, qpn: Qpn, text: &str) {
        if let Some(text) = self.faults.thin(|| text.to_owned()) {
            self.verbs.context.device.explain_qp(qpn, &text);
        }
    }
}
