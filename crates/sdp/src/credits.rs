//! Flow control: each message takes one of the other end's receives, and says how many its sender has free.
//!
//! Data needs three credits, so a reader that has stopped still has two receives for the other messages, and does not
//! hold up the opposite direction. The last credit is only for a message that gives more, so both ends never run out.

use crate::message::{Bsdh, Violation};

pub const FOR_DATA: u16 = 3;

pub struct Credits {
    posted: u16,
    /// The receives whose data the reader has yet to take. They are not offered again until it has.
    held: u16,
    sent: u32,
    received: u32,
    /// The last sequence numbers for which there is credit.
    send_limit: u32,
    receive_limit: u32,
}

/// How far a sequence number lies ahead of another, or 0.
fn ahead(later: u32, earlier: u32) -> u16 {
    (later.wrapping_sub(earlier) as i32).clamp(0, u16::MAX.into()) as u16
}

impl Credits {
    pub fn new(own: u16, peers: u16) -> Self {
        Self {
            posted: own,
            held: 0,
            sent: 0,
            received: 0,
            send_limit: peers.into(),
            receive_limit: own.into(),
        }
    }

    fn own(&self) -> u16 {
        ahead(self.send_limit, self.sent)
    }

    /// What the other end has, as far as its messages show.
    fn granted(&self) -> u16 {
        ahead(self.receive_limit, self.received)
    }

    fn free(&self) -> u16 {
        self.posted - self.held
    }

    pub fn allow_data(&self) -> bool {
        self.own() >= FOR_DATA
    }

    pub fn allow_control(&self) -> bool {
        self.own() > 1 || self.own() == 1 && self.free() > self.granted()
    }

    /// Whether to send a message for the sake of its credits alone. Such a message costs its sender a credit, so each
    /// rule leaves a margin, or two ends would answer each other for ever.
    pub fn need_update(&self) -> bool {
        let (free, granted) = (self.free(), self.granted());
        granted == 0 || free > FOR_DATA && (granted < FOR_DATA || granted < free / 2)
    }

    /// The credit fields of the next message, which must then be sent.
    pub fn spend(&mut self) -> Bsdh {
        self.sent = self.sent.wrapping_add(1);
        self.receive_limit = self.received.wrapping_add(self.free().into());
        Bsdh { buffers: self.free(), sequence: self.sent, acknowledged: self.received, ..Bsdh::default() }
    }

    /// A message that has data holds its receive, until [`Self::release`].
    pub fn handle_header(&mut self, header: &Bsdh, has_data: bool) -> Result<(), Violation> {
        if header.sequence != self.received.wrapping_add(1) {
            return Err(Violation::Sequence(header.sequence));
        }
        if ahead(header.acknowledged, self.sent) != 0 {
            return Err(Violation::Acknowledgement(header.acknowledged));
        }
        if self.granted() < if has_data { FOR_DATA } else { 1 } {
            return Err(Violation::Credit);
        }
        self.received = header.sequence;
        self.send_limit = header.acknowledged.wrapping_add(header.buffers.into());
        self.held += u16::from(has_data);
        Ok(())
    }

    pub fn release(&mut self) {
        self.held -= 1;
    }

    /// As [`Self::allow_control`], for a message that is sent just after a [`Self::release`], and so gives a credit.
    pub fn allow_answer(&self) -> bool {
        self.own() != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_numbers_wrap() {
        let start = u32::MAX - 5;
        let limit = start.wrapping_add(8);
        let near_the_end = || Credits {
            sent: start,
            received: start,
            send_limit: limit,
            receive_limit: limit,
            ..Credits::new(8, 8)
        };
        let (mut one, mut other) = (near_the_end(), near_the_end());
        for _ in 0..20 {
            other.handle_header(&one.spend(), false).unwrap();
            one.handle_header(&other.spend(), false).unwrap();
            assert_eq!((one.own(), other.own()), (8, 7));
        }
    }
}
