//! A flight to an external node beyond the gateway. Its packets go there in batches, and its answers come when they will.

use softib_sys::gather::MOST_PARTS;
use softib_sys::local::Local;
use softib_transport::{Outgoing, Packet, Window, batch};
use softib_wire::Mtu;

use super::Turn;
use crate::transport::halt::Halt;
use crate::transport::probe::Way;
use crate::transport::uplink::{Exit, Unsent};

/// What a socket's buffer holds on a machine with the usual limits.
const WINDOW_BYTES: u32 = 256 << 10;
/// Soft-RoCE's own.
const WINDOW_PACKETS: u32 = 128;

pub fn window(mtu: Mtu) -> Window {
    let packets = WINDOW_PACKETS.min(WINDOW_BYTES / mtu.bytes());
    Window { packets, reads: 0, longest_read: packets / 2 }
}

/// A batch whose payloads may still be in the program's buffers.
#[derive(Default)]
struct Draft<'a> {
    bytes: Vec<u8>,
    /// Each with its place among the bytes.
    payloads: Vec<(usize, Local<'a>)>,
    payload_length: usize,
}

impl<'a> Turn<'a> {
    /// It never fails.
    pub(super) fn go_beyond(&mut self, exit: &Result<Exit, String>) -> Result<(), Halt> {
        let answers = self.origin.device.uplink().take_answers(self.origin.qpn);
        let is_peers = |answers: &&Vec<u8>| {
            let external = batch::Envelope::of(answers).map(|envelope| envelope.external);
            exit.as_ref().is_ok_and(|exit| external == Some(exit.envelope.external))
        };
        for answers in answers.iter().filter(is_peers) {
            for answer in batch::packets(answers).filter_map(|place| Packet::parse(&answers[place]).ok()) {
                self.flight.silence = self.sender.carry(Way::Back, answer.bytes).err();
                if self.flight.silence.is_none() {
                    self.handle_answer(&answer);
                }
            }
        }
        self.handle_timeout();
        self.flight.packet.clear();
        let mut draft = Draft { bytes: std::mem::take(&mut self.flight.packet), ..Draft::default() };
        while let Some(packet) = self.next_packet() {
            self.add(&packet, exit, &mut draft);
            if draft.bytes.len() + draft.payload_length >= batch::FULL
                || 4 * draft.payloads.len() > MOST_PARTS
            {
                self.send(&mut draft);
            }
        }
        self.send(&mut draft);
        self.flight.packet = draft.bytes;
        Ok(())
    }

    fn add(&mut self, packet: &Outgoing, exit: &Result<Exit, String>, draft: &mut Draft<'a>) {
        let (Some(payload), length) = (self.payload(packet), packet.payload.len()) else { return };
        let exit = exit.as_ref().map_err(String::clone).and_then(|exit| exit.admit(length));
        if let (Ok(envelope), true) = (&exit, draft.bytes.is_empty()) {
            envelope.begin(&mut draft.bytes);
        }
        let is_gathered = self.origin.is_plain() && !self.sender.is_captured() && !self.flight.fetches_each;
        batch::add(&mut draft.bytes, if is_gathered { length } else { 0 }, |out| {
            let start = out.len();
            let crossing = if is_gathered {
                packet.headers.emit_alone(length, out);
                self.sender.pass(Way::There, out.len() - start, length)
            } else if self.emit(packet, &payload, out) {
                self.sender.carry(Way::There, &out[start..])
            } else {
                return;
            };
            if let Err(why) = crossing.and(exit) {
                self.flight.silence = Some(why);
                out.truncate(start);
            } else if is_gathered {
                draft.payloads.extend(payload.iter().map(|part| (out.len(), *part)));
                draft.payload_length += length;
                out.resize(out.len() + length.next_multiple_of(4) - length, 0);
            }
        });
    }

    fn send(&mut self, draft: &mut Draft<'a>) {
        if batch::end(&mut draft.bytes) {
            let (mut parts, mut done) = (Vec::with_capacity(2 * draft.payloads.len() + 1), 0);
            for &(place, payload) in &draft.payloads {
                parts.extend([Local::of(&draft.bytes[done..place]), payload]);
                done = place;
            }
            parts.push(Local::of(&draft.bytes[done..]));
            match self.origin.device.uplink().send(self.origin.device, &parts) {
                Ok(()) => {}
                Err(Unsent::Unmapped) => self.flight.fetches_each = true,
                Err(Unsent::Lost(why)) => self.flight.silence = Some(why),
            }
        }
        draft.bytes.clear();
        draft.payloads.clear();
        draft.payload_length = 0;
    }
}
