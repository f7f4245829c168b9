//! A flight to a QP of this fabric. The sender runs both ends, over a link that takes no time.

use softib_transport::{Packet, Window};

use super::Advancing;
use crate::transport::destination::TargetCache;
use crate::transport::halt::{Attempt, Halt};
use crate::transport::probe::Way;
use crate::verbs::QpKind;

/// No buffer lies on the way, so this only bounds what is sent in vain.
pub fn window(reads: u8) -> Window {
    Window { packets: 1024, reads, longest_read: u32::MAX }
}

impl Advancing<'_> {
    /// Goes on until the first request has ended, or nothing more can happen yet. The only error is [`Halt::Busy`].
    pub(super) fn advance_internal(&mut self, cache: &mut TargetCache, attempt: Attempt) -> Result<(), Halt> {
        let (origin, path) = (self.origin, self.sender.path);
        if attempt == Attempt::Early {
            if cache.enter(origin, path, |direct| direct.next_receive().map(drop)).is_ok() {
                self.flight.requester.end_pause();
            }
        } else if !self.flight.is_held_up {
            self.handle_timeout();
        }
        let mut packet = std::mem::take(&mut self.flight.packet);
        let outcome = self.exchange(cache, &mut packet);
        (self.flight.packet, self.flight.is_held_up) = (packet, outcome.is_err());
        outcome
    }

    /// Answers go first, unless one is out of place: the requester may then have something to send again.
    fn exchange(&mut self, cache: &mut TargetCache, packet: &mut Vec<u8>) -> Result<(), Halt> {
        let mut can_answer = true;
        while !self.flight.is_decided() {
            let owes =
                can_answer && self.flight.held.is_none() && self.flight.reception.responder().owes_answer();
            if owes {
                match self.bring_answer(cache, packet)? {
                    Some(is_in_place) if is_in_place || self.flight.is_decided() => continue,
                    answer => can_answer = answer.is_some(),
                }
            }
            if self.flight.held.is_none() {
                let Some(outgoing) = self.next_packet() else { if owes { continue } else { break } };
                packet.clear();
                let is_sent =
                    self.payload(&outgoing).is_some_and(|payload| self.emit(&outgoing, &payload, packet));
                if !is_sent || !self.cross(Way::There, packet) {
                    continue;
                }
                self.flight.held = Some(outgoing.work);
            }
            self.deliver_held(cache, packet)?;
        }
        Ok(())
    }

    /// Returns whether the packet arrives.
    fn cross(&mut self, way: Way, packet: &[u8]) -> bool {
        self.sender.carry(way, packet).map_err(|why| self.flight.why_unanswered = Some(why)).is_ok()
    }

    /// Returns whether the answer left the requester with nothing to repeat, or `None` if the responder is gone.
    fn bring_answer(&mut self, cache: &mut TargetCache, packet: &mut Vec<u8>) -> Result<Option<bool>, Halt> {
        packet.clear();
        let reception = &mut self.flight.reception;
        if !reception.answer_alone(packet) {
            match cache.enter(self.origin, self.sender.path, |direct| reception.answer(&direct, packet)) {
                Ok(()) => {}
                Err(Halt::NoAnswer(why)) => {
                    self.flight.why_unanswered = Some(why);
                    return Ok(None);
                }
                Err(_) => return Err(Halt::Busy),
            }
        }
        if let Some(why) = cache.target().and_then(|target| target.lost_answer.clone()) {
            self.flight.why_unanswered = Some(why);
        } else if self.cross(Way::Back, packet) {
            return Ok(Some(Packet::parse(packet).is_ok_and(|answer| self.handle_answer(&answer))));
        }
        Ok(Some(true))
    }

    fn deliver_held(&mut self, cache: &mut TargetCache, packet: &[u8]) -> Result<(), Halt> {
        let (Some(work), Ok(packet)) = (self.flight.held, Packet::parse(packet)) else { return Ok(()) };
        let (request, reception) = (self.request(work), &mut self.flight.reception);
        let outcome = cache.enter(self.origin, self.sender.path, |direct| {
            reception.take(&direct, &[packet], Some(&direct.inbound(request, packet.headers.psn)))
        });
        self.note(work, Ok(()));
        match outcome {
            Ok(()) => {}
            // The rest of a message that was refused meets a QP in error, which says less.
            Err(Halt::NoAnswer(_))
                if self.origin.kind == QpKind::Uc && self.flight.reception.refusal.is_some() => {}
            Err(Halt::NoAnswer(why)) => self.flight.why_unanswered = Some(why),
            Err(_) => return Err(Halt::Busy),
        }
        self.flight.held = None;
        Ok(())
    }
}
