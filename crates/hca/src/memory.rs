//! The adapter's only way to the program's memory.
//!
//! [`ProgramMemory`] may be used only with addresses that the program has handed over. Each method here takes the
//! evidence for one way of doing that, so this file is all that need be read to check the promise.

use softib_shm::assist::Job;
use softib_shm::record::Record;
use softib_shm::seal::Damaged;
use softib_sys::local::Local;
use softib_sys::program::{ProgramMemory, Span};
use softib_sys::tools;

use crate::rules::keys::Granted;

#[derive(Clone, Copy)]
pub(crate) struct Memory(ProgramMemory);

impl Memory {
    pub fn new(memory: ProgramMemory) -> Self {
        Self(memory)
    }

    /// Registered memory. One of this device's own keys has just granted it, and only a key's check makes a [`Granted`].
    #[inline]
    pub fn granted(self, granted: &Granted) -> Local<'static> {
        self.0.at(granted.span())
    }

    /// Copies inline data, whose address the program gives in the call that is under way.
    #[inline]
    pub fn read_inline(self, span: Span, into: &mut [u8]) {
        tools::copy(self.0.at(span), Local::of_mut(into));
    }

    /// Lands a record's payload. Its sender checked the receive's keys, the record's stamp shows that the addresses
    /// are as the sender wrote them, and no region goes while records for it are unread.
    #[inline]
    pub fn land(self, record: &Record<'_>) -> Result<(), Damaged> {
        let payload = Local::shared(record.payload());
        record.for_each_unlanded(|span, offset| {
            payload.after(offset).first(span.length).copy_to(self.0.at(span))
        })
    }

    /// The target of a shared copy. Its sender checked the key and holds the QP, and the job's checksum has matched.
    pub fn target_of(self, job: &Job) -> Local<'static> {
        self.0.at(job.target)
    }
}
