//! The responder's side of work that senders hand over: [mailboxes](softib_shm::mailbox) of small requests, and
//! [shares](softib_shm::assist) of large copies.
//!
//! A program that polls serves the mailboxes as it does so. Otherwise the device's thread does, if it is not on the
//! sender's processor. Nothing depends on either: a sender that is not served does the work itself.

mod assist;
mod attended;
mod batch;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use self::attended::{Attended, LONGEST_IDLE};
use crate::device::Device;
use crate::table::lock;
use crate::verbs::QpHandle;

/// The device's thread goes back to its other work this often.
const LONGEST_TURN: Duration = Duration::from_micros(100);

pub(crate) struct Server {
    device: Arc<Device>,
    /// Whoever holds this lock holds the responder's permit.
    mailboxes: Mutex<Vec<Attended>>,
    has_mailboxes: AtomicBool,
    /// A poller has come since the device's thread last looked.
    is_polled: AtomicBool,
}

impl Server {
    pub fn new(device: &Arc<Device>) -> Self {
        Self {
            device: Arc::clone(device),
            mailboxes: Mutex::default(),
            has_mailboxes: AtomicBool::new(false),
            is_polled: AtomicBool::new(false),
        }
    }

    /// Takes up the invitation that a QP's sender has left.
    pub fn attend(&self, qp: QpHandle) {
        if let Some(attended) = Attended::open(&self.device, qp) {
            lock(&self.mailboxes).push(attended);
            self.has_mailboxes.store(true, Relaxed);
        }
    }

    /// Helps with the copies that a QP's sender offers. Returns whether there may be more at once.
    pub fn assist(&self, qp: QpHandle) -> bool {
        let _permit = lock(&self.mailboxes);
        assist::assist(&self.device, qp)
    }

    #[inline]
    pub fn has_mailboxes(&self) -> bool {
        self.has_mailboxes.load(Relaxed)
    }

    /// For a program's thread that has found nothing to poll.
    #[inline]
    pub fn serve_while_polling(&self) {
        if self.has_mailboxes() {
            self.is_polled.store(true, Relaxed);
            if let Ok(mut mailboxes) = self.mailboxes.try_lock() {
                self.serve(&mut mailboxes);
            }
        }
    }

    /// For the device's thread. Returns when it is to come again.
    pub fn listen(&self) -> Option<Instant> {
        let scheduler = &self.device.scheduler;
        let start = self.has_mailboxes().then(|| scheduler.now())?;
        loop {
            let mut mailboxes = lock(&self.mailboxes);
            self.serve(&mut mailboxes);
            let is_spare = |attended: &Attended| attended.senders_processor() != scheduler.processor();
            let is_needed = mailboxes.iter().any(is_spare) && !self.is_polled.swap(false, Relaxed);
            let now = (!mailboxes.is_empty()).then(|| scheduler.now())?;
            drop(mailboxes);
            if !is_needed || now - start > LONGEST_TURN {
                return Some(if is_needed { now } else { now + 10 * LONGEST_IDLE });
            }
            scheduler.pause(Duration::ZERO);
        }
    }

    fn serve(&self, mailboxes: &mut Vec<Attended>) {
        mailboxes.retain_mut(|attended| attended.serve(&self.device).is_some());
        if mailboxes.is_empty() {
            self.has_mailboxes.store(false, Relaxed);
        }
    }
}
