//! A sender's wait for a guest's adapter to [look](softib_shm::looks) for receives.

use std::time::{Duration, Instant};

use softib_shm::doorbell::Message;
use softib_shm::looks::Ticket;
use softib_wire::transport::Psn;

use super::direct::Direct;
use super::halt::Halt;

/// An adapter that has not looked by now is taken to be stopped, and to have no receive.
const PATIENCE: Duration = Duration::from_millis(250);
/// Tries that are made before an RNR timer is up ask no more often than this.
const EARLY_SPACING: Duration = Duration::from_micros(500);

/// The last look that a sender asked one QP for.
#[derive(Clone, Copy)]
pub struct Look {
    ticket: Ticket,
    since: Instant,
    /// The request whose fate it decides, until it has.
    request: Option<Psn>,
}

impl Direct<'_> {
    /// For a request that has found no receive. Succeeds once the ring can be believed, which must then be read again.
    #[cold]
    pub(super) fn await_look(&self) -> Result<(), Halt> {
        let (target, now) = (self.target, self.origin.device.scheduler.now());
        let looks = &target.responder.activity.looks;
        let request = (!self.origin.is_early).then_some(self.origin.attributes.sq_psn);
        match target.look.get() {
            Some(last) if !looks.is_answered(last.ticket) => {
                return if now - last.since < PATIENCE { Err(Halt::Busy) } else { Ok(()) };
            }
            Some(last) if request.is_none() && now - last.since < EARLY_SPACING => return Ok(()),
            Some(last) if request.is_some() && last.request == request => {
                target.look.set(Some(Look { request: None, ..last }));
                return Ok(());
            }
            _ => {}
        }
        target.look.set(Some(Look { ticket: looks.ask(), since: now, request }));
        target.peer.doorbell.ring(Message::NoReceive(target.handle));
        Err(Halt::Busy)
    }
}
