//! Carries out a run of requests of one kind from a mailbox.
//!
//! The program's memory is touched only by the kernel, so a region that has been unmapped is an error and not a crash.
//! A batch takes effect in one system call, which copies from the mailbox each request's data and then the
//! responder's new sequence. So if this process is stopped, the sender can tell exactly which were carried out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use softib_shm::atomics::HeldWord;
use softib_shm::mailbox::{Invitation, Mailbox};
use softib_shm::responder::Responder;
use softib_shm::segment::Worker;
use softib_sys::local::Local;
use softib_sys::permit::Permit;
use softib_wire::transport::Qpn;

use crate::device::Device;
use crate::peer::Peer;
use crate::rules::keys::{Backing, Granted};
use crate::rules::{self, Admission, Inbound, Rules, Sequence, Settings};
use crate::transport::before_last_line;
use crate::transport::handed::{Handed, RESULT, padded};
use crate::verbs::{Operation, QpState};

/// A write takes up to three spans.
const MOST_REQUESTS: usize = Permit::MAX_SPANS / 3;
/// Longer batches would leave the sender with nothing to do meanwhile.
const MOST_BYTES: u32 = 48 << 10;

type Spans<'a> = SmallVec<[Local<'a>; Permit::MAX_SPANS]>;

/// A QP of this device, and the mailbox of the sender that is connected to it.
pub struct Connection {
    pub qpn: Qpn,
    pub responder: Responder,
    pub settings: Settings,
    pub sender: Arc<Peer>,
    pub invitation: Invitation,
    pub mailbox: Mailbox,
}

/// A request that has passed the rules.
struct Step {
    number: u16,
    request: Handed,
    granted: Granted,
    after: Sequence,
}

/// Tries some of the `waiting` requests from number `first` on, and returns how many it has carried out.
pub fn carry_out(device: &Device, from: &Connection, first: u16, waiting: u16) -> Option<u16> {
    let mut steps = SmallVec::<[Step; MOST_REQUESTS]>::new();
    admit(device, from, (first, waiting), &mut steps)?;
    let batch = Batch { device, from, steps: &steps };
    let done = match steps.first()?.request.operation {
        Operation::Write(_) => batch.write(),
        Operation::Read(_) => batch.read(),
        _ => batch.update(),
    };
    Some(done? as u16)
}

/// Takes requests for as long as they are of one kind, lie end to end, and pass the rules. One that must wait
/// for a payload in an inbox, or whose memory has changed, is left to the sender.
fn admit(
    device: &Device,
    from: &Connection,
    (first, waiting): (u16, u16),
    steps: &mut SmallVec<[Step; MOST_REQUESTS]>,
) -> Option<()> {
    let rules = Rules { qpn: from.qpn, settings: &from.settings, keys: &*device.own };
    let state = QpState::of(&from.responder);
    let mut sequence = Sequence::from_bits(from.responder.sequence().ok()?);
    (from.responder.version() == from.invitation.version).then_some(())?;
    for number in (0..waiting.min(MOST_REQUESTS as u16)).map(|nth| first.wrapping_add(nth)) {
        let request = Handed::read(&from.mailbox, number)?;
        let goes_along = steps.first().zip(steps.last()).is_none_or(|(first, last)| {
            request.operation.opcode() == first.request.operation.opcode()
                && request.offset == last.request.end()
                && request.end() - first.request.offset <= MOST_BYTES
        });
        let inbound = Inbound::of(request.operation, request.length, request.psn, from.settings.mtu);
        let is_new = goes_along && rules.admit(state, sequence, &inbound) == Ok(Admission::New);
        let is_usual = |granted: &Granted| {
            matches!(granted.backing, Backing::Plain | Backing::OnDemand)
                && device.own.segment.qps_with_payloads_for(&[granted.span()]).is_empty()
        };
        let Some(granted) = is_new.then(|| rules.locate(&inbound).ok()).flatten().filter(is_usual) else {
            break;
        };
        sequence = Sequence::after(inbound.psn, inbound.packets);
        steps.push(Step { number, request, granted, after: sequence });
    }
    Some(())
}

struct Batch<'a> {
    device: &'a Device,
    from: &'a Connection,
    steps: &'a [Step],
}

impl Batch<'_> {
    fn write(&self) -> Option<usize> {
        let mut spans = Spans::new();
        for Step { granted, .. } in self.steps {
            let before = before_last_line(granted.span());
            let local = self.device.memory.granted(granted);
            spans.extend((before != 0).then(|| local.first(before)));
            spans.push(local.after(before));
            spans.push(self.sequence_after(padded(granted.span().length) - granted.span().length));
        }
        self.commit(self.steps[0].request.offset, &spans)
    }

    fn read(&self) -> Option<usize> {
        let last = self.steps[..self.fetch()?].last()?;
        self.commit(last.request.end() - 8, &[self.sequence_after(0)])
    }

    fn update(&self) -> Option<usize> {
        let (count, _locks) = self.lock_words();
        let batch = Batch { steps: self.steps.get(..count).filter(|steps| !steps.is_empty())?, ..*self };
        let (mailbox, mut spans) = (&self.from.mailbox, Spans::new());
        let mut written = SmallVec::<[(u64, u64); MOST_REQUESTS]>::new();
        for Step { number, request, granted, .. } in &batch.steps[..batch.fetch()?] {
            let word = &mailbox.data[request.offset as usize / 8];
            let earlier = written.iter().rfind(|(address, _)| *address == granted.span().address);
            let found = earlier.map_or_else(|| word.load(Relaxed), |(_, value)| *value);
            let new = rules::updated(&request.operation, found);
            word.store(new, Relaxed);
            mailbox.slot(*number)[RESULT].store(found, Relaxed);
            written.push((granted.span().address, new));
            // Writing back a word that stays as it is could undo a store by the program.
            spans.extend((new != found).then(|| self.device.memory.granted(granted)));
            spans.push(self.sequence_after(if new == found { 8 } else { 0 }));
        }
        self.commit(self.steps[0].request.offset, &spans)
    }

    /// Returns how many of the steps have their word locked.
    fn lock_words(&self) -> (usize, SmallVec<[HeldWord<'_>; 32]>) {
        let (device, mut held) = (self.device, SmallVec::<[HeldWord<'_>; 32]>::new());
        let locker = device.locker(Worker::Responder);
        let locked = self.steps.iter().map_while(|step| {
            let lock = device.member.atomics_lock(device.own.node, step.granted.span().address).ok()?;
            if !held.iter().any(|word| word.is_of(lock)) {
                held.push(lock.try_take(&device.member, locker, |_, _| false)?);
            }
            Some(())
        });
        (locked.count(), held)
    }

    /// Copies each step's memory into the mailbox, and returns for how many steps it could.
    fn fetch(&self) -> Option<usize> {
        // The copy cannot skip bytes, so it writes the padding and the sequence again.
        let trailers: SmallVec<[[[u8; 8]; 2]; MOST_REQUESTS]> = self
            .steps
            .iter()
            .map(|step| [0, Responder::sequence_word(step.after.to_bits())].map(u64::to_ne_bytes))
            .collect();
        let mut spans = Spans::new();
        for (Step { granted, .. }, trailer) in self.steps.iter().zip(&trailers) {
            let padding = padded(granted.span().length) - granted.span().length;
            spans.extend([
                self.device.memory.granted(granted),
                Local::of(trailer.as_flattened()).after(8 - padding),
            ]);
        }
        let start = self.steps[0].request.offset;
        let written = self.permit().write_file(self.file_at(start), &spans).ok()?;
        Some(self.steps_before(start + written as u32))
    }

    /// Fills the spans from the mailbox's data at `start`, and returns how many steps are then complete.
    fn commit(&self, start: u32, spans: &[Local<'_>]) -> Option<usize> {
        let read = self.permit().read_file(self.file_at(start), spans).ok()?;
        Some(self.steps_before(start + read as u32))
    }

    fn steps_before(&self, offset: u32) -> usize {
        self.steps.partition_point(|step| step.request.end() <= offset)
    }

    /// The responder's sequence, after so many bytes that are to go nowhere.
    fn sequence_after(&self, skipped: u32) -> Local<'_> {
        Local::shared(self.from.responder.sequence_words()).after(8 - skipped)
    }

    fn file_at(&self, offset: u32) -> (std::os::fd::BorrowedFd<'_>, u64) {
        let (file, start) = self.from.sender.segment.data_of(&self.from.mailbox);
        (file, start + u64::from(offset))
    }

    fn permit(&self) -> &Permit {
        self.device.own.segment.permit(Worker::Responder)
    }
}
