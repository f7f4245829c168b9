//! A flight to an external node beyond the gateway. Its packets go there in batches, and its answers come when they will.

use softib_sys::gather::MOST_PARTS;
use softib_sys::local::Local;
use softib_transport::{Outgoing, Packet, Window, batch};
use softib_wire::Mtu;

use super::Advancing;
use crate::transport::halt::Halt;
use crate::transport::local::load_by_kernel;
use crate::transport::probe::Way;
use crate::transport::uplink::{Exit, Unsent};

/// `bytes` is what the gateway says that its Ethernet takes at once.
pub fn window(bytes: u32, mtu: Mtu, reads: u8) -> Window {
    let packets = bytes / mtu.bytes().max(2048);
    Window { packets, reads, longest_read: packets / 2 }
}

/// A batch whose payloads may still be in the program's buffers.
#[derive(Default)]
struct Draft<'a> {
    bytes: Vec<u8>,
    payloads: Vec<Payload<'a>>,
    payload_length: usize,
}

struct Payload<'a> {
    /// Where it belongs among the draft's bytes.
    place: usize,
    local: Local<'a>,
    work: u64,
}

impl<'a> Advancing<'a> {
    /// It never fails.
    pub(super) fn advance_external(&mut self, exit: &Result<Exit, String>) -> Result<(), Halt> {
        let answers = self.origin.device.uplink().take_answers(self.origin.qpn);
        let is_peers = |answers: &&Vec<u8>| {
            let ends = |envelope: batch::Envelope| (envelope.port, envelope.external);
            exit.as_ref()
                .is_ok_and(|exit| batch::Envelope::of(answers).map(ends) == Some(ends(exit.envelope)))
        };
        for answers in answers.iter().filter(is_peers) {
            for answer in batch::packets(answers).filter_map(|place| Packet::parse(&answers[place]).ok()) {
                self.flight.why_unanswered = self.sender.carry(Way::Back, answer.bytes).err();
                if self.flight.why_unanswered.is_none() {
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
        let is_gathered = self.origin.is_plain() && !self.sender.is_captured();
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
                self.flight.why_unanswered = Some(why);
                out.truncate(start);
            } else if is_gathered {
                let (place, work) = (out.len(), packet.work);
                draft.payloads.extend(payload.iter().map(|&local| Payload { place, local, work }));
                draft.payload_length += length;
                out.resize(out.len() + length.next_multiple_of(4) - length, 0);
            }
        });
    }

    fn send(&mut self, draft: &mut Draft<'a>) {
        if batch::end(&mut draft.bytes) {
            let (mut parts, mut done) = (Vec::with_capacity(2 * draft.payloads.len() + 1), 0);
            for &Payload { place, local, .. } in &draft.payloads {
                parts.extend([Local::of(&draft.bytes[done..place]), local]);
                done = place;
            }
            parts.push(Local::of(&draft.bytes[done..]));
            let device = self.origin.device;
            let send = |parts: &[Local<'_>]| device.uplink().send(device, parts);
            let outcome = match send(&parts) {
                Err(Unsent::Unmapped) => send(&[Local::of(&self.load_until_fault(draft))]),
                outcome => outcome,
            };
            if let Err(Unsent::Lost(why)) = outcome {
                self.flight.why_unanswered = Some(why);
            }
        }
        draft.bytes.clear();
        draft.payloads.clear();
        draft.payload_length = 0;
    }

    /// Loads the payloads one at a time, which shows whose is not mapped. The batch is cut short in that packet.
    #[cold]
    fn load_until_fault(&mut self, draft: &Draft<'a>) -> Vec<u8> {
        let (mut batch, mut done) = (Vec::new(), 0);
        for &Payload { place, local, work } in &draft.payloads {
            let mut bytes = vec![0; local.length() as usize];
            batch.extend(&draft.bytes[std::mem::replace(&mut done, place)..place]);
            if self.note(work, load_by_kernel(self.origin, &[local], Local::of_mut(&mut bytes))).is_none() {
                return batch;
            }
            batch.extend(bytes);
        }
        batch.extend(&draft.bytes[done..]);
        batch
    }
}
